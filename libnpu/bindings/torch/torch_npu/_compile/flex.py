# SPDX-License-Identifier: MIT
"""Compiled flex attention: PyTorch's own formulas, on a few queries at a time.

Beside the memory, it differs from the eager one as on CUDA: the block mask's tables decide which
blocks are hidden and which are wholly seen, and mask_mod only the rest.
"""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch._higher_order_ops.flex_attention import (
    _permute_strides,
    flex_attention,
    flex_attention_backward,
    math_attention,
    sdpa_dense_backward,
)
from torch._prims_common import get_computation_dtype
from torch.fx import Graph

from torch_npu._compile import nodes
from torch_npu._compile.nodes import aten

Function = Callable[..., Any]

SCORES_AT_ONCE = 1 << 22
_FEWEST_ROWS = 16
_PARTLY_SEEN, _WHOLLY_SEEN = 1, 2


class _FilledConstants(torch.overrides.TorchFunctionMode):
    """PyTorch's formulas call torch.tensor(number). That copies, which a graph cannot capture."""

    def __init__(self, device: torch.device) -> None:
        self._device = device

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is torch.tensor and isinstance(args[0], (int, float)):
            return torch.full((), args[0], **{"device": self._device, **kwargs})
        return func(*args, **kwargs)


def _with_blocks(block_mask: tuple[Any, ...], query: Tensor, key: Tensor) -> Function:
    """A mask_mod that also follows the tables."""
    *_, height, width, mask_mod = block_mask
    columns = -(-key.size(2) // width)
    kinds = query.new_zeros(*block_mask[2].shape, columns + 1, dtype=torch.int8)
    for kind, (counts, blocks) in (_PARTLY_SEEN, block_mask[2:4]), (_WHOLLY_SEEN, block_mask[4:6]):
        if counts is not None:
            is_used = torch.arange(blocks.size(-1), device=blocks.device) < counts[..., None]
            kinds.scatter_(-1, blocks.long().where(is_used, columns).clamp(0, columns), kind)
    kinds = kinds.expand(*query.shape[:2], -1, -1)

    def is_seen(b: Tensor, h: Tensor, row: Tensor, column: Tensor, *captured: Any) -> Any:
        # Where the table is the same for all, so may the mask be.
        table, places = kinds, [row // height, column // width]
        for dim, index in (1, h), (0, b):
            if table.stride(dim) and table.size(dim) > 1:
                places.insert(0, index)
            else:
                table = table.select(dim, 0)
        kind = aten.index(table, places)
        own = mask_mod(b, h, row, column, *captured)
        return (kind == _WHOLLY_SEEN) | ((kind == _PARTLY_SEEN) & own)

    return is_seen


def _pieces(query: Tensor, key: Tensor) -> Iterator[slice]:
    step = max(SCORES_AT_ONCE // max(query.size(0) * query.size(1) * key.size(2), 1), _FEWEST_ROWS)
    return (slice(start, start + step) for start in range(0, query.size(2), step))


def _for_rows(function: Function, rows: slice, first: int) -> Function:
    """For a function whose four indices start at this argument. It was traced with int32 ones."""

    def shifted(*args: Any) -> Any:
        b, h, row, column = (index.int() for index in args[first : first + 4])
        return function(*args[:first], b, h, row + rows.start, column, *args[first + 4 :])

    return shifted


def _widen(*tensors: Tensor) -> list[Tensor]:
    return [each.to(get_computation_dtype(each.dtype)) for each in tensors]


def _like(result: Tensor, like: Tensor) -> Tensor:
    return _permute_strides(result.to(like.dtype), like.stride())


def forward(
    query: Tensor, key: Tensor, value: Tensor, score_mod: Function, block_mask: Any, *rest: Any
) -> tuple[Tensor, ...]:
    mask_mod = _with_blocks(block_mask, query, key)
    q, k, v = _widen(query, key, value)
    out = q.new_empty(*q.shape[:3], v.size(3))
    statistics = [q.new_empty(q.shape[:3], dtype=torch.float32) for _ in range(2)]
    for rows in _pieces(query, key):
        mods = _for_rows(score_mod, rows, 1), (_for_rows(mask_mod, rows, 0),)
        with _FilledConstants(q.device):
            parts = math_attention(q[:, :, rows], k, v, *mods, *rest)
        for whole, part in zip((out, *statistics), parts, strict=True):
            whole[:, :, rows] = part
    return _like(out, query), *statistics


def backward(query: Tensor, key: Tensor, value: Tensor, *arguments: Any) -> tuple[Any, ...]:
    *for_queries, score_mod, joint, block_mask, scale, options, captured, of_mask = arguments
    mask_mod = _with_blocks(block_mask, query, key)
    q, k, v = _widen(query, key, value)
    dq, dk, dv = map(torch.zeros_like, (q, k, v))
    # A captured tensor's gradient is a sum of many terms, so it too is widened.
    wide = tuple(
        _widen(each)[0] if isinstance(each, Tensor) and node is not None else each
        for each, node in zip(captured, joint.graph.output_node().args[0][5:], strict=True)
    )
    sums: list[Any] = [None] * len(captured)
    for rows in _pieces(query, key):
        piece: tuple[Any, ...] = (
            q[:, :, rows],
            k,
            v,
            *(None if each is None else each[:, :, rows].to(q.dtype) for each in for_queries),
            _for_rows(score_mod, rows, 1),
            _for_rows(joint, rows, 1),
            (_for_rows(mask_mod, rows, 0),),
            *(scale, options, wide, of_mask),
        )
        with _FilledConstants(q.device):
            dq[:, :, rows], of_key, of_value, others = sdpa_dense_backward(*piece)
        dk += of_key
        dv += of_value
        sums = [new if old is None else old + new for old, new in zip(sums, others, strict=True)]
    grads = [
        None if x is None else x.to(like.dtype) for x, like in zip(sums, captured, strict=True)
    ]
    return _like(dq, query), _like(dk, key), _like(dv, value), tuple(grads)


def work_in_pieces(graph: Graph) -> None:
    for operator, function in (flex_attention, forward), (flex_attention_backward, backward):
        for node in graph.find_nodes(op="call_function", target=operator):
            if nodes.is_on_npu(nodes.example(node.args[0])):
                node.target, node.meta["barrier"] = function, True
