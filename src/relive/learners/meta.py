"""MetaLight (Zang et al., 2020): MAML for Q-learning, to find weights that adapt quickly.

Each environment is a task. All tasks start from the shared weights, and each takes a few
individual DQN updates on its own experience. A global update then moves the shared weights so that
those same updates would have ended better on fresh batches, and the next individual update starts
from the result. A task always acts on the weights that its latest update gave it.

That is the textbook step. The paper's code takes another, which is `global_step="published"`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor

from relive.base import nested
from relive.base.errors import UsageError
from relive.base.experience import Decision, Transitions, Waiting
from relive.base.masks import mask_of
from relive.base.nested import Nested
from relive.base.settings import Count, Fraction, Natural, Positive
from relive.base.state import State
from relive.learners.batch_learner import TensorBatch
from relive.learners.dqn import DQN
from relive.learners.equations import of_action, q_target
from relive.learners.exploration import EpsilonGreedy, epsilon_at, epsilon_greedy
from relive.learners.learner import Architecture, Context, Metrics, Part, anneal, restore, snapshot
from relive.optim import Adam
from relive.policies.heads import ScalarHead
from relive.policies.policy import Spaces, to_tensors
from relive.policies.q_network import QPolicy
from relive.replay import TaskReplay

Loss: TypeAlias = Callable[[Tensor], Tensor]
"""From all weights, as one vector, to a scalar."""


def descend(weights: Tensor, loss: Loss, rate: float, clip: float, *, traced: bool) -> Tensor:
    """One step of SGD, each element of the gradient clipped. Differentiable if `traced`."""
    weights = weights if traced else weights.detach().requires_grad_()
    (gradient,) = torch.autograd.grad(loss(weights), weights, create_graph=traced)
    moved = weights - rate * gradient.clamp(-clip, clip)
    return moved if traced else moved.detach()


def meta_gradient(
    start: Tensor, inner: Sequence[Loss], outer: Loss, rate: float, clip: float
) -> tuple[Tensor, Tensor]:
    """The outer loss after a step on each inner loss, and its gradient at `start`.

    This is MAML's second-order gradient (Finn et al., 2017). The first-order one is the same with
    the adapted weights as `start`, and no inner losses.
    """
    weights = start = start.detach().requires_grad_()
    for loss in inner:
        weights = descend(weights, loss, rate, clip, traced=True)
    value = outer(weights)
    return value.detach(), torch.autograd.grad(value, start)[0]


@dataclass(frozen=True, kw_only=True)
class MetaLight(EpsilonGreedy):
    """Meta-learning over DQN, for a Discrete action space. Each environment is a task."""

    name: ClassVar[str] = "metalight"
    default_envs: ClassVar[int] = 4

    hidden: Annotated[tuple[Count, ...], Architecture()] = (64, 64)
    """The widths of the layers after the encoder."""
    task_per_episode: bool = False
    """Whether each episode is a new task, with an empty store and a global update at its end."""
    individual_updates: Natural = 1
    """MAML's inner steps: each task's updates before a global one. With 0, tasks are pooled."""
    individual_learning_rate: Positive = 0.01
    """The learning rate of the inner loop, each task's own SGD."""
    second_order: bool = False
    """Second-order MAML: differentiate through the inner loop. About twice as slow."""
    global_step: Literal["textbook", "published"] = "textbook"
    """MAML's, or that of the paper's code: it starts from the first task's adapted weights, sums
    the tasks' gradients, and has the squared error as a mean over all actions."""
    optimizer: Literal["adam", "sgd"] = "adam"
    """The optimiser of the outer loop, the global update."""
    learning_rate: Positive = 1e-3
    """The outer loop's learning rate at the start."""
    final_learning_rate_scale: Fraction = 0.1
    """The share of learning_rate that is left at the end of the budget; it falls linearly."""
    clip_gradient: Positive = 1.0
    """The limit for each element of a gradient, at both levels."""
    gamma: Fraction = 0.99
    """The discount factor. The agent looks about 1 / (1 - gamma) steps ahead."""
    n_step: Count = 1
    """The rewards in an n-step return."""
    huber: bool = True
    """The Huber loss in place of the squared error."""
    batch_size: Count = 32
    """Steps of one task in one update."""
    capacity: Count = 20_000
    """Transitions that the replay buffer holds for each task."""
    learning_starts: Natural = 100
    """Steps of each task before the first update."""
    train_every: Count = 1
    """Steps of each task between updates."""
    target_every: Count = 25
    """Updates between copies of a task's weights to its target network."""

    def first_update(self, num_envs: int) -> int:
        """After each task's warm-up."""
        return num_envs * max(self.learning_starts, self.n_step)

    def shorter_warm_up(self, steps: int, num_envs: int) -> Mapping[str, Any]:
        """Half of each task's steps."""
        return {"learning_starts": steps // (2 * num_envs)}

    def make_policy(self, spaces: Spaces) -> QPolicy:
        """DQN's network, with a plain MLP."""
        plain: dict[str, Any] = {"hidden": self.hidden, "dueling": False, "layer_norm": False}
        same = DQN(encoder=self.encoder, network=self.network, pad_images=self.pad_images, **plain)
        return same.make_policy(spaces)

    def make_learner(self, policy: QPolicy, context: Context) -> "MetaLearner":
        """The learner that trains `policy`."""
        return MetaLearner(self, policy, context)


class TargetBatch(NamedTuple):
    """A batch with its TD targets worked out, as arrays or tensors."""

    obs: Nested
    action: Any
    target: Any


class MetaLearner:
    """The policy holds the shared weights. Each task's own are one row of a matrix."""

    def __init__(self, settings: MetaLight, policy: QPolicy, context: Context) -> None:
        self._settings, self._policy = settings, policy.eval()
        self._tasks = range(context.num_envs)
        self._rng = np.random.default_rng(context.seed)
        self.replay = TaskReplay(
            settings.capacity,
            [1] * context.num_envs,
            seed=context.seed,
            n_step=settings.n_step,
            gamma=settings.gamma,
        )
        self._parameters = {name: p for name, p in policy.named_parameters() if p.requires_grad}
        self._adam = Adam(policy.parameters(), context.peers)
        self._shared = self._adam.weights
        self._own = np.tile(self._shared.numpy(force=True), (context.num_envs, 1))
        self._targets = self._own.copy()
        self._adapting = list(self._tasks)  # Those that take part in the next global update.
        # What each task has learned from since the last global update, if that will need it.
        self._batches: list[list[TargetBatch]] = [[] for _ in self._tasks]
        self._steps = self._updates = 0
        # The gradients here are results, not effects on the network, so these count as inference.
        self._act_values, self._with_targets, self._adapted, self._meta_gradient = (
            context.capture.inference(function, policy)
            for function in (self.values, self.with_targets, self.adapted, self.meta_gradient)
        )
        self._progress = 0.0

    def values(self, weights: Tensor, obs: Nested) -> Tensor:
        """`[batch, actions]`, by these weights in place of the policy's own."""
        pieces = weights.split([parameter.numel() for parameter in self._parameters.values()])
        parameters = {
            name: piece.as_strided(parameter.shape, parameter.stride())
            for (name, parameter), piece in zip(self._parameters.items(), pieces, strict=True)
        }
        values: Tensor = torch.func.functional_call(self._policy, parameters, (obs,))
        return values

    def with_targets(self, target_weights: Tensor, batch: TensorBatch) -> TargetBatch:
        """The batch with its 0-based actions and its TD targets."""
        next_values, mask = self.values(target_weights, batch.next_obs), mask_of(batch.next_obs)
        target = q_target(batch.reward, batch.discount, next_values, next_values, mask)
        return TargetBatch(batch.obs, batch.action - self._policy.first_action, target)

    @torch.enable_grad()
    def adapted(self, weights: Tensor, batch: TargetBatch) -> Tensor:
        """A task's weights after one individual update."""
        rate, clip = self._settings.individual_learning_rate, self._settings.clip_gradient
        return descend(weights, self._loss(batch), rate, clip, traced=False)

    @torch.enable_grad()
    def meta_gradient(
        self, start: Tensor, inner: list[TargetBatch], outer: TargetBatch
    ) -> tuple[Tensor, Tensor]:
        """The loss on `outer` after an individual update on each of `inner`, and its gradient."""
        rate, clip = self._settings.individual_learning_rate, self._settings.clip_gradient
        return meta_gradient(start, list(map(self._loss, inner)), self._loss(outer), rate, clip)

    def act(self, waiting: Waiting) -> Decision:
        """Epsilon-greedy, on each task's own weights."""
        if not self._settings.individual_updates:
            values = self._act_values(self._shared, waiting.obs)
        else:
            values = np.concatenate(
                [
                    self._act_values(self._own[task], nested.take(waiting.obs, [row]))
                    for row, task in enumerate(waiting.env_ids.tolist())
                ]
            )
        epsilon = epsilon_at(self._progress, self._settings)
        noise = self._rng.random((len(values), values.shape[1] + 1))
        chosen = epsilon_greedy(values, mask_of(waiting.obs), epsilon, noise)
        return Decision(chosen + self._policy.first_action)

    def learn(self, step: Transitions, progress: float) -> Metrics | None:
        """Store each task's step, and make the updates that are due."""
        settings, metrics = self._settings, None
        for row, task in enumerate(step.env_ids.tolist()):
            self.replay[task].add(*nested.take(step[:6], slice(row, row + 1)))
        if settings.task_per_episode:
            metrics = self._end_tasks(step.env_ids[step.terminated | step.truncated].tolist())
        self._steps += len(step.env_ids)
        self._progress = progress
        steps_each = self._steps // len(self._tasks)
        due = (steps_each - settings.learning_starts) // settings.train_every + 1
        while self._updates < due and (
            settings.task_per_episode or self.replay.can_sample(settings.batch_size)
        ):
            metrics = self._update() or metrics
        return metrics

    def _end_tasks(self, ended: list[int]) -> Metrics | None:
        """Those that have adapted since the last global update get one before they are gone."""
        midway = self._updates % max(self._settings.individual_updates, 1)
        adapted = [task for task in self._adapting if task in ended]
        metrics = self._update_globally(adapted) if adapted and midway else None
        for task in ended:
            self.replay[task].keep_latest(0)
            self._own[task] = self._targets[task] = self._shared.numpy(force=True)
            self._batches[task] = []
        self._adapting = [task for task in self._adapting if task not in ended]
        return metrics

    def _has_enough(self, task: int) -> bool:
        settings, store = self._settings, self.replay[task]
        return not settings.task_per_episode or (
            len(store) >= min(settings.learning_starts, store.capacity)
            and store.can_sample(settings.batch_size)
        )

    def _update(self) -> Metrics | None:
        """An individual update of each task, then a global one if it is due."""
        settings, metrics = self._settings, None
        period = max(settings.individual_updates, 1)
        if self._updates % period == 0:
            self._own[:] = self._shared.numpy(force=True)
            self._batches = [[] for _ in self._tasks]
        self._adapting = list(filter(self._has_enough, self._tasks))
        self._updates += 1
        if settings.individual_updates:
            self._update_individually()
        if self._updates % period == 0 and self._adapting:
            metrics = self._update_globally(self._adapting)
        if self._updates % settings.target_every == 0:
            self._targets[:] = self._own
        return metrics

    def _update_individually(self) -> None:
        for task in self._adapting:
            batch = self._draw(task)
            self._own[task] = self._adapted(self._own[task], batch)
            if self._settings.second_order:
                self._batches[task].append(batch)

    def _update_globally(self, tasks: list[int]) -> Metrics:
        settings = self._settings
        clip = settings.clip_gradient
        published = settings.global_step == "published"
        results = [
            self._meta_gradient(
                self._shared if settings.second_order and not published else self._own[task],
                self._batches[task][-1 if published else 0 :],
                self._draw(task),
            )
            for task in tasks
        ]
        loss, mean = (np.mean(parts, axis=0) for parts in zip(*results, strict=True))
        gradient = to_tensors(mean * len(tasks) if published else mean, self._shared.device)
        if not gradient.isfinite().all():
            raise UsageError("The meta-gradient is not finite. Lower the learning rates.")
        rate = settings.learning_rate * anneal(
            1, settings.final_learning_rate_scale, self._progress
        )
        if published:
            self._shared.copy_(torch.from_numpy(self._own[tasks[0]]))
        if settings.optimizer == "adam":
            self._adam.gradient.copy_(gradient.clamp(-clip, clip))
            self._adam.step(rate)
        else:
            self._shared.sub_(gradient.clamp(-clip, clip), alpha=rate)
        if not settings.individual_updates:
            self._own[:] = self._shared.numpy(force=True)
        epsilon = epsilon_at(self._progress, settings)
        return {"loss": loss, "epsilon": epsilon, "learning_rate": rate}

    def _draw(self, task: int) -> TargetBatch:
        batch = self.replay.sample(self._settings.batch_size, task)
        drawn: TargetBatch = self._with_targets(self._targets[task], batch)
        return drawn

    def _loss(self, batch: TargetBatch) -> Loss:
        def loss(weights: Tensor) -> Tensor:
            values = self.values(weights, batch.obs)
            value = of_action(values, batch.action)
            mean = ScalarHead(self._settings.huber).loss(value, batch.target).mean()
            if self._settings.global_step == "textbook":
                return mean
            # Tasks may be padded to the same actions, and those that are never legal do not count.
            mask = mask_of(batch.obs)
            return 2 * mean / (values.shape[1] if mask is None else (mask.sum(0) > 0).sum())

        return loss

    def _parts(self) -> dict[str, Part]:
        return {"replay": self.replay, "rng": self._rng, "adam": self._adam}

    def state_dict(self) -> State:
        """All but the shared weights."""
        return snapshot(self._parts()) | {
            "weights": (self._own, self._targets),
            "lessons": self._batches,
            "adapting": self._adapting,
            "counts": (self._steps, self._updates, self._progress),
        }

    def load_state_dict(self, state: State) -> None:
        """The inverse of `state_dict`."""
        restore(self._parts(), state)
        self._own, self._targets = (part.copy() for part in state["weights"])
        self._batches = [[TargetBatch(*batch) for batch in own] for own in state["lessons"]]
        self._adapting = list(state["adapting"])
        self._steps, self._updates, self._progress = state["counts"]
