# SPDX-License-Identifier: MIT
"""Ascend's limits on cores, and its names for what this device does not have."""

from collections.abc import Callable
from typing import Any, NoReturn

import torch

from torch_npu.npu import devices
from torch_npu.npu._utils import Device

__all__ = [
    "NpuGraphOpHandler",
    "get_device_limit",
    "get_stream_limit",
    "graph_task_group_begin",
    "graph_task_group_end",
    "graph_task_update_begin",
    "graph_task_update_end",
    "obfuscation_calculate",
    "obfuscation_finalize",
    "obfuscation_initialize",
    "register_npu_graph_handler",
    "reset_stream_limit",
    "set_device_limit",
    "set_op_timeout_ms",
    "set_stream_limit",
    "super_kernel_scope_begin",
    "super_kernel_scope_end",
]

_UNCHANGED = -1


def get_device_limit(device: Device) -> dict[str, int]:
    """How many cores each kind of operator may use: all of the device's compute units."""
    units = devices.get_device_properties(device).multi_processor_count
    return {"cube_core_num": units, "vector_core_num": units}


def set_device_limit(
    device: Device, cube_num: int = _UNCHANGED, vector_num: int = _UNCHANGED
) -> None:
    """Raises for any limit but the one in force."""
    units = devices.get_device_properties(device).multi_processor_count
    if not {cube_num, vector_num} <= {_UNCHANGED, units}:
        raise NotImplementedError(
            f"A limit on cores is not supported on npu, where all work shares the {units} compute "
            "units. NPU_THREADS sets their number"
        )


def get_stream_limit(stream: torch.Stream) -> dict[str, int]:
    """Its device's."""
    return get_device_limit(stream.device)


def set_stream_limit(
    stream: torch.Stream, cube_num: int = _UNCHANGED, vector_num: int = _UNCHANGED
) -> None:
    """Raises for any limit but the one in force."""
    set_device_limit(stream.device, cube_num, vector_num)


def reset_stream_limit(stream: torch.Stream) -> None:
    """Gives the stream its device's limit, which is the only one that it can have."""
    set_stream_limit(stream)


def _refusal(name: str, reason: str) -> Callable[..., NoReturn]:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(f"torch.npu.{name} is not supported on npu: {reason}")

    refuse.__name__ = refuse.__qualname__ = name
    refuse.__doc__ = f"Raises, since {reason}."
    return refuse


_FIXED = "a captured launch cannot be changed; write to the graph's inputs, or capture it again"
_FUSED = "only torch.compile fuses operators"
_ENCLAVE = "the device has no trusted environment to hide a model in"

graph_task_group_begin = _refusal("graph_task_group_begin", _FIXED)
graph_task_group_end = _refusal("graph_task_group_end", _FIXED)
graph_task_update_begin = _refusal("graph_task_update_begin", _FIXED)
graph_task_update_end = _refusal("graph_task_update_end", _FIXED)
register_npu_graph_handler = _refusal("register_npu_graph_handler", _FIXED)
super_kernel_scope_begin = _refusal("super_kernel_scope_begin", _FUSED)
super_kernel_scope_end = _refusal("super_kernel_scope_end", _FUSED)
obfuscation_calculate = _refusal("obfuscation_calculate", _ENCLAVE)
obfuscation_finalize = _refusal("obfuscation_finalize", _ENCLAVE)
obfuscation_initialize = _refusal("obfuscation_initialize", _ENCLAVE)
set_op_timeout_ms = _refusal(
    "set_op_timeout_ms", "the device ends an operator only when its engine has hung"
)


class NpuGraphOpHandler:
    """A base for register_npu_graph_handler()'s classes. It can be derived from, but not used."""

    __init__ = _refusal("NpuGraphOpHandler", _FIXED)
