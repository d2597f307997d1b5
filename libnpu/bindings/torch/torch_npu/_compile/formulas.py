# SPDX-License-Identifier: MIT
"""The operators that programs can hold, each as a formula for one element.

A formula computes what the operator's own kernel in csrc/ops does, step for step, so that the two
round alike. It takes the operator's arguments in the order of the schema. Tensors and numbers come
as values, converted to the type that the operator computes in.
"""

import dataclasses
import enum
import math
from collections.abc import Callable
from typing import Any

import torch

from torch_npu._compile.values import Value

Formula = Callable[..., Value]


class Kind(enum.Enum):
    ELEMENTWISE = enum.auto()
    REDUCTION = enum.auto()
    CONSTANT = enum.auto()  # reads no tensor, so it is computed wherever it is used


@dataclasses.dataclass(frozen=True)
class Rule:
    formula: Formula
    parameters: tuple[str, ...] | None = None  # the arguments that it takes, if not all
    kind: Kind = Kind.ELEMENTWISE
    # It computes in its tensors' common type, and not in its result's.
    promotes: bool = False
    # An operand of a wider type, such as a Python number, is not rounded to a half type first.
    unrounded: bool = False


RULES: dict[Any, Rule] = {}


def _add(names: str, formula: Formula, parameters: str | None = None, **options: Any) -> None:
    """A name without an overload stands for all of them."""
    taken = None if parameters is None else tuple(parameters.split())
    for name in names.split():
        namespace, _, name = name.rpartition("::")
        packet, _, overload = name.partition(".")
        found = getattr(getattr(torch.ops, namespace or "aten"), packet)
        RULES[getattr(found, overload) if overload else found] = Rule(formula, taken, **options)


def find_rule(target: Any) -> Rule | None:
    if not isinstance(target, torch._ops.OpOverload) or target._schema.is_mutable:
        return None
    return RULES.get(target) or RULES.get(target.overloadpacket)


def _op(name: str) -> Formula:
    return lambda *operands: operands[0].apply(name, *operands[1:])


_SAME_NAMES = """
    abs acos acosh asin asinh atan atan2 atanh ceil copysign cos cosh erf erfc exp exp2 expm1 floor
    fmax fmin fmod frac gcd hypot lgamma log log10 log1p log2 neg reciprocal relu remainder rsqrt
    sigmoid sigmoid_backward sign silu silu_backward sin sinh sqrt tan tanh tanh_backward trunc
"""
_TRUTHS = """
    eq ne lt le gt ge logical_and logical_or logical_xor logical_not isnan isinf signbit
"""

for _name in _SAME_NAMES.split():
    _add(_name, _op(_name.upper()))
for _name in _TRUTHS.split():
    _add(_name, _op(_name.upper()), promotes=True)

_add("round.default", _op("ROUND"))
_add("sgn", _op("SIGN"))
_add("minimum clamp_max", _op("MIN"))
_add("maximum clamp_min", _op("MAX"))
_add("bitwise_and", _op("AND"))
_add("bitwise_or", _op("OR"))
_add("bitwise_xor", _op("XOR"))
_add("bitwise_left_shift __lshift__", _op("SHL"))
_add("bitwise_right_shift __rshift__", _op("SHR"))
_add("mul", _op("MUL"), unrounded=True)
_add("floor_divide", _op("FLOOR_DIV"), unrounded=True)
_add("clone _to_copy lift_fresh_copy", lambda x: x, "self")
_add("prims::convert_element_type", lambda x: x, "a")
_add("copy.default", lambda x: x, "src")


def _sum(a: Value, b: Value, alpha: Value) -> Value:
    return a + b if alpha.literal == 1 else alpha.muladd(b, a)


def _difference(a: Value, b: Value, alpha: Value) -> Value:
    return a - b if alpha.literal == 1 else (-alpha).muladd(b, a)


