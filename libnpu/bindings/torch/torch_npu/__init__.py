# SPDX-License-Identifier: MIT
"""PyTorch on the NPU. Importing this package, which `import torch` does, adds the device "npu"."""


# `import torch` below looks this up while the package is still loading, so it comes first.
def _autoload() -> None:
    """The entry point that PyTorch calls. Importing the package has done the work."""


import torch

from torch_npu import _version

try:
    _version.check(torch.__version__)
except ImportError as _error:
    from torch_npu import _unusable

    _unusable.register(str(_error))
else:
    from torch_npu import _C, _backend, _built_for, contrib, distributed, npu, optim, profiler, utils
    from torch_npu._attention.fusion import npu_fusion_attention, npu_fusion_attention_grad
    from torch_npu._formats import (
        Format,
        empty_with_format,
        empty_with_swapped_memory,
        get_npu_format,
        get_npu_storage_sizes,
        npu_format_cast,
        npu_format_cast_,
    )
    from torch_npu.distributed import is_hccl_available
    from torch_npu.npu import aclnn
    from torch_npu.npu.random import npu_dropout_gen_mask

    __version__: str = _built_for.TORCH
    _backend.register()

__all__ = [
    "Format",
    "aclnn",
    "contrib",
    "distributed",
    "empty_with_format",
    "empty_with_swapped_memory",
    "get_npu_format",
    "get_npu_storage_sizes",
    "is_hccl_available",
    "npu",
    "npu_dropout_gen_mask",
    "npu_format_cast",
    "npu_format_cast_",
    "npu_fusion_attention",
    "npu_fusion_attention_grad",
    "optim",
    "profiler",
    "utils",
]
