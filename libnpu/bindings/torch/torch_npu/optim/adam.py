# SPDX-License-Identifier: MIT
"""Adam, AdamW and BERT's Adam."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from torch_npu.optim import _checks
from torch_npu.optim.base import Bucket, Group, NpuFusedOptimizerBase


def adam_options(lr: float, betas: tuple[float, float], eps: float, weight_decay: float) -> Group:
    _checks.not_negative(lr=lr, eps=eps, weight_decay=weight_decay)
    _checks.betas(betas)
    return {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}


def move_averages(
    bucket: Bucket, grads: Tensor, beta1: float, beta2: float
) -> tuple[Tensor, Tensor]:
    mean = bucket.state("exp_avg").lerp_(grads, 1 - beta1)
    square = bucket.state("exp_avg_sq").mul_(beta2).addcmul_(grads, grads, value=1 - beta2)
    return mean, square


class NpuFusedAdam(NpuFusedOptimizerBase):
    """`torch.optim.Adam`."""

    _kernel: Callable[..., None] = staticmethod(torch._fused_adam_)

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
    ) -> None:
        super().__init__(params, adam_options(lr, betas, eps, weight_decay) | {"amsgrad": amsgrad})

    def update(self, group: Group, bucket: Bucket, params: Tensor, grads: Tensor) -> None:
        self._kernel(
            [params],
            [grads],
            [bucket.state("exp_avg")],
            [bucket.state("exp_avg_sq")],
            [bucket.state("max_exp_avg_sq")] if group["amsgrad"] else [],
            [torch.full((), bucket.steps, dtype=torch.float32, device=params.device)],
            lr=float(group["lr"]),
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            weight_decay=group["weight_decay"],
            eps=group["eps"],
            amsgrad=group["amsgrad"],
            maximize=False,
        )


class NpuFusedAdamW(NpuFusedAdam):
    """`torch.optim.AdamW`."""

    _kernel = staticmethod(torch._fused_adamw_)

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay, amsgrad)


# The learning rate's factor after the warm-up, from the share of t_total done and the warm-up's.
_SCHEDULES: dict[str, Callable[[float, float], float]] = {
    "warmup_constant": lambda done, warmup: 1,
    "warmup_cosine": lambda done, warmup: (1 + math.cos(math.pi * done)) / 2,
    "warmup_linear": lambda done, warmup: max(1 - done, 0) / (1 - warmup),
    "warmup_poly": lambda done, warmup: math.sqrt(max(1 - done, 0)),
}


class NpuFusedBertAdam(NpuFusedOptimizerBase):
    """Adam without bias correction, with decay added to the update, a schedule, and clipping."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | None = None,
        warmup: float = -1,
        t_total: int = -1,
        schedule: str = "warmup_linear",
        b1: float = 0.9,
        b2: float = 0.99,
        e: float = 1e-6,
        weight_decay: float = 0.01,
        max_grad_norm: float = -1,
    ) -> None:
        _checks.not_negative(lr=lr or 0, e=e, weight_decay=weight_decay)
        _checks.fraction(b1=b1, b2=b2, warmup=0 if warmup == -1 else warmup)
        if schedule not in _SCHEDULES:
            raise ValueError(f"Invalid schedule: {schedule!r}; it must be in {list(_SCHEDULES)}")
        if t_total != -1 and not t_total > 0:
            raise ValueError(f"Invalid t_total: {t_total}; it must be positive, or -1")
        options = {
            "warmup": warmup,
            "t_total": t_total,
            "schedule": schedule,
            "b1": b1,
            "b2": b2,
            "e": e,
            "weight_decay": weight_decay,
            "max_grad_norm": max_grad_norm,
        }
        super().__init__(params, options | _checks.required(lr=lr))

    def gradient_scale(self, group: Group, norm: Callable[[], Tensor]) -> Tensor | None:
        limit: float = group["max_grad_norm"]
        return (limit / (norm() + 1e-6)).clamp(max=1) if limit > 0 else None

    def update(self, group: Group, bucket: Bucket, params: Tensor, grads: Tensor) -> None:
        lr = float(group["lr"])
        if group["t_total"] != -1:
            done, warmup = (bucket.steps - 1) / group["t_total"], max(group["warmup"], 0)
            lr *= done / warmup if done < warmup else _SCHEDULES[group["schedule"]](done, warmup)
        mean, square = move_averages(bucket, grads, group["b1"], group["b2"])
        params.mul_(1 - lr * group["weight_decay"])
        params.addcdiv_(mean, square.sqrt().add_(group["e"]), value=-lr)
