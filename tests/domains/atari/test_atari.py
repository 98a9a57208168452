import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, VectorEnv

import relive
from relive.base.errors import UsageError
from relive.base.experience import Decision
from relive.collect.environments import EnvFactory
from relive.domains.atari.presets import PRESETS
from relive.replay import Replay

pytest.importorskip("ale_py")
FAST = PRESETS["dqn"]["fast"]["env_args"]


def fire(waiting):
    return Decision(np.ones(len(waiting.env_ids), int))


def test_evaluation_is_whole_games_with_real_scores_and_sticky_actions():
    env_factory = EnvFactory("ALE/SpaceInvaders-v5", FAST | {"reward_clipping": True})
    assert env_factory.build(1, training=False).spec.kwargs["repeat_action_probability"] == 0.25
    firsts = {}
    for training in (True, False):
        with env_factory.opened(1, seed=0, training=training) as source:
            while not (episodes := source.pop_episodes()):
                source.collect(fire)
            firsts[training] = episodes[0]
    assert firsts[False].length > 1.5 * firsts[True].length
    assert firsts[False].total_reward >= 5 * firsts[True].total_reward > 0


def test_frames_come_back_exactly_through_lost_lives_and_time_limits():
    replay, steps = Replay(1_000, frame_stack=4), []
    with EnvFactory("ALE/Breakout-v5", FAST | {"max_num_frames_per_episode": 240}).opened(
        1, 0
    ) as source:
        for _ in range(150):
            steps.append(source.collect(fire))
            replay.add(**steps[-1]._asdict())
    held = replay.read()
    assert np.array_equal(held.obs, np.concatenate([step.obs for step in steps]))
    assert np.array_equal(held.next_obs, np.concatenate([step.next_obs for step in steps]))
    cut = [step for step in steps if step.truncated[0]]
    assert cut
    assert held.terminated.any()
    assert all(np.array_equal(step.next_obs[0, :3], step.obs[0, 1:]) for step in cut)


@pytest.mark.parametrize("preset", PRESETS["dqn"])
def test_a_preset_trains_on_pixels(preset, tmp_path):
    algorithm = relive.DQN(learning_starts=32, capacity=1_000, batch_size=8, train_every=16)
    run = relive.train(
        "ALE/Pong-v5", algorithm, preset=preset, steps=64, num_envs=1, eval_episodes=0, out=tmp_path
    )
    assert run.metrics[-1]["loss"] > 0
    assert 0 <= run.agent.act(run.agent.observation_space.sample()) < 6


def test_a_run_with_the_small_network_and_no_bins_goes_on_as_it_was(tmp_path):
    short = {"steps": 16, "num_envs": 1, "eval_episodes": 0}
    algorithm = relive.DQN(network="atari-small", bins=0, capacity=1_000)
    first = relive.train("ALE/Pong-v5", algorithm, out=tmp_path / "first", **short)
    algorithm = relive.DQN(capacity=1_000, learning_starts=100)  # It takes no update.
    later = relive.train(
        "ALE/Pong-v5", algorithm, init_from=first.folder, out=tmp_path / "b", **short
    )
    frames = first.agent.observation_space.sample()
    assert frames.shape == (4, 42, 42)
    assert np.array_equal(later.agent.values(frames), first.agent.values(frames))


def test_other_vector_environments_keep_their_mode(monkeypatch):
    monkeypatch.setattr(VectorEnv, "metadata", {})
    env = EnvFactory("ALE/Pong-v5").build(1)
    assert (VectorEnv.metadata, env.metadata["autoreset_mode"]) == ({}, AutoresetMode.SAME_STEP)


def test_an_unknown_game_suggests_the_nearest():
    with pytest.raises(UsageError, match="Did you mean: `Pong`"):
        EnvFactory("ALE/Pongg-v5").build(1)


def test_a_lost_life_is_followed_by_the_real_frames():
    with EnvFactory("ALE/Breakout-v5", FAST).opened(1, 0) as source:
        ends = [step for _ in range(130) if (step := source.collect(fire)).terminated[0]]
    assert len(ends) == 5
    assert all(np.array_equal(step.next_obs[0, :3], step.obs[0, 1:]) for step in ends)


def test_evaluation_drops_what_would_hang_it_or_cut_a_game():
    env_factory = EnvFactory("ALE/Pong-v5", {"batch_size": 2, "max_num_frames_per_episode": 8})
    with env_factory.opened(1, 0, training=False) as source:
        assert not any(source.collect(fire).truncated[0] for _ in range(4))
    with pytest.raises(UsageError, match="batch_size"):
        env_factory.build(4)


def test_a_single_game_loads_its_rom_once(monkeypatch):
    env, loads = gym.make("ALE/Pong-v5", max_episode_steps=2), []
    collector = relive.Collector(env)
    monkeypatch.setattr(env.unwrapped, "load_game", lambda: loads.append(1))
    for _ in range(4):
        collector.collect(fire)
    assert (len(collector.pop_episodes()), loads) == (2, [])


def test_evaluation_plays_the_games_of_one_vector_environment_and_rests_those_that_are_over():
    plain = {"reward_clipping": False, "noop_max": 0, "use_fire_reset": False}
    reference = gym.make_vec("ALE/Breakout-v5", 2, autoreset_mode=AutoresetMode.SAME_STEP, **plain)
    games, random = EnvFactory("ALE/Breakout-v5").build(2, training=False), np.random.default_rng(0)
    collector, over, frames = relive.Collector(games, seed=7, numbered=True), [False, False], []
    collector.begin(7, 2)
    reference.reset(seed=7)
    while not all(over):
        actions = random.integers(4, size=2)
        obs, reward, terminated, _, info = reference.step(actions)
        step = collector.step(actions)
        frames.append(collector.obs)
        for game in np.flatnonzero(np.logical_not(over)):
            over[game] = terminated[game]
            assert (step.reward[game], step.terminated[game]) == (reward[game], over[game])
            assert np.array_equal(
                step.next_obs[game], (info["final_obs"] if over[game] else obs)[game]
            )
    still = [np.array_equal(frames[-1][game], frames[-3][game]) for game in (0, 1)]
    assert sorted(still) == [False, True]
    assert [episode.info for episode in collector.pop_episodes()] == [{}, {}]
    assert np.array_equal(collector.step(actions).next_obs, frames[-1])
