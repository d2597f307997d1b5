# SPDX-License-Identifier: MIT
"""Adam's steps, and the packing of signs that one-bit optimizers send to each other."""

from typing import Any

import torch
from torch import Tensor

from torch_npu._fused.formulas import formula, wide
from torch_npu._fused.library import (
    LIBRARY,
    Operator,
    check_floats,
    check_shape,
    operator,
    refuse,
)

_STATE = "*, Tensor(a!) var, Tensor(b!) m, Tensor(c!) v) -> (Tensor(a!), Tensor(b!), Tensor(c!))"


def _step(name: str, parameters: str) -> Operator:
    """As on Ascend, only the form with the state works, and torch_npu.NAME takes that as out=."""

    def without_state(*args: Any) -> None:
        raise TypeError(f"{name} needs the tensors to update: pass out=(var, m, v)")

    def register(function: Operator) -> Operator:
        LIBRARY.define(f"{name}({parameters}) -> (Tensor, Tensor, Tensor)")
        LIBRARY.impl(name, without_state, "CompositeImplicitAutograd")
        packet = operator(f"{name}.out({parameters}, {_STATE}")(torch.no_grad()(function))

        def call(*args: Any, out: Any = None, **kwargs: Any) -> Any:
            if out is None:
                return packet(*args, **kwargs)
            var, m, v = out
            return packet(*args, var=var, m=m, v=v, **kwargs)

        call.__name__ = call.__qualname__ = name
        return call

    return register


def _check(grad: Tensor, powers: tuple[float, float], **state: Tensor) -> None:
    check_floats(grad=grad, **state)
    for name, tensor in state.items():
        check_shape(name, tensor, grad.shape)
        if tensor.device != grad.device:
            raise RuntimeError(f"{name} is on {tensor.device}, but grad is on {grad.device}")
    if not (powers[0] < 1 and powers[1] < 1):
        raise ValueError(f"The betas' powers for this step must be below 1, but are {powers}")


def _moments(grad: Tensor, m: Tensor, v: Tensor, beta1: float, beta2: float) -> Any:
    """Updates m and v, and gives them as they were before any rounding to a half type."""
    mean = wide(m)
    mean.lerp_(grad.to(mean.dtype), 1 - beta1)
    variance = formula("adam_variance", wide(v), grad, beta2, 1 - beta2)
    m.copy_(mean)
    v.copy_(variance)
    return mean, variance


@_step(
    "npu_apply_adam",
    "Scalar beta1_power, Scalar beta2_power, Scalar lr, Scalar beta1, Scalar beta2,"
    " Scalar epsilon, Tensor grad, bool? use_locking, bool? use_nesterov",
)
def npu_apply_adam(
    power1: float,
    power2: float,
    lr: float,
    beta1: float,
    beta2: float,
    epsilon: float,
    grad: Tensor,
    use_locking: bool | None,
    use_nesterov: bool | None,
    *,
    var: Tensor,
    m: Tensor,
    v: Tensor,
) -> Any:
    refuse(use_locking=use_locking)
    _check(grad, (power1, power2), var=var, m=m, v=v)
    mean, variance = _moments(grad, m, v, beta1, beta2)
    if use_nesterov:
        mean = mean.lerp(grad.to(mean.dtype), 1 - beta1)
    rate = lr * (1 - power2) ** 0.5 / (1 - power1)
    var.copy_(formula("adam_step", wide(var), mean, variance, 1, rate, 1, epsilon))
    return var, m, v


@_step(
    "npu_apply_adam_w",
    "Scalar beta1_power, Scalar beta2_power, Scalar lr, Scalar weight_decay, Scalar beta1,"
    " Scalar beta2, Scalar epsilon, Tensor grad, Tensor? max_grad_norm, bool? amsgrad,"
    " bool? maximize",
)
def npu_apply_adam_w(
    power1: float,
    power2: float,
    lr: float,
    decay: float,
    beta1: float,
    beta2: float,
    epsilon: float,
    grad: Tensor,
    peak: Tensor | None,
    amsgrad: bool | None,
    maximize: bool | None,
    *,
    var: Tensor,
    m: Tensor,
    v: Tensor,
) -> Any:
    if bool(amsgrad) != (peak is not None):
        raise ValueError("max_grad_norm must be given if amsgrad is true, and only then")
    # This operator is given the powers of the step before.
    power1, power2 = power1 * beta1, power2 * beta2
    peaks = {} if peak is None else {"max_grad_norm": peak}
    _check(grad, (power1, power2), var=var, m=m, v=v, **peaks)
    mean, variance = _moments(-grad if maximize else grad, m, v, beta1, beta2)
    if peak is not None:
        variance = variance.maximum(peak)
    factors = 1 - lr * decay, lr / (1 - power1), (1 - power2) ** -0.5
    var.copy_(formula("adam_step", wide(var), mean, variance, *factors, epsilon))
    return var, m, v


def _in_rows(x: Tensor, size: int) -> Tensor:
    if size <= 0 or x.numel() % size:
        raise ValueError(f"size must divide the result's {x.numel()} elements, but is {size}")
    return x.view(size, x.numel() // size)


def _bit_numbers(device: torch.device) -> Tensor:
    return torch.arange(8, dtype=torch.uint8, device=device)


@operator("npu_sign_bits_pack(Tensor self, int size) -> Tensor")
def npu_sign_bits_pack(x: Tensor, size: int) -> Tensor:
    check_floats(self=x)
    check_shape("self", x, [None])
    bits = torch.nn.functional.pad((~(x < 0)).to(torch.uint8), (0, -x.numel() % 8))
    placed = bits.view(bits.numel() // 8, 8) << _bit_numbers(x.device)
    return _in_rows(placed.sum(1, dtype=torch.uint8), size)


@operator("npu_sign_bits_unpack(Tensor input, int size, ScalarType dtype) -> Tensor")
def npu_sign_bits_unpack(x: Tensor, size: int, dtype: torch.dtype) -> Tensor:
    if x.dtype != torch.uint8 or not dtype.is_floating_point:
        raise TypeError(f"Signs are unpacked from uint8 to floats, not from {x.dtype} to {dtype}")
    check_shape("input", x, [None])
    bits = (x[:, None] >> _bit_numbers(x.device)) & 1
    return _in_rows(bits.to(dtype) * 2 - 1, size)
