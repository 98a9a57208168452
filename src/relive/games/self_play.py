"""Any learner, fitted to several agents: one for each group, past versions, and an average."""

from collections.abc import Sequence
from copy import deepcopy
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from relive.agents.acting import in_few_sizes
from relive.base import nested
from relive.base.experience import Decision, Transitions, Waiting
from relive.base.nested import Nested
from relive.base.state import State
from relive.learners.learner import Context, Learner, Metrics, restore, snapshot
from relive.policies.memory import EpisodeMemories
from relive.policies.policy import Policy
from relive.runs.attributes import attributes_of, changes, set_attributes

_VERSIONS = 100
"""Over the budget, evenly spaced."""
_KEPT_VERSIONS = 10
_STEPS_PER_OPPONENT = 1_024
_RECENCY = 2


def share_in_average(update: int) -> float:
    """The Polyak coefficient with which an update counts about as the square of its number."""
    return (_RECENCY + 1) / (update + _RECENCY)


class EncoderCopies:
    """The copies of a user's encoder that a game trains. They follow a callback's changes."""

    def __init__(self, encoder: nn.Module, policies: Sequence[Policy]) -> None:
        """The first of the policies holds the encoder itself, and the others in the same place."""
        places = [name for name, one in policies[0].named_modules() if one is encoder]
        held = dict.fromkeys(policy.get_submodule(at) for policy in policies for at in places)
        self._encoder, self._copies = encoder, list(held)[1:]
        self._seen: dict[str, Tensor] = {}

    def follow(self) -> None:
        """Pass on the attributes that have changed, and which weights are frozen."""
        if not self._copies:
            return
        before, self._seen = self._seen, attributes_of(self._encoder)
        changed = changes(before, self._seen)
        for copy in self._copies:
            if changed:
                set_attributes(copy, changed, arrays_only=False)
            for own, theirs in zip(copy.parameters(), self._encoder.parameters(), strict=True):
                own.requires_grad_(theirs.requires_grad)


class GroupLearners:
    """Hands each batch of an `AgentSource` to the learner of its group, whose ids count from 0."""

    def __init__(
        self,
        learners: Sequence[Learner],
        sizes: Sequence[int],
        names: Sequence[str],
        encoders: EncoderCopies | None = None,
    ) -> None:
        self._learners, self._names, self._encoders = learners, names, encoders
        self._starts = np.cumsum([0, *sizes[:-1]])

    def _group(self, batch: Waiting | Transitions) -> int:
        return int(self._starts.searchsorted(batch.env_ids[0], "right")) - 1

    def act(self, waiting: Waiting) -> Decision:
        """The actions of the group's learner."""
        if self._encoders:
            self._encoders.follow()
        group = self._group(waiting)
        own = waiting._replace(env_ids=waiting.env_ids - self._starts[group])
        return in_few_sizes(self._learners[group].act, own)

    def learn(self, step: Transitions, progress: float) -> Metrics | None:
        """With several groups, a metric has the group's name after a slash."""
        group = self._group(step)
        own = step._replace(env_ids=step.env_ids - self._starts[group])
        metrics = self._learners[group].learn(own, progress)
        if not metrics or len(self._learners) == 1:
            return metrics
        return {f"{name}/{self._names[group]}": value for name, value in metrics.items()}

    def state_dict(self) -> State:
        """That of every learner."""
        return {"groups": [learner.state_dict() for learner in self._learners]}

    def load_state_dict(self, state: State) -> None:
        """The inverse of `state_dict`."""
        for learner, saved in zip(self._learners, state["groups"], strict=True):
            learner.load_state_dict(saved)


