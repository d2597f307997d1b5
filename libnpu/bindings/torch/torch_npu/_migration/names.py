# SPDX-License-Identifier: MIT
"""Translates other accelerators' names, and wraps functions to do so."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch

# torch_gcu adds to these.
DEVICE_TYPES = {"cuda"}
BACKENDS = {"nccl"}

# The class itself: torch.device becomes a stand-in.
RealDevice = torch._C.device


def translate_device(value: Any) -> Any:
    """Turns "cuda" and "cuda:N", as a string or a device, into the NPU. All else stays as it is."""
    if isinstance(value, str):
        kind, colon, index = value.partition(":")
        if kind in DEVICE_TYPES and (not colon or index.isdecimal()):
            return f"npu{colon}{index}"
    elif isinstance(value, RealDevice) and value.type in DEVICE_TYPES:
        return RealDevice("npu", value.index)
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


def replace(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Puts wrapper in a function's place. If that was an operator, TorchScript still sees it."""
    original = getattr(owner, name)
    functools.update_wrapper(wrapper, original)
    if inspect.ismodule(owner):
        # For pickle, which finds a function by these.
        wrapper.__module__, wrapper.__qualname__ = owner.__name__, name
    if operator := torch.jit._builtins._find_builtin(original):
        torch.jit._builtins._register_builtin(wrapper, operator)
    setattr(owner, name, wrapper)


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
        by_position = parameter.kind is parameter.POSITIONAL_OR_KEYWORD
        position = list(parameters).index(keyword) if by_position else None
        translate_argument(owner, name, keyword, position, translate)
        if isinstance(parameter.default, str):
            give_default(owner, name, keyword, position, translate(parameter.default))


def give_default(owner: Any, name: str, keyword: str, position: int | None, default: Any) -> None:
    """Changes what a function takes for an argument that is left out."""
    original = getattr(owner, name)

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if position is None or position >= len(args):
            kwargs.setdefault(keyword, default)
        return original(*args, **kwargs)

    replace(owner, name, wrapper)
