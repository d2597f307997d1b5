# SPDX-License-Identifier: MIT
"""The back ends NPU_TENSORPIPE and TENSORPIPE, as torch.distributed.rpc's registry holds them."""

import enum
from typing import Any

from torch.distributed import rpc
from torch.distributed.rpc import backend_registry

from torch_npu._patches import rpc as patches


class NPUTensorPipeRpcBackendOptions(rpc.TensorPipeRpcBackendOptions):
    """Takes the arguments of TensorPipeRpcBackendOptions; a device given as a number is an npu."""

    def __init__(self, **options: Any) -> None:
        patches.apply_to_options()
        super().__init__(**options)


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


def _start(*args: Any, **kwargs: Any) -> Any:
    patches.apply()
    return backend_registry._tensorpipe_init_backend_handler(*args, **kwargs)


def register() -> None:
    # TENSORPIPE starts through us too. A worker cannot know whether a peer will put work on its
    # npu, and its agent cannot be exchanged later. The registry refuses a name that it has already.
    handlers = {member.name: member.value for member in backend_registry.BackendType}
    plain = handlers.pop("TENSORPIPE")
    vars(backend_registry)["BackendType"] = enum.Enum("BackendType", handlers)
    backend_registry.register_backend(
        "TENSORPIPE", plain.construct_rpc_backend_options_handler, _start
    )
    backend_registry.register_backend("NPU_TENSORPIPE", _make_options, _start)
    vars(rpc).update(
        NPUTensorPipeRpcBackendOptions=NPUTensorPipeRpcBackendOptions,
        BackendType=backend_registry.BackendType,  # registering made a new enumeration
    )
