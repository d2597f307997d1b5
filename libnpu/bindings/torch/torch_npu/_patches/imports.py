# SPDX-License-Identifier: MIT
"""Waits for modules that are slow to load, and that most programs never import."""

import importlib
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

_waiting: dict[str, list[Callable[[], object]]] = {}


class _Finder:
    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target) if name in _waiting else None
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def exec_module(module: ModuleType) -> None:
            execute(module)
            for action in _waiting.pop(name, ()):
                action()

        spec.loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec


def when_imported(name: str, action: Callable[[], object]) -> None:
    """Calls action at the end of the module's import, or now if that is past.

    The module is then in sys.modules, but may not yet be an attribute of its package.
    """
    if sys.modules.get(name) is not None:  # None is how a program forbids an import
        importlib.import_module(name)  # another thread may be in the middle of it
        action()
        return
    _waiting.setdefault(name, []).append(action)
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)


def import_after(name: str, follower: str) -> None:
    """Imports follower once the module of that name has been imported."""
    when_imported(name, lambda: importlib.import_module(follower))
