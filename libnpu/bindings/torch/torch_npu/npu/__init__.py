# SPDX-License-Identifier: MIT
"""torch.npu: what torch.cuda is to a GPU. Each submodule's __all__ is gathered here."""

from typing import Any

import torch

from torch_npu.npu import _utils, amp, comm, graphs, memory, nvtx, random, streams, utils
from torch_npu.npu._state import (
    DeferredNpuCallError,
    LazyProperty,
    _in_bad_fork,
    _initialization_lock,
    _is_in_bad_fork,
    _lazy_call,
    _lazy_init,
    _lazy_seed_tracker,
    _LazySeedTracker,
    _queued_calls,
    _tls,
    is_initialized,
)
from torch_npu.npu._utils import _get_device_index
from torch_npu.npu.compiler import *
from torch_npu.npu.devices import *
from torch_npu.npu.devices import _exchange_device, _maybe_exchange_device
from torch_npu.npu.dumping import *
from torch_npu.npu.graphs import *
from torch_npu.npu.limits import *
from torch_npu.npu.memory import *
from torch_npu.npu.mstx import mstx
from torch_npu.npu.options import *
from torch_npu.npu.profiling import *
from torch_npu.npu.random import *
from torch_npu.npu.recovery import *
from torch_npu.npu.runtime import *
from torch_npu.npu.settings import *
from torch_npu.npu.streams import *
from torch_npu.npu.streams import _sleep
from torch_npu.npu.tensor_types import *
from torch_npu.npu.utils import get_soc_version

OutOfMemoryError = torch.OutOfMemoryError


def __getattr__(name: str) -> Any:
    # torch.utils.checkpoint saves the generators' state only if this says so.
    if name == "_initialized":
        return is_initialized()
    # Not a plain attribute, since the devices must not be counted at import.
    if name == "default_generators":
        return random._generators()
    raise AttributeError(f"module 'torch.npu' has no attribute {name!r}")
