# SPDX-License-Identifier: MIT
"""Fuses the _foreach operators of torch.optim, which make a pass over memory each."""

import functools
import importlib
from collections.abc import Callable
from typing import Any

import torch

from torch_npu import _C
from torch_npu._patches import once, replace

Step = Callable[..., None]

# Those whose steps are elementwise throughout. AdamW takes Adam's.
_OPTIMIZERS = ("adadelta", "adagrad", "adam", "adamax", "nadam", "radam", "rmsprop", "sgd")


def _in_chains(original: Step) -> Step:
    @functools.wraps(original)
    def step(params: list[torch.Tensor], *args: Any, **kwargs: Any) -> None:
        if torch.compiler.is_compiling() or not params or params[0].device.type != "npu":
            original(params, *args, **kwargs)
        else:
            _C.run_in_chains(functools.partial(original, params, *args, **kwargs))

    return step


@once
def apply() -> None:
    for name in _OPTIMIZERS:
        module = importlib.import_module(f"torch.optim.{name}")
        replace(module, f"_multi_tensor_{name}", _in_chains, used_by=getattr(module, name))
