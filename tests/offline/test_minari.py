"""Minari datasets as others write them, and recordings as Minari reads them."""

import errno
import shutil
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.spaces import Box, Dict, Sequence, Text
from stranger_envs import Cue

import relive
from relive import offline
from relive.base.errors import ReliveError, UsageError
from relive.offline.logs import minari_files
from relive.offline.logs.dataset import Dataset
from relive.runs.weights import Weights

minari = pytest.importorskip("minari")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


class Plant(CartPoleEnv):
    def __init__(self, api_key=None):
        super().__init__()


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    return tmp_path / "minari"


def trained(env, out, **options):
    ppo = relive.PPO(rollout_steps=8, hidden=(8,))
    return relive.train(env, ppo, steps=64, eval_episodes=0, out=out, **options).folder


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return trained("CartPole-v1", tmp_path_factory.mktemp("poles") / "run")


def episode(observations):
    ends = {"terminations": [False] * 5, "truncations": [False] * 4 + [True]}
    steps = {"actions": np.ones(5, int), "rewards": [-1.0] * 5, **ends}
    seen = np.zeros((observations, 2), np.float32)
    return minari.data_collector.EpisodeBuffer(observations=seen, **steps)


def test_an_incomplete_episode_is_named_or_left_out_on_request(root):
    env = gym.make("MountainCar-v0")
    minari.create_dataset_from_buffers("car-v0", [episode(6), episode(5), episode(6)], env=env)
    with pytest.raises(UsageError, match=r"Episode 1 has 5 observations.*--skip-incomplete"):
        Dataset.of("car-v0")
    assert Dataset.of("car-v0", skip_incomplete=True).log.lengths.tolist() == [5, 5]


def test_an_agent_is_evaluated_where_the_dataset_says(root, tmp_path):
    env, eval_env = (gym.make("MountainCar-v0", max_episode_steps=limit) for limit in (500, 7))
    minari.create_dataset_from_buffers("car-v0", [episode(6)], env=env, eval_env=eval_env)
    run = offline.train("car-v0", steps=2, out=tmp_path / "run")
    assert list(relive.evaluate(run.folder, episodes=1)) == [-7]


def test_minari_lists_a_recording_and_can_replay_it(root, run):
    with pytest.raises(UsageError, match="expert-v0"):
        offline.record(run, root / "expert", episodes=1)
    assert 30 <= offline.record(run, root / "cart/expert-v0", steps=30).steps < 300
    assert list(minari.list_local_datasets()) == ["cart/expert-v0"]
    dataset = minari.load_dataset("cart/expert-v0")
    (noted,) = dataset.storage.get_episode_metadata([0])
    first, _ = dataset.recover_environment().reset(seed=int(noted["seed"]))
    assert first.tolist() == dataset[0].observations[0].tolist()


@pytest.mark.parametrize("masked", [False, True])
def test_an_agent_that_learned_from_recorded_lists_and_text_plays_them(masked, tmp_path):
    space = Dict(items=Sequence(Box(0, 1, (1,))), word=Text(4))
    info = {"action_mask": np.int8([1, 1])} if masked else {}

    def show(cue, _):
        return {"items": (np.float32([cue]),) * (1 + cue), "word": "ab"[cue]}

    env = partial(Cue, space, show, info=lambda _: info)
    run, data = trained(env, tmp_path / "run"), tmp_path / "cues-v0"
    offline.record(run, data, env=env, episodes=20)
    logged = offline.train(data, offline.BCQ(hidden=(16,)), steps=300, out=tmp_path / "logged")
    assert relive.evaluate(logged.folder, env, episodes=3) == [4, 4, 4]
    own = offline.record(run, data, env=env, episodes=5, deterministic=True, overwrite=True)
    assert offline.estimate(run, data).estimate == pytest.approx(own.mean_return)


def test_an_agent_that_samples_has_no_estimate(run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run")
    weights = Weights.read(copy)
    weights.description["samples"] = True
    weights.write(weights.path)
    with pytest.raises(UsageError, match="samples its actions"):
        offline.estimate(copy, "unread.csv")


def test_masks_are_recorded_in_infos_and_read_back(tmp_path):
    taxi = max(name for name in gym.registry if name.startswith("Taxi"))
    offline.record(trained(taxi, tmp_path / "run"), tmp_path / "log", episodes=1, max_steps=9)
    theirs = minari.MinariDataset(tmp_path / "log/data")
    assert theirs.observation_space == gym.spaces.Discrete(500)
    masks = [gym.make(taxi).unwrapped.action_mask(state) for state in theirs[0].observations]
    assert np.array_equal(Dataset.of(tmp_path / "log").log.observations["action_mask"], masks)


def test_a_recording_holds_no_secret(tmp_path, monkeypatch):
    spec = gym.envs.registration.EnvSpec("Plant-v0", f"{__name__}:Plant")
    monkeypatch.setitem(gym.registry, spec.id, spec)
    run = trained(spec.id, tmp_path / "run", env_args={"api_key": "made-up-0123456789"})
    offline.record(run, tmp_path / "log", episodes=1)
    content = b"".join(path.read_bytes() for path in (tmp_path / "log/data").iterdir())
    assert b"observation_space" in content
    assert b"made-up" not in content


def test_a_full_disk_leaves_the_earlier_recording(run, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    offline.record(run, tmp_path / "log", episodes=2)
    monkeypatch.setattr(minari_files, "_require_room", full)
    with pytest.raises(ReliveError, match="log cannot be written: No space"):
        offline.record(run, tmp_path / "log", episodes=3, overwrite=True)
    assert [path.name for path in (tmp_path / "log").iterdir()] == ["data"]
    assert len(Dataset.of(tmp_path / "log").log.lengths) == 2


def test_going_on_from_a_run_stops_if_its_log_is_gone(run, tmp_path):
    offline.record(run, tmp_path / "log", episodes=2)
    first = offline.train(tmp_path / "log", steps=2, out=tmp_path / "first").folder
    shutil.rmtree(tmp_path / "log")
    options = {"init_from": first, "steps": 8, "eval_episodes": 0, "out": tmp_path / "second"}
    with pytest.raises(UsageError, match="--data none"):
        relive.train("CartPole-v1", **options)
    assert not options["out"].exists()
    assert relive.train("CartPole-v1", data="none", **options).folder == options["out"]
