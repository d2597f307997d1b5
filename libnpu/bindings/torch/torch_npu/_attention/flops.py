# SPDX-License-Identifier: MIT
"""Importing this lets FlopCounterMode count attention. As on CUDA, hidden scores count too."""

from typing import Any

import torch
from torch.utils.flop_counter import (
    register_flop_formula,
    sdpa_backward_flop_count,
    sdpa_flop_count,
)

from torch_npu._attention.core import Call

aten, npu = torch.ops.aten, torch.ops.npu


def _shapes(call: Any) -> list[list[tuple[int, ...]]]:
    """Of the result, the query, the key and the value, for each sequence."""
    spans = call.spans()
    batch, heads, _, width = call.query
    _, key_heads, _, value_width = call.value
    batch = batch if len(spans) == 1 else 1
    return [
        [
            (batch, heads, span.queries, value_width),
            (batch, heads, span.queries, width),
            (batch, key_heads, span.keys, width),
            (batch, key_heads, span.keys, value_width),
        ]
        for span in spans
    ]


# Each gets the operator's arguments, with shapes in place of tensors.
_FORMULAS: dict[Any, Any] = {
    aten._scaled_dot_product_fused_attention_overrideable: (
        lambda *args, **_: sdpa_flop_count(*args[:3])
    ),
    aten._scaled_dot_product_fused_attention_overrideable_backward: (
        lambda *args, **_: sdpa_backward_flop_count(*args[:4])
    ),
    npu._attention: (
        lambda *args, **_: sum(sdpa_flop_count(*each[1:]) for each in _shapes(Call(*args)))
    ),
    npu._attention_backward: (
        lambda *args, **_: sum(sdpa_backward_flop_count(*each) for each in _shapes(Call(*args[5:])))
    ),
}
for _operator, _formula in _FORMULAS.items():
    register_flop_formula(_operator)(_formula)
