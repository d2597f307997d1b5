# SPDX-License-Identifier: MIT
"""Brings Dynamo's tables into line with the patches.

It fills them from PyTorch's names, some at import and some on first use, so they may hold the
originals or our replacements.
"""

import functools
import inspect
import sys
from typing import Any

import torch

from torch_npu._migration.names import RealDevice


def _know_both_device_classes() -> None:
    from torch._dynamo.utils import common_constant_types
    from torch._dynamo.variables import UserDefinedClassVariable
    from torch._dynamo.variables.builder import SourcelessBuilder, VariableBuilder

    common_constant_types.add(RealDevice)
    SourcelessBuilder._type_handlers = SourcelessBuilder.make_type_handlers()  # type: ignore[attr-defined]
    VariableBuilder._type_dispatch_impl.cache_clear()
    UserDefinedClassVariable._constant_fold_classes().update((torch.device, RealDevice))


def _follow_npu_functions() -> None:
    """Under CUDA's names, they would get the treatment of CUDA's functions."""
    from torch._dynamo import trace_rules

    tables: list[Any] = trace_rules.torch_name_rule_map
    for rules in tables:
        for name in [name for name in rules if name.startswith("torch.cuda.")]:
            if getattr(trace_rules.load_object(name), "__module__", "").startswith("torch_npu."):
                del rules[name]
    trace_rules.clear_lru_cache()


def _fold_wrapped_queries() -> None:
    """Dynamo follows a wrapper, and so meets the original."""
    from torch._dynamo.variables.torch import constant_fold_functions

    for query in (torch.is_autocast_enabled, torch.get_autocast_dtype):
        constant_fold_functions[inspect.unwrap(query)] = None


def _answer_is_cuda() -> None:
    from torch._dynamo.variables import ConstantVariable, TensorVariable

    def is_cuda(self: TensorVariable, tx: Any) -> Any:
        return self.device and ConstantVariable.create(self.device.type == "npu")

    TensorVariable.method_attr_is_cuda = is_cuda  # type: ignore[method-assign]


def _rule_out_triton() -> None:
    """PyPI's PyTorch comes with Triton, which would seek CUDA's driver even for a CPU graph."""
    from torch._dynamo.device_interface import CudaInterface
    from torch.utils._triton import has_triton

    def is_triton_capable(device: Any = None) -> bool:
        return False

    CudaInterface.is_triton_capable = staticmethod(is_triton_capable)  # type: ignore[method-assign]
    has_triton.cache_clear()


@functools.cache
def _adapt() -> None:
    _know_both_device_classes()
    _follow_npu_functions()
    _fold_wrapped_queries()
    _answer_is_cuda()
    _rule_out_triton()


def _adapt_before(backend_class: Any) -> None:
    original = backend_class.__init__

    @functools.wraps(original)
    def initialize(*args: Any, **kwargs: Any) -> None:
        _adapt()
        original(*args, **kwargs)

    backend_class.__init__ = initialize


def install() -> None:
    if "torch._dynamo" in sys.modules:
        _adapt()
        return
    # Importing Dynamo takes seconds, so it waits for torch.compile(), which makes one of these.
    _adapt_before(torch._TorchCompileInductorWrapper)
    _adapt_before(torch._TorchCompileWrapper)
