# SPDX-License-Identifier: MIT
"""Importing this lets scaled_dot_product_attention take DTensors, split by batch or by head.

register_sharding() is of no use here: its package cannot be loaded while DTensor's still is.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch.distributed.tensor import Partial, Placement, Replicate, Shard
from torch.distributed.tensor._op_schema import RuntimeSchemaInfo
from torch.distributed.tensor._ops.utils import (
    expand_to_full_mesh_op_strategy,
    register_op_strategy,
)

aten = torch.ops.aten


def _splits(query: Any, key: Any, bias: Any) -> Iterator[tuple[Placement, Placement | None]]:
    """The ways to place query, key and value, each with that of the bias."""
    yield Replicate(), None if bias is None else Replicate()
    for dim in (0, 1):
        # A query's head must stay with its key's head.
        if query.shape[dim] != key.shape[dim] and key.shape[dim] % query.mesh.size():
            continue
        if bias is None:
            yield Shard(dim), None
        else:
            own = dim + bias.ndim - 4
            yield Shard(dim), Shard(own) if own >= 0 and bias.shape[own] > 1 else Replicate()


def _expand(call: Any, ways: list[list[Placement | None]]) -> Any:
    """Each way places the results, and then the arguments that are tensors."""
    results = len(call.op._schema.returns)
    return expand_to_full_mesh_op_strategy(
        call.get_mesh_from_args(), call, ways, input_index=results
    )


@register_op_strategy(aten._scaled_dot_product_fused_attention_overrideable.default)
def _forward(call: Any) -> Any:
    query, key, _, *rest = call.args_schema
    ways = _splits(query, key, rest[0] if rest else None)
    return _expand(call, [[x, x, *[None] * 7, x, x, x, of_bias] for x, of_bias in ways])


@register_op_strategy(
    aten._scaled_dot_product_fused_attention_overrideable_backward.default, RuntimeSchemaInfo(5)
)
def _backward(call: Any) -> Any:
    _, query, key, _, bias, *_ = call.args_schema
    ways = []
    for x, of_bias in _splits(query, key, bias):
        is_summed = x.is_shard() and of_bias == Replicate()
        grads = zip(
            (x, x, x, Partial() if is_summed else of_bias), call.args_schema[5], strict=True
        )
        results = [placement if is_wanted else None for placement, is_wanted in grads]
        ways.append([*results, x, x, x, x, of_bias, x, x, Replicate(), Replicate()])
    return _expand(call, ways)
