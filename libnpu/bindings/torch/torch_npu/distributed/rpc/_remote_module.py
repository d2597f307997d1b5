# SPDX-License-Identifier: MIT
"""Makes a RemoteModule on an npu move its inputs there, as PyTorch does only for "cuda".

The test for the device is in source text that PyTorch generates a module from, and that TorchScript
may compile, so it is that text which must change.
"""

import sys

import torch
from torch.distributed.nn.api import remote_module
from torch.distributed.nn.jit import instantiator
from torch.distributed.nn.jit.templates import remote_module_template as template

_prepare_for_cuda = remote_module._RemoteModule._prepare_init


def _prepare_init(self: remote_module._RemoteModule, remote_device_str: str) -> bool:
    """Returns whether inputs are to be moved."""
    return _prepare_for_cuda(self, remote_device_str) or torch.device(self.device).type == "npu"


def register() -> None:
    not_cuda = 'device.type != "cuda"'
    template._REMOTE_FORWARD_TEMPLATE_ENABLE_MOVING_CPU_TENSORS_TO_CUDA = (
        template._REMOTE_FORWARD_TEMPLATE_ENABLE_MOVING_CPU_TENSORS_TO_CUDA.replace(
            not_cuda, f'{not_cuda} and device.type != "npu"'
        )
    )
    del sys.modules[remote_module._NON_SCRIPTABLE_REMOTE_MODULE_MODULE.__name__]
    remote_module._NON_SCRIPTABLE_REMOTE_MODULE_MODULE = (
        instantiator.instantiate_non_scriptable_remote_module_template()
    )
    remote_module._RemoteModule._prepare_init = _prepare_init  # type: ignore[method-assign]
