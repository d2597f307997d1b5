# SPDX-License-Identifier: MIT
"""Brings npu graphs to our back end of torch.compile. It loads neither that nor Dynamo."""

import functools
from typing import Any

import torch
from torch._subclasses import fake_impls

from torch_npu._patches import Function, once, replace, require


def _take_npu_graphs(inductor: Function) -> Function:
    """Makes the default back end hand over the graphs that use the device."""

    @functools.wraps(inductor)
    def call(self: Any, module: Any, inputs: Any, **options: Any) -> Any:
        from torch_npu._compile import backend

        if backend.uses_npu(module):
            return backend.compile_graph(module, inputs, self.config)
        return inductor(self, module, inputs, **options)

    return call


def _trace_channels_last(original: Function) -> Function:
    """Tracing asks this for a convolution's layout, and it knows only PyTorch's own devices."""

    def memory_format(input: torch.Tensor, weight: torch.Tensor, backend: Any) -> Any:
        if input.device.type != "npu":
            return original(input, weight, backend)
        first = torch._prims_common.suggest_memory_format(input)
        is_plain = first == torch.contiguous_format
        return torch._prims_common.suggest_memory_format(weight) if is_plain else first

    return memory_format


@once
def apply() -> None:
    default = "_TorchCompileInductorWrapper"
    require(hasattr(torch, default), f"the default back end of torch.compile is torch.{default}")
    replace(getattr(torch, default), "__call__", _take_npu_graphs)
    replace(
        torch._C,
        "_conv_determine_backend_memory_format",
        _trace_channels_last,
        used_by=fake_impls.conv,
    )