def _quotient(a: Value, b: Value, rounding: str | None = None) -> Value:
    return a.apply({None: "DIV", "trunc": "TRUNC_DIV", "floor": "FLOOR_DIV"}[rounding], b)


def _power(x: Value, exponent: Value, dtype: torch.dtype) -> Value:
    cheap: dict[Any, Callable[[], Value]] = {1: lambda: x, 2: lambda: x * x, 3: lambda: x * x * x}
    if dtype.is_floating_point:
        cheap |= {
            -1: lambda: 1 / x,
            -2: lambda: 1 / (x * x),
            0.5: lambda: x.apply("SQRT"),
            -0.5: lambda: x.apply("RSQRT"),
        }
    return cheap.get(exponent.literal, lambda: x.apply("POW", exponent))()


def _lerp(a: Value, b: Value, weight: Value) -> Value:
    near_a = abs(weight) < 0.5
    return near_a.select(weight, weight - 1).muladd(b - a, near_a.select(a, b))


def _clamp(x: Value, low: Value | float | None, high: Value | float | None) -> Value:
    x = x if low is None else x.apply("MAX", low)
    return x if high is None else x.apply("MIN", high)


def _nan_to_num(
    x: Value, nan: Value | None, above: Value | None, below: Value | None, dtype: torch.dtype
) -> Value:
    if not dtype.is_floating_point:
        return x
    largest = torch.finfo(dtype).max
    result = x.apply("EQ", -math.inf).select(below or -largest, x)
    result = x.apply("EQ", math.inf).select(above or largest, result)
    return x.apply("ISNAN").select(nan or 0, result)


def _not(x: Value, dtype: torch.dtype) -> Value:
    return x.apply("LOGICAL_NOT" if dtype == torch.bool else "NOT")


# The parameter "type" is the one that the operator computes in.
_add("add", _sum, unrounded=True)
_add("sub", _difference, unrounded=True)
_add("rsub", _difference, "other self alpha", unrounded=True)
_add("div", _quotient, unrounded=True)
_add("pow", _power, "self exponent type")
_add("lerp", _lerp, unrounded=True)
_add("addcmul", lambda a, b, c, scale: (scale * b).muladd(c, a), unrounded=True)
_add("addcdiv", lambda a, b, c, scale: a + scale * b / c, unrounded=True)
_add("clamp hardtanh", _clamp)
_add("nan_to_num", _nan_to_num, "self nan posinf neginf type")
_add("bitwise_not", _not, "self type")
_add("where.self", lambda condition, a, b: condition.select(a, b))
_add("masked_fill", lambda x, mask, value: mask.select(value, x))


def _gelu(x: Value, approximate: str) -> Value:
    return x.apply("GELU_TANH" if approximate == "tanh" else "GELU")


def _gelu_backward(grad: Value, x: Value, approximate: str) -> Value:
    return grad.apply("GELU_TANH_BACKWARD" if approximate == "tanh" else "GELU_BACKWARD", x)


def _softplus(x: Value) -> Value:
    return x.apply("MAX", 0) + (-abs(x)).apply("EXP").apply("LOG1P")


def _mish_backward(grad: Value, x: Value) -> Value:
    t = _softplus(x).apply("TANH")
    return grad * (t + x * x.apply("SIGMOID") * (1 - t * t))


def _elu(x: Value, alpha: Value, scale: Value, input_scale: Value) -> Value:
    return scale * (x > 0).select(x, alpha * (x.apply("MIN", 0) * input_scale).apply("EXPM1"))


def _elu_backward(
    grad: Value, alpha: Value, scale: Value, input_scale: Value, is_result: bool, x: Value
) -> Value:
    growth = (x.apply("MIN", 0) * input_scale).apply("EXP")
    curve = x + alpha * scale if is_result else alpha * scale * growth
    return grad * (x <= 0).select(input_scale * curve, scale)


