"""Adam on flat parameters: one pass over one array, whatever the layers."""

import math
from collections.abc import Iterable
from operator import attrgetter, is_
from typing import NoReturn

import numpy as np
import torch
from torch import Tensor, nn

from relive.base.errors import UsageError
from relive.base.peers import Peers
from relive.base.state import State
from relive.kernels.stream import Stream
from relive.kernels.updates import BETA2, AdamStep, SumOfSquares
from relive.optim.pieces import PiecewiseJob, pieces_of

_GRADIENT, _IS_TRAINED = attrgetter("grad"), attrgetter("requires_grad")


def _views(flat: Tensor, parameters: list[nn.Parameter]) -> list[Tensor]:
    """Pieces of `flat` with the parameters' shapes and memory formats."""
    pieces = flat.split([parameter.numel() for parameter in parameters])
    return [
        piece.as_strided(parameter.shape, torch.empty_like(parameter, device="meta").stride())
        for piece, parameter in zip(pieces, parameters, strict=True)
    ]


def flatten(parameters: list[nn.Parameter]) -> Tensor:
    """Move the parameters into one tensor, of which they become views."""
    flat = parameters[0].new_empty(sum(parameter.numel() for parameter in parameters))
    for parameter, view in zip(parameters, _views(flat, parameters), strict=True):
        parameter.data = view.copy_(parameter.detach())
    return flat


class _Group:
    """Parameters that began to learn at the same step, and so share a bias correction."""

    def __init__(self, everyone: list[nn.Parameter], members: list[int]) -> None:
        self.members, self.steps = members, 0
        self.parameters = [everyone[member] for member in members]
        self.weights = flatten(self.parameters)
        self.gradient, self.mean, self.square = self.weights.new_zeros(3, len(self.weights))
        tensors = self.weights, self.gradient, self.mean, self.square
        self._weights, self._gradients, self._means = (
            _views(flat, self.parameters) for flat in tensors[:3]
        )
        self._addresses = list(map(Tensor.data_ptr, self._weights))
        for parameter, view in zip(self.parameters, self._gradients, strict=True):
            parameter.grad = view if parameter.grad is None else view.copy_(parameter.grad)

    def job_on(self, stream: Stream) -> PiecewiseJob:
        """The step in relive's kernels. It takes `AdamStep.settings`."""
        arrays = [each.numpy() for each in (self.weights, self.gradient, self.mean, self.square)]
        pieces = pieces_of(len(self.weights))
        sums, settings = np.zeros(len(pieces)), np.zeros(5)
        norm, step = [], []
        for number, piece in enumerate(pieces):
            weights, gradient, mean, square = (array[piece] for array in arrays)
            norm.append(SumOfSquares(gradient, sums[number:], length := len(gradient)))
            step.append(
                AdamStep(weights, gradient, mean, square, length, sums, len(sums), settings)
            )
        return PiecewiseJob([norm, step], settings, stream)

    def gather(self) -> None:
        """Take back the parameters that were given other memory, and stop the frozen ones."""
        parameters = self.parameters
        if (
            list(map(Tensor.data_ptr, parameters)) == self._addresses
            and all(map(is_, map(_GRADIENT, parameters), self._gradients))
            and all(map(_IS_TRAINED, parameters))
        ):
            return
        views = zip(parameters, self._weights, self._gradients, self._means, strict=True)
        for parameter, weights, gradient, mean in views:
            if (parameter.shape, parameter.dtype) != (weights.shape, weights.dtype):
                raise UsageError(
                    f"A parameter of shape {list(weights.shape)} was given another shape or dtype "
                    "after training began. Start a new run for a new network."
                )
            if parameter.data_ptr() != weights.data_ptr():
                parameter.data = weights.copy_(parameter.detach())
            if parameter.grad is not gradient:
                given = parameter.grad
                parameter.grad = gradient.zero_() if given is None else gradient.copy_(given)
            if not parameter.requires_grad:
                mean.zero_()

    def advance(self, learning_rate: float, epsilon: float, beta1: float) -> tuple[float, float]:
        """Count a step. Returns the learning rate and epsilon with the bias correction in them."""
        self.steps += 1
        correction = math.sqrt(1 - BETA2**self.steps)
        return learning_rate * correction / (1 - beta1**self.steps), epsilon * correction

    def state_dict(self) -> State:
        mean, square = self.mean.numpy(force=True), self.square.numpy(force=True)
        return {"steps": self.steps, "mean": mean, "square": square}

    def load_state_dict(self, state: State) -> None:
        if len(state["mean"]) != len(self.mean):
            raise UsageError(
                f"The run was training {len(state['mean']):,} weights, and this network has "
                f"{len(self.mean):,} that are not frozen. Freeze the same layers as in the run."
            )
        self.steps = state["steps"]
        self.mean.copy_(torch.from_numpy(state["mean"]))
        self.square.copy_(torch.from_numpy(state["square"]))


