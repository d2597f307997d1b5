# SPDX-License-Identifier: MIT
"""The names of torch.cuda that cannot work. Each raises with its reason, which the manual has."""

import inspect
from operator import attrgetter
from typing import Any, NoReturn

import torch
import torch.cuda.jiterator
import torch.cuda.nccl
import torch.cuda.tunable

from torch_npu._migration.names import assign

# "module.*" is all of a module's public names.
REASONS = {
    "the device has no sensors, clock rates or memory bus": """
        clock_rate memory_usage power_draw temperature _CudaDeviceProperties.clock_rate
        _CudaDeviceProperties.memory_bus_width _CudaDeviceProperties.memory_clock_rate
    """,
    "all of the device's memory comes from libnpu's pools": """
        CUDAPluggableAllocator caching_allocator_disabled caching_allocator_enable
        change_current_allocator
    """,
    "it needs CUDA's driver or libraries": """
        GreenContext current_solver_handle export_dot export_graph_data
        gds.GdsFile gds.gds_deregister_buffer gds.gds_register_buffer
        graphs.register_graph_destroy_hook CUDAGraph.capture_end_post CUDAGraph.capture_end_pre
        CUDAGraph.get_graph_data CUDAGraph.raw_cuda_graph CUDAGraph.raw_cuda_graph_exec
    """,
    "it compiles CUDA source": "jiterator._create_jit_fn jiterator._create_multi_output_jit_fn",
    "it tunes CUDA's BLAS; use torch.npu.set_aoe()": "tunable.*",
    "it calls NCCL itself; use torch.distributed or torch.cuda.comm": """
        nccl.all_gather nccl.all_reduce nccl.broadcast nccl.init_rank nccl.reduce
        nccl.reduce_scatter nccl.unique_id
    """,
    "PyTorch has these constructors only for its own devices; use torch.sparse_coo_tensor()": (
        "sparse.*"
    ),
}


class UnsupportedAttributeError(NotImplementedError, AttributeError):
    """Also an AttributeError, so that getattr() with a default works."""


def public_names(module: Any) -> list[str]:
    return getattr(module, "__all__", [name for name in vars(module) if name.endswith("Tensor")])


def _refuse(owner: Any, name: str, message: str) -> None:
    is_property = owner is torch.cuda._CudaDeviceProperties

    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise (UnsupportedAttributeError if is_property else NotImplementedError)(message)

    original = getattr(owner, name, None)
    if inspect.isclass(owner):
        setattr(owner, name, property(refuse) if is_property else refuse)
    elif type(original) is type:
        # It stays a class, for annotations.
        original.__new__ = refuse  # type: ignore[method-assign]
        if hasattr(original, "create"):
            original.create = refuse
    elif original is not None:
        assign(owner, name, refuse)


def install() -> None:
    # PyTorch's own says only whether it was built with cuFile.
    assign(torch.cuda.gds, "is_available", lambda: False)
    for reason, paths in REASONS.items():
        for path in paths.split():
            parent, _, last = f"cuda.{path}".rpartition(".")
            owner = attrgetter(parent)(torch)
            for name in public_names(owner) if last == "*" else [last]:
                _refuse(owner, name, f"torch.{parent}.{name} is not supported on npu: {reason}")
