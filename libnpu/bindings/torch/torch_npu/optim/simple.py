# SPDX-License-Identifier: MIT
"""SGD, Adadelta and the two kinds of RMSprop."""

from torch import Tensor
from torch.optim.optimizer import ParamsT

from torch_npu.optim import _checks
from torch_npu.optim.base import Bucket, Group, NpuFusedOptimizerBase


def _decayed(group: Group, params: Tensor, grads: Tensor) -> Tensor:
    return grads.add(params, alpha=group["weight_decay"]) if group["weight_decay"] else grads


class NpuFusedSGD(NpuFusedOptimizerBase):
    """`torch.optim.SGD`."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | None = None,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
    ) -> None:
        options = {"momentum": momentum, "weight_decay": weight_decay}
        _checks.not_negative(lr=lr or 0, **options)
        if nesterov and (momentum == 0 or dampening != 0):
            raise ValueError("Nesterov momentum needs a momentum, and no dampening")
        options |= {"dampening": dampening, "nesterov": nesterov}
        super().__init__(params, options | _checks.required(lr=lr))

    def update(self, group: Group, bucket: Bucket, params: Tensor, grads: Tensor) -> None:
        step = _decayed(group, params, grads)
        if momentum := group["momentum"]:
            weight = 1 - group["dampening"] if bucket.has_state("momentum_buffer") else 1
            buffer = bucket.state("momentum_buffer").mul_(momentum).add_(step, alpha=weight)
            step = step.add(buffer, alpha=momentum) if group["nesterov"] else buffer
        params.add_(step, alpha=-float(group["lr"]))


class NpuFusedAdadelta(NpuFusedOptimizerBase):
    """`torch.optim.Adadelta`."""

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
    ) -> None:
        options = {"lr": lr, "rho": rho, "eps": eps, "weight_decay": weight_decay}
        _checks.not_negative(**options)
        if rho > 1:
            raise ValueError(f"Invalid rho: {rho}; it must be at most 1")
        super().__init__(params, options)

    def update(self, group: Group, bucket: Bucket, params: Tensor, grads: Tensor) -> None:
        rho, eps = group["rho"], group["eps"]
        grads = _decayed(group, params, grads)
        square = bucket.state("square_avg").mul_(rho).addcmul_(grads, grads, value=1 - rho)
        past = bucket.state("acc_delta")
        step = past.add(eps).sqrt_().div_(square.add(eps).sqrt_()).mul_(grads)
        past.mul_(rho).addcmul_(step, step, value=1 - rho)
        params.add_(step, alpha=-float(group["lr"]))


def _variance(group: Group, bucket: Bucket, grads: Tensor, initial: float) -> Tensor:
    """Moves RMSprop's averages on. The result may be the state itself."""
    alpha = group["alpha"]
    square = bucket.state("square_avg", initial).mul_(alpha).addcmul_(grads, grads, value=1 - alpha)
    if not group["centered"]:
        return square
    mean = bucket.state("grad_avg").lerp_(grads, 1 - alpha)
    return square.addcmul(mean, mean, value=-1)


def _descend(
    group: Group, bucket: Bucket, params: Tensor, step: Tensor, lr_in_momentum: bool
) -> None:
    lr = float(group["lr"])
    if group["momentum"]:
        inside, lr = (lr, 1) if lr_in_momentum else (1, lr)
        step = bucket.state("momentum_buffer").mul_(group["momentum"]).add_(step, alpha=inside)
    params.add_(step, alpha=-lr)


def _rmsprop_options(centered: bool, **numbers: float) -> Group:
    _checks.not_negative(**numbers)
    return numbers | {"centered": centered}


class NpuFusedRMSprop(NpuFusedOptimizerBase):
    """`torch.optim.RMSprop`."""

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
    ) -> None:
        options = _rmsprop_options(
            centered, lr=lr, alpha=alpha, eps=eps, weight_decay=weight_decay, momentum=momentum
        )
        super().__init__(params, options)

    def update(self, group: Group, bucket: Bucket, params: Tensor, grads: Tensor) -> None:
        grads = _decayed(group, params, grads)
        deviation = _variance(group, bucket, grads, initial=0).sqrt().add_(group["eps"])
        _descend(group, bucket, params, grads / deviation, lr_in_momentum=False)


class NpuFusedRMSpropTF(NpuFusedOptimizerBase):
    """RMSprop as TensorFlow has it: the square average starts at 1, and eps is inside the root."""

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-2,
        alpha: float = 0.9,
        eps: float = 1e-10,
        weight_decay: float = 0,
        momentum: float = 0.0,
        centered: bool = False,
        decoupled_decay: bool = False,
        lr_in_momentum: bool = True,
    ) -> None:
        options = _rmsprop_options(
            centered, lr=lr, alpha=alpha, eps=eps, weight_decay=weight_decay, momentum=momentum
        )
        options |= {"decoupled_decay": decoupled_decay, "lr_in_momentum": lr_in_momentum}
        super().__init__(params, options)

    def update(self, group: Group, bucket: Bucket, params: Tensor, grads: Tensor) -> None:
        if group["decoupled_decay"]:
            params.mul_(1 - group["weight_decay"])
        else:
            grads = _decayed(group, params, grads)
        deviation = _variance(group, bucket, grads, initial=1).add(group["eps"]).sqrt_()
        _descend(group, bucket, params, grads / deviation, group["lr_in_momentum"])
