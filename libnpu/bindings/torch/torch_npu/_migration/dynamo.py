# SPDX-License-Identifier: MIT
"""Brings Dynamo's tables into line with the patches.

It fills them from PyTorch's names, some at import and some on first use, so they may hold the
originals or our replacements.
"""

import inspect
from typing import Any

import torch

from torch_npu import _patches
from torch_npu._migration import views
from torch_npu._patches.imports import when_imported


def _know_aliases() -> None:
    from torch._dynamo.utils import common_constant_types
    from torch._dynamo.variables.builder import SourcelessBuilder, VariableBuilder

    common_constant_types.add(views.Alias)
    SourcelessBuilder._type_handlers = SourcelessBuilder.make_type_handlers()  # type: ignore[attr-defined]
    VariableBuilder._type_dispatch_impl.cache_clear()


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

    constant_fold_functions[inspect.unwrap(torch.is_autocast_enabled)] = None


def _traces_program(tx: Any) -> bool:
    return views.is_program(tx.output.current_tx.f_globals.get("__name__") or "")


def _answer_for_traced_code() -> None:
    from torch._dynamo.variables import ConstantVariable, TensorVariable

    def is_cuda(self: TensorVariable, tx: Any) -> Any:
        on_npu = self.device is not None and self.device.type == "npu"
        return self.device and ConstantVariable.create(on_npu and _traces_program(tx))

    def with_device_type(get_attribute: Any) -> Any:
        def get(self: ConstantVariable, tx: Any, name: str) -> Any:
            if name != "type" or not isinstance(self.value, torch.device):
                return get_attribute(self, tx, name)
            # With no source, and so no guard: that would get either name. The device has its own.
            kind = self.value.type
            return ConstantVariable.create(views.cuda_name(kind) if _traces_program(tx) else kind)

        return get

    _patches.replace(TensorVariable, "method_attr_is_cuda", lambda _: is_cuda)
    _patches.replace(ConstantVariable, "tp_getattro_impl", with_device_type)


def _adapt() -> None:
    _know_aliases()
    _follow_npu_functions()
    _fold_wrapped_queries()
    _answer_for_traced_code()


def install() -> None:
    when_imported("torch._dynamo", _adapt)
