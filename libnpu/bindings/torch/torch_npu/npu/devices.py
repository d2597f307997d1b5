# SPDX-License-Identifier: MIT
"""Finding, choosing, watching and recovering devices."""

import dataclasses
import uuid
import warnings
from typing import Any

import torch

from torch_npu import _C
from torch_npu.npu._state import _lazy_init
from torch_npu.npu._utils import Device, _get_device_index, _resolve, _traced_device

__all__ = [
    "can_device_access_peer",
    "current_device",
    "device",
    "device_count",
    "device_of",
    "fallback_counts",
    "get_device_capability",
    "get_device_name",
    "get_device_properties",
    "get_sync_debug_mode",
    "init",
    "inject_fault",
    "is_available",
    "is_bf16_supported",
    "list_gpu_processes",
    "reset_device",
    "reset_fallback_counts",
    "set_device",
    "set_sync_debug_mode",
    "synchronize",
    "utilization",
]

# What CUDA code tests for before it takes its bfloat16 paths.
_CAPABILITY = (8, 0)

_SYNC_DEBUG_MODES = ("default", "warn", "error")


@dataclasses.dataclass(frozen=True)
class _NPUDeviceProperties:
    name: str
    total_memory: int
    multi_processor_count: int
    uuid: uuid.UUID
    backend: str  # "drm" or "sim"
    submit_mode: str  # "direct" or "fenced"
    node: str
    pci_bus: str
    firmware: str
    major: int = _CAPABILITY[0]
    minor: int = _CAPABILITY[1]

    @property
    def gcnArchName(self) -> str:
        """As on CUDA, the name. After the migration import, Inductor's cache asks for it."""
        return self.name


def device_count() -> int:
    """How many devices are visible. Opens none, so the process may still fork."""
    return _C.device_count()


def is_available() -> bool:
    """Whether any device is visible. Opens none."""
    return device_count() > 0


def init() -> None:
    """Opens the current device now, rather than on first use."""
    index = current_device()
    if not _C.is_open(index):
        _C.synchronize(index)


def current_device() -> int:
    """This thread's current device."""
    if torch.compiler.is_dynamo_compiling():
        return torch.accelerator.current_device_index()
    _lazy_init()
    return _C.current_device()


def set_device(device: Device) -> None:
    """Makes a device this thread's current one. A negative number changes nothing."""
    _exchange_device(_get_device_index(device, optional=True))


def _exchange_device(index: int) -> int:
    if index < 0:
        return -1
    previous = current_device()
    _C.set_device(index)
    return previous


def _maybe_exchange_device(index: int) -> int:
    """A function of its own, since Dynamo tells the two apart."""
    return _exchange_device(index)


class device:
    """A context in which a device is the current one. A negative number changes nothing."""

    def __init__(self, device: Device) -> None:
        self.idx = _get_device_index(device, optional=True)
        self._previous: list[int] = []

    def __enter__(self) -> None:
        self._previous.append(_exchange_device(self.idx))

    def __exit__(self, *exception: object) -> None:
        _exchange_device(self._previous.pop())


class device_of(device):
    """A context in which a tensor's or a storage's device is the current one, if it is an npu."""

    def __init__(self, obj: Any) -> None:
        super().__init__(obj.device if obj.device.type == "npu" else -1)


def get_device_properties(device: Device = None) -> _NPUDeviceProperties:
    """The device's name, memory, compute units and back end. The process may still fork."""
    fields = _C.device_properties(_resolve(device))
    fields["uuid"] = uuid.UUID(bytes=fields["uuid"])
    return _NPUDeviceProperties(**fields)


def get_device_name(device: Device = None) -> str:
    """The device's name."""
    return get_device_properties(device).name


def get_device_capability(device: Device = None) -> tuple[int, int]:
    """(8, 0), so that CUDA code takes its bfloat16 paths."""
    _resolve(device)
    return _CAPABILITY


def is_bf16_supported(including_emulation: bool = True) -> bool:
    """True: the engines compute in bfloat16."""
    return True


def can_device_access_peer(device: Device, peer_device: Device) -> bool:
    """Whether one device can address the other's memory."""
    return _C.can_access_peer(_resolve(device), _resolve(peer_device))


def synchronize(device: Device = None) -> None:
    """Waits for all of this process's work on the device."""
    if torch.compiler.is_dynamo_compiling():
        return torch.accelerator.synchronize(_traced_device(device))
    index = _resolve(device)
    if mode := get_sync_debug_mode():
        message = "called a synchronizing NPU operation"
        if _SYNC_DEBUG_MODES[mode] == "error":
            raise RuntimeError(message)
        warnings.warn(message, stacklevel=2)
    _C.synchronize(index)


def set_sync_debug_mode(debug_mode: int | str) -> None:
    """What a call that waits for the device does: "default" (0), "warn" (1) or "error" (2)."""
    if debug_mode in _SYNC_DEBUG_MODES:
        debug_mode = _SYNC_DEBUG_MODES.index(str(debug_mode))
    if debug_mode not in range(len(_SYNC_DEBUG_MODES)):
        raise RuntimeError(
            f"invalid value of debug_mode, expected 0, 1, 2 or one of {_SYNC_DEBUG_MODES}: "
            f"got {debug_mode!r}"
        )
    _C.set_sync_debug_mode(int(debug_mode))


def get_sync_debug_mode() -> int:
    """The number that set_sync_debug_mode() was given."""
    return _C.sync_debug_mode()


def utilization(device: Device = None) -> int:
    """The percentage of the next 100 ms in which the device is busy."""
    return _C.utilization(_resolve(device))


def list_gpu_processes(device: Device = None) -> str:
    """A table of the processes that use the device, and their memory."""
    index = _resolve(device)
    rows = [
        f"process {pid:>10d} uses {size / 2**20:>12.3f} MB NPU memory"
        for pid, size in _C.processes(index)
    ]
    return "\n".join([f"NPU:{index}", *(rows or ["no processes are running"])])


def inject_fault(
    kind: str, device: Device = None, *, after: int | None = None, argument: int | None = None
) -> None:
    """Arms a fault, such as "memory-error", for when `after` more commands have passed.

    `after` counts launches for "bit-flip", allocations for "out-of-memory", and collectives for
    "kill".
    """
    options = {"after": after, "arg": argument}
    fields = [f"{name}={value}" for name, value in options.items() if value is not None]
    _C.inject_fault(_resolve(device), ",".join([kind, *fields]))


def reset_device(device: Device = None) -> None:
    """Makes the device usable after a fault. What the dropped work was to write is undefined."""
    _C.reset_device(_resolve(device))


def fallback_counts() -> dict[str, int]:
    """How often each operator has run on the CPU for want of a kernel."""
    return _C.fallback_counts()


def reset_fallback_counts() -> None:
    """Forgets the counts."""
    _C.reset_fallback_counts()
