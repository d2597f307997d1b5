# SPDX-License-Identifier: MIT
"""Makes the device known to PyTorch's Python side, through its hooks. _patches has the rest."""

import sys
from multiprocessing import reduction

import torch

from torch_npu import _identity, _sharing, distributed, npu
from torch_npu._attention import flash
from torch_npu._patches import attention, compiler, rpc, sharing
from torch_npu.distributed import _rpc_backends


def register() -> None:
    torch.utils.rename_privateuse1_backend("npu")
    torch._register_device_module("npu", npu)
    torch.utils.generate_methods_for_privateuse1_backend(for_storage=True)

    # Without these, `import torch.npu.amp` would load a second copy of the module.
    for name, module in list(sys.modules.items()):
        if name.startswith("torch_npu.npu."):
            sys.modules[name.replace("torch_npu", "torch", 1)] = module

    # What torch.compiler.assume_constant_result() does, without importing Dynamo.
    for query in (npu.device_count, npu.get_device_capability, npu.get_device_name):
        vars(query)["_dynamo_marked_constant"] = True

    reduction.register(npu.Event, _sharing.reduce_event)
    _identity.register()
    flash.register()
    distributed.register()
    _rpc_backends.register()
    for patch in (attention.apply, compiler.apply, sharing.apply, rpc.apply_to_options):
        npu._lazy_call(patch)
