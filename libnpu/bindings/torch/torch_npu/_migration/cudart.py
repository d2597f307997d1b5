# SPDX-License-Identifier: MIT
"""What torch.cuda.cudart() returns: the calls of CUDA's runtime that programs make from Python.

A failure raises with its cause, so each call returns success.
"""

import enum

from torch_npu import _C, npu

_PORTABLE_AND_MAPPED = 0b11


class cudaError(enum.IntEnum):
    success = 0
    unknown = 999

    @classmethod
    def _missing_(cls, value: object) -> "cudaError":
        return cls.unknown


def cudaGetErrorString(error: int) -> str:
    return "unknown error" if error else "no error"


def cudaProfilerStart() -> cudaError:
    """Leaves a mark in libnpu's traces, which cover the whole run."""
    npu.nvtx.mark("cudaProfilerStart")
    return cudaError.success


def cudaProfilerStop() -> cudaError:
    npu.nvtx.mark("cudaProfilerStop")
    return cudaError.success


def cudaHostRegister(address: int, size: int, flags: int) -> cudaError:
    """Pinned memory is always portable and mapped."""
    if flags & ~_PORTABLE_AND_MAPPED:
        raise NotImplementedError(f"cudaHostRegister() with flags {flags} is not supported on npu")
    _C.register_host_memory(address, size)
    return cudaError.success


def cudaHostUnregister(address: int) -> cudaError:
    _C.unregister_host_memory(address)
    return cudaError.success


def cudaMemGetInfo(device: int) -> tuple[int, int]:
    return npu.mem_get_info(device)
