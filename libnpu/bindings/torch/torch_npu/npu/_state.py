# SPDX-License-Identifier: MIT
"""Puts off looking at devices until the first use, so that a program can still choose them."""

import functools
import threading
import traceback
from collections.abc import Callable

from torch._utils import _LazySeedTracker

from torch_npu import _C

LazyProperty = functools.cached_property

_initialized = False
_initialization_lock = threading.Lock()
_tls = threading.local()
_queued_calls: list[tuple[Callable[[], object], list[str]]] = []
_lazy_seed_tracker = _LazySeedTracker()


class DeferredNpuCallError(Exception):
    """A call that had been put off until the first use of the device has failed."""


def _is_in_bad_fork() -> bool:
    """Whether this is the forked child of a process that had used a device."""
    return _C.is_forked()


_in_bad_fork = _is_in_bad_fork


def is_initialized() -> bool:
    """Whether this process has begun to use the device."""
    return _initialized and not _is_in_bad_fork()


def _lazy_call(function: Callable[[], object], seed_all: bool = False, seed: bool = False) -> None:
    """Calls function now, or else at initialisation. Of each kind of seeding, the last counts."""
    with _initialization_lock:
        if not is_initialized():
            origin = traceback.format_stack(limit=8)
            if seed_all:
                _lazy_seed_tracker.queue_seed_all(function, origin)
            elif seed:
                _lazy_seed_tracker.queue_seed(function, origin)
            else:
                _queued_calls.append((function, origin))
            return
    function()


def _lazy_init() -> None:
    """PyTorch calls this before it first uses the device."""
    global _initialized
    if is_initialized() or getattr(_tls, "is_initializing", False):
        return
    if _is_in_bad_fork():
        raise RuntimeError(
            "Cannot re-initialize NPU in forked subprocess. To use NPU with multiprocessing, "
            "you must use the 'spawn' start method"
        )
    with _initialization_lock:
        if _initialized:
            return
        _C.check_device(0)
        _queued_calls.extend(call for call in _lazy_seed_tracker.get_calls() if call)
        _lazy_seed_tracker.call_order = []
        _tls.is_initializing = True
        try:
            _run_queued_calls()
        finally:
            _tls.is_initializing = False
        _initialized = True


def _run_queued_calls() -> None:
    while _queued_calls:
        function, origin = _queued_calls.pop(0)
        try:
            function()
        except Exception as error:
            raise DeferredNpuCallError(
                f"NPU call failed lazily at initialization with error: {error}\n\n"
                f"It was made at:\n{''.join(origin)}"
            ) from error
