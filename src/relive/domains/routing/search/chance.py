"""Random numbers for kernels: SplitMix64, whose whole state is an array of one integer."""

import numpy as np

from relive.base.nested import Array
from relive.domains.routing.distances import inlined


def random_state(seed: int) -> Array:
    return np.random.SeedSequence(seed).generate_state(1, np.uint64)


@inlined
def uniform(state: Array) -> float:
    """A number from 0 up to, but not including, 1."""
    state[0] += np.uint64(0x9E3779B97F4A7C15)
    bits = state[0]
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float(np.int64(bits >> np.uint64(11)) * 2.0**-53)


@inlined
def below(state: Array, limit: int) -> int:
    return int(uniform(state) * limit)


@inlined
def tolerated_loss(state: Array, temperature: float) -> float:
    """How much worse a change may be and still be kept, by the rule of simulated annealing."""
    return float(-temperature * np.log(1 - uniform(state)))
