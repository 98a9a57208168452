import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces

sb3 = pytest.importorskip("stable_baselines3")

from stable_baselines3.common import buffers, vec_env  # noqa: E402
from stable_baselines3.common.evaluation import evaluate_policy  # noqa: E402

from relive.interop.sb3 import ReplayBuffer  # noqa: E402
from relive.replay import Proportional  # noqa: E402


class Corridor(gym.Env):
    """Walk to the right end within 8 steps. `view` turns the position into an observation."""

    def __init__(self, space, view, continuous=False):
        self.observation_space, self.view = space, view
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.time = int(self.np_random.integers(3)), 0
        return self.view(self.position), {}

    def step(self, action):
        self.position, self.time = max(self.position + (1 if action > 0 else -1), 0), self.time + 1
        arrived = self.position == 5
        return self.view(self.position), float(arrived), arrived, self.time == 8, {}


def picture(position, channels=1):
    image = np.random.default_rng(0).integers(200, size=(36, 36, channels), dtype=np.uint8)
    image[10:14, 4 * position : 4 * position + 4] = 255
    return image


def vector(position):
    return np.eye(6, dtype=np.float32)[position]


VECTOR, GREY = spaces.Box(0, 1, (6,)), spaces.Box(0, 255, (36, 36, 1), np.uint8)
COLOUR = spaces.Box(0, 255, (36, 36, 3), np.uint8)
MIXED = spaces.Dict({"image": GREY, "vector": VECTOR})


def corridors(space, view, stack=None, **options):
    env = vec_env.DummyVecEnv([lambda: Corridor(space, view, **options)] * 2)
    return vec_env.VecFrameStack(env, stack) if stack else env


def collect(env, buffer_class, steps=400, **options):
    policy = "MultiInputPolicy" if isinstance(env.observation_space, spaces.Dict) else "MlpPolicy"
    model = sb3.DQN(
        policy,
        env,
        buffer_size=300,
        learning_starts=10**6,
        replay_buffer_class=buffer_class,
        replay_buffer_kwargs=options,
        seed=0,
    )
    return model.learn(steps)


def distinct_rows(samples):
    columns = []
    for field in samples:
        columns += field.values() if isinstance(field, dict) else [] if field is None else [field]
    kinds = [(column.dtype, column.shape) for column in columns]
    arrays = [c.numpy().round(5) if c.is_floating_point() else c.numpy() for c in columns]
    return kinds, {b"".join(row.tobytes() for row in rows) for rows in zip(*arrays, strict=True)}


@pytest.mark.parametrize(
    ("make", "depth"),
    [
        (lambda: corridors(VECTOR, vector), 0),
        (lambda: corridors(spaces.Discrete(6), int), 0),
        (lambda: vec_env.VecNormalize(corridors(VECTOR, vector, stack=2)), 0),
        (lambda: corridors(GREY, picture, stack=4), 4),
        (lambda: vec_env.VecTransposeImage(corridors(GREY, picture, stack=4), skip=True), 4),
        (lambda: vec_env.VecFrameStack(vec_env.VecTransposeImage(corridors(GREY, picture)), 4), 4),
        (lambda: corridors(COLOUR, lambda p: picture(p, 3), stack=2), 2),
        (lambda: corridors(COLOUR, lambda p: picture(p, 3)), 1),
        (lambda: corridors(MIXED, lambda p: {"image": picture(p), "vector": vector(p)}, 3), 3),
    ],
    ids=[
        "vector",
        "discrete",
        "normalised",
        "stack",
        "stack last",
        "transposed first",
        "colour stack",
        "colour",
        "dict",
    ],
)
def test_samples_are_those_of_sb3s_own_buffer(make, depth):
    ours, theirs = (collect(make(), kind) for kind in (ReplayBuffer, None))
    expected, found = (
        distinct_rows(model.replay_buffer.sample(4000, model.get_vec_normalize_env()))
        for model in (theirs, ours)
    )
    assert found == expected
    buffer = ours.replay_buffer
    assert (buffer.size(), buffer.pos, buffer.full) == (150, 50, True)
    assert max(part.depth for part in buffer._parts.values()) == depth
    if depth:
        assert buffer.replay.nbytes < 300 * 36 * 36 / 2


