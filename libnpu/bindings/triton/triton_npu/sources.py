# SPDX-License-Identifier: MIT
"""Finds where a kernel, and each function that it may call, is written."""

import inspect
from typing import Any

from triton.language import constexpr
from triton.runtime.jit import BoundConstexprFunction, DependenciesFinder, JITCallable

from triton_npu.bytecode import Location


def _record(value: Any, found: dict[int, Location]) -> None:
    if isinstance(value, constexpr):
        _record(value.value, found)
    elif isinstance(value, tuple | list):
        for each in value:
            _record(each, found)
    elif getattr(value, "__triton_aggregate__", False):
        _record(value.hash_attrs, found)
    elif isinstance(value, BoundConstexprFunction):
        _record(value.__func__, found)
    elif isinstance(value, JITCallable) and id(value) not in found:
        found[id(value)] = Location(value.file_name, value.def_file_line_number)
        _References(value, found).visit(value.parse())


class _References(DependenciesFinder):
    """Triton's own walk over the outer names that a function uses."""

    def __init__(self, function: Any, found: dict[int, Location]) -> None:
        nonlocals = inspect.getclosurevars(function.fn).nonlocals
        super().__init__(function.__name__, function.__globals__, nonlocals, function.src)
        self._found = found

    def record_reference(self, val: Any, var_dict: Any = None, name: Any = None) -> None:
        _record(val, self._found)


def locations(source: Any) -> list[Location]:
    """Takes an ASTSource. Its constant arguments may be functions too."""
    found: dict[int, Location] = {}
    _record([source.fn, *source.constants.values()], found)
    return list(found.values())
