# SPDX-License-Identifier: MIT
"""torch.compile for npu tensors.

Dynamo takes seconds to import, so nothing else of this package loads before a graph is compiled.
"""

import functools
from typing import Any

import torch

from torch_npu import npu


def _take_npu_graphs() -> None:
    """Makes the default back end hand over the graphs that use the device."""
    default = torch._TorchCompileInductorWrapper
    inductor = default.__call__

    @functools.wraps(inductor)
    def call(self: Any, module: Any, inputs: Any, **options: Any) -> Any:
        from torch_npu._compile import backend

        if backend.uses_npu(module):
            return backend.compile_graph(module, inputs, self.config)
        return inductor(self, module, inputs, **options)

    default.__call__ = call  # type: ignore[method-assign,assignment]


def _trace_channels_last() -> None:
    """Tracing asks this for a convolution's layout, and it knows only PyTorch's own devices."""
    original = torch._C._conv_determine_backend_memory_format

    def memory_format(input: torch.Tensor, weight: torch.Tensor, backend: Any) -> Any:
        if input.device.type != "npu":
            return original(input, weight, backend)
        first = torch._prims_common.suggest_memory_format(input)
        is_plain = first == torch.contiguous_format
        return torch._prims_common.suggest_memory_format(weight) if is_plain else first

    torch._C._conv_determine_backend_memory_format = memory_format


def _fold_queries() -> None:
    """What torch.compiler.assume_constant_result() does, without importing Dynamo."""
    for query in (npu.device_count, npu.get_device_capability, npu.get_device_name):
        query._dynamo_marked_constant = True  # type: ignore[union-attr]


def register() -> None:
    _fold_queries()
    _take_npu_graphs()
    _trace_channels_last()
