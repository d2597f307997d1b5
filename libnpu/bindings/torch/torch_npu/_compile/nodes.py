# SPDX-License-Identifier: MIT
"""What tracing has found out about a graph's nodes. Nothing here adds a guard."""

import itertools
import operator
from collections.abc import Hashable
from typing import Any

import torch
from torch.fx import Graph, Node

from torch_npu import _C

aten = torch.ops.aten

ENGINE_TYPES = {
    torch.bool,
    torch.uint8,
    torch.int8,
    torch.int16,
    torch.int32,
    torch.int64,
    torch.float16,
    torch.bfloat16,
    torch.float32,
    torch.float64,
    torch.uint16,
    torch.uint32,
    torch.uint64,
    torch.float8_e4m3fn,
    torch.float8_e5m2,
}
NUMBERS = (bool, int, float, torch.SymInt, torch.SymFloat, torch.SymBool)
ROW_FORMULA = torch.ops.npu._row_formula.default
_OURS = (ROW_FORMULA, torch.ops.npu._attention.default, torch.ops.npu._attention_backward.default)
RESHAPES = (aten.view.default, aten._unsafe_view.default)

# An integer, or an expression in the graph's symbols. Equal ones are equal in every call.
Size = Hashable


def example(node: Any) -> Any:
    """A node's fake tensor or symbolic number. Any other argument stands for itself."""
    return node.meta.get("val") if isinstance(node, Node) else node


def size_of(size: int | torch.SymInt) -> Size:
    if isinstance(size, int):
        return size
    expression = size.node.expr
    return int(expression) if expression.is_number else expression


def shape_of(node: Node) -> tuple[Size, ...]:
    return tuple(map(size_of, example(node).shape))


def is_on_npu(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.device.type == "npu"


def is_host_number(value: Any) -> bool:
    return (
        isinstance(value, torch.Tensor)
        and value.is_cpu
        and value.dim() == 0
        and value.dtype in ENGINE_TYPES
    )


def _hints(numbers: Any) -> list[Any]:
    """The values in the call that was traced; None for one that depends on data."""
    return [each if isinstance(each, int) else each.node.hint for each in numbers]


def has_known_elements(value: Any) -> bool:
    """Whether this is a strided npu tensor that is not empty, and whose size depends on no data."""
    return is_on_npu(value) and value.layout == torch.strided and all(_hints(value.shape))


def fits_engines(value: Any) -> bool:
    """Whether this is a tensor with elements that the engines can compute on."""
    return (
        has_known_elements(value)
        and value.dtype in ENGINE_TYPES
        and value.dim() <= _C.PROGRAM_MAX_DIMS
    )


def dense_order(tensor: torch.Tensor) -> list[int] | None:
    """The dimensions as they lie in memory, the slowest first. None if the tensor is not dense."""
    sizes, strides = _hints(tensor.shape), _hints(tensor.stride())
    if None in sizes + strides:
        return None
    order = sorted(range(len(sizes)), key=lambda dim: (-strides[dim], sizes[dim] == 1))
    expected = 1
    for dim in reversed(order):
        if sizes[dim] != 1 and strides[dim] != expected:
            return None
        expected *= sizes[dim]
    return order


def is_contiguous(node: Node) -> bool:
    order, shape = dense_order(example(node)), shape_of(node)
    wide = [dim for dim, size in enumerate(shape) if size != 1]
    return order is not None and [dim for dim in order if dim in wide] == wide


def arguments_of(node: Node) -> dict[str, Any]:
    """An operator's arguments by name, in the order of its schema and with the defaults."""
    schema = node.target._schema  # type: ignore[union-attr]
    return {
        parameter.name: node.args[position]
        if position < len(node.args)
        else node.kwargs.get(parameter.name, parameter.default_value)
        for position, parameter in enumerate(schema.arguments)
    }


def is_operator(node: Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload)


def is_built_in(node: Node) -> bool:
    """Whether an operator is PyTorch's or ours, and so does no more than its schema says."""
    return node.target in _OURS or node.target.namespace in ("aten", "prims")  # type: ignore[union-attr]


def is_view(node: Node) -> bool:
    """Whether it only looks at the memory of its first argument in another way."""
    if node.target is operator.getitem:
        return isinstance(node.args[0], Node) and is_view(node.args[0])
    return node.target in RESHAPES or (is_operator(node) and node.target.is_view)  # type: ignore[union-attr]


def is_input(node: Any) -> bool:
    """Whether it is one of the graph's inputs, or a view of one."""
    while is_view(node):
        node = node.args[0]
    return bool(node.op == "placeholder")


def only_user(node: Node, targets: Any) -> Node | None:
    user = next(iter(node.users), None)
    return user if user and len(node.users) == 1 and user.target in targets else None


def is_barrier(node: Node) -> bool:
    """Whether it may change a tensor or the current stream, so that no work can move past it."""
    if is_operator(node):
        return bool(node.target._schema.is_mutable) or not is_built_in(node)  # type: ignore[union-attr]
    return isinstance(node.target, torch._ops.HigherOrderOperator) or "barrier" in node.meta


def epochs_of(graph: Graph) -> dict[Node, int]:
    """For each node, the number of barriers up to it. Work may move between nodes of one epoch."""
    return dict(zip(graph.nodes, itertools.accumulate(map(is_barrier, graph.nodes)), strict=True))
