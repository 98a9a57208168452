"""A learner as three things: how to act, a loss, and a source of batches for that loss."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Protocol, TypeAlias

import numpy as np
from torch import Tensor, nn

from relive.base.errors import UsageError
from relive.base.experience import Decision, Transitions, Waiting
from relive.base.nested import Array, Nested
from relive.base.settings import Count, Fraction, NonNegative, Positive
from relive.base.state import Stateful
from relive.learners.checkpointed import Checkpointed
from relive.learners.history import require_history
from relive.learners.learner import Algorithm, Architecture, Context, Metrics, anneal
from relive.optim import Adam, Target
from relive.policies.inputs import ImageEncoder
from relive.policies.item_lists import require_list
from relive.policies.memory import EpisodeMemories
from relive.policies.policy import Policy, Spaces

TensorBatch: TypeAlias = Any
"""A batch as a loss gets it, with a tensor for each array."""


class Batches(Stateful, Protocol):
    """A source of batches: a replay buffer, rollouts or a log. It also normalises them."""

    def after(self, step: Transitions, progress: float) -> Iterator[Any]:
        """Take in a step, and give the batches that are now due, one for each update."""

    def summary(self, reports: Sequence[Metrics]) -> Metrics:
        """What to log of the updates on those batches."""

    def reward_scale(self) -> float:
        """What rewards are divided by, and so the unit of the values."""


@dataclass(frozen=True, kw_only=True)
class BatchAlgorithm(Algorithm):
    """The settings of an algorithm that takes Adam steps on batches of rewarded transitions."""

    hidden: Annotated[tuple[Count, ...], Architecture()] = (256, 256)
    """The widths of the layers after the encoder."""
    normalize_observations: Annotated[bool, Architecture(False)] = False
    """Standardise numbers by running statistics, and subtract the mean image."""
    image_encoder: Annotated[ImageEncoder, Architecture("cnn")] = "cnn"
    """cnn: the Nature CNN, or a smaller one. keypoints: one narrow convolution with a spatial
    softmax, for small objects in small images. codes: embeddings, for a grid of categories."""
    normalize_rewards: Annotated[bool, Architecture()] = False
    """Divide rewards by the standard deviation of the discounted return."""
    clip_rewards: bool = False
    """Learn from rewards clipped to [-1, 1]. Reported returns stay unclipped."""
    gamma: Fraction = 0.99
    """The discount factor. The agent looks about 1 / (1 - gamma) steps ahead."""
    batch_size: Count = 64
    """Transitions in one gradient step."""
    learning_rate: Positive = 1e-3
    """Adam's learning rate at the start."""
    final_learning_rate_scale: Fraction = 1.0
    """The share of learning_rate that is left at the end of the budget; it falls linearly."""
    adam_epsilon: Positive = 1e-8
    """Adam's epsilon. Larger values damp the steps of weights whose gradients are tiny."""
    max_grad_norm: NonNegative = 10.0
    """Clip the gradient to this norm. 0 turns that off."""

    def encoder_options(self, spaces: Spaces) -> dict[str, Any]:
        """The keyword arguments of an `Encoder` that these settings ask for."""
        normalize, images = self.normalize_observations, self.image_encoder
        return {"normalize": normalize, "images": images, "pad_images": self.pad_images}

    def make_batches(self, policy: Any, context: Context, rng: np.random.Generator) -> Batches:
        """The source of the learner's batches. The learner checkpoints `rng`."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class ScoresItems(BatchAlgorithm):
    """The setting of an algorithm whose network can score the items of a list."""

    item_scores: Annotated[bool, Architecture(False)] = False
    """Score each item of a list with one shared network, where action i chooses row i."""

    def encoder_options(self, spaces: Spaces) -> dict[str, Any]:
        """With the list, if its items are scored."""
        items = require_list(spaces) if self.item_scores else None
        return super().encoder_options(spaces) | {"items": items}


class BatchLearner(Checkpointed):
    """Acts through `draw`, and calls `update` on each batch that its source gives.

    A subclass writes `update` and the loss that it minimises. Whatever it holds is checkpointed.
    """

    transient: ClassVar[tuple[str, ...]] = ("policy", "context", "stream", "leaves_pending")
    leaves_pending = False
    """Whether `learn` may return while its updates run. The caller then waits for the stream before
    it touches the networks or reads the metrics."""

    def __init__(self, settings: BatchAlgorithm, policy: Policy, context: Context) -> None:
        if getattr(settings, "memory", 0) and not policy.memory_size:
            raise UsageError(
                "This network has no memory. Leave memory at 0, or make it an encoder."
            )
        require_history(settings, context.spaces)
        self.settings, self.policy, self.context = settings, policy.eval(), context
        self.stream = context.capture.stream
        self.rng = np.random.default_rng(context.seed)
        self.batches = settings.make_batches(policy, context, self.rng)
        self.memories = EpisodeMemories(context.num_envs, policy.memory_size)
        self.progress = 0.0
        """The share of the budget that is spent."""
        self.updates = 0
        """The calls of `update`, with the one under way."""
        self.fast_draw = context.capture.inference(self.draw, policy)

    def draw(self, obs: Nested, memory: Tensor, *more: Any) -> tuple[Nested, ...]:
        """On tensors: actions to explore with, and the next memory. By default, the policy's."""
        return self.policy.decide(obs, memory, deterministic=False)

    def choose(self, waiting: Waiting, memory: Array) -> tuple[Nested, ...]:
        """On arrays: actions, the next memory, and any extras that the source of batches needs."""
        drawn: tuple[Nested, ...] = self.fast_draw(waiting.obs, memory)
        return drawn

    def update(self, batch: Any) -> Metrics:
        """Take one gradient step."""
        raise NotImplementedError

    @property
    def adam_options(self) -> dict[str, Any]:
        """The settings' clipping and epsilon."""
        return {"max_norm": self.settings.max_grad_norm, "epsilon": self.settings.adam_epsilon}

    def adam(self, network: nn.Module) -> Adam:
        """An optimiser with those, which averages over the ranks."""
        return Adam(
            network.parameters(), self.context.peers, **self.adam_options, stream=self.stream
        )

    def annealed(self, start: float, final_scale: float) -> float:
        """A value that moves linearly from `start` to `start * final_scale` over the budget."""
        return start * anneal(1, final_scale, self.progress)

    @property
    def learning_rate(self) -> float:
        """As it is now."""
        return self.annealed(self.settings.learning_rate, self.settings.final_learning_rate_scale)

    def act(self, waiting: Waiting) -> Decision:
        """`choose`, with each environment's memory."""
        memory = self.memories.of(waiting)
        action, next_memory, *extras = self.choose(waiting, memory)
        self.memories.keep(waiting, next_memory)
        return Decision(action, (*extras, memory, waiting.first) if extras or memory.size else None)

    def learn(self, step: Transitions, progress: float) -> Metrics | None:
        """Hand the step to the source of batches, and make the updates that are due."""
        self.progress, reports = progress, []
        for batch in self.batches.after(step, progress):
            if not self.updates:
                self._begin()
            self.updates += 1
            reports.append(self.update(batch))
        if not self.leaves_pending:
            self.stream.wait()
        if not reports:
            return None
        return {**self.batches.summary(reports), "learning_rate": self.learning_rate}

    def _begin(self) -> None:
        for part in vars(self).values():
            if isinstance(part, Target):  # It was copied before there were any statistics.
                part.follow()
        self.state_dict()  # What cannot be saved is refused now, and not hours into the run.

    def reward_scale(self) -> float:
        """What rewards are divided by, and so the unit of the values."""
        return self.batches.reward_scale()

    def adapted_settings(self) -> Mapping[str, Any]:
        """Those that the run has changed by itself, which `init_from` takes over."""
        horizon = getattr(self.batches, "horizon", None)
        return {"gamma": horizon.gamma} if horizon else {}
