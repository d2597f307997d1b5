# SPDX-License-Identifier: MIT
"""Activations, plain and gated."""

import torch
from torch import Tensor

from torch_npu._fused.formulas import formula
from torch_npu._fused.library import check_floats, check_shape, choose, operator

# By npu_geglu's `approximate`: PyTorch's word for it, and the formula.
_GEGLUS = {0: ("none", "geglu"), 1: ("tanh", "geglu_tanh")}


def _halves(x: Tensor, dim: int) -> tuple[Tensor, ...]:
    check_floats(self=x)
    if x.size(dim) % 2:
        raise ValueError(f"Dimension {dim} is to be halved, but has the odd size {x.size(dim)}")
    return torch.unflatten(x, dim, (2, x.size(dim) // 2)).unbind(dim % x.dim())


@operator("npu_swiglu(Tensor self, int dim=-1) -> Tensor")
def npu_swiglu(x: Tensor, dim: int) -> Tensor:
    return formula("swiglu", *_halves(x, dim))


@operator("npu_swiglu_backward(Tensor grad_output, Tensor self, int dim=-1) -> Tensor")
def npu_swiglu_backward(grad: Tensor, x: Tensor, dim: int) -> Tensor:
    gate, linear = _halves(x, dim)
    check_shape("grad_output", grad, gate.shape)
    grad = grad.to(x.dtype)
    parts = formula("swiglu_backward", grad, gate, linear), formula("swiglu", gate, grad)
    return torch.cat(parts, dim)


@operator(
    "npu_geglu(Tensor self, int dim=-1, int approximate=1, bool activate_left=False)"
    " -> (Tensor, Tensor)",
    takes_cpu=True,
)
def npu_geglu(x: Tensor, dim: int, approximate: int, activate_left: bool) -> tuple[Tensor, Tensor]:
    word, name = choose("approximate", approximate, _GEGLUS)
    gate, linear = _halves(x, dim)[:: 1 if activate_left else -1]
    if x.is_cpu:
        gelu = torch.nn.functional.gelu(gate, approximate=word).contiguous()
        return (gelu * linear).contiguous(), gelu.detach()
    gelu = torch.nn.functional.gelu(gate.detach(), approximate=word)
    return formula(name, gate, linear), gelu.contiguous()


@operator(
    "npu_geglu_grad(Tensor grad_output, Tensor self, Tensor gelu, int dim=-1, int approximate=1,"
    " bool activate_left=False) -> Tensor"
)
def npu_geglu_grad(
    grad: Tensor, x: Tensor, gelu: Tensor, dim: int, approximate: int, activate_left: bool
) -> Tensor:
    _, name = choose("approximate", approximate, _GEGLUS)
    order = 1 if activate_left else -1
    gate, linear = _halves(x, dim)[::order]
    check_shape("grad_output", grad, gate.shape)
    check_shape("gelu", gelu, gate.shape)
    parts = formula(f"{name}_backward", grad, gate, linear), grad * gelu
    return torch.cat(parts[::order], dim).to(x.dtype)


@operator("npu_fast_gelu(Tensor self) -> Tensor")
def npu_fast_gelu(x: Tensor) -> Tensor:
    check_floats(self=x)
    return formula("fast_gelu", x)


fast_gelu = operator("fast_gelu(Tensor self) -> Tensor")(npu_fast_gelu)


@operator("npu_fast_gelu_backward(Tensor grad, Tensor self) -> Tensor")
def npu_fast_gelu_backward(grad: Tensor, x: Tensor) -> Tensor:
    check_floats(self=x)
    check_shape("grad", grad, x.shape)
    return formula("fast_gelu_backward", grad.to(x.dtype), x)


@operator("npu_gelu(Tensor self, *, str approximate='none') -> Tensor")
def npu_gelu(x: Tensor, *, approximate: str) -> Tensor:
    return torch.nn.functional.gelu(x, approximate=approximate).contiguous()
