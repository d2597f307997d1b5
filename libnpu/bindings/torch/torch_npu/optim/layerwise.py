# SPDX-License-Identifier: MIT
"""Lamb and AdamP, which need sums over each parameter or row within the flat buffer."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from torch_npu.optim import _checks
from torch_npu.optim.adam import adam_options, move_averages
from torch_npu.optim.base import Bucket, Group, NpuFusedOptimizerBase


class _Segments:
    """A division of a bucket's elements: into whole parameters, or into their rows."""

    def __init__(self, bucket: Bucket, by_row: bool) -> None:
        device = bucket.params.device
        counts = [len(p) if by_row and p.dim() > 1 else 1 for p in bucket.members]
        self.owner = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts)).to(device)
        self.of_element = torch.empty_like(bucket.params, dtype=torch.int32)
        first = 0
        for view, count in zip(bucket.views(self.of_element), counts, strict=True):
            numbers = torch.arange(first, first + count, device=device)
            view.copy_(numbers.view((count,) + (1,) * (view.dim() - 1) if view.dim() else ()))
            first += count
        self.lengths = self.sum(torch.ones_like(bucket.params))

    @staticmethod
    def of(bucket: Bucket, by_row: bool) -> "_Segments":
        key = "rows" if by_row else "parameters"
        if key not in bucket.cache:
            bucket.cache[key] = _Segments(bucket, by_row)
        segments: _Segments = bucket.cache[key]
        return segments

    def sum(self, values: Tensor) -> Tensor:
        # Elements are added one after another, which in f32 would lose much over a million of them.
        values = values.double()
        return values.new_zeros(len(self.owner)).index_add_(0, self.of_element, values)

    def norm(self, values: Tensor) -> Tensor:
        return self.sum(values.double().square()).sqrt_()

    def spread(self, values: Tensor, dtype: torch.dtype) -> Tensor:
        """Gives each element its segment's value."""
        return values.to(dtype).index_select(0, self.of_element)


class NpuFusedLamb(NpuFusedOptimizerBase):
    """Adam without bias correction, scaled by each parameter's norm over its update's."""

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-6,
        weight_decay: float = 0,
        adam: bool = False,
        use_global_grad_norm: bool = False,
    ) -> None:
        options = {"adam": adam, "use_global_grad_norm": use_global_grad_norm}
        super().__init__(params, adam_options(lr, betas, eps, weight_decay) | options)

    def gradient_scale(self, group: Group, norm: Callable[[], Tensor]) -> Tensor | None:
        return norm().clamp(min=1).reciprocal() if group["use_global_grad_norm"] else None

    def update(self, group: Group, bucket: Bucket, params: Tensor, grads: Tensor) -> None:
        mean, square = move_averages(bucket, grads, *group["betas"])
        step = (mean / square.sqrt().add_(group["eps"])).add_(params, alpha=group["weight_decay"])
        if not group["adam"]:
            layers = _Segments.of(bucket, by_row=False)
            weight_norm, step_norm = layers.norm(params).clamp_(max=10), layers.norm(step)
            trust = torch.where((weight_norm == 0) | (step_norm == 0), 1, weight_norm / step_norm)
            step.mul_(layers.spread(trust, step.dtype))
        params.add_(step, alpha=-float(group["lr"]))


def _project(group: Group, bucket: Bucket, params: Tensor, grads: Tensor, step: Tensor) -> Tensor:
    """Where a parameter's scale does not matter, takes what only changes its scale out of the step.

    That is so if the gradient is nearly orthogonal to it, in every row or else as a whole. Returns
    for each parameter whether it is.
    """
    if "matrices" not in bucket.cache:
        matrices = torch.tensor([p.dim() > 1 for p in bucket.members])
        bucket.cache["matrices"] = matrices.to(params.device)
    eps = group["eps"]
    undecided = bucket.cache["matrices"]
    for by_row in (True, False):
        segments = _Segments.of(bucket, by_row)
        norm = segments.norm(params)
        cosine = segments.sum(params * grads) / norm.clamp(eps) / segments.norm(grads).clamp(eps)
        slanted = ~(cosine.abs() < group["delta"] / segments.lengths.sqrt())
        slanted_count = norm.new_zeros(len(undecided)).index_add_(
            0, segments.owner, slanted.double()
        )
        chosen = undecided & (slanted_count == 0)
        radial = segments.sum(params * step) / (norm + eps).square()
        radial = torch.where(chosen.index_select(0, segments.owner), radial, 0)
        step.addcmul_(params, segments.spread(radial, step.dtype), value=-1)
        undecided = undecided & ~chosen
    projected: Tensor = bucket.cache["matrices"] & ~undecided
    return projected


class NpuFusedAdamP(NpuFusedOptimizerBase):
    """AdamP (Heo et al., 2021): Adam that does not inflate the norms of scale-invariant weights."""

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        delta: float = 0.1,
        wd_ratio: float = 0.1,
        nesterov: bool = False,
    ) -> None:
        _checks.not_negative(delta=delta, wd_ratio=wd_ratio)
        options = {"delta": delta, "wd_ratio": wd_ratio, "nesterov": nesterov}
        super().__init__(params, adam_options(lr, betas, eps, weight_decay) | options)

    def update(self, group: Group, bucket: Bucket, params: Tensor, grads: Tensor) -> None:
        lr, (beta1, beta2) = float(group["lr"]), group["betas"]
        mean, square = move_averages(bucket, grads, beta1, beta2)
        deviation = square.sqrt().div_(math.sqrt(1 - beta2**bucket.steps)).add_(group["eps"])
        step = (mean.lerp(grads, 1 - beta1) if group["nesterov"] else mean) / deviation
        projected = _project(group, bucket, params, grads, step)
        if group["weight_decay"]:
            ratio = 1 + projected.double() * (group["wd_ratio"] - 1)
            kept = 1 - lr * group["weight_decay"] * ratio
            params.mul_(_Segments.of(bucket, by_row=False).spread(kept, params.dtype))
        params.add_(step, alpha=-lr / (1 - beta1**bucket.steps))
