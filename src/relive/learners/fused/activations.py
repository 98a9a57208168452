"""The activations of a layer and their slopes, in place on `[units, batch]`."""

import numpy as np

from relive.base.compiled import kernel
from relive.base.nested import Array

LINEAR, RELU, TANH = range(3)

# A minimax fit of tanh(x) / x by a ratio of polynomials in x², highest power first.
_NUMERATOR = np.array([1.5292498e-8, 2.1939148e-5, 3.5743148e-3, 0.13446796, 1], np.float32)
_DENOMINATOR = np.array([8.5477086e-7, 3.415721e-4, 2.617481e-2, 0.46780124, 1], np.float32)
_SATURATED = np.float32(8)


@kernel
def rectify(output: Array) -> None:
    for row in range(len(output)):
        for column in range(output.shape[1]):
            value = output[row, column]
            output[row, column] = np.float32(0) if value < 0 else value


@kernel(fastmath={"contract"})
def squash(output: Array) -> None:
    """tanh, to within 5e-7. The compiler vectorises this, which it cannot do for `math.tanh`."""
    flat = output.reshape(-1)
    for i in range(len(flat)):
        x = flat[i]
        x = _SATURATED if x > _SATURATED else x
        x = -_SATURATED if x < -_SATURATED else x
        above, below = _NUMERATOR[0], _DENOMINATOR[0]
        for power in range(1, len(_NUMERATOR)):
            above = above * (x * x) + _NUMERATOR[power]
            below = below * (x * x) + _DENOMINATOR[power]
        flat[i] = x * above / below


@kernel(fastmath={"reassoc"})
def through_activation(activation: int, output: Array, gradient: Array, sums: Array) -> None:
    """Multiply the gradient by the activation's slope. Its row sums are the bias's gradient."""
    for row in range(len(output)):
        total = np.float32(0)
        for column in range(output.shape[1]):
            value, slope = output[row, column], np.float32(1)
            if activation != LINEAR:
                slope = np.float32(value > 0) if activation == RELU else slope - value * value
            gradient[row, column] *= slope
            total += gradient[row, column]
        sums[row] = total