class SelfPlay:
    """In each game, a past version of the policy plays each agent with probability `share`.

    The learner never sees those agents. Against its present self alone, a policy can go round in
    circles, forgetting how to beat what it has stopped playing (Bansal et al., 2018).
    """

    def __init__(self, learner: Learner, policy: Policy, context: Context, share: float) -> None:
        self._learner, self._policy, self._share = learner, policy, share
        self._rng = np.random.default_rng([context.seed, 1])
        self._past = deepcopy(policy).eval().requires_grad_(False)
        decide = partial(self._past.decide, deterministic=False)
        self._decide = context.capture.inference(decide, self._past)
        self._memories = EpisodeMemories(context.num_envs, policy.memory_size)
        self._is_past = np.zeros(context.num_envs, bool)
        self._versions = [self._copy()]
        self._copies = self._steps = 0

    def _copy(self) -> Nested:
        return nested.apply(np.copy, snapshot({"policy": self._policy}))

    def act(self, waiting: Waiting) -> Decision:
        """The learner's decision, with other actions for the agents that the past version plays."""
        opening = waiting.env_ids[waiting.first]
        self._is_past[opening] = self._rng.random(len(opening)) < self._share
        is_past = self._is_past[waiting.env_ids]
        action, extras = self._learner.act(waiting)
        if is_past.any():
            theirs, memory = self._decide(waiting.obs, self._memories.of(waiting))
            self._memories.keep(waiting, memory)
            action = nested.apply(np.copy, action)  # The extras may hold the same array.
            nested.put(action, is_past, nested.take(theirs, is_past))
        return Decision(action, (is_past,) if extras is None else (is_past, extras))

    def learn(self, step: Transitions, progress: float) -> Metrics | None:
        """Pass on the learner's own steps."""
        if int(progress * _VERSIONS) > self._copies:
            self._copies = int(progress * _VERSIONS)
            self._versions = [*self._versions, self._copy()][-_KEPT_VERSIONS:]
        self._steps += len(step.env_ids)
        if self._steps >= _STEPS_PER_OPPONENT:
            self._steps = 0
            restore({"policy": self._past}, self._versions[self._rng.integers(len(self._versions))])
        is_past, *extras = step.extras
        if is_past.all():
            return None
        own = Transitions(*nested.take((*step[:-1], *extras), ~is_past))
        return self._learner.learn(own, progress)

    def state_dict(self) -> State:
        """The learner's state, the past versions, and which agents they play."""
        return snapshot(self._parts()) | {
            "versions": self._versions,
            "is_past": self._is_past,
            "counts": (self._copies, self._steps),
        }

    def load_state_dict(self, state: State) -> None:
        """The inverse of `state_dict`."""
        restore(self._parts(), state)
        self._versions, self._is_past = state["versions"], state["is_past"].copy()
        self._copies, self._steps = state["counts"]

    def _parts(self) -> dict[str, Nested]:
        parts = self._learner, self._past, self._memories, self._rng
        return dict(zip(("learner", "past", "memories", "rng"), parts, strict=True))


class Averaging:
    """Keeps in `average` the mean weights of the policy that `learner` trains.

    Where play must be unpredictable, self-play circles around the equilibrium, and only its
    average over time comes near it.
    """

    def __init__(self, learner: Learner, trained: Policy, average: Policy) -> None:
        self._learner, self._trained, self._average = learner, trained, average
        self._updates = 0

    def act(self, waiting: Waiting) -> Decision:
        """As the trained policy does."""
        return self._learner.act(waiting)

    def learn(self, step: Transitions, progress: float) -> Metrics | None:
        """The average follows each update."""
        if metrics := self._learner.learn(step, progress):
            self._updates += 1
            self._follow(share_in_average(self._updates))
        return metrics

    @torch.no_grad()
    def _follow(self, share: float) -> None:
        for mean, latest in zip(
            self._average.parameters(), self._trained.parameters(), strict=True
        ):
            mean.lerp_(latest, share)
        for own, buffer in zip(self._average.buffers(), self._trained.buffers(), strict=True):
            own.copy_(buffer)

    def state_dict(self) -> State:
        """The learner's state, and the policy that it trains."""
        parts = snapshot({"learner": self._learner, "trained": self._trained})
        return parts | {"updates": self._updates}

    def load_state_dict(self, state: State) -> None:
        """The inverse of `state_dict`."""
        restore({"learner": self._learner, "trained": self._trained}, state)
        self._updates = state["updates"]
