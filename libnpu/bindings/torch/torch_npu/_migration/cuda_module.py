# SPDX-License-Identifier: MIT
"""Fills torch.cuda with torch.npu's functions. unsupported.py has those that cannot work."""

import functools
import inspect
import os
import warnings
from types import ModuleType
from typing import Any

import torch
import torch.cuda.comm
import torch.cuda.nccl

from torch_npu import _C, npu
from torch_npu._migration import cudart
from torch_npu._migration.names import assign, replace, translate_device
from torch_npu._migration.views import is_cuda_available

_CHANGING = ("default_generators", "_initialized")
_SUBMODULES = ("comm", "graphs", "memory", "nvtx", "random", "streams")

# The first with bfloat16 and averages, which programs test for.
_NCCL_VERSION = (2, 10, 0)
# The limits on kernels are those of compute capability 8.0, which the device reports.
_PROPERTIES = {
    "L2_cache_size": 0,
    "is_integrated": 0,
    "is_multi_gpu_board": 0,
    "max_threads_per_block": 1024,
    "max_threads_per_multi_processor": 2048,
    "regs_per_multiprocessor": 65536,
    "shared_memory_per_block": 48 << 10,
    "shared_memory_per_block_optin": 163 << 10,
    "shared_memory_per_multiprocessor": 164 << 10,
    "warp_size": 32,
}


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


def _pci_field(position: int, properties: Any) -> int:
    return int((properties.pci_bus or "0:0:0.0").partition(".")[0].split(":")[position], 16)


def _complete_properties() -> None:
    properties = npu.devices._NPUDeviceProperties
    for name, value in _PROPERTIES.items():
        setattr(properties, name, value)
    for position, name in enumerate(("pci_domain_id", "pci_bus_id", "pci_device_id")):
        setattr(properties, name, property(functools.partial(_pci_field, position)))
    vars(torch.cuda)["_CudaDeviceProperties"] = properties


def _complete_graphs() -> None:
    initialize = npu.graph.__init__

    def by_either_name(*args: Any, **kwargs: Any) -> None:
        if "cuda_graph" in kwargs:
            kwargs["npu_graph"] = kwargs.pop("cuda_graph")
        initialize(*args, **kwargs)

    replace(npu.graph, "__init__", by_either_name)
    npu.graph.cuda_graph = property(lambda self: self.npu_graph)  # type: ignore[attr-defined]
    assign(torch.cuda, "CUDAGraph", npu.NPUGraph)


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
    cuda["_cudart"] = cudart
    assign(torch.cuda, "DeferredCudaCallError", npu.DeferredNpuCallError)
    replace(torch.cuda.nccl, "version", lambda: _NCCL_VERSION)
    vars(torch._C)["_cuda_attach_out_of_memory_observer"] = (
        npu.memory._attach_out_of_memory_observer
    )
    _complete_properties()
    _complete_graphs()
    npu.Stream.cuda_stream = npu.Stream.npu_stream  # type: ignore[attr-defined]
    npu.Event.cuda_event = npu.Event.npu_event  # type: ignore[attr-defined]
    _link_tf32_to_hf32()
