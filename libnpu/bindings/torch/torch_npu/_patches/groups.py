# SPDX-License-Identifier: MIT
"""Lets groups of the npu past two checks in PyTorch that name other back ends."""

import functools
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d
from torch.nn.parallel import DistributedDataParallel

from torch_npu._patches import Function, once, replace


def _allow_bf16_hooks(check: Function) -> Function:
    """PyTorch knows these hooks by their names, and then asks for a CUDA or XPU build."""

    @functools.wraps(check)
    def wrapper(self: DistributedDataParallel, hook: Any) -> Any:
        if callable(hook) and any(each.device.type == "npu" for each in self.parameters()):
            hook = functools.partial(hook)
            hook.__name__ = "hook"
        return check(self, hook)

    return wrapper


def _monitor_npu_groups(barrier: Function) -> Function:
    """PyTorch asks only a group's CPU back end."""

    @functools.wraps(barrier)
    def wrapper(
        group: Any = None, timeout: timedelta | float | None = None, wait_all_ranks: bool = False
    ) -> Any:
        chosen = dist.group.WORLD if group is None else group
        npu = torch.device("npu")
        if not isinstance(chosen, dist.ProcessGroup) or chosen._device_types != [npu]:
            return barrier(group, timeout, wait_all_ranks)
        backend: Any = chosen._get_backend(npu)
        limit = {} if timeout is None else {"timeout": timeout}
        return backend.monitored_barrier(**limit, wait_all_ranks=wait_all_ranks)

    return wrapper


@once
def apply() -> None:
    replace(
        DistributedDataParallel,
        "_check_comm_hook",
        _allow_bf16_hooks,
        used_by=DistributedDataParallel.register_comm_hook,
    )
    for module in (distributed_c10d, dist):
        replace(module, "monitored_barrier", _monitor_npu_groups)
