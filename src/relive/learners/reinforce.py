"""REINFORCE (Williams, 1992): whole episodes, against a critic or a shared baseline."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
from gymnasium.spaces import Dict, Discrete
from torch import Tensor

from relive.base import nested
from relive.base.experience import Decision, Transitions, Waiting
from relive.base.masks import as_given, mask_of
from relive.base.nested import Array, Nested
from relive.base.settings import Count, Fraction, NonNegative
from relive.capture import training
from relive.learners.checkpointed import Checkpointed
from relive.learners.equations import generalized_advantages
from relive.learners.learner import Context, Metrics, anneal
from relive.learners.policy_algorithm import TASK, PolicyAlgorithm
from relive.learners.rollout import Rollout, link, padded
from relive.policies.actor_critic import ActorCriticPolicy

_LEAST_UNCERTAINTY = 0.2
"""A step may be skipped if all other actions together were less likely than this."""
LONGEST_TASK = 10_000  # steps, after which a task's episodes are compared without waiting for more


@dataclass(frozen=True, kw_only=True)
class Reinforce(PolicyAlgorithm):
    """REINFORCE, for tasks whose episodes end."""

    name: ClassVar[str] = "reinforce"
    default_envs: ClassVar[int] = 8

    baseline: Literal["critic", "shared"] = "critic"
    """A learned value, or the mean return of the other episodes with the same
    observation["task"], which an environment plays in a row (POMO; Kwon et al., 2020)."""
    rollout_size: Count = 512
    """Steps of finished episodes that an update waits for."""
    minibatches: Count = 1
    """The minibatches that a rollout is split into, each one gradient step."""
    gamma: Fraction = 1.0
    """The discount, with a critic. A shared baseline compares whole returns."""
    value_weight: NonNegative = 0.5
    """The coefficient of the value loss."""
    entropy_weight: NonNegative = 0.0
    """The entropy coefficient; it falls to 0. Higher explores for longer."""

    def first_update(self, num_envs: int) -> int:
        """After one rollout, and later if its episodes have not ended."""
        return self.rollout_size

    def shorter_warm_up(self, steps: int, num_envs: int) -> Mapping[str, Any]:
        """Two rollouts."""
        return {"rollout_size": max(steps // 2, 1)}

    def make_learner(self, policy: ActorCriticPolicy, context: Context) -> "ReinforceLearner":
        """The learner that trains `policy`."""
        return ReinforceLearner(self, policy, context)


def shared_advantages(returns: Array, tasks: Array) -> Array:
    """Each episode's return less the mean of the others on its task; 0 if it is the only one."""
    _, group, counts = np.unique(tasks, return_inverse=True, return_counts=True)
    others = (np.bincount(group, returns)[group] - returns) / np.maximum(counts[group] - 1, 1)
    return np.where(counts[group] > 1, returns - others, 0.0)


def last_rows(following: Array) -> Array:
    """For each row, the last row of its episode, given each row's next one or -1."""
    last = np.where(following < 0, np.arange(len(following)), 0).astype(np.float64)
    return generalized_advantages(last, following, 1.0).astype(np.int64)


