"""The two commonest action distributions, with their gradients. Outputs are `[size, batch]`.

`forward` gives each action's log-probability and the mean entropy. `backward` takes the loss's
gradient by those two and returns its gradient by the outputs.
"""

import math

import numpy as np
from gymnasium.spaces import Box, Discrete
from torch import Tensor

from relive.base.compiled import kernel
from relive.base.nested import Array
from relive.learners.fused.mlp import views
from relive.policies.policy import legal_actions

_ILLEGAL = np.float32(-1e30)  # Finite, so that its probability of 0 times it is 0.
_LOG_ROOT_TAU = 0.5 * math.log(2 * math.pi)


class Categorical:
    def __init__(self, space: Discrete, rng: np.random.Generator) -> None:
        self._start, self._rng = int(space.start), rng

    def sample(self, logits: Array, mask: Array | None) -> tuple[Array, Array]:
        if mask is not None:
            mask = legal_actions(mask, len(logits))
        uniform = self._rng.random(int(logits.shape[1]))
        return _draw(_masked(logits, mask), uniform, self._start)

    def forward(self, logits: Array, mask: Array | None, action: Array) -> tuple[Array, float]:
        self._index = action - self._start
        self._saved, log_prob, entropy = _assess(_masked(logits, mask), self._index)
        return log_prob, entropy

    def backward(self, to_log_prob: Array, to_entropy: float) -> Array:
        return _logit_gradient(*self._saved, self._index, to_log_prob, to_entropy)


def _masked(logits: Array, mask: Array | None) -> Array:
    return logits if mask is None else np.ascontiguousarray(np.where(mask.T, logits, _ILLEGAL))


@kernel
def _softmax(logits: Array) -> tuple[Array, Array, Array]:
    """Log-probabilities, probabilities and each column's entropy."""
    size, count = logits.shape
    log_probs, probs = np.empty_like(logits), np.empty_like(logits)
    entropies = np.zeros(count, np.float32)
    for i in range(count):
        top, total = logits[0, i], np.float32(0)
        for a in range(1, size):
            top = max(top, logits[a, i])
        for a in range(size):
            probs[a, i] = math.exp(logits[a, i] - top)
            total += probs[a, i]
        log_total = math.log(total)
        for a in range(size):
            log_probs[a, i] = logits[a, i] - top - log_total
            probs[a, i] /= total
            entropies[i] -= probs[a, i] * log_probs[a, i]
    return log_probs, probs, entropies


@kernel
def _assess(logits: Array, index: Array) -> tuple[tuple[Array, Array, Array], Array, float]:
    """The softmax, the log-probability of each column's `index`, and the mean entropy."""
    log_probs, probs, entropies = _softmax(logits)
    taken = np.empty(len(index), np.float32)
    for i in range(len(index)):
        taken[i] = log_probs[index[i], i]
    return (log_probs, probs, entropies), taken, entropies.mean()


@kernel
def _draw(logits: Array, uniform: Array, start: int) -> tuple[Array, Array]:
    log_probs, probs, _ = _softmax(logits)
    action, log_prob = np.empty(len(uniform), np.int64), np.empty(len(uniform), np.float32)
    for i, left in enumerate(uniform):
        chosen = 0
        for a in range(len(probs)):
            if left >= 0 and probs[a, i] > 0:  # Rounding must never pick an illegal action.
                chosen, left = a, left - probs[a, i]
        action[i], log_prob[i] = chosen + start, log_probs[chosen, i]
    return action, log_prob


@kernel
def _logit_gradient(
    log_probs: Array,
    probs: Array,
    entropies: Array,
    index: Array,
    to_log_prob: Array,
    to_entropy: float,
) -> Array:
    gradient = np.empty_like(probs)
    share = np.float32(to_entropy / len(index))
    for a in range(len(probs)):
        for i in range(len(index)):
            from_entropy = share * probs[a, i] * (log_probs[a, i] + entropies[i])
            gradient[a, i] = (
                to_log_prob[i] * (np.float32(index[i] == a) - probs[a, i]) - from_entropy
            )
    return gradient


class Gaussian:
    def __init__(self, space: Box, log_std: Tensor, rng: np.random.Generator) -> None:
        self._shape, self._rng = space.shape, rng
        self._log_std, self._log_std_gradient = views(log_std)

    def _log_prob(self, noise: Array) -> Array:
        constant = self._log_std.sum() + len(noise) * _LOG_ROOT_TAU
        log_prob: Array = -0.5 * np.square(noise).sum(0) - constant
        return log_prob

    def sample(self, mean: Array, mask: None) -> tuple[Array, Array]:
        noise = self._rng.standard_normal(mean.shape, np.float32)
        action = mean + np.exp(self._log_std)[:, None] * noise
        return action.T.reshape(-1, *self._shape), self._log_prob(noise)

    def forward(self, mean: Array, mask: None, action: Array) -> tuple[Array, float]:
        self._std = np.exp(self._log_std)[:, None]
        self._noise = (action.reshape(len(action), -1).T - mean) / self._std
        entropy = self._log_std.sum() + len(mean) * (0.5 + _LOG_ROOT_TAU)
        return self._log_prob(self._noise), entropy

    def backward(self, to_log_prob: Array, to_entropy: float) -> Array:
        self._log_std_gradient[:] = (np.square(self._noise) - 1) @ to_log_prob + to_entropy
        return np.ascontiguousarray(self._noise / self._std * to_log_prob)
