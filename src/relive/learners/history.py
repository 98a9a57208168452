"""The setting `history`: a policy and a learner that see the episode's past beside the present."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any

from relive.base.errors import UsageError
from relive.base.experience import Decision, Transitions, Waiting
from relive.base.settings import ConflictError, Range
from relive.learners.checkpointed import Checkpointed
from relive.learners.learner import (
    Algorithm,
    Architecture,
    Context,
    Learner,
    Metrics,
    adapted_settings_of,
    has_own_network,
    reward_scale_of,
)
from relive.policies.history import HistoryFilter, HistoryPolicy, has_past, with_past
from relive.policies.memory import EpisodeMemories
from relive.policies.policy import Policy, Spaces


@dataclass(frozen=True, kw_only=True)
class WithHistory(Algorithm):
    """The setting of an algorithm whose policy may see the past through a fixed filter."""

    history: Annotated[int, Range(0, 256), Architecture(0)] = 0
    """For partially observed tasks: also show the policy this many of the last observations and
    actions, and moving averages of all earlier ones. 0 is none. The agent then needs reset()."""

    def implied(self) -> Mapping[str, tuple[Any, str]]:
        """The change from one step to the next is seldom of unit size."""
        own = {"normalize_observations": (True, "for history")} if self.history else {}
        return {**super().implied(), **own}

    def check(self) -> None:
        """The past is a further part of the observation, which cannot be relabelled."""
        super().check()
        if self.history and getattr(self, "hindsight", 0):
            raise ConflictError(
                "history does not go with hindsight: it holds the old goal.", "hindsight", "history"
            )
        if self.history and has_own_network(self):
            raise ConflictError(
                "history needs the default network. To give another one a memory, set memory.",
                *("history", "network"),
            )


def policy_for(algorithm: Algorithm, spaces: Spaces) -> Policy:
    """The algorithm's policy, behind the filter if it has a `history`."""
    if not (isinstance(algorithm, WithHistory) and algorithm.history):
        return algorithm.make_policy(spaces)
    history = HistoryFilter(spaces, algorithm.history)
    return HistoryPolicy(history, algorithm.make_policy(history.spaces))


def learner_for(algorithm: Algorithm, policy: Policy, context: Context) -> Learner:
    """The learner of what `policy_for` gave."""
    if not isinstance(policy, HistoryPolicy):
        return algorithm.make_learner(policy, context)
    if context.log is not None:
        raise UsageError("history cannot learn from a log. With data, leave it at 0.")
    inner = algorithm.make_learner(policy.inner, replace(context, spaces=policy.history.spaces))
    return HistoryLearner(inner, policy.history, context.num_envs)


def require_history(algorithm: Algorithm, spaces: Spaces) -> None:
    """Refuse a learner that would ignore the setting."""
    if getattr(algorithm, "history", 0) and not has_past(spaces.observation):
        raise UsageError(
            "history is for relive.train on an environment with one agent. Set memory instead."
        )


class HistoryLearner(Checkpointed):
    """Adds the filter's output to all that a learner sees, and remembers the actions it takes."""

    transient = ("_history",)

    def __init__(self, inner: Learner, history: HistoryFilter, num_envs: int) -> None:
        self.inner, self._history = inner, history
        self.memories = EpisodeMemories(num_envs, history.memory_size)
        self.longest_episode = 0

    def act(self, waiting: Waiting) -> Decision:
        """The learner's decision. `learn` needs its memory, and may come after the next `act`."""
        memory = self.memories.of(waiting)
        past = self._history.read(memory, waiting.obs)
        action, extras = self.inner.act(waiting._replace(obs=with_past(waiting.obs, past)))
        memory = self._history.write(memory, waiting.obs, action)
        self.memories.keep(waiting, memory)
        self.longest_episode = max(self.longest_episode, self._history.most_steps_in(memory))
        return Decision(action, (past, memory) if extras is None else (past, memory, extras))

    def learn(self, step: Transitions, progress: float) -> Metrics | None:
        """Hand the step on, with the past of both its observations."""
        past, memory, *extras = step.extras
        step = step._replace(
            obs=with_past(step.obs, past),
            next_obs=with_past(step.next_obs, self._history.read(memory, step.next_obs)),
            extras=extras[0] if extras else None,
        )
        return self.inner.learn(step, progress)

    def reward_scale(self) -> float:
        """What the learner divides rewards by."""
        return reward_scale_of(self.inner)()

    def adapted_settings(self) -> Mapping[str, Any]:
        """The inner learner's."""
        return adapted_settings_of(self.inner)()
