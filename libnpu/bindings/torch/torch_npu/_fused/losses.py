# SPDX-License-Identifier: MIT
"""Cross entropy."""

from typing import Any

import torch
from torch import Tensor

from torch_npu._fused.formulas import wide
from torch_npu._fused.library import (
    check_choice,
    check_floats,
    check_indices,
    check_shape,
    operator,
    refuse,
)

_REDUCTIONS = {"none": 0, "mean": 1, "sum": 2}  # ATen's numbers


def _check(
    x: Tensor, target: Tensor, weight: Tensor | None, reduction: str, smoothing: float
) -> None:
    check_floats(input=x)
    check_indices(target=target)
    check_shape("input", x, [None, None])
    check_shape("target", target, x.shape[:1])
    if weight is not None:
        check_shape("weight", weight, x.shape[1:])
    check_choice("reduction", reduction, _REDUCTIONS)
    if not 0 <= smoothing <= 1:
        raise ValueError(f"label_smoothing must be between 0 and 1, but is {smoothing}")


@operator(
    "npu_cross_entropy_loss(Tensor input, Tensor target, Tensor? weight=None,"
    " str reduction='mean', int ignore_index=-100, float label_smoothing=0.0,"
    " float lse_square_scale_for_zloss=0.0, bool return_zloss=False)"
    " -> (Tensor, Tensor, Tensor, Tensor)",
    autocast=lambda: torch.float32,
)
def npu_cross_entropy_loss(
    x: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: str,
    ignore_index: int,
    smoothing: float,
    zloss_scale: float,
    return_zloss: bool,
) -> Any:
    refuse(lse_square_scale_for_zloss=zloss_scale, return_zloss=return_zloss)
    _check(x, target, weight, reduction, smoothing)
    logits, target = wide(x), target.long()
    log_prob = logits.log_softmax(1)
    weight = None if weight is None else weight.to(logits.dtype)
    loss, total_weight = torch.ops.aten.nll_loss_forward.default(
        log_prob, target, weight, _REDUCTIONS[reduction], ignore_index
    )
    if smoothing:
        uniform = -(log_prob if weight is None else log_prob * weight).mean(1)
        uniform = uniform.where(target != ignore_index, 0)
        if reduction != "none":
            uniform = uniform.sum() / (total_weight if reduction == "mean" else 1)
        loss = (1 - smoothing) * loss + smoothing * uniform
    return loss.flatten().to(x.dtype), log_prob.detach().to(x.dtype), x.new_empty(0), x.new_empty(0)


@operator(
    "npu_cross_entropy_loss_backward(Tensor grad_loss, Tensor log_prob, Tensor target,"
    " Tensor? weight=None, Tensor? grad_zloss=None, Tensor? lse_for_zloss=None,"
    " str reduction='mean', int ignore_index=-100, float label_smoothing=0.0,"
    " float lse_square_scale_for_zloss=0.0) -> Tensor"
)
def npu_cross_entropy_loss_backward(
    grad: Tensor,
    log_prob: Tensor,
    target: Tensor,
    weight: Tensor | None,
    grad_zloss: Tensor | None,
    lse: Tensor | None,
    reduction: str,
    ignore_index: int,
    smoothing: float,
    zloss_scale: float,
) -> Any:
    refuse(
        grad_zloss=grad_zloss is not None and grad_zloss.numel() > 0,
        lse_for_zloss=lse is not None and lse.numel() > 0,
        lse_square_scale_for_zloss=zloss_scale,
    )
    _check(log_prob, target, weight, reduction, smoothing)
    check_shape("grad_loss", grad, *([target.shape] if reduction == "none" else [[1], []]))
    y, counted, classes = wide(log_prob), target != ignore_index, log_prob.size(1)
    weight = y.new_ones(classes) if weight is None else weight.to(y.dtype)
    target = target.where(counted, 0)
    share = -wide(grad)
    if reduction == "mean":
        share = share / weight.index_select(0, target).where(counted, 0).sum()
    is_target = torch.arange(classes, device=y.device) == target[:, None]
    shares = share.where(counted, 0)[:, None] * weight
    y_grad = shares * (is_target.to(y.dtype) * (1 - smoothing) + smoothing / classes)
    return torch._log_softmax_backward_data(y_grad, y, 1, y.dtype).to(log_prob.dtype)
