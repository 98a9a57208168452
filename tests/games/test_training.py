"""Training on games of several agents."""

import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from kuhn_poker import KuhnPoker, exploitability
from PIL import Image
from toy_games import Aim, ChaosInTurn, Doorway, Nim, Pennies, Unlike, perfect_nim

import relive
from relive import DQN, PPO, SAC
from relive.base.errors import UsageError
from relive.cli.main import main
from relive.games import MMD
from relive.games.mmd import doubly_robust
from relive.games.self_play import Averaging
from relive.runs.weights import Weights

ZERO = np.zeros(1, np.float32)
QUICK = PPO(hidden=(32,), rollout_steps=8, epochs=4, batch_size=128, learning_rate=0.01)


def train(env, algorithm, out, steps, **settings):
    settings = {"num_envs": 16, "eval_every": steps, "eval_episodes": 20} | settings
    return relive.train(env, algorithm, steps=steps, out=out, **settings)


@pytest.fixture(scope="module")
def nim(tmp_path_factory):
    out = tmp_path_factory.mktemp("nim")
    return train("toy_games:Nim", QUICK, out, 12_000, eval_every=4_000, opponents=[perfect_nim])


def plays_nim_perfectly(agent):
    winnable = [stones for stones in range(1, 11) if stones % 4]
    return all(agent.act(stones, deterministic=True) == perfect_nim(stones) for stones in winnable)


def test_ppo_solves_nim_by_self_play(nim):
    assert plays_nim_perfectly(nim.agent)
    assert nim.agent.probabilities(2)[2] == 0


def test_dqn_solves_nim_by_self_play(tmp_path):
    algorithm = DQN(hidden=(32,), train_every=8, learning_starts=200, learning_rate=0.005)
    assert plays_nim_perfectly(train(Nim, algorithm, tmp_path, 8_000).agent)


def test_sac_learns_a_shared_policy(tmp_path):
    algorithm = SAC(hidden=(32,), train_every=4, learning_starts=200, learning_rate=0.005)
    run = train(Aim, algorithm, tmp_path, 3_000)
    assert np.mean(relive.evaluate(run.agent, Aim, episodes=30)) > -0.3  # Random: -1.33.


def test_evaluations_count_outcomes_by_opponent_and_seat(nim):
    line = nim.metrics[-1]
    for opponent in ("random", "perfect_nim", "earlier"):
        for seat in ("first", "second"):
            shares = [line[f"eval_{one}/{opponent}/{seat}"] for one in ("wins", "draws", "losses")]
            assert sum(shares) == pytest.approx(1)
    assert line["eval_wins/random/second"] > line["eval_wins/perfect_nim/second"]


def test_eval_prints_outcomes_by_seat(nim, capsys):
    words = ["eval", str(nim.folder), "--env", "toy_games:Nim", "--json", "--opponent"]
    main([*words, "toy_games:perfect_nim"])
    seats = json.loads(capsys.readouterr().out)["seats"]
    # A perfect first player loses only the piles of 8, which are one in six.
    assert sum(seats["first"].values()) == 100
    assert 70 < seats["first"]["wins"] < 95
    assert 70 < seats["second"]["losses"] < 95
    main([*words, str(nim.folder)])
    assert 70 < json.loads(capsys.readouterr().out)["seats"]["first"]["wins"] < 95


def test_the_report_shows_outcomes_by_seat(nim, tmp_path):
    assert main(["report", str(nim.folder), "--out", str(tmp_path / "nim.html")]) == 0
    page = (tmp_path / "nim.html").read_text("utf-8")
    assert page.count("Share of losses against perfect_nim, as ") >= 2


def test_the_defaults_play_poker_better_than_any_predictable_player(tmp_path):
    run = relive.train(KuhnPoker, steps=40_000, eval_episodes=0, out=tmp_path)
    assert exploitability(run.agent.probabilities) < 0.1  # No pure strategy has under 1 / 6.


