# SPDX-License-Identifier: MIT
"""Makes "nccl" mean "hccl", and wraps the distributed calls that take a device."""

import torch
import torch.distributed as dist

import torch_npu
from torch_npu._migration.names import (
    translate_backend,
    translate_device,
    translate_devices,
    translate_parameters,
)


def is_available() -> bool:
    """Whether the NPU's collectives are there, under whichever name the caller knows."""
    return hasattr(torch_npu, "is_hccl_available") and bool(torch_npu.is_hccl_available())


def install() -> None:
    if not dist.is_available():
        return
    from torch.distributed import device_mesh, distributed_c10d

    for name in ("init_process_group", "new_group"):
        translate_parameters(
            distributed_c10d, name, backend=translate_backend, device_id=translate_device
        )
        setattr(dist, name, getattr(distributed_c10d, name))
    translate_parameters(dist, "is_backend_available", backend=translate_backend)
    # Only the public name: PyTorch itself asks before it touches NCCL's classes.
    dist.is_nccl_available = is_available

    translate_parameters(device_mesh, "init_device_mesh", device_type=translate_device)
    vars(dist)["init_device_mesh"] = device_mesh.init_device_mesh
    translate_parameters(device_mesh.DeviceMesh, "__init__", device_type=translate_device)
    for wrapper in (torch.nn.parallel.DistributedDataParallel, torch.nn.DataParallel):
        translate_parameters(
            wrapper, "__init__", device_ids=translate_devices, output_device=translate_device
        )
