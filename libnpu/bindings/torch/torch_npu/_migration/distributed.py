# SPDX-License-Identifier: MIT
"""Makes "nccl" mean "hccl", and wraps the distributed calls that take a device."""

from typing import Any

import torch
import torch.distributed as dist

import torch_npu
from torch_npu._migration.names import (
    translate_backend,
    translate_device,
    translate_devices,
    translate_parameters,
)
from torch_npu._migration.views import show_result, showing_cuda

_TAKE_A_BACKEND = """
    init_process_group is_backend_available new_group new_subgroups new_subgroups_by_enumeration
    split_group
"""


def is_available() -> bool:
    """Whether the NPU's collectives are there, under whichever name the caller knows."""
    return hasattr(torch_npu, "is_hccl_available") and bool(torch_npu.is_hccl_available())


def install() -> None:
    if not dist.is_available():
        return
    from torch.distributed import device_mesh
    from torch.distributed import distributed_c10d as c10d

    for name in ("init_process_group", "new_group"):
        translate_parameters(c10d, name, device_id=translate_device)
    for name in _TAKE_A_BACKEND.split():
        translate_parameters(c10d, name, backend=translate_backend)
    for name in ("get_backend", "get_backend_config", "get_default_backend_for_device"):
        show_result(c10d, name)
    # Programs make its Options.
    vars(dist)["ProcessGroupNCCL"] = torch_npu.distributed.ProcessGroupHCCL
    # Only the public name: PyTorch itself asks before it touches NCCL's classes.
    dist.is_nccl_available = is_available

    translate_parameters(device_mesh, "init_device_mesh", device_type=translate_device)
    mesh: Any = device_mesh.DeviceMesh
    translate_parameters(mesh, "__init__", device_type=translate_device)
    mesh.device_type = property(showing_cuda(mesh.device_type.fget))
    for wrapper in (torch.nn.parallel.DistributedDataParallel, torch.nn.DataParallel):
        translate_parameters(
            wrapper, "__init__", device_ids=translate_devices, output_device=translate_device
        )
