# SPDX-License-Identifier: MIT
"""Brings Dynamo's tables into line with the patches.

It fills them from PyTorch's names, some at import and some on first use, so they may hold the
originals or our replacements.
"""

import inspect
from typing import Any

import torch
from torch.distributed.device_mesh import DeviceMesh

from torch_npu import _patches, npu
from torch_npu._migration import views
from torch_npu._patches import Function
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
    from torch._dynamo.variables.torch import supported_ctx_manager_classes

    for function in (npu.use_mem_pool, inspect.unwrap(npu.use_mem_pool)):
        supported_ctx_manager_classes.pop(function, None)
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


def _name(tx: Any, true_name: str) -> Any:
    """It has no source, and so no guard: that would read either name, depending on the caller."""
    from torch._dynamo.variables import ConstantVariable

    return ConstantVariable.create(views.cuda_name(true_name) if _traces_program(tx) else true_name)


def _with_device_type(get_attribute: Function) -> Function:
    def get(self: Any, tx: Any, name: str) -> Any:
        if name == "type" and isinstance(self.value, torch.device):
            return _name(tx, self.value.type)
        return get_attribute(self, tx, name)

    return get


def _with_mesh_type(get_attribute: Function) -> Function:
    def get(self: Any, tx: Any, name: str) -> Any:
        if name == "device_type" and isinstance(self.as_python_constant(), DeviceMesh):
            return _name(tx, get_attribute(self, tx, "_device_type").as_python_constant())
        return get_attribute(self, tx, name)

    return get


def _with_tensor_type(call_method: Function) -> Function:
    from torch._dynamo.variables import ConstantVariable

    def call(self: Any, tx: Any, name: str, args: Any, kwargs: Any) -> Any:
        if name != "type":
            return call_method(self, tx, name, args, kwargs)
        if args and isinstance(kind := args[0].as_python_constant(), npu.tensor_types._TensorType):
            args = [ConstantVariable.create(kind.__name__), *args[1:]]
        result = call_method(self, tx, name, args, kwargs)
        return _name(tx, result.as_python_constant()) if result.is_python_constant() else result

    return call


def _answer_for_traced_code() -> None:
    from torch._dynamo.variables import ConstantVariable, TensorVariable
    from torch._dynamo.variables.script_object import CustomClassObjectVariable

    def is_cuda(self: TensorVariable, tx: Any) -> Any:
        on_npu = self.device is not None and self.device.type == "npu"
        return self.device and ConstantVariable.create(on_npu and _traces_program(tx))

    _patches.replace(TensorVariable, "method_attr_is_cuda", lambda _: is_cuda)
    _patches.replace(TensorVariable, "call_method", _with_tensor_type)
    _patches.replace(ConstantVariable, "tp_getattro_impl", _with_device_type)
    _patches.replace(CustomClassObjectVariable, "tp_getattro_impl", _with_mesh_type)


def _adapt() -> None:
    _know_aliases()
    _follow_npu_functions()
    _fold_wrapped_queries()
    _answer_for_traced_code()


def install() -> None:
    # In PyTorch 2.16 the original is a class, and Dynamo compares functions with this method.
    vars(npu.use_mem_pool)["_recreate_cm"] = object()
    when_imported("torch._dynamo", _adapt)
