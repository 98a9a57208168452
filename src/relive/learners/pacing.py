"""Scaling an actor's steps, so that each update changes the policy by about as much."""

from torch import Tensor, nn

from relive.learners.checkpointed import Checkpointed
from relive.learners.noise_size import log_stds
from relive.optim import Adam

USUAL_KL = 0.01
_LONGEST, _FEW_UPDATES = 4.0, 40
_FIRST_SHARE, _MOST_GROWTH, _MOST_CUT = 0.1, 2.0, 10.0


class Pace(Checkpointed):
    """An adaptive learning rate for all weights but the critic's and the log standard deviation.

    The step that suits a policy shrinks with its standard deviation, so the usual one wrecks a
    policy that is nearly deterministic. It starts small, which lets the critic be fitted first.
    """

    transient = ("_optimizer", "_paced", "_log_stds")

    def __init__(self, policy: nn.Module, optimizer: Adam, kl: float) -> None:
        self._log_stds = log_stds(policy)
        critic = getattr(policy, "critic", nn.Identity())
        free = set(map(id, [*critic.parameters(), *self._log_stds]))
        members = [optimizer.parameters[member] for member in optimizer.members]
        self._paced: Tensor = optimizer.weights.new_zeros(len(optimizer.weights))
        pieces = self._paced.split([one.numel() for one in members])
        for member, piece in zip(members, pieces, strict=True):
            piece.fill_(id(member) not in free)
        self._optimizer, self.kl, self.count = optimizer, kl, 0
        self.share = 0.0
        """Of the optimiser's step. It is set at the first one, when the weights are final."""

    def step(self, learning_rate: float) -> None:
        """Take the optimiser's step, and shorten or lengthen it."""
        if not self.share:
            stds = [float(one.detach().min().exp()) for one in self._log_stds]
            self.share = _FIRST_SHARE * min([1.0, *stds])
        before = self._optimizer.weights.clone()
        self._optimizer.step(learning_rate)
        if self.share != 1:
            self._optimizer.weights.lerp_(before, self._paced * (1 - self.share))

    def adapt(self, kl: float, annealing: float) -> None:
        """After an update with this mean KL divergence, which grows as the step's square.

        The learning rate is at `annealing` times its first value. The target follows it down,
        except in a run of so few updates that it needs them all at full length.
        """
        self.count += 1
        size = min(max(annealing, (_FEW_UPDATES / self.count) ** 2), 1.0)
        factor = size * (self.kl / max(kl, 1e-12)) ** 0.5
        self.share = min(self.share * min(max(factor, 1 / _MOST_CUT), _MOST_GROWTH), _LONGEST)
