"""Random numbers for kernels: SplitMix64 (Steele et al., 2014), whose state is one word."""

import numpy as np

from relive.base.compiled import inlined
from relive.base.nested import Array


def random_state(seed: int | None) -> Array:
    """A generator's state, which the other functions change in place."""
    return np.random.SeedSequence(seed).generate_state(1, np.uint64)


@inlined
def random_fraction(state: Array) -> float:
    """The next number in [0, 1)."""
    state[0] += np.uint64(0x9E3779B97F4A7C15)
    bits = state[0]
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float(np.int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(11))) * 2.0**-53


@inlined
def random_below(state: Array, limit: int) -> int:
    """The next whole number in [0, limit)."""
    return int(random_fraction(state) * limit)
