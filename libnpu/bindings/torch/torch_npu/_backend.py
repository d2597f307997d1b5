# SPDX-License-Identifier: MIT
"""Makes the device known to PyTorch's Python side."""

import sys

import torch

from torch_npu import _compile, _formats, _sharing, distributed, npu
from torch_npu.distributed import rpc


def register() -> None:
    torch.utils.rename_privateuse1_backend("npu")
    torch._register_device_module("npu", npu)
    torch.utils.generate_methods_for_privateuse1_backend(for_storage=True)

    # Without these, `import torch.npu.amp` would load a second copy of the module.
    for name, module in list(sys.modules.items()):
        if name.startswith("torch_npu.npu."):
            sys.modules[name.replace("torch_npu", "torch", 1)] = module

    _compile.register()
    _formats.register()
    _sharing.register()
    distributed.register()
    rpc.register()
