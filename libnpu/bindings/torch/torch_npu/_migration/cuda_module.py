# SPDX-License-Identifier: MIT
"""Fills torch.cuda with torch.npu's functions. A name that has no counterpart stays CUDA's."""

import inspect
import os
import warnings
from types import ModuleType
from typing import Any

import torch
import torch.cuda.comm

from torch_npu import _C, npu
from torch_npu._migration.names import assign, translate_device
from torch_npu._migration.views import is_cuda_available

_CHANGING = ("default_generators", "_initialized")
_SUBMODULES = ("comm", "graphs", "memory", "nvtx", "random", "streams")


def _overlay(target: ModuleType, source: ModuleType) -> None:
    for name, value in vars(source).items():
        # Dunder names, submodules and imported types are the target module's own business.
        is_foreign = getattr(value, "__module__", "").startswith(("typing", "collections"))
        if name.startswith("__") or name == "is_available" or inspect.ismodule(value) or is_foreign:
            continue
        if not hasattr(target, name) or getattr(target, name) is value:
            continue
        home = getattr(getattr(target, name), "__module__", None) or ""
        is_own = home.startswith(("torch.cuda", target.__name__))
        (assign if is_own else setattr)(target, name, value)


def _changing_attribute(name: str) -> Any:
    if name in _CHANGING:
        return getattr(npu, name)
    raise AttributeError(f"module 'torch.cuda' has no attribute {name!r}")


def _link_tf32_to_hf32() -> None:
    """Both mean that a float32 convolution may round its inputs to a 10-bit mantissa."""
    cudnn = type(torch.backends.cudnn)
    flag = vars(cudnn)["allow_tf32"]
    set_tf32 = flag.setter

    def set_both(value: bool) -> None:
        set_tf32(value)
        npu.aclnn.allow_hf32 = bool(value)

    flag.setter = set_both


def install() -> None:
    if not _C.follow_cuda_visible_devices() and "CUDA_VISIBLE_DEVICES" in os.environ:
        message = "CUDA_VISIBLE_DEVICES is ignored, since the npu was used before the migration"
        warnings.warn(message, stacklevel=1)
    npu._utils.translate_device = translate_device

    assign(torch.cuda, "is_available", is_cuda_available)
    for name in _SUBMODULES:
        _overlay(getattr(torch.cuda, name), getattr(npu, name))
    _overlay(torch.cuda, npu)
    # DataParallel calls these.
    _overlay(torch.nn.parallel.comm, npu.comm)

    cuda = vars(torch.cuda)
    cuda["LazyProperty"] = npu.LazyProperty
    for name in _CHANGING:
        del cuda[name]
    cuda["__getattr__"] = _changing_attribute
    assign(torch.cuda, "CUDAGraph", npu.NPUGraph)
    npu.Stream.cuda_stream = npu.Stream.npu_stream  # type: ignore[attr-defined]
    npu.Event.cuda_event = npu.Event.npu_event  # type: ignore[attr-defined]
    _link_tf32_to_hf32()