def test_the_corrected_q_is_unbiased_whatever_the_estimate():
    rng = np.random.default_rng(0)
    true, estimate, behaviour = *rng.normal(size=(2, 4)), rng.dirichlet(np.ones(4))
    corrected = doubly_robust(np.tile(estimate, (4, 1)), np.arange(4), true, behaviour)
    assert behaviour @ corrected == pytest.approx(true)


def test_the_average_counts_later_updates_more():
    trained, average = torch.nn.Linear(1, 1), torch.nn.Linear(1, 1)
    learner = Averaging(SimpleNamespace(learn=lambda step, _: step), trained, average)
    for weight, metrics in ((10, {"loss": 0}), (99, None), (20, {"loss": 0}), (40, {"loss": 0})):
        torch.nn.init.constant_(trained.weight, weight)
        learner.learn(metrics, 0)
    assert average.weight.item() == pytest.approx((1 * 10 + 3 * 20 + 6 * 40) / 10)


def test_weights_that_lose_to_earlier_ones_are_not_the_best(nim, tmp_path):
    ruinous = PPO(rollout_steps=8, entropy_weight=100, learning_rate=0.05)
    run = train(Nim, ruinous, tmp_path, 2_000, init_from=nim.folder, eval_episodes=100)
    assert Weights.read(run.folder).description["step"] == 0
    assert plays_nim_perfectly(run.agent)


def test_agents_that_see_the_same_can_tell_who_they_are(tmp_path):
    run = train(Doorway, QUICK, tmp_path, 4_000)
    assert {run.agent.act(ZERO, agent=name) for name in ("left", "right")} == {0, 1}
    assert run.agent.act(ZERO) in (0, 1)
    assert relive.evaluate(run.agent, Doorway) == [1.0] * 10
    with pytest.raises(UsageError, match="Did you mean 'left'"):
        run.agent.act(ZERO, agent="lefy")
    with pytest.raises(UsageError, match="all on one side"):
        relive.evaluate(run.agent, Doorway, opponent="random")


def test_unlike_agents_learn_their_own_policies(tmp_path):
    agent = train(Unlike, replace(QUICK, initial_std=0.3), tmp_path, 6_000).agent
    assert agent.act(np.arange(3), agent="left").tolist() == [0, 1, 2]
    assert agent.act(np.float32([0.5]), agent="right") == pytest.approx([0.5], abs=0.2)
    with pytest.raises(UsageError, match=r"agent=.*left, right"):
        agent.act(0)


def test_only_a_central_critic_can_explain_a_partners_error(tmp_path):
    frozen = {"rollout_steps": 8, "learning_rate": 0.01, "clip": 1e-6, "initial_std": 0.01}
    explained = []
    for central in (False, True):
        run = train(Aim, PPO(central_critic=central, **frozen), tmp_path / str(central), 2_500)
        explained.append(run.metrics[-1]["explained_variance"])
    assert explained[1] > explained[0] + 0.2
    assert run.agent.act(ZERO).shape == (1,)


@pytest.mark.parametrize(
    ("game", "sides", "anonymous_share", "mixed"),
    [
        (Doorway, (0, 0), 0.5, False),
        (Pennies, (0, 1), 0.5, True),
        ("classic/tictactoe-v3", (0, 1), 1.0, False),
        ("classic/rps-v2", (0, 1), 0.5, True),
        ("mpe/simple_tag-v4", (0, 0, 0, 1), 0.5, True),
    ],
)
def test_random_play_shows_the_lineup(game, sides, anonymous_share, mixed, tmp_path):
    lineup = train(
        game, PPO(epochs=1), tmp_path, 32, num_envs=4, eval_episodes=0
    ).agent.traits.lineup
    assert (lineup.sides, lineup.anonymous_share, lineup.mixed) == (sides, anonymous_share, mixed)


