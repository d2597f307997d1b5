# SPDX-License-Identifier: MIT
"""Makes torch.distributed.rpc do for the npu what it does for "cuda"."""

import sys
from collections.abc import Callable
from typing import Any

import torch
from torch.distributed import rpc
from torch.distributed.rpc import backend_registry

from torch_npu import _C, npu
from torch_npu._patches import once, replace, require
from torch_npu._patches.imports import when_imported


def _accept_npu(to_cuda_device: Callable[[Any], torch.device]) -> Callable[[Any], torch.device]:
    def to_device(device: Any) -> torch.device:
        return (
            torch.device(device) if torch.device(device).type == "npu" else to_cuda_device(device)
        )

    return to_device


@once
def apply_to_options() -> None:
    replace(rpc.options, "_to_device", _accept_npu, used_by=rpc.options._to_device_list)


def _move_inputs_to_npu(prepare_for_cuda: Callable[[Any, str], bool]) -> Callable[[Any, str], bool]:
    def prepare_init(self: Any, remote_device_str: str) -> bool:
        """Returns whether inputs are to be moved."""
        return prepare_for_cuda(self, remote_device_str) or torch.device(self.device).type == "npu"

    return prepare_init


def _patch_remote_module() -> None:
    """Makes a RemoteModule on an npu move its inputs there.

    The test for the device is in source text that PyTorch generates a module from, and that
    TorchScript may compile, so it is that text which must change.
    """
    from torch.distributed.nn.api import remote_module
    from torch.distributed.nn.jit import instantiator
    from torch.distributed.nn.jit.templates import remote_module_template as template

    def generate_again(module: Any) -> Any:
        del sys.modules[module.__name__]
        return instantiator.instantiate_non_scriptable_remote_module_template()

    base, not_cuda = remote_module._RemoteModule, 'device.type != "cuda"'
    replace(
        template,
        "_REMOTE_FORWARD_TEMPLATE_ENABLE_MOVING_CPU_TENSORS_TO_CUDA",
        lambda text: text.replace(not_cuda, f'{not_cuda} and device.type != "npu"'),
        used_by=template.get_remote_module_template,
    )
    replace(remote_module, "_NON_SCRIPTABLE_REMOTE_MODULE_MODULE", generate_again, base.__init__)
    forward = remote_module._NON_SCRIPTABLE_REMOTE_MODULE_MODULE._remote_forward
    require("npu" in forward.__code__.co_consts, f"RemoteModule's template tests {not_cuda}")
    replace(base, "_prepare_init", _move_inputs_to_npu, used_by=base.__init__)


def _finish_on_npu(step: Callable[[Any, int], None]) -> Callable[[Any, int], None]:
    def finished_step(self: Any, autograd_ctx_id: int) -> None:
        step(self, autograd_ctx_id)
        for device in {weight.device for weight in self._local_params if weight.is_npu}:
            npu.current_stream(device).synchronize()

    return finished_step


def _patch_optimizers() -> None:
    """A step's reply holds no tensor, so the next request's streams would not wait for the step."""
    module = sys.modules["torch.distributed.optim.optimizer"]
    for optimizer in (module._LocalOptimizer, module._FunctionalLocalOptimizer):
        replace(optimizer, "step", _finish_on_npu)


@once
def apply() -> None:
    apply_to_options()
    start = backend_registry._tensorpipe_init_backend_handler
    replace(rpc, "TensorPipeAgent", lambda _: _C.TensorPipeAgent, used_by=start)
    _patch_remote_module()
    when_imported("torch.distributed.optim.optimizer", _patch_optimizers)
