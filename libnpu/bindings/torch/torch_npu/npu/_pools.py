# SPDX-License-Identifier: MIT
"""Private pools of memory. memory.py has them."""

import contextlib
from collections.abc import Iterator
from typing import Any

from torch_npu import _C
from torch_npu.npu._history import memory_snapshot
from torch_npu.npu._utils import Device, _resolve
from torch_npu.npu.streams import current_stream


class MemPool:
    """Memory that only use_mem_pool() and graphs take from. Its tensors may outlive it.

    With use_on_oom, others get its free blocks when the device is full. With no_split, each block
    has a segment to itself.
    """

    def __init__(
        self, allocator: object = None, use_on_oom: bool = False, no_split: bool = False
    ) -> None:
        if allocator is not None:
            raise NotImplementedError(
                "A MemPool with an allocator is not supported on npu: only libnpu can allocate "
                "the device's memory"
            )
        self._id = _C.graph_pool_handle()
        self._flags = use_on_oom, no_split
        self._pools: dict[int, _C.Pool] = {}
        self._first = self._on(_resolve(None))

    def _on(self, device: int) -> _C.Pool:
        if device not in self._pools:
            self._pools[device] = _C.Pool(self._id, device, *self._flags)
        return self._pools[device]

    @property
    def id(self) -> tuple[int, int]:
        """The pool's name in snapshots, and for graph(pool=)."""
        return self._id

    def use_count(self) -> int:
        """One for this object, and one for each context and graph that uses it on its device."""
        return self._first.use_count()

    def snapshot(self, include_traces: bool = True) -> list[dict[str, Any]]:
        """The pool's segments."""
        return memory_snapshot(self._id, include_traces)


@contextlib.contextmanager
def use_mem_pool(pool: MemPool, device: Device = None) -> Iterator[None]:
    """A context in which this thread's new tensors on the device come from the pool."""
    index = _resolve(device)
    if current_stream(index).is_capturing():
        raise RuntimeError(
            "use_mem_pool() cannot begin during a capture. Pass the pool to the graph instead"
        )
    route = _C.PoolRoute(pool._on(index))
    try:
        yield
    finally:
        route.end()
