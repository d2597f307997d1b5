# SPDX-License-Identifier: MIT
"""Ascend's marks and ranges. They are nvtx's, with a domain and perhaps a stream."""

import functools
import threading
import warnings
from collections import defaultdict
from collections.abc import Callable
from typing import Any, Self

import torch

from torch_npu import _C
from torch_npu.npu import streams
from torch_npu.profiler._model import MSTX_PREFIX

__all__ = ["mstx"]

_NO_RANGE = 0
# Each open range's stream and domain.
_open: dict[int, tuple[torch.Stream | None, str]] = {}


class _Nested(threading.local):
    def __init__(self) -> None:
        self.by_domain: dict[str, list[int]] = defaultdict(list)


_nested = _Nested()


def _is_usable(message: str) -> bool:
    """As on Ascend, a mark without a name does not stop the program."""
    usable = isinstance(message, str) and bool(message)
    if not usable:
        warnings.warn(f"mstx needs a message, and records nothing for {message!r}", stacklevel=3)
    return usable


def _mark_stream(stream: torch.Stream | None, domain: str) -> None:
    """Queues an empty task, whose time says when the device got this far."""
    if stream is not None:
        with streams.stream(stream):
            _C.with_label(MSTX_PREFIX + domain, _C.delay, 0)


class annotate:
    """A range as a context or a decorator. A function's name is its default message."""

    def __init__(
        self, message: str = "", stream: torch.Stream | None = None, domain: str = "default"
    ) -> None:
        self.message, self.stream, self.domain = message, stream, domain
        self._ids: list[int] = []

    def __enter__(self) -> Self:
        self._ids.append(mstx.range_start(self.message, self.stream, self.domain))
        return self

    def __exit__(self, *exception: object) -> None:
        mstx.range_end(self._ids.pop(), self.domain)

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def annotated(*args: Any, **kwargs: Any) -> Any:
            with annotate(self.message or function.__name__, self.stream, self.domain):
                return function(*args, **kwargs)

        return annotated


class mstx:
    """Marks and ranges, which traces show, and profiles that were given mstx=True."""

    annotate = mstx_range = annotate

    @staticmethod
    def mark(message: str, stream: torch.Stream | None = None, domain: str = "default") -> None:
        if _is_usable(message):
            _mark_stream(stream, domain)
            _C.with_label(MSTX_PREFIX + domain, _C.mark, message)

    @staticmethod
    def range_start(
        message: str, stream: torch.Stream | None = None, domain: str = "default"
    ) -> int:
        """Opens a range that may overlap others, and end on another thread. Returns its id."""
        if not _is_usable(message):
            return _NO_RANGE
        _mark_stream(stream, domain)
        range_id: int = _C.with_label(MSTX_PREFIX + domain, _C.range_start, message)
        _open[range_id] = stream, domain
        return range_id

    @staticmethod
    def range_end(range_id: int, domain: str = "default") -> None:
        if range_id == _NO_RANGE:
            return
        if range_id not in _open or _open[range_id][1] != domain:
            warnings.warn(f"mstx has no open range {range_id!r} in {domain!r}", stacklevel=2)
            return
        _mark_stream(*_open.pop(range_id))
        _C.range_end(range_id)

    @staticmethod
    def range_push(
        message: str, stream: torch.Stream | None = None, domain: str = "default"
    ) -> int:
        """Opens a range that nests within this thread's others in the domain. Returns its depth."""
        stack = _nested.by_domain[domain]
        stack.append(mstx.range_start(message, stream, domain))
        return len(stack) - 1

    @staticmethod
    def range_pop(domain: str = "default") -> int:
        """Closes the innermost such range. Returns its depth, or -1 if none is open."""
        stack = _nested.by_domain[domain]
        if not stack:
            return -1
        mstx.range_end(stack.pop(), domain)
        return len(stack)
