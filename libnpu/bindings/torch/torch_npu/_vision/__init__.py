# SPDX-License-Identifier: MIT
"""Kernels and autocast for torchvision's operators. They load once a program imports torchvision.

torchvision has the schemas, the meta functions and the autograd formulas.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree

from torch_npu import _C
from torch_npu._fused.library import AUTOCAST
from torch_npu._vision import deformation, regions, suppression

Kernel = Callable[..., Any]

_KERNELS: dict[str, Kernel] = {
    "nms": suppression.nms,
    "roi_align": regions.align,
    "_roi_align_backward": regions.align_backward,
    "roi_pool": regions.max_pool,
    "_roi_pool_backward": regions.max_pool_backward,
    "ps_roi_align": regions.sensitive_align,
    "_ps_roi_align_backward": regions.sensitive_align_backward,
    "ps_roi_pool": regions.sensitive_pool,
    "_ps_roi_pool_backward": regions.sensitive_pool_backward,
    "deform_conv2d": deformation.convolve,
    "_deform_conv2d_backward": deformation.convolve_backward,
}
_LIBRARY = torch.library.Library("torchvision", "IMPL")


def _in_float32(function: Kernel, *args: Any) -> Any:
    """Widens the half types. Results that are floats get the type of the first argument."""

    def widen(x: Tensor) -> Tensor:
        return x.float() if x.dtype in (torch.float16, torch.bfloat16) else x

    def narrow(x: Tensor) -> Tensor:
        return x.to(args[0].dtype) if x.is_floating_point() else x

    results = function(*_pytree.tree_map_only(Tensor, widen, args))
    return _pytree.tree_map_only(Tensor, narrow, results)


def _register(name: str, function: Kernel) -> None:
    def kernel(*args: Any) -> Any:
        first, *others = (each for each in args if isinstance(each, Tensor))
        if not first.is_floating_point():
            raise TypeError(f"{name} needs floating-point tensors, but got {first.dtype}")
        for other in others:
            if other.device != first.device:
                raise RuntimeError(
                    "Expected all tensors to be on the same device, but found at least two "
                    f"devices, {first.device} and {other.device}! (in torchvision::{name})"
                )
            if other.is_floating_point() and other.dtype != first.dtype:
                raise RuntimeError(
                    f"{name} needs tensors of one type, but got {first.dtype} and {other.dtype}"
                )
        # A trace names each launch after its step, so this shows whose steps they are.
        _C.range_push(f"torchvision::{name}")
        try:
            with torch._C._ExcludeDispatchKeyGuard(AUTOCAST):
                return _in_float32(function, *args)
        finally:
            _C.range_pop()

    def with_autocast(*args: Any) -> Any:
        with torch._C._ExcludeDispatchKeyGuard(AUTOCAST):
            return _in_float32(getattr(torch.ops.torchvision, name), *args)

    _LIBRARY.impl(name, kernel, "PrivateUse1")
    if not name.endswith("_backward"):
        _LIBRARY.impl(name, with_autocast, "AutocastPrivateUse1")


for _name, _function in _KERNELS.items():
    _register(_name, _function)