_add("gelu", _gelu)
_add("gelu_backward", _gelu_backward)
_add("mish", lambda x: x * _softplus(x).apply("TANH"))
_add("mish_backward", _mish_backward)
_add("elu", _elu)
_add("elu_backward", _elu_backward)
_add("threshold", lambda x, limit, value: (x <= limit).select(value, x))
_add("threshold_backward", lambda grad, x, limit: (x <= limit).select(0, grad))
_add("hardtanh_backward", lambda grad, x, low, high: ((x <= low) | (x >= high)).select(0, grad))
_add("hardsigmoid", lambda x: _clamp(x + 3, 0, 6) / 6)
_add("hardsigmoid_backward", lambda grad, x: (abs(x) < 3).select(grad / 6, 0))
_add("hardswish", lambda x: x * _clamp(x + 3, 0, 6) / 6)
_add(
    "hardswish_backward",
    lambda grad, x: (x <= -3).select(0, (x < 3).select(grad * (x / 3 + 0.5), grad)),
)
_add("leaky_relu", lambda x, slope: (x > 0).select(x, x * slope))
_add("leaky_relu_backward", lambda grad, x, slope, _: (x > 0).select(grad, grad * slope))
_add("softplus", lambda x, beta, limit: (x * beta > limit).select(x, _softplus(x * beta) / beta))
_add(
    "softplus_backward",
    lambda grad, x, beta, limit: (x * beta > limit).select(
        grad, grad * (x * beta).apply("SIGMOID")
    ),
)
_add("native_dropout_backward", lambda grad, keep, scale: grad * (keep * scale))


def _reduce(name: str) -> Formula:
    return lambda x: x.reduce(name)


def _variance(x: Value, correction: Value | None) -> Value:
    deviation = x - x.reduce("MEAN")
    return (deviation * deviation).reduce("SUM") / (x.row_length() - (correction or 1)).apply(
        "MAX", 0
    )


def _norm(x: Value, order: Value) -> Value:
    if order.literal in (1, 2):
        return x.reduce("NORM1" if order.literal == 1 else "NORM2")
    if order.literal in (math.inf, -math.inf):
        return abs(x).reduce("MAX" if order.literal == math.inf else "MIN")
    if order.literal == 0:
        return x.apply("NE", 0).reduce("SUM")
    return abs(x).apply("POW", order).reduce("SUM").apply("POW", 1 / order)


for _name in ("sum", "prod", "mean", "any", "all", "logsumexp"):
    _add(_name, _reduce(_name.upper()), "self", kind=Kind.REDUCTION)
for _name in ("min", "max"):
    _add(f"a{_name} {_name}.default", _reduce(_name.upper()), "self", kind=Kind.REDUCTION)
    _add(f"arg{_name}", _reduce(f"ARG{_name.upper()}"), "self", kind=Kind.REDUCTION, promotes=True)
_add("var.correction", _variance, "self correction", kind=Kind.REDUCTION)
_add(
    "std.correction",
    lambda x, correction: _variance(x, correction).apply("SQRT"),
    "self correction",
    kind=Kind.REDUCTION,
)
_add("linalg_vector_norm", _norm, "self ord", kind=Kind.REDUCTION, unrounded=True)

# The parameter "position" is the element's, along the last dimension.
_add("zeros zeros_like new_zeros zero", lambda at: at.lift(0), "position", kind=Kind.CONSTANT)
_add("ones ones_like new_ones", lambda at: at.lift(1), "position", kind=Kind.CONSTANT)
_add("full full_like new_full", lambda value: value, "fill_value", kind=Kind.CONSTANT)
_add("fill.Scalar", lambda value: value, "value", kind=Kind.CONSTANT)
_add("scalar_tensor", lambda value: value, "s", kind=Kind.CONSTANT)
_add("arange.default", lambda at: at, "position", kind=Kind.CONSTANT)
_add("arange.start", lambda at, start: start + at, "position start", kind=Kind.CONSTANT)
_add("arange.start_step", Value.muladd, "position step start", kind=Kind.CONSTANT)
