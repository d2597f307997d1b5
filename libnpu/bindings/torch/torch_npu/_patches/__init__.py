# SPDX-License-Identifier: MIT
"""Replaces the parts of PyTorch that have no hook for a device of ours.

`import torch` replaces none. Each module here has an apply(), which runs at the first need:

    attention  when the npu is initialised, or later when the module concerned is imported
    blocked    before the first tensor gets a blocked format
    compiler   when the npu is initialised, which Dynamo does before it traces
    dlpack     when the npu is initialised
    groups     when the first hccl group is made
    kernels    as attention, and only if Triton is installed
    nested     as attention
    optimizers when the npu is initialised
    sharing    when the npu is initialised
    rpc        when RPC starts, or is given options for the npu

A patch that PyTorch has outgrown would give wrong results without a word. So each checks that it
took effect, and raises PatchError if not.
"""

import functools
import inspect
import threading
from collections.abc import Callable
from typing import Any

import torch

Function = Callable[..., Any]

_lock = threading.RLock()


class PatchError(RuntimeError):
    """This PyTorch no longer works the way that a patch expects."""


def once(apply: Callable[[], None]) -> Callable[[], None]:
    """Only the first call that succeeds does the work. Other threads wait for it."""
    cached = functools.cache(apply)

    @functools.wraps(apply)
    def apply_once() -> None:
        with _lock:
            cached()

    return apply_once


def require(condition: bool, expectation: str) -> None:
    if not condition:
        raise PatchError(
            f"libnpu-torch cannot adapt PyTorch {torch.__version__}: it expects that {expectation}"
        )


def replace(
    owner: Any, name: str, make: Callable[[Any], Any], used_by: Function | None = None
) -> None:
    """Sets an attribute to make(its value).

    A private name could stay while PyTorch stops using it, so used_by is the function that must.
    """
    full_name = f"{owner.__name__}.{name}"
    require(hasattr(owner, name), f"{full_name} exists")
    if used_by is not None:
        names = inspect.unwrap(used_by).__code__.co_names
        require(name in names, f"{used_by.__qualname__}() uses {full_name}")
    replacement = make(getattr(owner, name))
    setattr(owner, name, replacement)
    require(getattr(owner, name) is replacement, f"{full_name} can be replaced")
