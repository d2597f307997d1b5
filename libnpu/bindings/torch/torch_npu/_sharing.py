# SPDX-License-Identifier: MIT
"""Sends tensors and events to other processes through torch.multiprocessing, without a copy.

The sender must not reuse memory that a receiver still has. So each message carries a lease: the
write end of a pipe, which closes when the receiver frees the storage, or dies. The sender holds the
storage until it sees the pipe's other end hang up.
"""

import os
import select
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch.multiprocessing import reductions

from torch_npu import _C, npu

Reduced = tuple[Callable[..., Any], tuple[Any, ...]]

_lock = threading.Lock()
_lent: dict[int, torch.UntypedStorage] = {}  # by the read end of its lease


def collect() -> None:
    """Lets go of the storages whose receivers are done with them."""
    with _lock:
        poll = select.poll()
        for pipe in _lent:
            poll.register(pipe, select.POLLHUP)
        for pipe, _ in poll.poll(0):
            del _lent[pipe]
            os.close(pipe)


def lent_addresses() -> set[int]:
    """Where the storages start that other processes hold."""
    collect()
    with _lock:
        return {storage.data_ptr() for storage in _lent.values()}


def reduce_storage(storage: torch.UntypedStorage) -> Any:
    if storage.device.type != "npu":
        return reductions.reduce_storage(storage)
    if storage.nbytes() == 0:
        return _rebuild_empty_storage, (storage.device.index,)
    # It starts a thread and a socket, which only a process that shares should have.
    from multiprocessing import resource_sharer

    collect()
    handle = _C.export_storage(storage)
    npu.current_stream(storage.device).synchronize()

    pipe, lease = os.pipe()
    with _lock:
        _lent[pipe] = storage
    try:
        courier = resource_sharer.DupFd(lease)
    finally:
        os.close(lease)
    return _rebuild_storage, (storage.device.index, handle, storage.nbytes(), courier)


def _rebuild_empty_storage(device: int) -> torch.UntypedStorage:
    return torch.UntypedStorage(0, device=torch.device("npu", device))


def _rebuild_storage(device: int, handle: bytes, size: int, courier: Any) -> torch.UntypedStorage:
    try:
        lease = courier.detach()
    except (OSError, EOFError) as error:
        raise RuntimeError(
            "Cannot receive an npu tensor: its sender must live until it has been received"
        ) from error
    storage = _C.import_storage(device, handle, size, lease)
    npu._lazy_init()
    return storage


def reduce_tensor(tensor: torch.Tensor) -> Any:
    reduced = reductions.reduce_tensor(tensor)
    if not _C.is_blocked(tensor):
        return reduced
    return _rebuild_blocked, (reduced, _C.get_format(tensor), *_C.blocked_base(tensor))


def _rebuild_blocked(reduced: Reduced, format: int, size: list[int], dtype: torch.dtype) -> Any:
    rebuild, arguments = reduced
    tensor = rebuild(*arguments)
    _C.adopt_format(tensor, format, size, dtype)
    return tensor


def reduce_event(event: npu.Event) -> Reduced:
    handle = event.ipc_handle()
    return npu.Event.from_ipc_handle, (event.device, handle)
