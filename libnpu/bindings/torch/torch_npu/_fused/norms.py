# SPDX-License-Identifier: MIT
"""RMS normalisation."""

from typing import Any

import torch
from torch import Tensor

from torch_npu._fused.formulas import wide
from torch_npu._fused.library import check_floats, check_shape, operator


def _check(x: Tensor, gamma: Tensor) -> None:
    check_floats(self=x, gamma=gamma)
    if not gamma.dim() or x.shape[-gamma.dim() :] != gamma.shape:
        raise ValueError(
            f"gamma's shape {list(gamma.shape)} must be the end of the input's, {list(x.shape)}"
        )


@operator(
    "npu_rms_norm(Tensor self, Tensor gamma, float epsilon=1e-06) -> (Tensor, Tensor)",
    takes_cpu=True,
)
def npu_rms_norm(x: Tensor, gamma: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
    _check(x, gamma)
    y, rstd = torch.ops.aten._fused_rms_norm.default(x, gamma.shape, gamma, epsilon)
    return y, rstd.detach()


@operator(
    "npu_rms_norm_backward(Tensor dy, Tensor self, Tensor gamma, Tensor rstd) -> (Tensor, Tensor)"
)
def npu_rms_norm_backward(grad: Tensor, x: Tensor, gamma: Tensor, rstd: Tensor) -> Any:
    _check(x, gamma)
    check_shape("dy", grad, x.shape)
    check_shape("rstd", rstd, [*x.shape[: -gamma.dim()], *[1] * gamma.dim()])
    backward = torch.ops.aten._fused_rms_norm_backward.default
    x_grad, gamma_grad = backward(wide(grad), wide(x), gamma.shape, rstd, wide(gamma), [True, True])
    return x_grad.to(x.dtype), gamma_grad


@operator(
    "npu_add_rms_norm(Tensor x1, Tensor x2, Tensor gamma, float epsilon=1e-06)"
    " -> (Tensor, Tensor, Tensor)"
)
def npu_add_rms_norm(x1: Tensor, x2: Tensor, gamma: Tensor, epsilon: float) -> Any:
    check_floats(x1=x1, x2=x2)
    check_shape("x2", x2, x1.shape)
    total = (x1 + x2).contiguous()
    return *npu_rms_norm(total, gamma, epsilon), total
