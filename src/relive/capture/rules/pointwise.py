"""Arithmetic, comparisons, activations and losses, with the operations of their gradients."""

import math
import operator
from functools import partial, reduce

import torch

from relive.capture.rules.reductions import mean, total
from relive.capture.rules.table import RULES, rule
from relive.capture.values import Operand, Value, apply, require, where

RULES |= {
    "mul": partial(apply, "multiply"),
    "div.Tensor": partial(apply, "divide"),
    "div.Scalar": partial(apply, "divide"),
    "abs": lambda x: apply("absolute", x) if x.dtype == torch.float32 else apply("maximum", x, -x),
    "neg": lambda x: -x,
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / apply("sqrt", x),
    "lt": lambda x, y: x < y,
    "le": lambda x, y: x <= y,
    "gt": lambda x, y: x > y,
    "ge": lambda x, y: x >= y,
    "eq": partial(apply, "equal"),
    "ne": partial(apply, "not_equal"),
    "isnan": lambda x: apply("not_equal", x, x),
    "where.self": where,
    "masked_fill": lambda x, mask, value: where(mask, value, x),
    "clamp_min": partial(apply, "maximum"),
    "clamp_max": partial(apply, "minimum"),
    "relu": lambda x: apply("zero_unless_positive", x, x),
    "tanh_backward": partial(apply, "tanh_gradient"),
    "sigmoid_backward": lambda gradient, y: gradient * (1 - y) * y,
    "addcmul": lambda x, y, z, value=1: x + _times(y, value) * z,
    "addcdiv": lambda x, y, z, value=1: x + _times(y, value) / z,
    **{name: partial(apply, name) for name in ("exp", "log", "sqrt", "tanh", "maximum", "minimum")},
}


def _times(x: Operand, factor: float) -> Operand:
    return x if factor == 1 else x * factor


@rule("add")
def _add(x: Value, y: Operand, alpha: float = 1) -> Value:
    return x + _times(y, alpha)


@rule("sub")
def _subtract(x: Value, y: Operand, alpha: float = 1) -> Value:
    return x - _times(y, alpha)


@rule("rsub")
def _subtract_from(x: Value, y: Operand, alpha: float = 1) -> Value:
    return apply("subtract", y, _times(x, alpha))


@rule("floor")
def _floor(x: Value) -> Value:
    require(x.dtype == torch.float32)
    return apply("floor", x)


@rule("sgn", "sign")
def _sign(x: Value) -> Value:
    require(x.dtype == torch.float32)
    return where(x > 0, 1.0, where(x < 0, -1.0, 0.0))


@rule("pow.Tensor_Scalar", "pow.Scalar")
def _power(x: Value, exponent: float) -> Value:
    require(isinstance(x, Value) and x.dtype == torch.float32)
    whole, fraction = divmod(abs(exponent), 1)
    require(0 < abs(exponent) <= 4 and fraction in (0, 0.5))
    result = reduce(operator.mul, [x] * int(whole) + ([apply("sqrt", x)] if fraction else []))
    return result if exponent > 0 else 1 / result


@rule("log1p")
def _log1p(x: Value) -> Value:
    """The logarithm of the rounded sum, corrected for that rounding."""
    rounded = x + 1.0
    correction = where((rounded > 0) * (rounded < 2), (x - (rounded - 1)) / rounded, 0.0)
    return apply("log", rounded) + correction


@rule("clamp")
def _clamp(x: Value, min: Operand | None = None, max: Operand | None = None) -> Value:
    raised = x if min is None else apply("maximum", x, min)
    return raised if max is None else apply("minimum", raised, max)


def _flags(*operands: Operand) -> list[Value]:
    values = [each for each in operands if isinstance(each, Value) and each.dtype == torch.bool]
    require(len(values) == len(operands))
    return values


@rule("logical_and", "bitwise_and")
def _and(x: Value, y: Operand) -> Value:
    return apply("minimum", *_flags(x, y))


@rule("logical_or", "bitwise_or")
def _or(x: Value, y: Operand) -> Value:
    return apply("maximum", *_flags(x, y))


@rule("logical_not", "bitwise_not")
def _not(x: Value) -> Value:
    return apply("equal", *_flags(x), False)


@rule("threshold_backward")
def _threshold_backward(gradient: Value, x: Value, threshold: float) -> Value:
    return apply("zero_unless_positive", gradient, x - threshold if threshold else x)


