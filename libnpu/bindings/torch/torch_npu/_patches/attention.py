# SPDX-License-Identifier: MIT
"""Tells the parts of PyTorch that list devices or attention operators about ours."""

import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from torch_npu._patches import once, replace
from torch_npu._patches.imports import import_after, when_imported

_AUTOCAST = torch._C.DispatchKey.AutocastPrivateUse1  # type: ignore[attr-defined]
_FLEX = "torch.nn.attention.flex_attention"


def _accept_npu(validate: Callable[..., None]) -> Callable[..., None]:
    def validate_device(query: Tensor, key: Tensor, value: Tensor) -> None:
        if query.device.type != "npu":
            validate(query, key, value)

    return validate_device


def _patch_flex() -> None:
    module = sys.modules[_FLEX]
    replace(module, "_validate_device", _accept_npu, used_by=module.flex_attention)

    @module.flex_attention_hop.py_impl(_AUTOCAST)
    def autocast(*args: Any) -> Any:
        inputs = torch.amp.autocast_mode._cast(args[:3], "npu", torch.get_autocast_dtype("npu"))
        with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(_AUTOCAST)):
            return module.flex_attention_hop(*inputs, *args[3:])


def _let_autocast_through() -> None:
    """Higher-order operators, such as torch.cond, refuse a kind of autocast that is not listed."""
    replace(
        torch._ops,
        "_HIGHER_ORDER_OP_DEFAULT_FALLTHROUGH_DISPATCH_KEYS",
        lambda keys: [*keys, _AUTOCAST],
        used_by=torch._ops.HigherOrderOperator.__init__,
    )
    for operator in torch._ops._higher_order_ops.values():
        if _AUTOCAST not in operator.py_kernels:
            operator.fallthrough(_AUTOCAST)


@once
def apply() -> None:
    _let_autocast_through()
    when_imported(_FLEX, _patch_flex)
    import_after("torch.utils.flop_counter", "torch_npu._attention.flops")
    import_after("torch.distributed.tensor", "torch_npu._attention.sharding")
