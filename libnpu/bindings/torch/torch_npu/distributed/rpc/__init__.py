# SPDX-License-Identifier: MIT
"""torch.distributed.rpc with npu tensors, on the back ends NPU_TENSORPIPE and TENSORPIPE."""

from typing import Any

import torch
from torch.distributed import rpc
from torch.distributed.rpc import backend_registry

from torch_npu import _C
from torch_npu.distributed.rpc import _remote_module
from torch_npu.distributed.rpc.options import NPUTensorPipeRpcBackendOptions

__all__ = ["NPUTensorPipeRpcBackendOptions"]

_to_cuda_device = rpc.options._to_device


def _to_device(device: int | str | torch.device) -> torch.device:
    device = torch.device(device)
    return device if device.type == "npu" else _to_cuda_device(device)


def _make_options(
    rpc_timeout: float,
    init_method: str,
    num_worker_threads: int = rpc.constants.DEFAULT_NUM_WORKER_THREADS,
    _transports: list[str] | None = None,
    _channels: list[str] | None = None,
    **_: Any,
) -> NPUTensorPipeRpcBackendOptions:
    return NPUTensorPipeRpcBackendOptions(
        rpc_timeout=rpc_timeout,
        init_method=init_method,
        num_worker_threads=num_worker_threads,
        _transports=_transports,
        _channels=_channels,
    )


def register() -> None:
    # Both back ends start in PyTorch's own code, which looks the agent up by this name.
    backend_registry.register_backend(
        "NPU_TENSORPIPE", _make_options, backend_registry._tensorpipe_init_backend_handler
    )
    vars(rpc).update(
        TensorPipeAgent=_C.TensorPipeAgent,
        NPUTensorPipeRpcBackendOptions=NPUTensorPipeRpcBackendOptions,
        BackendType=backend_registry.BackendType,  # registering made a new enumeration
    )
    rpc.options._to_device = _to_device
    _remote_module.register()
