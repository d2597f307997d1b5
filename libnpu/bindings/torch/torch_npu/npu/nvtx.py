# SPDX-License-Identifier: MIT
"""Named ranges and marks, which libnpu's tracing and the profiler show."""

import contextlib
from collections.abc import Iterator

from torch_npu import _C

__all__ = ["mark", "range", "range_end", "range_pop", "range_push", "range_start"]


def range_push(msg: str) -> int:
    """Opens a range that nests within this thread's others. Returns its depth, from 0."""
    return _C.range_push(msg)


def range_pop() -> int:
    """Closes this thread's innermost range. Returns its depth, or -1 if none is open."""
    return _C.range_pop()


def range_start(msg: str) -> int:
    """Opens a range that may overlap others, and end on another thread. Returns its id."""
    return _C.range_start(msg)


def range_end(range_id: int) -> None:
    """Closes a range from range_start()."""
    _C.range_end(range_id)


def mark(msg: str) -> None:
    """Notes an instant."""
    _C.mark(msg)


@contextlib.contextmanager
def range(msg: str, *args: object, **kwargs: object) -> Iterator[None]:
    """A range as a context or a decorator. Further arguments are formatted into msg."""
    range_push(msg.format(*args, **kwargs) if args or kwargs else msg)
    try:
        yield
    finally:
        range_pop()
