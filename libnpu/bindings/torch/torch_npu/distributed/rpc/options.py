# SPDX-License-Identifier: MIT
"""The options of the NPU_TENSORPIPE back end."""

from torch.distributed.rpc import TensorPipeRpcBackendOptions

__all__ = ["NPUTensorPipeRpcBackendOptions"]


class NPUTensorPipeRpcBackendOptions(TensorPipeRpcBackendOptions):
    """Takes the arguments of TensorPipeRpcBackendOptions; a device given as a number is an npu."""