def test_n_step_samples_are_those_of_sb3s_own_buffer():
    ours, theirs = (
        collect(corridors(VECTOR, vector), kind, n_steps=3, gamma=0.5).replay_buffer
        for kind in (ReplayBuffer, buffers.NStepReplayBuffer)
    )
    ours.replay.end_episode()  # SB3 cuts the open windows short; relive waits for them.
    assert distinct_rows(ours.sample(4000)) == distinct_rows(theirs.sample(4000))


@pytest.mark.filterwarnings("ignore:`n_steps=3` is ignored")
@pytest.mark.parametrize("options", [{"replay_buffer_kwargs": {"n_steps": 3}}, {"n_steps": 3}])
def test_n_step_returns_take_the_models_discount(options):
    env = gym.make("CartPole-v1")
    model = sb3.DQN("MlpPolicy", env, gamma=0.9, replay_buffer_class=ReplayBuffer, **options)
    samples = model.learn(4).replay_buffer.sample(2)
    np.testing.assert_allclose(samples.rewards, 2.71, rtol=1e-6)
    np.testing.assert_allclose(samples.discounts, 0.729, rtol=1e-6)


def test_a_buffer_without_a_model_must_be_given_its_discount():
    with pytest.raises(ValueError, match="gamma"):
        ReplayBuffer(10, VECTOR, spaces.Discrete(2), n_steps=3)
    assert ReplayBuffer(10, VECTOR, spaces.Discrete(2), n_steps=3, gamma=0.9).gamma == 0.9


def test_sb3_can_save_load_and_go_on(tmp_path):
    env = corridors(GREY, picture, stack=4)
    model = collect(env, ReplayBuffer, steps=96)
    model.save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "buffer")
    loaded = sb3.DQN.load(tmp_path / "model", env, optimize_memory_usage=True, learning_starts=0)
    loaded.load_replay_buffer(tmp_path / "buffer")
    assert torch.equal(*(m.replay_buffer.sample(9).observations for m in (model, loaded)))
    with pytest.warns(UserWarning, match="last trajectory"):
        loaded.learn(8)
    assert len(loaded.replay_buffer.replay) == 104


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sampler": Proportional()}, "does not update priorities"),
        ({"frame_stack": 5}, "no such stack"),
        ({"frame_stack": {"pixels": 4}}, "names 'pixels'"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        collect(corridors(GREY, picture, stack=4), ReplayBuffer, steps=8, **options)


@pytest.mark.parametrize(
    ("algorithm", "make"),
    [
        (sb3.DQN, lambda: corridors(GREY, picture, stack=2)),
        (sb3.SAC, lambda: corridors(VECTOR, vector, continuous=True)),
    ],
    ids=["DQN", "SAC"],
)
def test_sb3_learns_from_the_store(algorithm, make):
    options = (
        {"target_update_interval": 50, "exploration_fraction": 1}
        if algorithm is sb3.DQN
        else {"ent_coef": 0.01}
    )
    model = algorithm(
        "MlpPolicy",
        make(),
        learning_rate=3e-3,
        learning_starts=400,
        batch_size=64,
        train_freq=1,
        gamma=0.8,
        policy_kwargs={"net_arch": [32]},
        replay_buffer_class=ReplayBuffer,
        replay_buffer_kwargs={"n_steps": 2, "gamma": 0.8},
        seed=0,
        **options,
    )
    assert evaluate_policy(model, make(), warn=False)[0] < 0.5
    assert evaluate_policy(model.learn(900), make(), warn=False)[0] == 1
