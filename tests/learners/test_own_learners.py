"""The learners of docs/learners.md, and what `check_algorithm` makes of broken copies."""

import re
from collections import deque
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete

import relive
from relive.base.errors import UsageError
from relive.base.state import decode, encode
from relive.learners import Checkpointed
from relive.testing import check_algorithm
from relive.testing.problems import Problem, Trial

PAGE = (Path(__file__).parents[2] / "docs/learners.md").read_text("utf-8")
BLOCKS = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
DOCUMENTED = {"__name__": __name__}
for block in BLOCKS[:2]:
    exec(block.partition("run = relive.train")[0], DOCUMENTED)
SoftQ, SoftQLearner, A2C = (DOCUMENTED[name] for name in ("SoftQ", "SoftQLearner", "A2C"))


def check(learner=SoftQLearner, *tried, base=SoftQ, **options):
    class Broken(base):
        def make_learner(self, policy, context):
            return learner(self, policy, context)

    return check_algorithm(Broken, skip={*base.names()} - {*tried}, **options)


def test_forbidden_actions_are_caught():
    class Unmasked(SoftQLearner):
        def draw(self, obs, memory):
            return self.policy(obs).argmax(1), memory

    with pytest.raises(AssertionError, match="actions were forbidden"):
        check(Unmasked)


def test_inert_settings_are_caught():
    class OwnNetwork(SoftQ):
        def make_policy(self, spaces):
            return relive.DQN(hidden=self.hidden).make_policy(spaces)

    inert = "encoder", "network", "normalize_observations"
    with pytest.raises(AssertionError) as found:
        check(SoftQLearner, *inert, "hidden", "memory", base=OwnNetwork)
    assert re.findall(r"(\w+) has no effect", str(found.value)) == list(inert)


def test_a_setting_is_tried_with_what_it_needs():
    @dataclass(frozen=True, kw_only=True)
    class Deeper(SoftQ):
        deep: bool = False
        depth: int = 1

        def make_policy(self, spaces):
            return SoftQ(hidden=(4,) * self.depth * self.deep).make_policy(spaces)

    with pytest.raises(AssertionError, match="depth has no effect"):
        check(SoftQLearner, "depth", base=Deeper)
    checked = check(SoftQLearner, "depth", base=Deeper, needs={"depth": {"deep": True}})
    assert checked.effective == ["depth"]


def test_state_that_no_checkpoint_holds_is_caught():
    class Forgetful(SoftQLearner):
        transient = ("optimizer",)

    class Unseeded(SoftQLearner):
        def update(self, batch):
            return super().update(batch._replace(reward=np.random.default_rng().random(8, "f")))

    with pytest.raises(AssertionError, match="resumes at step"):
        check(Forgetful)
    with pytest.raises(AssertionError, match="one seed differ"):
        check(Unseeded)


def test_a_learner_without_td_errors_refuses_priorities():
    class Silent(SoftQLearner):
        def update(self, batch):
            loss, _ = self.gradients(batch)
            self.optimizer.step(self.learning_rate)
            return {"loss": loss}

    assert check(Silent, "priority_alpha").refused == ["priority_alpha"]


class Pair(NamedTuple):
    count: int
    total: np.ndarray


def test_whatever_a_learner_holds_is_checkpointed():
    class Hoarder(SoftQLearner):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.models = {"bonus": [torch.nn.Linear(1, 1)]}
            self.sgd = torch.optim.Adam(self.models["bonus"][0].parameters(), 0.1)
            self.generator = torch.Generator().manual_seed(1)
            self.recent, self.pair = deque(maxlen=2), Pair(0, np.zeros(1))
            self.mean = torch.zeros(())

        def update(self, batch):
            self.sgd.zero_grad()
            (bonus := self.models["bonus"][0](torch.rand(1, generator=self.generator))).backward()
            self.sgd.step()
            self.recent.append(bonus.detach())
            self.mean.lerp_(sum(self.recent)[0], 0.5)
            self.pair = Pair(self.pair.count + 1, self.pair.total + self.mean.item())
            self.late = getattr(self, "late", 0.0) + self.pair.total.item() / self.pair.count
            return super().update(batch._replace(reward=batch.reward + self.late))

    assert check(Hoarder, "temperature").effective == ["temperature"]


def test_what_cannot_be_checkpointed_is_refused_at_the_first_update():
    class Holder(SoftQLearner):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.visits = [object()]

    with pytest.raises(UsageError, match=r"Holder.visits\[0\] is a object"):
        check(Holder)


def test_a_checkpoint_that_lacks_an_attribute_is_refused():
    saved, grown = Checkpointed(), Checkpointed()
    saved.count, grown.count, grown.more = 3, 0, 0
    with pytest.raises(KeyError, match="more"):
        grown.load_state_dict(decode(encode(saved.state_dict(), np.copy), np.copy))


@pytest.mark.parametrize("kind", [SoftQ, A2C])
def test_masks_hold_with_a_memory_and_a_first_action(kind):
    small = {"hidden": (8,), "memory": 2, "batch_size": 8}
    settings = kind(**small, **kind().shorter_warm_up(48, 2))
    trial = Trial(settings, Problem(Box(-1, 1, (2,)), Discrete(4, start=3), masked=True))
    assert trial.updates
    assert not trial.forbidden


@pytest.mark.parametrize("block", BLOCKS[:2], ids=["softq", "a2c"])
def test_the_documented_learners_are_replayed_and_learn(block, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    kind, captures = SoftQ if "SoftQ" in block else A2C, []
    make = kind.make_learner

    def noting(self, policy, context):
        captures.append(context.capture)
        return make(self, policy, context)

    monkeypatch.setattr(kind, "make_learner", noting)
    trained = eval(block.partition("run = ")[2], DOCUMENTED)
    assert max(line.get("eval_return", 0) for line in trained.metrics) > 150  # Random: 22.
    assert [capture.refusals for capture in captures] == [{}]
