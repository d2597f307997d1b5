# SPDX-License-Identifier: MIT
"""Reads the many ways to name a device."""

import operator
from typing import Any

import torch

from torch_npu import _C
from torch_npu.npu._state import _lazy_init

Device = torch.device | str | int | None

# torch.device keeps its index in a signed byte.
_LARGEST_INDEX = 127


def translate_device(value: Any) -> Any:
    """The migration import replaces this, so that torch.npu takes CUDA's names too."""
    return value


def _get_device_index(device: Device, optional: bool = False, allow_cpu: bool = False) -> int:
    """A device's ordinal. With optional, no index means the current device; the CPU is -1."""
    index: int | None
    device = translate_device(device)
    if isinstance(device, str):
        device = torch.device(device)
    if isinstance(device, torch.device):
        if allow_cpu and device.type == "cpu":
            return -1
        if device.type != "npu":
            raise ValueError(f"Expected an npu device, but got: {device}")
        index = device.index
    else:
        index = None if device is None else operator.index(device)

    if index is None:
        if not optional:
            raise ValueError(f"Expected an npu device with an index, or an integer: got {device}")
        return _C.current_device()
    if abs(index) > _LARGEST_INDEX:
        raise RuntimeError(f"NPU error: invalid device ordinal {index}")
    return index


def _resolve(device: Device) -> int:
    """The ordinal of a device that exists; the current one for None or -1."""
    _lazy_init()
    index = _get_device_index(device, optional=True)
    _C.check_device(index)
    return _C.current_device() if index == -1 else index


def _get_device(device: Device) -> torch.device:
    return torch.device("npu", _resolve(device))


def _traced_device(device: Device) -> str:
    """A device's full name, in code that Dynamo follows."""
    device = translate_device(device)
    index = device if device is None or isinstance(device, int) else torch.device(device).index
    return f"npu:{torch.accelerator.current_device_index() if index is None else index}"