class Adam:
    """Kingma and Ba (2015), with clipping by the gradient's norm (0 for none) and AdamW's decay.

    `step` averages the gradient over the peers, uses it and zeroes it. As with torch's optimisers,
    a parameter may be frozen, unfrozen or given new `.data` between steps. Where jobs are
    pending in `stream`, the step joins them, and an error is raised by the wait for them.
    """

    beta1 = 0.9
    """The momentum."""

    def __init__(
        self,
        parameters: Iterable[nn.Parameter],
        peers: Peers,
        *,
        max_norm: float = 0.0,
        epsilon: float = 1e-8,
        weight_decay: float = 0.0,
        stream: Stream | None = None,
    ) -> None:
        self.parameters, self.stream = list(parameters), stream or Stream()
        self._peers, self._max_norm, self._epsilon = peers, max_norm or math.inf, epsilon
        self._decay = weight_decay
        self._arrange([[i for i, each in enumerate(self.parameters) if each.requires_grad]])
        self.gradient.zero_()

    def _arrange(self, members: list[list[int]]) -> None:
        self._groups: list[_Group] = []
        self._waiting = self.parameters
        for each in members:
            self._add_group(each)
        first = self._groups[0]
        self.members, self.weights, self.gradient = first.members, first.weights, first.gradient
        """The places of the parameters that learned from the start, and their flat tensors."""
        self.is_native = first.weights.is_cpu and first.weights.dtype == torch.float32
        """Whether relive's kernels can work on those."""
        self._job = first.job_on(self.stream) if self.is_native else None

    def _add_group(self, members: list[int]) -> None:
        self._groups.append(group := _Group(self.parameters, members))
        taken = set(map(id, group.parameters))
        self._waiting = [each for each in self._waiting if id(each) not in taken]

    def gather(self) -> None:
        """Follow what has been done to the parameters since the last step."""
        for group in self._groups:
            group.gather()
        if any(map(_IS_TRAINED, self._waiting)):
            unfrozen = {id(each) for each in self._waiting if each.requires_grad}
            self._add_group([i for i, each in enumerate(self.parameters) if id(each) in unfrozen])

    def step(self, learning_rate: float) -> None:
        """Update the weights. If the gradient is not finite, raise and leave them as they are."""
        if not self.stream.pending:  # Otherwise nobody else holds the parameters.
            self.gather()
        if self._peers.count > 1:
            self.stream.wait()
            for group in self._groups:
                total = self._peers.sum(group.gradient.numpy(force=True))
                group.gradient.copy_(torch.from_numpy(total / self._peers.count))
        kept = self._kept(learning_rate)
        if self._job and len(self._groups) == 1:
            size, epsilon = self._groups[0].advance(learning_rate, self._epsilon, self.beta1)
            self._job.run((size, epsilon, self._max_norm, self.beta1, kept), _not_finite)
        else:
            self._step_through_torch(learning_rate, kept)

    def _kept(self, learning_rate: float) -> float:
        """What one step's decay leaves of a weight. One without momentum is fixed, and exempt."""
        return max(0.0, 1 - learning_rate * self._decay)

    def _step_through_torch(self, learning_rate: float, kept: float) -> None:
        self.stream.wait()
        norms = [torch.linalg.vector_norm(group.gradient) for group in self._groups]
        if not math.isfinite(norm := math.hypot(*map(float, norms))):
            _not_finite()
        for group in self._groups:
            size, epsilon = group.advance(learning_rate, self._epsilon, self.beta1)
            gradient = group.gradient.mul_(min(1.0, self._max_norm / (norm + 1e-6)))
            group.mean.lerp_(gradient, 1 - self.beta1)
            group.square.lerp_(gradient.square(), 1 - BETA2)
            if kept < 1:
                group.weights.mul_(torch.where(group.mean != 0, kept, 1.0))
            group.weights.addcdiv_(group.mean, group.square.sqrt().add_(epsilon), value=-size)
            gradient.zero_()

    def state_dict(self) -> State:
        """The moments, without the weights. Where any are frozen or were, also whose they are."""
        first, *later = (group.state_dict() for group in self._groups)
        if len(self.members) == len(self.parameters) and all(map(_IS_TRAINED, self.parameters)):
            return first
        return first | {"members": [group.members for group in self._groups], "later": later}

    def load_state_dict(self, state: State) -> None:
        """The inverse of `state_dict`."""
        members = state.get("members", [self.members])
        if len(state["mean"]) == sum(each.numel() for each in self.parameters):
            members = [list(range(len(self.parameters)))]
        if members != [group.members for group in self._groups]:
            self._arrange(members)
        for group, own in zip(self._groups, [state, *state.get("later", [])], strict=True):
            group.load_state_dict(own)


def _not_finite() -> NoReturn:
    raise UsageError(
        "The loss or its gradient is not finite (NaN or infinity). Lower learning_rate, scale "
        "the rewards down, and check that the observations are finite."
    )