class ReinforceLearner(Checkpointed):
    """Makes the actions of finished episodes likelier as far as they beat the baseline."""

    transient = ("_policy", "_discrete", "_by_task")

    def __init__(self, settings: Reinforce, policy: ActorCriticPolicy, context: Context) -> None:
        self._settings, self._policy = settings, policy
        self.optimizer = settings.make_optimizer(policy, context)
        self._draw = context.capture.inference(self.draw, policy)
        self._values = context.capture.inference(self.values, policy)
        self._gradients = context.capture.gradients(self.loss, policy)
        self.rng = np.random.default_rng(context.seed)
        self._discrete = isinstance(context.spaces.action, Discrete)
        given = as_given(context.spaces.observation)
        has_tasks = isinstance(given, Dict) and TASK in given.spaces
        self._by_task = has_tasks and settings.baseline == "shared"
        self.rollout = Rollout()
        # By environment: its latest task, and its steps whose episode or task is not yet over.
        self.task = np.zeros(context.num_envs, np.int64)
        self.open = np.zeros(context.num_envs, np.int64)

    def draw(self, obs: Nested) -> tuple[Nested, Tensor, Tensor]:
        """Sampled actions, their log-probabilities and the values."""
        features = self._policy.encode(obs)
        distribution = self._policy.distribution(features, mask_of(obs))
        action = distribution.sample()
        return action, distribution.log_prob(action), self._policy.value(features)

    def values(self, obs: Nested) -> Tensor:
        """`[batch]`."""
        return self._policy.value(self._policy.encode(obs))

    def loss(
        self, batch: Nested, advantage_rms: Tensor, entropy_weight: Tensor
    ) -> tuple[Tensor, Metrics]:
        """The loss and its terms. `advantage_rms` is what the advantages were divided by."""
        obs, action, old_log_prob, returns, advantage, weight = batch
        settings, policy = self._settings, self._policy
        with training(policy):
            features = policy.encode(obs)
            distribution = policy.distribution(features, mask_of(obs))
            # The ratio is 1, with the gradient of the log-probability, until an earlier minibatch
            # or update has moved the policy. Then it corrects for that, up to a limit.
            ratio = (distribution.log_prob(action) - old_log_prob).clamp(max=1).exp()
            terms = {
                "policy_loss": -(weight * advantage * ratio).sum(),
                "entropy": (weight * distribution.entropy(action)).sum(),
            }
            loss = terms["policy_loss"] - entropy_weight * terms["entropy"]
            if settings.baseline == "critic":
                terms["value_loss"] = (weight * (policy.value(features) - returns) ** 2).sum()
                loss = loss + settings.value_weight * terms["value_loss"] / advantage_rms**2
        return loss, terms

    def act(self, waiting: Waiting) -> Decision:
        """A draw from the policy, with what the update will need to know of it."""
        action, *extras = self._draw(waiting.obs)
        return Decision(action, (*extras, waiting.first))

    def learn(self, step: Transitions, progress: float) -> Metrics | None:
        """Add the step to the rollout, and update once enough episodes have finished."""
        self.rollout.add(step)
        envs, over = step.env_ids, step.terminated | step.truncated
        self.open[envs] += 1
        if self._by_task:
            task = self._task_of(step.obs)
            self.open[envs[task != self.task[envs]]] = 1
            self.task[envs] = task
            over &= self.open[envs] >= LONGEST_TASK
        self.open[envs[over]] = 0
        if self.rollout.size - self.open.sum() < self._settings.rollout_size:
            return None
        return self._update(self._pop_finished(), progress)

    def _task_of(self, obs: Nested) -> Array:
        task: Array = as_given(obs)[TASK].reshape(-1).astype(np.int64)
        return task

    def _pop_finished(self) -> Transitions:
        steps = self.rollout.pop()
        finished = np.ones(len(steps.env_ids), bool)
        for env in self.open.nonzero()[0]:
            finished[(steps.env_ids == env).nonzero()[0][-self.open[env] :]] = False
        if not finished.all():
            self.rollout.add(Transitions(*nested.take(steps, ~finished)))
        return Transitions(*nested.take(steps, finished))

    def _assess(self, steps: Transitions) -> tuple[Array, Array]:
        """Each step's return from there on, and its advantage."""
        _, value, first = steps.extras
        ended = steps.terminated | steps.truncated
        following = link(steps.env_ids, first, ended, len(self.open))
        reward = steps.reward.astype(np.float64)
        if self._settings.baseline == "critic":
            gamma = self._settings.gamma
            if len(cut := ((following < 0) & ~steps.terminated).nonzero()[0]):
                values = self._values(nested.take(steps.next_obs, padded(cut)))
                reward[cut] += gamma * values[: len(cut)]
            returns = generalized_advantages(reward, following, gamma)
            return returns, returns - value
        last, episode = np.unique(last_rows(following), return_inverse=True)
        totals = np.bincount(episode, reward)
        tasks = self._task_of(steps.obs)[last] if self._by_task else np.zeros(len(last))
        whole, advantage = ended[last], np.zeros(len(last))  # A lost actor leaves episodes open.
        advantage[whole] = shared_advantages(totals[whole], tasks[whole])
        return totals[episode], advantage[episode]

    def _update(self, steps: Transitions, progress: float) -> Metrics:
        settings = self._settings
        returns, advantage = self._assess(steps)
        advantage_rms = float(np.sqrt(np.mean(advantage**2))) + 1e-8
        # A near-certain action has next to no gradient. Keeping it only now and then, with a
        # weight that makes up for that, saves most of the work and biases nothing.
        keep_prob = np.ones(len(returns))
        if self._discrete and settings.baseline == "shared":
            keep_prob = np.clip(-np.expm1(steps.extras[0]) / _LEAST_UNCERTAINTY, 0.02, 1)
        kept = self.rng.permutation((self.rng.random(len(keep_prob)) < keep_prob).nonzero()[0])
        weight = (settings.minibatches / len(returns) / keep_prob).astype(np.float32)
        numbers = returns.astype(np.float32), (advantage / advantage_rms).astype(np.float32), weight

        rate = settings.rate_at(progress)
        entropy_weight = anneal(settings.entropy_weight, 0, progress)
        metrics: Metrics = {}
        for rows in np.array_split(kept, settings.minibatches):
            if len(rows):
                batch = nested.take(
                    (steps.obs, steps.action, steps.extras[0], *numbers), padded(rows)
                )
                batch[-1][len(rows) :] = 0
                _, metrics = self._gradients(batch, advantage_rms, entropy_weight)
            self.optimizer.step(rate)
        return {**metrics, "advantage_spread": advantage_rms, "learning_rate": rate}
