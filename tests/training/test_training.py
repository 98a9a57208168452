import itertools
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from stranger_envs import TINY, tiny
from torch import nn
from toy_envs import Aim, Counter, Match, Recall

import relive
from relive.base.errors import UsageError
from relive.runs.weights import Weights


def test_the_run_folder_holds_what_is_documented(tmp_path):
    run = tiny("CartPole-v1", tmp_path, steps=128, log_every=32)
    names = {path.name for path in tmp_path.iterdir()} - {".lock"}
    assert names == {
        "config.toml",
        "metrics.jsonl",
        "checkpoint",
        "weights.safetensors",
        "best.safetensors",
    }
    assert [line["step"] for line in run.metrics] == [32, 64, 96, 128]
    assert [line["step"] for line in run.metrics if "eval_return" in line] == [64, 128]
    assert run.steps == 128


def test_a_late_collapse_does_not_lose_the_best_weights(tmp_path):
    lengths = iter([1, 2, 4, 4, 1])  # The first is for the check of its spaces.
    tiny(Counter, tmp_path, steps=256, eval_episodes=1, eval_env=lambda: Counter(next(lengths)))
    best, latest = Weights.read(tmp_path), Weights.read(tmp_path, best=False)
    assert (best.description["step"], best.description["score"]) == (192, 10)
    assert latest.description["step"] == 256
    for weights, agent in (
        (best, relive.load(tmp_path)),
        (latest, relive.load(tmp_path, best=False)),
    ):
        torch.testing.assert_close(agent.policy.state_dict(), weights.tensors)


def test_evaluation_does_not_favour_short_episodes(tmp_path):
    tiny(Counter, tmp_path)
    lengths = itertools.cycle([1, 4])
    assert relive.evaluate(tmp_path, lambda: Counter(next(lengths)), episodes=4) == [1, 10, 1, 10]


def test_a_seed_decides_the_run_and_leaves_the_callers_generator_alone(tmp_path):
    before = torch.get_rng_state()
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        tiny(Recall, tmp_path / name, seed=seed).agent.reset()
    a, b, c = ((tmp_path / name / "weights.safetensors").read_bytes() for name in "abc")
    assert a == b != c
    assert torch.equal(torch.get_rng_state(), before)


def test_a_callback_can_end_the_run(tmp_path):
    run = tiny(Match, tmp_path, steps=640, log_every=32, callback=lambda line: line["step"] < 96)
    assert run.steps == Weights.read(tmp_path, best=False).description["step"] == 96


def test_a_budget_in_minutes_ends_the_run(tmp_path):
    run = tiny(Match, tmp_path, steps=None, minutes=0.005, eval_episodes=0)
    assert run.metrics[-1]["progress"] == 1


def test_first_weights_stay_the_best_if_training_spoils_them(tmp_path):
    def spiteful():
        return gym.wrappers.TransformReward(Match(), lambda reward: -reward)

    quick = relive.PPO(rollout_steps=8, hidden=(8,), learning_rate=0.03)
    good = tiny(Match, tmp_path / "good", quick, steps=256, eval_every=256)
    options = {"steps": 1024, "eval_every": 1024, "eval_env": Match}
    spoilt = tiny(spiteful, tmp_path / "spoilt", quick, init_from=good.folder, **options)
    assert relive.evaluate(spoilt.folder, Match, best=False) != [1] * 10
    assert relive.evaluate(spoilt.folder, Match) == [1] * 10


def test_init_from_starts_from_those_weights(tmp_path):
    first = tiny(Match, tmp_path / "first")
    second = tiny(Match, tmp_path / "second", steps=8, seed=5, init_from=first.folder)
    torch.testing.assert_close(second.agent.policy.state_dict(), first.agent.policy.state_dict())
    with pytest.raises(UsageError, match="for another network"):
        tiny(Aim, tmp_path / "third", init_from=first.folder)
    assert not (tmp_path / "third").exists()


