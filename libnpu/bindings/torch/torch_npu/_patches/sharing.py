# SPDX-License-Identifier: MIT
"""Lets torch.multiprocessing send npu storages. Its own reducer knows only the CPU's."""

import io
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch

from torch_npu import _sharing
from torch_npu._patches import once, require


def _reducer_of(kind: type) -> Any:
    return ForkingPickler(io.BytesIO()).dispatch_table.get(kind)


def replace_reducer(kind: type, reducer: Callable[[Any], Any]) -> None:
    require(_reducer_of(kind) is not None, f"torch.multiprocessing can send a {kind.__name__}")
    ForkingPickler.register(kind, reducer)
    require(_reducer_of(kind) is reducer, f"the reducer of {kind.__name__} can be replaced")


@once
def apply() -> None:
    replace_reducer(torch.UntypedStorage, _sharing.reduce_storage)
