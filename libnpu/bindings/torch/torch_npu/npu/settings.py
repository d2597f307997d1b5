# SPDX-License-Identifier: MIT
"""How operators compute and store their results, and the overflow flag."""

import os
import warnings

import torch

from torch_npu import _C
from torch_npu.npu._state import _lazy_init

__all__ = [
    "aclnn",
    "clear_npu_overflow_flag",
    "config",
    "get_amp_supported_dtype",
    "get_autocast_dtype",
    "get_mm_bmm_format_nd",
    "get_npu_overflow_flag",
    "is_autocast_enabled",
    "is_jit_compile_false",
    "plan_counts",
    "set_aoe",
    "set_autocast_dtype",
    "set_autocast_enabled",
    "set_compile_mode",
    "set_mm_bmm_format_nd",
]


def _checked(name: str, value: bool) -> bool:
    if not isinstance(value, bool):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return value


class _Config:
    """Settings of storage formats."""

    __slots__ = ()

    @property
    def allow_internal_format(self) -> bool:
        """While it is False, no tensor is given a blocked format."""
        return _C.allow_internal_format()

    @allow_internal_format.setter
    def allow_internal_format(self, value: bool) -> None:
        _C.set_allow_internal_format(_checked("allow_internal_format", value))


class _Aclnn:
    """Settings of the operator library."""

    __slots__ = ()

    @property
    def allow_hf32(self) -> bool:
        """Permits a float32 convolution to round its inputs. Only NPU_IMITATE_HF32=1 makes it."""
        return _C.allow_hf32()

    @allow_hf32.setter
    def allow_hf32(self, value: bool) -> None:
        _C.set_allow_hf32(_checked("allow_hf32", value))

    @staticmethod
    def version() -> None:
        """Warns and returns None, as on Ascend."""
        warnings.warn("torch.npu.aclnn.version isn't implemented!", stacklevel=2)


config = _Config()
aclnn = _Aclnn()


def set_compile_mode(jit_compile: bool = False) -> None:
    """True plans each product and convolution for its shape, with tuned tilings where any exist."""
    _C.set_jit_compile(_checked("jit_compile", jit_compile))


def plan_counts() -> dict[str, int]:
    """How many plans set_compile_mode(True) has cached, and how many have a tuned tiling."""
    plans, tuned = _C.plan_counts()
    return {"plans": plans, "tuned": tuned}


def set_aoe(dump_path: str | os.PathLike[str] | None) -> None:
    """Records each distinct product and convolution there, for `npu-bench tune`. None stops."""
    folder = None if dump_path is None else os.fsencode(dump_path)
    if folder is not None and b"\0" in folder:
        raise ValueError("dump_path contains a null character")
    _C.record_problems(folder)


def is_jit_compile_false() -> bool:
    """Whether operators use generic plans, as they do at first."""
    return not _C.jit_compile()


def set_mm_bmm_format_nd(is_nd: bool = True) -> None:
    """False makes mm and bmm give their results in FRACTAL_NZ."""
    _C.set_products_in_nd(_checked("is_nd", is_nd))


def get_mm_bmm_format_nd() -> bool:
    """Whether mm and bmm give plain results, as they do at first."""
    return _C.products_in_nd()


def get_npu_overflow_flag() -> bool:
    """Whether arithmetic or a cast has overflowed, divided by zero or been invalid. Waits."""
    _lazy_init()
    return _C.read_overflow()


def clear_npu_overflow_flag() -> None:
    """Clears the current device's flag, in the order of the current stream."""
    _lazy_init()
    _C.clear_overflow()


def get_amp_supported_dtype() -> list[torch.dtype]:
    """The types that autocast can compute in."""
    return [torch.float16, torch.bfloat16]


def is_autocast_enabled() -> bool:
    """Whether this thread is under autocast for the npu."""
    return torch.is_autocast_enabled("npu")


def set_autocast_enabled(enable: bool) -> None:
    """Turns autocast for the npu on or off in this thread."""
    torch.set_autocast_enabled("npu", enable)


def get_autocast_dtype() -> torch.dtype:
    """The type that autocast computes in."""
    return torch.get_autocast_dtype("npu")


def set_autocast_dtype(dtype: torch.dtype) -> None:
    """Sets that type, for this thread."""
    torch.set_autocast_dtype("npu", dtype)
