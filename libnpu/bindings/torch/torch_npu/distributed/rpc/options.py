# SPDX-License-Identifier: MIT
"""The options of the NPU_TENSORPIPE back end."""

from torch_npu.distributed._rpc_backends import NPUTensorPipeRpcBackendOptions

__all__ = ["NPUTensorPipeRpcBackendOptions"]
