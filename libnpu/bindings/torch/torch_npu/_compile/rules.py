# SPDX-License-Identifier: MIT
"""The operators that programs can hold: for each, one of libnpu's formulas and its arguments.

The eager kernels launch the same formulas, so the two modes round alike.
"""

import dataclasses
import enum
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Node

from torch_npu import _C

# An operator's arguments by name. "type" is the one that it computes in, "formula" is its formula's
# name, and "position" is the element's along the last dimension.
Given = dict[str, Any]


class Kind(enum.Enum):
    ELEMENTWISE = enum.auto()
    REDUCTION = enum.auto()
    CONSTANT = enum.auto()  # reads no tensor, so it is computed wherever it is used


@dataclasses.dataclass(frozen=True)
class Rule:
    formula: str
    parameters: tuple[str, ...] | None  # the arguments that it takes, if not all in their order
    kind: Kind
    # Gives further or other arguments, or None if this call is to run as in eager mode.
    adapt: Callable[[Given], Given | None]


RULES: dict[Any, Rule] = {}


def _add(
    names: str,
    formula: str,
    parameters: str | None = None,
    adapt: Callable[[Given], Given | None] = lambda given: {},
    kind: Kind = Kind.ELEMENTWISE,
) -> None:
    """A name without an overload stands for all of them."""
    rule = Rule(formula, None if parameters is None else tuple(parameters.split()), kind, adapt)
    for name in names.split():
        namespace, _, name = name.rpartition("::")
        packet, _, overload = name.partition(".")
        found = getattr(getattr(torch.ops, namespace or "aten"), packet)
        RULES[getattr(found, overload) if overload else found] = rule


def find_rule(target: Any) -> Rule | None:
    if not isinstance(target, torch._ops.OpOverload) or target._schema.is_mutable:
        return None
    return RULES.get(target) or RULES.get(target.overloadpacket)


def _defaults(**values: Any) -> Callable[[Given], Given]:
    return lambda given: {name: value for name, value in values.items() if given.get(name) is None}


def _negated(given: Given) -> Given | None:
    return None if isinstance(given["alpha"], Node) else {"alpha": -given["alpha"]}


def _quotient(given: Given) -> Given:
    rounding = given.get("rounding_mode")
    return {"formula": f"{rounding}_div" if rounding else "div"}


def _power(given: Given) -> Given | None:
    # Some exponents have forms of their own, and a negative one is an error for integers.
    exponent = given["exponent"]
    is_plain = isinstance(exponent, (int, float))
    return {} if is_plain and (exponent >= 0 or given["type"].is_floating_point) else None


def _clamp(given: Given) -> Given:
    if given["min"] is None:
        return {"formula": "minimum", "parameters": ("self", "max")}
    return {"formula": "maximum", "parameters": ("self", "min")} if given["max"] is None else {}


def _finite(given: Given) -> Given | None:
    if not given["type"].is_floating_point:
        return None
    largest = torch.finfo(given["type"]).max
    return _defaults(nan=0.0, posinf=largest, neginf=-largest)(given)


def _mask_value(given: Given) -> Given | None:
    # In eager mode, a value on the host is checked against the type.
    return {} if given["value"].meta["val"].dtype == given["type"] else None


def _gelu(given: Given) -> Given:
    is_tanh = given["approximate"] == "tanh"
    return {"formula": given["formula"].replace("gelu", "gelu_tanh")} if is_tanh else {}


for _operator, _formula in _C.ELEMENTWISE:
    _add(_operator, _formula)
for _name in ("add", "isinf", "isnan", "lerp", "relu"):
    _add(_name, _name)

_add("clone _to_copy lift_fresh_copy", "identity", "self")
_add("prims::convert_element_type", "identity", "a")
_add("copy.default", "identity", "src")
_add("sub", "add", adapt=_negated)
_add("rsub", "add", "other self alpha", _negated)
_add("div", "div", "self other", _quotient)
_add("floor_divide", "floor_div")
_add("pow", "pow")
_add("pow.Tensor_Scalar", "pow", adapt=_power)
_add("__lshift__", "bitwise_left_shift")
_add("__rshift__", "bitwise_right_shift")
_add("clamp", "clamp", adapt=_clamp)
_add("clamp_min", "maximum")
_add("clamp_max", "minimum")
_add("hardtanh", "clamp")
_add("nan_to_num", "nan_to_num", adapt=_finite)
_add("where.self", "where")
_add("masked_fill.Scalar", "where", "mask value self")
_add("masked_fill.Tensor", "where", "mask value self", _mask_value)

_add("gelu", "gelu", "self", _gelu)
_add("gelu_backward", "gelu_backward", "grad_output self", _gelu)
_add("logit", "logit", adapt=_defaults(eps=-1.0))
_add("logit_backward", "logit_backward", adapt=_defaults(eps=-1.0))
_add("elu_backward", "elu_backward", "grad_output self_or_result alpha scale input_scale is_result")
_add("leaky_relu_backward", "leaky_relu_backward", "self grad_output negative_slope")
_add("hardshrink_backward softshrink_backward", "shrink_backward")
_add("_prelu_kernel", "leaky_relu")
_add("threshold", "threshold", "self self threshold value")
_add("threshold_backward", "threshold", "self grad_output threshold value", _defaults(value=0))
_add("native_dropout_backward", "dropout")

for _name in ("sum", "prod", "mean", "any", "all", "logsumexp", "amin", "amax", "argmin", "argmax"):
    _add(_name, _name, "self", kind=Kind.REDUCTION)
for _name in ("min", "max"):
    _add(f"{_name}.default", f"a{_name}", "self", kind=Kind.REDUCTION)
for _name in ("var", "std"):
    _add(f"{_name}.correction", _name, "self correction", _defaults(correction=1), Kind.REDUCTION)
_add("linalg_vector_norm", "norm", "self ord", kind=Kind.REDUCTION)

_add("zeros zeros_like new_zeros zero", "identity", "value", _defaults(value=0), Kind.CONSTANT)
_add("ones ones_like new_ones", "identity", "value", _defaults(value=1), Kind.CONSTANT)
_add("full full_like new_full", "identity", "fill_value", kind=Kind.CONSTANT)
_add("fill.Scalar", "identity", "value", kind=Kind.CONSTANT)
_add("scalar_tensor", "identity", "s", kind=Kind.CONSTANT)
_add("arange", "arange", "position start step", _defaults(start=0, step=1), Kind.CONSTANT)
