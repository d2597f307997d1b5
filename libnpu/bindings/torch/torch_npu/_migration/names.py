# SPDX-License-Identifier: MIT
"""Translates other accelerators' names, and wraps functions to do so."""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch._C._dynamo import eval_frame

# torch_gcu adds to these.
DEVICE_TYPES = {"cuda"}
BACKENDS = {"nccl"}

Function = TypeVar("Function", bound=Callable[..., Any])

_KEPT = ("torch._C", "torch.npu", "torch.gcu", "torch_npu")
# By id(): what has been replaced, and by what.
_replaced: dict[int, tuple[Any, Any]] = {}


def never_compiled(function: Function, *, nor_callees: bool = True) -> Function:
    """Dynamo still follows a call of it, but never starts a graph there."""
    skip, default = eval_frame._FrameAction.SKIP, eval_frame._FrameAction.DEFAULT
    strategy = eval_frame._FrameExecStrategy(skip, skip if nor_callees else default)
    eval_frame.set_code_exec_strategy(function.__code__, strategy)
    return function


@never_compiled
def translate_device(value: Any) -> Any:
    """Turns "cuda" and "cuda:N", as a string or a device, into the NPU. All else stays as it is."""
    if isinstance(value, str):
        kind, colon, index = value.partition(":")
        if kind in DEVICE_TYPES and (not colon or index.isdecimal()):
            return f"npu{colon}{index}"
    elif isinstance(value, torch.device) and value.type in DEVICE_TYPES:
        return torch.device("npu", value.index)
    return value


def translate_devices(value: Any) -> Any:
    """translate_device() for a device, a list of them, or a map from one to another."""
    if isinstance(value, (list, tuple)):
        return [translate_device(each) for each in value]
    if isinstance(value, dict):
        # The keys name where a checkpoint was saved, which may have been either kind of device.
        targets = {key: translate_device(target) for key, target in value.items()}
        return {translate_device(key): target for key, target in targets.items()} | targets
    return translate_device(value)


def translate_backend(value: Any) -> Any:
    """Turns "nccl" into "hccl": in any case, alone or in a list such as "cpu:gloo,cuda:nccl"."""
    if not isinstance(value, str):
        return value
    entries = [entry.split(":") for entry in value.lower().split(",")]
    translated = [
        ["hccl" if word in BACKENDS else translate_device(word) for word in entry]
        for entry in entries
    ]
    return value if translated == entries else ",".join(map(":".join, translated))


def assign(owner: Any, name: str, value: Any) -> None:
    """Sets an attribute, and has rebind() do so wherever the old value was imported."""
    original = getattr(owner, name)
    _replaced[id(original)] = original, value
    setattr(owner, name, value)


def rebind() -> None:
    """Updates the names that modules have bound with `from torch... import`."""
    for module_name, module in list(sys.modules.items()):
        if not inspect.ismodule(module) or module_name.startswith(_KEPT):
            continue
        # vars() would load a lazy module.
        scope = object.__getattribute__(module, "__dict__")
        for name, value in list(scope.items()):
            while id(value) in _replaced:
                value = scope[name] = _replaced[id(value)][1]
    _replaced.clear()


def replace(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Puts wrapper in a function's place. If that was an operator, TorchScript still sees it."""
    original = getattr(owner, name)
    functools.update_wrapper(never_compiled(wrapper, nor_callees=False), original)
    if inspect.ismodule(owner):
        # For pickle, which finds a function by these.
        wrapper.__module__, wrapper.__qualname__ = owner.__name__, name
    if operator := torch.jit._builtins._find_builtin(original):
        torch.jit._builtins._register_builtin(wrapper, operator)
    assign(owner, name, wrapper)


def translate_argument(
    owner: Any,
    name: str,
    keyword: str = "device",
    position: int | None = None,
    translate: Callable[[Any], Any] = translate_device,
) -> None:
    """Makes a function translate an argument, which it takes by keyword or at a position."""
    original = getattr(owner, name)

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if keyword in kwargs:
            kwargs[keyword] = translate(kwargs[keyword])
        elif position is not None and position < len(args):
            args = (*args[:position], translate(args[position]), *args[position + 1 :])
        return original(*args, **kwargs)

    replace(owner, name, wrapper)


def translate_parameters(owner: Any, name: str, **translators: Callable[[Any], Any]) -> None:
    """The same for a Python function, whose signature tells the positions and the defaults."""
    original = getattr(owner, name)
    parameters = inspect.signature(original).parameters
    for keyword, translate in translators.items():
        parameter = parameters[keyword]
        by_position = parameter.kind is not parameter.KEYWORD_ONLY
        position = list(parameters).index(keyword) if by_position else None
        translate_argument(owner, name, keyword, position, translate)
        if isinstance(parameter.default, str) and parameter.default in DEVICE_TYPES:
            give_default(owner, name, keyword, position, translate(parameter.default))


def give_default(owner: Any, name: str, keyword: str, position: int | None, default: Any) -> None:
    """Changes what a function takes for an argument that is left out."""
    original = getattr(owner, name)

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if position is None or position >= len(args):
            kwargs.setdefault(keyword, default)
        return original(*args, **kwargs)

    replace(owner, name, wrapper)