@rule("leaky_relu")
def _leaky_relu(x: Value, negative_slope: float = 0.01) -> Value:
    return where(x > 0, x, x * negative_slope)


@rule("leaky_relu_backward")
def _leaky_relu_backward(gradient: Value, x: Value, slope: float, is_result: bool) -> Value:
    return where(x > 0, gradient, gradient * slope)


@rule("hardtanh")
def _hardtanh(x: Value, min_val: float = -1, max_val: float = 1) -> Value:
    return _clamp(x, min_val, max_val)


@rule("hardtanh_backward")
def _hardtanh_backward(gradient: Value, x: Value, low: float, high: float) -> Value:
    return where(apply("maximum", x <= low, x >= high), 0.0, gradient)


@rule("sigmoid")
def _sigmoid(x: Value) -> Value:
    return 1 / (apply("exp", x * -1.0) + 1)


@rule("silu")
def _silu(x: Value) -> Value:
    return x / (apply("exp", -x) + 1)


@rule("silu_backward")
def _silu_backward(gradient: Value, x: Value) -> Value:
    gate = _sigmoid(x)
    return gradient * gate * (x * (1 - gate) + 1)


@rule("gelu")
def _gelu(x: Value, approximate: str = "none") -> Value:
    require(approximate == "none")
    return x * apply("normal_cdf", x)


@rule("gelu_backward")
def _gelu_backward(gradient: Value, x: Value, approximate: str = "none") -> Value:
    require(approximate == "none")
    density = apply("exp", x * x * -0.5) * (1 / math.sqrt(2 * math.pi))
    return gradient * (apply("normal_cdf", x) + x * density)


@rule("elu")
def _elu(x: Value, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Value:
    below = (apply("exp", _times(x, input_scale)) - 1) * (alpha * scale)
    return where(x > 0, _times(x, scale), below)


@rule("elu_backward")
def _elu_backward(
    gradient: Value, alpha: float, scale: float, input_scale: float, is_result: bool, x: Value
) -> Value:
    peak = alpha * scale
    below = x + peak if is_result else apply("exp", _times(x, input_scale)) * peak
    return gradient * where(x > 0, float(scale), _times(below, input_scale))


@rule("softplus")
def _softplus(x: Value, beta: float = 1, threshold: float = 20) -> Value:
    scaled = x * beta
    return where(scaled > threshold, x, _log1p(apply("exp", scaled)) / beta)


@rule("softplus_backward")
def _softplus_backward(gradient: Value, x: Value, beta: float, threshold: float) -> Value:
    scaled = x * beta
    return where(scaled > threshold, gradient, gradient * _sigmoid(scaled))


_NONE, _MEAN = 0, 1  # torch's numbers for a loss's reduction; the third is the sum


def _reduced(losses: Value, reduction: int) -> Value:
    return losses if reduction == _NONE else (mean if reduction == _MEAN else total)(losses)


def _unreduced(gradient: Value, slopes: Value, reduction: int) -> Value:
    return gradient * _times(slopes, 1 / slopes.size if reduction == _MEAN else 1)


@rule("mse_loss")
def _squared_loss(x: Value, target: Value, reduction: int = _MEAN) -> Value:
    return _reduced(_power(x - target, 2), reduction)


@rule("mse_loss_backward")
def _squared_loss_backward(gradient: Value, x: Value, target: Value, reduction: int) -> Value:
    return _unreduced(gradient, (x - target) * 2, reduction)


@rule("huber_loss")
def _huber_loss(x: Value, target: Value, reduction: int = _MEAN, delta: float = 1.0) -> Value:
    error = x - target
    slope = _clamp(error, -delta, delta)
    return _reduced(slope * (error - slope * 0.5), reduction)


@rule("huber_loss_backward")
def _huber_loss_backward(
    gradient: Value, x: Value, target: Value, reduction: int, delta: float
) -> Value:
    return _unreduced(gradient, _clamp(x - target, -delta, delta), reduction)


@rule("smooth_l1_loss")
def _smooth_loss(x: Value, target: Value, reduction: int = _MEAN, beta: float = 1.0) -> Value:
    require(beta > 0)
    return _huber_loss(x, target, reduction, beta) / beta


@rule("smooth_l1_loss_backward")
def _smooth_loss_backward(
    gradient: Value, x: Value, target: Value, reduction: int, beta: float
) -> Value:
    require(beta > 0)
    return _huber_loss_backward(gradient, x, target, reduction, beta) / beta