@pytest.mark.parametrize(
    ("game", "algorithm", "settings"),
    [
        (Nim, PPO(hidden=(8,), rollout_steps=8, epochs=1, memory=4), {}),
        (ChaosInTurn, DQN(hidden=(8,), train_every=32, learning_starts=100), {"groups": ["a,b"]}),
        (Nim, PPO(hidden=(8,), rollout_steps=8, epochs=1), {"actors": 2}),
        (Pennies, PPO(hidden=(8,), rollout_steps=8, epochs=1), {}),
        (KuhnPoker, MMD(hidden=(8,), rollout_steps=8), {"past_share": 0}),
    ],
)
def test_resume_is_exact(game, algorithm, settings, tmp_path):
    settings = {"num_envs": 4, "eval_episodes": 0, "log_every": 250, "past_share": 0.3} | settings
    whole = train(game, algorithm, tmp_path / "whole", 800, **settings)
    train(game, algorithm, tmp_path / "cut", 800, callback=lambda m: m["step"] < 400, **settings)
    resumed = relive.resume(tmp_path / "cut", env=game)
    first, second = (Weights.read(run.folder).tensors for run in (whole, resumed))
    assert all(first[name].equal(second[name]) for name in first)
    assert [line["return"] for line in whole.metrics] == [m["return"] for m in resumed.metrics]


def test_mmd_learns_from_an_observation_that_never_changes(tmp_path):
    class Dominated(Pennies):
        def pay(self, left, right):
            return {"left": left - right, "right": right - left}

    run = train(Dominated, MMD(), tmp_path, 6_000, groups=["each"], eval_episodes=0)
    assert run.agent.for_agent("left").probabilities(ZERO)[1] > 0.75


def test_one_instance_trains_and_an_endless_game_is_cut(tmp_path, caplog):
    class Endless(Nim):
        def move(self, agent, action):
            self.rewards[agent] = 1

    agent = train(Nim(), QUICK, tmp_path, 100, num_envs=1).agent
    assert len(relive.evaluate(agent, Endless, episodes=2, max_steps=20)) == 2
    assert "without an end" in caplog.text


@pytest.mark.parametrize("steps", [10, 250, 300])
def test_a_small_budget_still_updates(steps, tmp_path):
    run = relive.train(Pennies, PPO(), steps=steps, eval_episodes=0, out=tmp_path)
    assert any("entropy" in line for line in run.metrics)


def test_watch_films_each_position_once(tmp_path):
    run = train(
        "classic/tictactoe-v3", PPO(), tmp_path, 64, eval_episodes=0, env_args={"screen_height": 60}
    )
    film = relive.record(run.folder, tmp_path / "game.gif", opponent="random")
    assert len(film.returns) == 1
    assert Image.open(tmp_path / "game.gif").n_frames == film.steps + 1


def test_export_plays_one_agent(tmp_path):
    import onnxruntime

    from relive import export

    run = train(Aim, PPO(hidden=(8,), central_critic=True), tmp_path, 32, identify=True)
    with pytest.raises(UsageError, match="--agent"):
        export(run.folder, tmp_path / "any.onnx")
    signature = export(run.folder, tmp_path / "right.onnx", agent="right")
    assert list(signature["inputs"]) == ["observation"]
    session = onnxruntime.InferenceSession(tmp_path / "right.onnx")
    (action,) = session.run(None, {"observation": ZERO[None]})
    assert action[0] == pytest.approx(run.agent.act(ZERO, agent="right"), rel=1e-3)
    assert action[0] != pytest.approx(run.agent.act(ZERO, agent="left"), rel=1e-3)


@pytest.mark.parametrize(
    ("env", "algorithm", "settings", "message"),
    [
        ("CartPole-v1", PPO(), {"groups": "each"}, "groups is for a PettingZoo"),
        ("CartPole-v1", PPO(), {"opponents": "random"}, "for a PettingZoo"),
        ("CartPole-v1", PPO(central_critic=True), {}, "for a PettingZoo"),
        (Nim, PPO(central_critic=True), {}, r"state\(\), and this one has none"),
        (Nim, PPO(), {"opponents": "nobody"}, "none of these"),
        (Nim, PPO(), {"opponents": lambda stones: 7}, "may not play"),
        ("classic/tictactoe-v99", PPO(), {}, "Cannot make"),
    ],
)
def test_mistakes_are_named(env, algorithm, settings, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        train(env, algorithm, tmp_path, 1, **settings)
