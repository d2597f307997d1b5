# SPDX-License-Identifier: MIT
"""Fills torch.cuda with torch.npu's functions. A name that has no counterpart stays CUDA's."""

import inspect
from types import ModuleType
from typing import Any

import torch
import torch.cuda.comm

from torch_npu import npu
from torch_npu._migration.names import translate_device

_CHANGING = ("default_generators", "_initialized")
_SUBMODULES = ("comm", "graphs", "memory", "nvtx", "random", "streams")


def _overlay(target: ModuleType, source: ModuleType) -> None:
    for name, value in vars(source).items():
        # Dunder names, submodules and imported types are the target module's own business.
        is_foreign = getattr(value, "__module__", "").startswith(("typing", "collections"))
        if name.startswith("__") or inspect.ismodule(value) or is_foreign:
            continue
        if hasattr(target, name):
            setattr(target, name, value)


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
    npu._utils.translate_device = translate_device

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
    cuda["CUDAGraph"] = vars(torch.cuda.graphs)["CUDAGraph"] = npu.NPUGraph
    npu.Stream.cuda_stream = npu.Stream.npu_stream  # type: ignore[attr-defined]
    npu.Event.cuda_event = npu.Event.npu_event  # type: ignore[attr-defined]
    _link_tf32_to_hf32()
