# SPDX-License-Identifier: MIT
"""torch.distributed.rpc with npu tensors. Once this is imported, plain options take npus too."""

from torch_npu._patches import rpc as _patches
from torch_npu.distributed.rpc.options import NPUTensorPipeRpcBackendOptions

__all__ = ["NPUTensorPipeRpcBackendOptions"]

_patches.apply_to_options()
