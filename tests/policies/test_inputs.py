from functools import partial

import numpy as np
import pytest
import torch
from gymnasium import spaces
from stranger_envs import Cue, tiny
from toy_envs import Match

import relive
from relive.base.peers import Peers
from relive.base.spaces import PaddedSequence
from relive.policies.inputs import Inputs, SpikeStandardized
from relive.policies.scaling import BoxScale
from relive.policies.sets import SetEncoder
from relive.runs import migrate


def read(space, batch):
    inputs = Inputs(space, normalize=True)
    inputs.update(batch, Peers())
    return inputs, inputs(torch.from_numpy(batch))


@pytest.mark.parametrize(
    ("low", "high", "dtype"),
    [
        (0, 1e-7, np.float32),
        (-1e30, 1e30, np.float32),
        (1.7e9, 1.7e9 + 1, np.float64),
        (10**10, 10**10 + 2, np.int64),
        (4 * 10**9, 4 * 10**9 + 2, np.uint32),
        (10**12, 10**12 + 2, np.uint64),
        (0, 60_000, np.float16),
    ],
)
@pytest.mark.parametrize("shape", [(1,), (8, 8, 1)], ids=["vector", "image"])
def test_numbers_of_any_scale_offset_and_dtype_arrive_at_unit_size(low, high, dtype, shape):
    batch = np.stack([np.full(shape, value, dtype) for value in (low, high)])
    _, found = read(spaces.Box(low, high, shape, dtype), batch)
    assert found.flatten(1).mean(1).tolist() == pytest.approx([-1, 1])


def test_a_feature_that_has_not_varied_keeps_a_scale_of_one():
    inputs, _ = read(spaces.Box(0, 9, (1,), np.float64), np.full((999, 1), 0.1))
    assert inputs(torch.tensor([[2.1]])).item() == pytest.approx(2)


def test_weights_without_image_statistics_go_on_with_raw_images():
    inputs = Inputs(spaces.Box(0, 9, (8, 8, 1)), normalize=True)
    inputs.parts[0].register_load_state_dict_pre_hook(migrate.image_statistics)
    inputs.load_state_dict({})
    inputs.update(np.ones((2, 8, 8, 1)), Peers())
    assert inputs(torch.full((1, 8, 8, 1), 7.0)).unique().tolist() == [7]


def test_padding_changes_neither_statistics_nor_features():
    short, long = (np.zeros((2, length, 2), np.float32) for length in (2, 5))
    short[0] = long[0, :2] = [[1, 10], [1, 30]]
    features = []
    for batch in short, long:
        _, rows = read(PaddedSequence(spaces.Box(0, 99, (1,)), batch.shape[1]), batch)
        assert rows[0, :2, 1].tolist() == [-1, 1]
        torch.manual_seed(0)
        features.append(SetEncoder(batch.shape[1:])(rows))
    torch.testing.assert_close(*features)


@pytest.mark.parametrize(
    ("space", "ends"),
    [
        (spaces.Box(0, 1e10, (1,)), [0, 1e10]),
        (spaces.Box(-6e4, 6e4, (1,), np.float16), [-6e4, 6e4]),
        (spaces.Box(0, np.finfo(np.float32).max, (1,)), [-1, 1]),
    ],
)
def test_actions_reach_any_real_bounds_also_after_loading(space, ends):
    scale = BoxScale(space)
    scale.load_state_dict(BoxScale(space).state_dict())
    assert scale(torch.tensor([-1.0, 1])).ravel().tolist() == ends
    assert scale(np.float32([-1, 1])).ravel().tolist() == ends


def test_weights_without_a_map_keep_the_actions_that_they_learned():
    scale = BoxScale(spaces.Box(0, 1e10, (1,)))
    scale.load_state_dict({})
    assert scale(torch.ones(1)).item() == scale(np.ones(1)).item() == 1