def test_a_run_is_overwritten_only_when_asked_and_other_files_stay(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    tiny(Match, tmp_path)
    with pytest.raises(UsageError, match="already holds a run"):
        tiny(Match, tmp_path)
    with pytest.raises(UsageError, match="Unknown environment"):
        tiny("Nothing-v0", tmp_path, overwrite=True)
    assert Weights.read(tmp_path).description["step"] == 64
    assert [line["step"] for line in tiny(Match, tmp_path, steps=32, overwrite=True).metrics] == [
        32
    ]
    assert (tmp_path / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("algorithm", [TINY, relive.DQN(hidden=(8,), learning_starts=16)])
def test_a_native_vector_environment_trains_and_stays_open(algorithm, tmp_path):
    env = gym.make_vec("CartPole-v1", 4)
    run = tiny(env, tmp_path, algorithm, steps=400)
    assert not env.closed
    assert env.action_space.contains(run.agent.act(env.reset()[0]))
    assert run.metrics[-1]["return"] == run.metrics[-1]["length"]  # A reset-only step pays 0.


@pytest.mark.parametrize(
    ("env", "algorithm", "options", "message"),
    [
        ("CartPol-v1", TINY, {}, "Unknown environment.*CartPole"),
        ("CartPole-v1", TINY, {"env_args": {"wind": 1}}, "does not take.*wind"),
        ("CartPole-v1", TINY, {"sed": 1}, "Did you mean 'seed'"),
        ("CartPole-v1", TINY, {"device": "cuda:99"}, "no device cuda:99"),
        ("CartPole-v1", TINY, {"eval_env": Aim}, "was made for"),
        ("CartPole-v1", relive.PPO, {}, "an instance such as"),
        ("CartPole-v1", relive.SAC(), {}, "SAC needs a Box.*PPO"),
        ("Pendulum-v1", relive.DQN(), {}, "DQN needs a Discrete.*PPO"),
        ("CartPole-v1", relive.DQN(capacity=10**9 * 2 - 1, network="x"), {}, "no network named"),
        (partial(Match, "image"), relive.DQN(capacity=10**9), {}, "memory.*capacity"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(env, algorithm, options, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        tiny(env, tmp_path / "run", algorithm, **options)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("quantiles", [0, 2])
def test_a_loss_that_is_not_finite_stops_the_run(quantiles, tmp_path):
    algorithm = relive.DQN(learning_rate=1e30, learning_starts=8, quantiles=quantiles)
    with np.errstate(all="ignore"), pytest.raises(UsageError, match="not finite"):
        tiny(Match, tmp_path, algorithm)


class TestAgent:
    @pytest.mark.parametrize("deterministic", [True, False])
    @pytest.mark.parametrize(
        ("make", "algorithm"),
        [
            (partial(Match, "nested", "key"), relive.DQN()),
            (partial(Match, "image"), TINY),
            (Recall, TINY),
            (Aim, TINY),
            (Aim, relive.SAC()),
        ],
    )
    def test_actions_are_valid_singly_and_in_batches(
        self, make, algorithm, deterministic, tmp_path
    ):
        agent = tiny(make, tmp_path, algorithm, eval_episodes=0).agent
        for env in (make(), gym.vector.SyncVectorEnv([make]), gym.vector.SyncVectorEnv([make] * 3)):
            action = agent.act(env.reset(seed=0)[0], deterministic=deterministic)
            assert env.action_space.contains(action)

    @pytest.mark.parametrize("algorithm", [TINY, relive.DQN()])
    @pytest.mark.parametrize("masks", [None, "key", "method"])
    def test_a_mask_argument_is_obeyed(self, masks, algorithm, tmp_path):
        env = Match("nested", masks)
        agent = tiny(env, tmp_path, algorithm).agent
        obs, _ = env.reset(seed=0)
        for legal, deterministic in itertools.product(range(3), [True, False]):
            assert agent.act(obs, np.arange(3) == legal, deterministic) == 5 + legal
        with pytest.raises(UsageError, match="no legal action"):
            agent.act(obs, mask=[0, 0, 0])

    def test_a_wrong_observation_is_named(self, tmp_path):
        with pytest.raises(UsageError, match=r"shape \(3,\).*shape \(2,\)"):
            tiny(Aim, tmp_path).agent.act(np.zeros(3))

    def test_the_users_encoder_and_environment_must_be_passed_again(self, tmp_path):
        run = tiny(Aim, tmp_path, relive.PPO(encoder=nn.Linear(2, 4), rollout_steps=4))
        with pytest.raises(UsageError, match="encoder="):
            relive.load(tmp_path)
        with pytest.raises(UsageError, match="Pass it again"):
            relive.evaluate(tmp_path, encoder=nn.Linear(2, 4))
        obs = np.float32([1500, 2500])
        assert (relive.load(tmp_path, encoder=nn.Linear(2, 4)).act(obs) == run.agent.act(obs)).all()

    def test_a_damaged_or_missing_file_is_named(self, tmp_path):
        with pytest.raises(UsageError, match="no run at"):
            relive.load(tmp_path)
        best = tiny(Match, tmp_path).folder / "best.safetensors"
        best.write_bytes(best.read_bytes()[:-9])
        with pytest.raises(UsageError, match="damaged"):
            relive.load(tmp_path)
