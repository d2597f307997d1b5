# SPDX-License-Identifier: MIT
"""Makes the device known to PyTorch's Python side, through its hooks. _patches has the rest."""

import io
import multiprocessing
import os
import sys
from multiprocessing import reduction, util

import torch

from torch_npu import _C, _identity, _sharing, distributed, npu
from torch_npu._attention import flash
from torch_npu._patches import (
    attention,
    compiler,
    dlpack,
    kernels,
    nested,
    optimizers,
    rpc,
    sharing,
)
from torch_npu._patches.imports import import_after
from torch_npu.distributed import _rpc_backends


def _finish_trace_in_worker() -> None:
    """Forked workers leave by os._exit(), which would cut NPU_TRACE's file short."""
    if multiprocessing.parent_process() and multiprocessing.get_start_method() != "spawn":
        util.Finalize(None, _C.close_trace_file, exitpriority=-sys.maxsize)


def _buffer_lines() -> None:
    """Under torchrun, print() writes each argument by itself, and so mixes the ranks' lines."""
    if os.environ.get("NPU_LINE_BUFFERED") == "1" and isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True, write_through=False)


def _serve_torchvision() -> None:
    import_after("torchvision", "torch_npu._vision")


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
    npu._lazy_call(_finish_trace_in_worker)
    npu._lazy_call(_serve_torchvision)
    npu._lazy_call(nested.apply)
    _buffer_lines()
    _identity.register()
    flash.register()
    distributed.register()
    _rpc_backends.register()
    for patch in (
        attention.apply,
        compiler.apply,
        dlpack.apply,
        kernels.apply,
        optimizers.apply,
        sharing.apply,
        rpc.apply_to_options,
    ):
        npu._lazy_call(patch)
