"""The rule of simulated annealing."""

import numpy as np

from relive.base.compiled import inlined
from relive.base.nested import Array
from relive.base.splitmix import random_fraction


@inlined
def tolerated_loss(random: Array, temperature: float) -> float:
    """How much worse a change may be and still be kept."""
    return float(-temperature * np.log(1 - random_fraction(random)))
