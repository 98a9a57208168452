import dataclasses

import pytest

import relive
from relive.tuning.space import dimensions

EXTREMES = {"gamma": 1.0, "batch_size": 1}


@pytest.mark.parametrize(
    "default",
    [
        relive.PPO(),
        relive.DQN(),
        relive.SAC(),
        relive.PPO(**EXTREMES, gae_lambda=0, entropy_weight=0, rollout_steps=1, epochs=1),
        relive.DQN(**EXTREMES, target_every=1, exploration_fraction=0),
        relive.SAC(**EXTREMES, tau=1, target_entropy=2),
    ],
)
def test_every_dimension_has_room_and_valid_ends(default):
    searched = dimensions(default, box_actions=True)
    assert len(searched) >= 6
    for dimension in searched:
        ends = map(dimension.value, dimension.bounds(getattr(default, dimension.name)))
        assert len({dataclasses.replace(default, **{dimension.name: end}) for end in ends}) == 2


def test_a_discount_is_searched_by_its_horizon():
    (gamma,) = [one for one in dimensions(relive.PPO(), box_actions=True) if one.name == "gamma"]
    assert [gamma.value(end) for end in gamma.bounds(0.99)] == [0.998, 0.95]
