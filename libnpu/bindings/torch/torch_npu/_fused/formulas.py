# SPDX-License-Identifier: MIT
"""libnpu's formulas as steps that autograd can differentiate and torch.compile can fuse."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from torch_npu._fused.library import LIBRARY


def wide(x: Tensor) -> Tensor:
    """In float32, unless it is in float64."""
    return x if x.dtype == torch.float64 else x.float()


def formula(name: str, *arguments: Any, reduced: Sequence[int] = ()) -> Tensor:
    """The arguments are tensors and then numbers. The first gives the result's shape and type."""
    result: Tensor = _Formula.apply(name, reduced, *arguments)
    return result


def _gated(name: str) -> tuple[Callable[..., Tensor], ...]:
    return (
        lambda grad, gate, x: formula(f"{name}_backward", grad, gate, x),
        lambda grad, gate, x: formula(name, gate, grad),
    )


# For each parameter of a formula, its gradient from the result's and from the arguments.
_GRADIENTS: dict[str, tuple[Callable[..., Tensor], ...]] = {
    "swiglu": _gated("swiglu"),
    "geglu": _gated("geglu"),
    "geglu_tanh": _gated("geglu_tanh"),
    "fast_gelu": (lambda grad, x: formula("fast_gelu_backward", grad, x),),
    "dequantize": (
        lambda grad, x, scale, offset: grad * scale,
        lambda grad, x, scale, offset: wide(grad) * (wide(x) + offset),
        lambda grad, x, scale, offset: wide(grad) * scale,
    ),
}


class _Formula(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, name: str, reduced: Sequence[int], *arguments: Any) -> Any:
        tensors = [each for each in arguments if isinstance(each, Tensor)]
        ctx.formula, ctx.numbers = name, arguments[len(tensors) :]
        ctx.save_for_backward(*tensors)
        return torch.ops.npu._row_formula.default(tensors, name, ctx.numbers, reduced, True)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        if ctx.formula not in _GRADIENTS:
            raise NotImplementedError(f"The derivative of {ctx.formula} is not supported on npu")
        arguments = (*grads, *ctx.saved_tensors, *ctx.numbers)
        pairs = zip(_GRADIENTS[ctx.formula], ctx.needs_input_grad[2:], strict=True)
        return None, None, *(gradient(*arguments) if wanted else None for gradient, wanted in pairs)


def _result(
    tensors: list[Tensor], name: str, numbers: list[float], dims: list[int], reduces: bool
) -> Tensor:
    shape = list(tensors[0].shape)
    for dim in dims if reduces else ():
        shape[dim] = 1
    return tensors[0].new_empty(shape)


LIBRARY.impl("_row_formula", _result, "Meta")
