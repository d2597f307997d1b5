# SPDX-License-Identifier: MIT
"""Functions that a program has called around a graph's capture, replays and end."""

import collections
import functools
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch.utils.hooks import RemovableHandle

from torch_npu import _C

Hook = Callable[[Any], object]


class Hooks(collections.defaultdict[str, collections.OrderedDict[int, Any]]):
    """The hooks of each moment."""

    def __init__(self) -> None:
        super().__init__(collections.OrderedDict)

    def add(self, moment: str, hook: Any) -> RemovableHandle:
        handle = RemovableHandle(self[moment])
        self[moment][handle.id] = hook
        return handle

    def run(self, moment: str, *arguments: Any) -> None:
        for hook in list(self[moment].values()):
            hook(*arguments)


of_all_graphs = Hooks()


def _release(hooks: Hooks, devices: set[int]) -> None:
    for device in devices if hooks.pop("waits", None) else ():
        _C.synchronize(device)
    hooks.run("destroy")
    hooks["destroy"].clear()
    hooks["objects"].clear()


def _registrar(moment: str) -> Callable[["HookedGraph", Hook], RemovableHandle]:
    def register(self: "HookedGraph", hook: Hook) -> RemovableHandle:
        return self._hooks.add(moment, hook)

    return register


class HookedGraph(torch._C._acceleratorGraph):
    """Adds CUDAGraph's hooks. Each gets the graph."""

    def __init__(self, keep_graph: bool) -> None:
        super().__init__(keep_graph)
        self._is_instantiated = False
        self._keeps_graph = keep_graph
        self._hooks = Hooks()
        self._devices: set[int] = set()
        self._release = functools.partial(_release, self._hooks, self._devices)
        weakref.finalize(self, self._release)

    register_capture_start_hook = _registrar("capture_start")
    register_capture_end_hook = _registrar("capture_end")
    register_post_instantiate_hook = _registrar("instantiate")
    register_replay_start_hook = _registrar("replay_start")
    register_replay_end_hook = _registrar("replay_end")

    def register_destroy_callback(
        self, cb: Callable[[], None], *, synchronize_before_release: bool = False
    ) -> RemovableHandle:
        """Calls cb once, when the graph is reset or collected."""
        return self._keep("destroy", cb, synchronize_before_release)

    def retain_object(
        self, obj: object, *, synchronize_before_release: bool = False
    ) -> RemovableHandle:
        """Keeps obj until the graph is reset or collected."""
        return self._keep("objects", obj, synchronize_before_release)

    def _keep(self, kind: str, value: object, waits: bool) -> RemovableHandle:
        if waits:
            self._hooks.add("waits", True)
        return self._hooks.add(kind, value)

    def _reach(self, moment: str) -> None:
        of_all_graphs.run(moment, self)
        self._hooks.run(moment, self)

    def capture_begin(self, pool: Any = None, capture_error_mode: Any = "default") -> None:
        super().capture_begin(pool=pool, capture_error_mode=capture_error_mode)
        self._devices.add(_C.current_device())
        self._reach("capture_start")

    def capture_end(self) -> None:
        super().capture_end()
        self._reach("capture_end")
        if not self._keeps_graph:
            self.instantiate()

    def instantiate(self) -> None:
        super().instantiate()
        self._is_instantiated = True
        self._reach("instantiate")

    def replay(self) -> None:
        if self._keeps_graph and not self._is_instantiated:
            self.instantiate()
        self._reach("replay_start")
        try:
            super().replay()
        finally:
            self._reach("replay_end")

    def reset(self) -> None:
        super().reset()
        self._is_instantiated = False
        self._release()
