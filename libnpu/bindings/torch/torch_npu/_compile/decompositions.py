# SPDX-License-Identifier: MIT
"""Breaks operators up into the elementwise steps and reductions that programs can hold.

The arithmetic is libnpu's. As in the kernels, half types are widened first and rounded once.
"""

from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch._prims_common import get_computation_dtype, suggest_memory_format

from torch_npu._compile import nodes
from torch_npu._compile.nodes import aten

DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {}

_MEAN, _NO_REDUCTION = 1, 0


def _decomposes(*operators: Any) -> Callable[[Callable[..., Any]], None]:
    """For floating-point npu tensors that have dimensions and elements."""

    def register(function: Callable[..., Any]) -> None:
        @wraps(function)
        def on_npu(first: Tensor, *args: Any, **kwargs: Any) -> Any:
            if nodes.fits_engines(first) and first.is_floating_point() and first.dim():
                return function(first, *args, **kwargs)
            return NotImplemented

        DECOMPOSITIONS.update(dict.fromkeys(operators, on_npu))

    return register


def _wide(x: Tensor) -> Tensor:
    return x.to(get_computation_dtype(x.dtype))


def _result(x: Tensor, dtype: torch.dtype) -> Tensor:
    return x.to(dtype).contiguous()


def _formula(name: str, *arguments: Any, dims: Sequence[int] = (), reduces: bool = False) -> Tensor:
    """The first argument has the shape that it runs over."""
    tensors = [_wide(each) for each in arguments if isinstance(each, Tensor)]
    result: Tensor = nodes.ROW_FORMULA(tensors, name, arguments[len(tensors) :], dims, reduces)
    return result


def _softmax(name: str, x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    result = _formula(name, x, dims=[dim])
    return result if half_to_float else result.to(x.dtype)


def _softmax_backward(name: str, grad: Tensor, y: Tensor, dim: int, dtype: torch.dtype) -> Tensor:
    return _formula(f"{name}_backward", grad, y, dims=[dim]).to(dtype)


for _name in ("softmax", "log_softmax"):
    _decomposes(getattr(aten, f"_{_name}").default)(partial(_softmax, _name))
    _decomposes(getattr(aten, f"_{_name}_backward_data").default)(partial(_softmax_backward, _name))


@_decomposes(aten.mse_loss.default)
def _mse_loss(x: Tensor, target: Tensor, reduction: int = _MEAN) -> Any:
    if (target.shape, target.dtype, target.device) != (x.shape, x.dtype, x.device):
        return NotImplemented
    if reduction == _NO_REDUCTION:
        return NotImplemented
    losses = _formula("mse", x, target).to(x.dtype)
    return losses.mean() if reduction == _MEAN else losses.sum()


def _affine(x: Tensor, scale: Tensor, bias: Tensor | None) -> Tensor:
    return x * scale if bias is None else torch.addcmul(bias, x, scale)


@_decomposes(aten.native_layer_norm.default)
def _layer_norm(
    x: Tensor, shape: Sequence[int], weight: Tensor | None, bias: Tensor | None, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    dims, wide = list(range(-len(shape), 0)), _wide(x)
    mean = wide.mean(dims, keepdim=True)
    centred = wide - mean
    rstd = _formula("rstd", centred, eps, dims=dims, reduces=True)
    y = _affine(centred, rstd, bias) if weight is None else _affine(centred * rstd, weight, bias)
    return _result(y, x.dtype), mean, rstd


@_decomposes(aten.native_layer_norm_backward.default)
def _layer_norm_backward(
    grad: Tensor,
    x: Tensor,
    shape: Sequence[int],
    mean: Tensor,
    rstd: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    wanted: Sequence[bool],
) -> Any:
    if not wanted[0]:
        return NotImplemented
    # The parameters' gradients are sums down the columns, which the operator does in one pass.
    weight_grad = bias_grad = None
    if wanted[1] or wanted[2]:
        _, weight_grad, bias_grad = aten.native_layer_norm_backward(
            grad, x, shape, mean, rstd, weight, bias, [False, *wanted[1:]]
        )
    scaled = _wide(grad) if weight is None else _wide(grad) * weight
    dims = range(-len(shape), 0)
    x_grad = _formula("norm_backward", scaled, _wide(x) - mean, rstd, rstd, dims=[*dims])
    return _result(x_grad, x.dtype), weight_grad, bias_grad


@_decomposes(aten._native_batch_norm_legit_no_training.default)
def _batch_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    momentum: float,
    eps: float,
) -> tuple[Tensor, Tensor, Tensor]:
    shape = [-1] + [1] * (x.dim() - 2)
    mean, rstd = _wide(mean).clone(), (_wide(variance) + eps).rsqrt()
    scale = rstd if weight is None else rstd * weight
    y = (_wide(x) - mean.view(shape)) * scale.view(shape)
    y = y if bias is None else y + bias.view(shape)
    return y.to(x.dtype), mean, rstd


@_decomposes(aten.native_dropout.default)
def _dropout(x: Tensor, p: float, train: bool | None) -> Any:
    if train is False or not 0 < p < 1:
        return NotImplemented
    layout = suggest_memory_format(x)
    like = torch.empty(x.shape, dtype=torch.bool, device=x.device, memory_format=layout)
    keep = aten.bernoulli.p(like, 1 - p)
    return aten.native_dropout_backward(x, keep, 1 / (1 - p)), keep


def _one_by_one(name: str) -> Callable[..., Any]:
    def each(*args: Any, **kwargs: Any) -> Any:
        lists = [arg for arg in args if isinstance(arg, (list, tuple))]
        results = []
        for i in range(len(lists[0])):
            own = [arg[i] if isinstance(arg, (list, tuple)) else arg for arg in args]
            if name in ("addcmul", "addcdiv") and len(own) == 4:
                # The factors may come as one tensor for the whole list.
                if isinstance(own[3], Tensor):
                    return NotImplemented
                results.append(getattr(aten, name)(*own[:3], value=own[3]))
            else:
                results.append(getattr(aten if name == "copy" else torch, name)(*own, **kwargs))
        return results

    return each


_FOREACH = """
    abs add addcdiv addcmul clamp_max clamp_min copy div lerp mul neg pow reciprocal rsqrt sign sqrt
    sub
"""

# An optimizer's step becomes one program for each parameter.
for _name in _FOREACH.split():
    _packet = getattr(aten, f"_foreach_{_name}")
    for _overload in (getattr(_packet, name) for name in _packet.overloads()):
        if not _overload._schema.is_mutable:
            DECOMPOSITIONS[_overload] = _one_by_one(_name)
for _name, _same in (("maximum", "clamp_min"), ("minimum", "clamp_max")):
    DECOMPOSITIONS[getattr(aten, f"_foreach_{_name}").List] = _one_by_one(_same)

# PyTorch's own formulas serve for these.
for _operator in (aten._safe_softmax.default, aten.tril.default, aten.triu.default):
    _decomposes(_operator)(decomposition_table[_operator])
