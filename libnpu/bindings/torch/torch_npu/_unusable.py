# SPDX-License-Identifier: MIT
"""Stands in for the package when its native code cannot be loaded.

Every `import torch` loads the package, and libraries import it wherever they find it. So those
imports succeed, and PyTorch sees a back end with no device. Any use of one raises, with the cause.
"""

import importlib.abc
import sys
import types
import warnings
from typing import Any, NoReturn

import torch


class UnusableError(RuntimeError, AttributeError):
    """Also an AttributeError, so that hasattr() says no."""


class _Submodules(importlib.abc.MetaPathFinder):
    """Keeps the rest of the package from loading."""

    def __init__(self, cause: str) -> None:
        self._cause = cause

    def find_spec(self, name: str, *_: Any, **__: Any) -> None:
        if name.startswith(("torch_npu.", "torch.npu.")):
            raise ImportError(self._cause)


def register(problem: str) -> None:
    cause = f"The npu cannot be used. {problem}"
    warnings.warn(cause, RuntimeWarning, stacklevel=2)

    def refuse(*_: Any) -> NoReturn:
        raise UnusableError(cause)

    npu = types.ModuleType("torch_npu.npu")
    vars(npu).update(
        __path__=[],
        __getattr__=refuse,
        _lazy_init=refuse,
        # What PyTorch asks of every back end, whichever device the program uses.
        _is_in_bad_fork=lambda: False,
        device_count=lambda: 0,
        is_available=lambda: False,
        is_initialized=lambda: False,
        manual_seed_all=lambda seed: None,
    )
    sys.modules[npu.__name__] = npu
    vars(sys.modules["torch_npu"]).update(__getattr__=refuse, npu=npu)
    sys.meta_path.insert(0, _Submodules(cause))

    torch.utils.rename_privateuse1_backend("npu")
    torch._register_device_module("npu", npu)
    torch.utils.generate_methods_for_privateuse1_backend(for_storage=True)
    torch.Tensor.npu = torch.nn.Module.npu = refuse  # type: ignore[attr-defined]
