# SPDX-License-Identifier: MIT
"""Streams and events. They extend torch.Stream and torch.Event, and mix freely with those."""

from typing import Any, Self

import torch

from torch_npu import _C
from torch_npu.npu import devices
from torch_npu.npu._utils import Device, _get_device, _resolve

__all__ = [
    "Event",
    "ExternalStream",
    "Stream",
    "StreamContext",
    "current_blas_handle",
    "current_stream",
    "default_stream",
    "get_stream_from_external",
    "set_stream",
    "stream",
]

_DEVICE_TYPE = torch._C._autograd.DeviceType.PrivateUse1.value


def _native_handle(stream: torch.Stream) -> int:
    return int(stream.native_handle)  # type: ignore[attr-defined]


class Stream(torch.Stream):
    """A queue of work. Priorities are -1 (high), 0 and 1; each has 32 streams, taken in turn."""

    def __new__(cls, device: Device = None, priority: int = 0, **identity: int) -> Self:
        if identity:
            return super().__new__(cls, **identity)
        return super().__new__(cls, _get_device(device), priority=priority)

    @classmethod
    def _from_id(cls, device: int, stream_id: int) -> Self:
        return Stream.__new__(
            cls, stream_id=stream_id, device_index=device, device_type=_DEVICE_TYPE
        )

    @staticmethod
    def priority_range() -> tuple[int, int]:
        """The least and the greatest priority."""
        return 1, -1

    @property
    def priority(self) -> int:
        return _C.stream_priority(self.device_index, self.stream_id)

    @property
    def npu_stream(self) -> int:
        """The address of libnpu's npu_stream."""
        return _native_handle(self)

    def record_event(self, event: torch.Event | None = None) -> torch.Event:
        event = Event() if event is None else event
        event.record(self)
        return event

    def wait_event(self, event: Any) -> None:
        event.wait(self)

    def __repr__(self) -> str:
        return f"<torch.npu.Stream device={self.device} stream_id={self.stream_id}>"


class ExternalStream(Stream):
    """Wraps the address of a stream from npu_stream_create(), which stays its creator's."""

    def __new__(cls, stream_ptr: int, device: Device = None) -> Self:
        index = _resolve(device)
        return cls._from_id(index, _C.external_stream(index, stream_ptr))


class Event(torch.Event):
    """A point in a stream. Waiting for one always sleeps, so `blocking` makes no difference."""

    _interprocess: bool

    def __new__(
        cls,
        enable_timing: bool = False,
        blocking: bool = False,
        interprocess: bool = False,
        external: bool = False,
    ) -> Self:
        if external:
            raise NotImplementedError("external=True is not supported on npu; use ExternalEvent")
        if interprocess and enable_timing:
            raise ValueError("An interprocess event cannot have timing enabled")
        event = super().__new__(cls, "npu", enable_timing=enable_timing)
        event._interprocess = interprocess
        return event

    @property
    def device(self) -> torch.device | None:  # type: ignore[override]
        """None until the first record."""
        return super().device if self.event_id else None

    @property
    def npu_event(self) -> int:
        """A number that names the event in this process; 0 until the first record."""
        return self.event_id

    def record(self, stream: torch.Stream | None = None) -> None:
        stream = current_stream() if stream is None else stream
        if self._interprocess and not self.event_id:
            super().record(stream)
            _C.make_event_shareable(self.event_id)
        super().record(stream)

    def wait(self, stream: torch.Stream | None = None) -> None:
        super().wait(current_stream() if stream is None else stream)

    def elapsed_time(self, end_event: torch.Event) -> float:
        """Milliseconds on the device's clock. Both events need timing, and must be complete."""
        # torch.Event's own method takes no subclass.
        if not (self.event_id and end_event.event_id):
            raise ValueError("Both events must be recorded before calculating elapsed time")
        if end_event.device != self.device:
            raise ValueError(f"The events are on {self.device} and {end_event.device}")
        return _C.elapsed_time(self.event_id, end_event.event_id)

    def ipc_handle(self) -> bytes:
        """Names an interprocess event to other processes, for as long as this one keeps it."""
        if not self._interprocess:
            raise RuntimeError("Only an event made with interprocess=True has an IPC handle")
        if not self.event_id:
            self.record()
        return _C.export_event(self.event_id)

    @classmethod
    def from_ipc_handle(cls, device: Any, handle: bytes) -> Self:
        """The event that another process's ipc_handle() names."""
        event = cls(interprocess=True)
        torch.Event.record(event, default_stream(device))
        _C.import_event(event.event_id, _resolve(device), handle)
        return event

    def __repr__(self) -> str:
        return f"<torch.npu.Event {hex(self.event_id) if self.event_id else 'uninitialized'}>"


def current_stream(device: Device = None) -> Stream:
    """This thread's current stream on the device."""
    index = _resolve(device)
    return Stream._from_id(index, _C.current_stream(index))


def default_stream(device: Device = None) -> Stream:
    """The stream that each thread starts with."""
    return Stream._from_id(_resolve(device), 0)


def get_stream_from_external(data_ptr: int, device: Device = None) -> Stream:
    """Wraps the address of a stream from npu_stream_create()."""
    return ExternalStream(data_ptr, device)


def set_stream(stream: torch.Stream | None) -> None:
    """Makes the stream, and its device, the current one. None changes nothing."""
    if stream is not None:
        devices.set_device(stream.device)
        _C.set_stream(stream.device_index, stream.stream_id)


class StreamContext:
    """A context in which a stream and its device are the current ones. None changes nothing."""

    def __init__(self, stream: torch.Stream | None) -> None:
        self.stream = stream
        self._previous: list[tuple[Stream, Stream]] = []

    def __enter__(self) -> None:
        if self.stream is not None:
            self._previous.append((current_stream(self.stream.device), current_stream()))
            set_stream(self.stream)

    def __exit__(self, *exception: object) -> None:
        if self.stream is not None:
            for previous in self._previous.pop():
                set_stream(previous)


def stream(stream: torch.Stream | None) -> StreamContext:
    """A context in which the stream is the current one."""
    if torch.compiler.is_dynamo_compiling() and stream is not None:
        return stream  # type: ignore[return-value]
    return StreamContext(stream)


def current_blas_handle() -> int:
    """The handle that libnpu's operators take for the current stream."""
    return current_stream().npu_stream


def _sleep(nanoseconds: int) -> None:
    """Holds the current stream up, for tests of ordering."""
    _C.delay(nanoseconds)
