"""Every setting of every algorithm changes what it does, and each resumes exactly."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete

from relive import DQN, PPO, SAC
from relive.base import plugins
from relive.games import KLENT, MMD
from relive.learners.imitation import Imitation
from relive.learners.meta import MetaLight
from relive.learners.reinforce import Reinforce
from relive.offline import BCQ, IQL, Cloning
from relive.testing import check_algorithm
from relive.testing.problems import Problem


class HintedImitation(Imitation):
    def make_policy(self, spaces):
        policy = super().make_policy(spaces)
        policy.hint_loss = lambda features, obs: policy.value(features).square().mean()
        return policy


TAUGHT = {
    "observation_space": Dict(teacher=Discrete(4), x=Box(0, 255, (1, 23, 23), np.uint8)),
    "masks": False,
    "skip": ["network", "pad_images"],  # Those are tried on an image alone, without a teacher.
}
OFF_THE_BOARD = {
    "skip": ["channels", "blocks", "negamax"],  # Those need a board, or a game.
    "needs": {"pad_images": {"channels": 0}},
}
CASES = [
    (DQN(), {}),
    (SAC(), {}),
    (PPO(), {}),
    (Reinforce(), {}),
    (HintedImitation(), TAUGHT | {"observation_space": Dict(teacher=Discrete(4), x=Discrete(9))}),
    (MetaLight(learning_starts=8, train_every=3), {}),
    (KLENT(), OFF_THE_BOARD),
    (MMD(), {}),
    (BCQ(), {}),
    (IQL(), {}),
    (Cloning(), {}),
]


def test_every_installed_algorithm_is_tried():
    assert {algorithm.name for algorithm, _ in CASES} == plugins.installed("algorithm").keys()


@pytest.mark.parametrize(("algorithm", "options"), CASES, ids=[one.name for one, _ in CASES])
def test_every_setting_takes_effect(algorithm, options):
    checked = check_algorithm(algorithm, **options)
    assert checked.refused == []
    tested_elsewhere = {"frame_stack", "longest_horizon", *options.get("skip", ())}
    assert {*algorithm.names()} - {*checked.effective} <= tested_elsewhere


def test_imitation_takes_the_settings_of_images():
    def size(**settings):
        spaces = Problem(TAUGHT["observation_space"], Discrete(4), masked=False).spaces
        return sum(one.numel() for one in Imitation(**settings).make_policy(spaces).parameters())

    assert size() > size(pad_images=False)
    with pytest.raises(ValueError, match="An Atari network reads an image"):
        size(network="atari-small")


@pytest.mark.parametrize("kind", [DQN, SAC, BCQ, IQL])
def test_frame_stack_saves_memory(kind):
    def size(frame_stack):
        action = Discrete(2) if kind in (DQN, BCQ) else Box(0, 1, (1,))
        problem = Problem(Box(0, 255, (4, 8, 8), np.uint8), action, masked=False, data="beside")
        settings = kind(hidden=(), capacity=1_000, frame_stack=frame_stack)
        learner = settings.make_learner(settings.make_policy(problem.spaces), problem.context())
        return learner.batches.buffer.replay.nbytes

    assert size(4) < size(0) / 2
