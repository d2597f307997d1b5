# SPDX-License-Identifier: MIT
"""Rotary position embedding."""

from typing import Any

import torch
from torch import Tensor

from torch_npu._fused.formulas import formula, wide
from torch_npu._fused.library import check_floats, check_shape, choose, operator

# The last dimension is split in two. A pair of features lies along this one of them.
_PAIR_DIMS = {"half": -2, "interleave": -1}


def _pairs(x: Tensor, dim: int) -> Tensor:
    count = x.size(-1) // 2
    return torch.unflatten(x, -1, (2, count) if dim == -2 else (count, 2))


def _swapped(x: Tensor, dim: int) -> Tensor:
    return _pairs(x, dim).flip(dim).flatten(-2)


def _first_negated(x: Tensor, dim: int) -> Tensor:
    first, second = _pairs(x, dim).unbind(dim)
    return torch.stack([-first, second], dim).flatten(-2)


class _Rotation(torch.autograd.Function):
    """Each feature times cos, plus its partner times sin, which has the rotation's signs."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, cos: Tensor, sin: Tensor, dim: int) -> Tensor:
        ctx.dim = dim
        ctx.save_for_backward(x if any(ctx.needs_input_grad[1:]) else None, cos, sin)
        return formula("rotary", x, cos, _swapped(x, dim), sin)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        x, cos, sin = ctx.saved_tensors
        return *_gradients(grads[0], x, cos, sin, ctx.dim, ctx.needs_input_grad), None


def _gradients(grad: Tensor, x: Tensor, cos: Tensor, sin: Tensor, dim: int, wanted: Any) -> Any:
    def summed(factor: Tensor, like: Tensor) -> Tensor:
        return (wide(grad) * factor).sum_to_size(like.shape).to(like.dtype)

    return (
        _Rotation.apply(grad, cos, _swapped(sin, dim), dim) if wanted[0] else None,
        summed(x, cos) if wanted[1] else None,
        summed(_swapped(x, dim), sin) if wanted[2] else None,
    )


def _check(x: Tensor, cos: Tensor, sin: Tensor, mode: str) -> int:
    """Gives the pairs' dimension."""
    check_floats(self=x, r1=cos, r2=sin)
    if x.size(-1) % 2:
        raise ValueError(f"The last dimension holds pairs, but has the odd size {x.size(-1)}")
    for name, factor in (("r1", cos), ("r2", sin)):
        sizes = zip(reversed(factor.shape), reversed(x.shape), strict=False)
        broadcasts = factor.dim() <= x.dim() and all(own in (full, 1) for own, full in sizes)
        if not broadcasts or factor.shape[-1:] != x.shape[-1:]:
            raise ValueError(
                f"{name}'s shape {list(factor.shape)} must broadcast to the input's, "
                f"{list(x.shape)}, and have the same last size"
            )
    return choose("rotary_mode", mode, _PAIR_DIMS)


@operator(
    "npu_rotary_mul(Tensor self, Tensor r1, Tensor r2, str rotary_mode='half',"
    " Tensor? rotate=None) -> Tensor"
)
def npu_rotary_mul(x: Tensor, cos: Tensor, sin: Tensor, mode: str, rotate: Tensor | None) -> Any:
    dim = _check(x, cos, sin, mode)
    if rotate is None:
        return _Rotation.apply(x, cos, _first_negated(sin, dim), dim)
    check_shape("rotate", rotate, [x.size(-1)] * 2)
    return torch.addcmul(wide(x) * cos, x @ rotate.to(x.dtype), sin).to(x.dtype).contiguous()


@operator(
    "npu_rotary_mul_backward(Tensor grad, Tensor self, Tensor r1, Tensor r2,"
    " str rotary_mode='half') -> (Tensor, Tensor, Tensor)"
)
def npu_rotary_mul_backward(grad: Tensor, x: Tensor, cos: Tensor, sin: Tensor, mode: str) -> Any:
    dim = _check(x, cos, sin, mode)
    check_shape("grad", grad, x.shape)
    signed = _first_negated(sin, dim)
    x_grad, cos_grad, signed_grad = _gradients(grad.to(x.dtype), x, cos, signed, dim, [True] * 3)
    return x_grad, cos_grad, _first_negated(signed_grad, dim)
