# SPDX-License-Identifier: MIT
"""What Ascend's package shows of the runtime below it: raw calls, and two more kinds of object."""

import time
from typing import Any

import torch

from torch_npu import _C
from torch_npu.npu import memory, streams
from torch_npu.npu._state import _lazy_init

__all__ = ["ExternalEvent", "SyncLaunchStream", "empty_virt_addr_cache", "native_device", "npurt"]

native_device = "npu"
_POLL_SECONDS = 0.001


def npurt() -> Any:
    """npuHostRegister, npuHostUnregister, npuStreamCreate and npuStreamDestroy, on addresses."""
    _lazy_init()
    return _C._npurt


def empty_virt_addr_cache() -> None:
    """empty_cache(): addresses are given back together with their memory."""
    memory.empty_cache()


class SyncLaunchStream(streams.Stream):
    """A stream whose launches reach the device before their calls return, as all streams' do."""


class ExternalEvent:
    """A flag that streams set, clear and wait for. A wait may be queued before the record."""

    def __init__(self) -> None:
        self._flag = torch.zeros(1, dtype=torch.int64, device="cpu", pin_memory=True)
        self._device: int | None = None  # of the last record

    def _queue(self, stream: torch.Stream | None, wait: bool, value: int) -> None:
        with streams.stream(stream):
            _C.use_word(self._flag, wait, value)

    def record(self, stream: torch.Stream | None = None) -> None:
        self._queue(stream, False, 1)
        self._device = (streams.current_stream() if stream is None else stream).device_index

    def reset(self, stream: torch.Stream | None = None) -> None:
        self._queue(stream, False, 0)
        self._device = None

    def wait(self, stream: torch.Stream | None = None) -> None:
        self._queue(stream, True, 1)

    def query(self) -> bool:
        """Whether the flag is set."""
        return bool(self._flag.item())

    def synchronize(self) -> None:
        """Waits until the flag is set, if a record has been queued since the last reset."""
        while (device := self._device) is not None and not self.query():
            if failure := _C.device_failure(device):
                raise torch.AcceleratorError(failure)
            time.sleep(_POLL_SECONDS)