ITEM = spaces.Dict(kind=spaces.Discrete(2), at=spaces.Box(0, 1, (1,)))
SHOWN = {
    "text": (spaces.Text(20), lambda cue, _: f"take the {('red', 'blue')[cue]} key"),
    "sequence": (
        spaces.Sequence(ITEM),
        lambda cue, total: ({"kind": cue, "at": [0.5]},) * (1 + total % 3),
    ),
    "stack": (
        spaces.Sequence(spaces.Box(0, 1, (2,)), stack=True),
        lambda cue, _: np.ones((cue, 2)),
    ),
}


@pytest.mark.parametrize("shown", SHOWN)
def test_text_and_sequences_are_learned_from(shown, tmp_path):
    make = partial(Cue, *SHOWN[shown])
    ppo = relive.PPO(rollout_steps=8, hidden=(8,), learning_rate=0.01, gamma=0, epochs=4)
    tiny(make, tmp_path, ppo, steps=768, eval_every=768, max_items=3)
    agent = relive.load(tmp_path)
    assert [agent.act(SHOWN[shown][1](cue, 0)) for cue in (0, 1)] == [0, 1]
    assert relive.evaluate(agent, make, episodes=2) == [4, 4]


@pytest.mark.parametrize(
    ("offset", "algorithm", "normalizes"),
    [
        (0, relive.DQN(), False),
        (1e4, relive.DQN(), True),
        (1e4, relive.DQN(normalize_observations=False), False),
    ],
)
def test_badly_scaled_numbers_turn_normalisation_on(offset, algorithm, normalizes, tmp_path):
    make = partial(Cue, spaces.Box(-np.inf, np.inf, (1,)), lambda cue, _: [cue + offset])
    tiny(make, tmp_path, algorithm, steps=8, eval_episodes=0)
    stored = (tmp_path / "config.toml").read_text()
    assert ("normalize_observations = true" in stored) is normalizes


UNSEEN_AT_FIRST = {
    "offset": lambda cue, _: [50 + cue / 100, 0],
    "faint": lambda cue, total: [cue * 1e-5, total % 2],
    "growing": lambda cue, total: [cue, total * 1e6],
}


@pytest.mark.parametrize("shown", [*UNSEEN_AT_FIRST, "plain"])
@pytest.mark.parametrize("copies", [True, False])
def test_a_scale_that_shows_only_later_is_normalised(shown, copies, tmp_path):
    show = UNSEEN_AT_FIRST.get(shown, lambda cue, _: [cue, 0.5])
    make = partial(Cue, spaces.Box(-np.inf, np.inf, (2,)), show)
    dqn = relive.DQN(hidden=(8,), learning_starts=4)
    tiny(make if copies else make(), tmp_path, dqn, steps=8, eval_every=8, eval_episodes=1)
    normalizes = "normalize_observations = true" in (tmp_path / "config.toml").read_text()
    assert normalizes == (shown != "plain")


def test_the_random_steps_that_judge_the_scale_obey_masks(tmp_path):
    make = partial(Match, "vector", "method")  # An illegal action is an error there.
    assert tiny(make, tmp_path, relive.DQN(hidden=(8,)), steps=8, eval_episodes=1).steps == 8


def test_only_heavy_tails_are_scaled_down():
    rng, reader = np.random.default_rng(0), SpikeStandardized((4,))
    for _ in range(20):
        columns = rng.normal(5, 2, 5000), rng.random(5000), 40.0 * (rng.random(5000) < 0.001)
        reader.update(np.column_stack([*columns, np.full(5000, 7.0)]), Peers())
    # A rare spike of height h has a fourth moment of h² times its variance.
    expected = [1 / 2, 12**0.5, 3**0.5 / 40, 1]
    np.testing.assert_allclose(reader.scale, expected, rtol=0.02)
    assert reader(torch.tensor([[5, 0.5, 40, 7]])).abs().max() < 1.8


@pytest.mark.parametrize(("outlier", "least"), [(30, 0.3), (300, 0.99), (1e30, 0.99)])
def test_one_outlier_is_no_spike(outlier, least):
    values = np.random.default_rng(0).normal(size=(20, 1000, 1)).astype(np.float32)
    values[3, 0] = outlier
    reader = SpikeStandardized((1,))
    for batch in values:
        reader.update(batch, Peers())
    assert least < reader.scale.item() * values.std(dtype=float) < 1.001
