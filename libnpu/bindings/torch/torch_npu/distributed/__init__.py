# SPDX-License-Identifier: MIT
"""The "hccl" back end of torch.distributed."""

import atexit
import importlib
import os
from typing import Any

import torch.distributed as dist
from torch._C._distributed_c10d import _DistributedBackendOptions

from torch_npu import _C, npu
from torch_npu._patches import groups

__all__ = ["ProcessGroupHCCL", "is_hccl_available"]

ProcessGroupHCCL = _C.ProcessGroupHCCL


def __getattr__(name: str) -> Any:
    # Importing it patches PyTorch, so that waits until it is asked for.
    if name == "rpc":
        return importlib.import_module(f"{__name__}.rpc")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def is_hccl_available() -> bool:
    """Whether there is a device for the back end to use. It opens none."""
    return npu.is_available()


def _follow_rank_table(rank: int, size: int) -> None:
    """The ranks meet at the store. The table says how many they are, and where a root listens."""
    rank_count, host_ip = _C.rank_table_entry(rank)
    if rank_count != size:
        raise ValueError(f"RANK_TABLE_FILE has {rank_count} ranks, but the job has {size}")
    if host_ip and not os.environ.get("NPU_CCL_ADDRESS"):
        os.environ["NPU_CCL_ADDRESS"] = host_ip


def _create(group: _DistributedBackendOptions, given: Any) -> Any:
    if os.environ.get("RANK_TABLE_FILE"):
        # A default group of hccl's has been checked, and may since have shrunk.
        if not dist.is_initialized():
            _follow_rank_table(group.group_rank, group.group_size)
        elif "hccl" not in dist.get_backend_config():
            _follow_rank_table(dist.get_rank(), dist.get_world_size())
    groups.apply()
    options = ProcessGroupHCCL.Options(getattr(given, "is_high_priority_stream", False))
    options.hccl_config = getattr(given, "hccl_config", {})
    options._timeout = group.timeout
    options.group_name = group.group_id
    options.global_ranks_in_group = group.global_ranks_in_group
    return ProcessGroupHCCL(group.store, group.group_rank, group.group_size, options)


def register() -> None:
    dist.Backend.register_backend("hccl", _create, extended_api=True, devices=["npu"])
    # A hook that ran while Python shuts down would crash it.
    atexit.register(_C.await_completion_hooks)
    vars(dist).update(ProcessGroupHCCL=ProcessGroupHCCL, is_hccl_available=is_hccl_available)
