# SPDX-License-Identifier: MIT
"""Tells which nodes a program can hold, and how."""

import dataclasses
from typing import Any

import torch
from torch._prims_common import ELEMENTWISE_TYPE_PROMOTION_KIND, elementwise_dtypes
from torch.fx import Node

from torch_npu._compile import nodes
from torch_npu._compile.formulas import Kind, Rule, find_rule
from torch_npu._compile.nodes import aten, example, shape_of
from torch_npu._compile.values import math_type

# For each dimension of a tensor, the dimension or axis of something else that it runs along. None
# if its elements are the same all along it, as they are where its size is 1.
Axes = tuple[int | None, ...]

_NUMBERS = (bool, int, float, torch.SymInt, torch.SymFloat, torch.SymBool)


@dataclasses.dataclass
class Argument:
    """A tensor or a number, which a formula gets as a value of this type."""

    source: Any
    dtype: torch.dtype

    @property
    def is_tensor(self) -> bool:
        return isinstance(example(self.source), torch.Tensor)


class Position:
    """Stands for the element's coordinate among a formula's arguments."""


@dataclasses.dataclass
class Operation:
    rule: Rule
    arguments: list[Any]
    shape: tuple[nodes.Size, ...]  # what it runs over: for a reduction, its input's
    reduced: frozenset[int]  # dimensions of that shape
    result: Axes  # in that shape

    @property
    def tensors(self) -> list[Node]:
        return [
            each.source for each in self.arguments if isinstance(each, Argument) and each.is_tensor
        ]


def _computing_type(node: Node, rule: Rule, given: dict[str, Any]) -> torch.dtype:
    result: torch.dtype = example(node).dtype
    if not rule.promotes:
        return result
    operands = [example(given[name]) for name in ("self", "other") if name in given]
    kind = ELEMENTWISE_TYPE_PROMOTION_KIND.DEFAULT
    return elementwise_dtypes(*operands, type_promotion_kind=kind)[1]


def _arguments(node: Node, rule: Rule, given: dict[str, Any]) -> list[Any] | None:
    dtype = _computing_type(node, rule, given)
    if dtype not in nodes.ENGINE_TYPES:
        return None
    schema: Any = node.target._schema  # type: ignore[union-attr]
    settings = {each.name for each in schema.arguments if str(each.type) in ("bool", "str")}
    given = given | {"type": dtype, "position": Position()}
    arguments = []

    for name in rule.parameters or [each.name for each in schema.arguments]:
        source = given[name]
        value = example(source)
        # As in ATen, the operands take on the common type, and an operator's parameters do not.
        is_operand = isinstance(value, torch.Tensor) or name in ("self", "other", "threshold")
        if isinstance(value, torch.Tensor):
            on_device = nodes.fits_engines(value) and value.device == example(node).device
            if not on_device and not nodes.is_host_number(value):
                return None
        elif isinstance(value, complex) or (isinstance(value, int) and value.bit_length() > 63):
            return None
        elif name in settings or not isinstance(value, _NUMBERS):
            arguments.append(source)
            continue
        if name in ("condition", "mask"):
            arguments.append(Argument(source, torch.bool))
        else:
            rounds = is_operand and not rule.unrounded
            arguments.append(Argument(source, dtype if rounds else math_type(dtype)))
    return arguments


def _reduction(
    node: Node, rule: Rule, given: dict[str, Any], arguments: list[Any]
) -> Operation | None:
    shape = shape_of(given["self"])
    dims = given.get("dim")
    dims = [dims] if isinstance(dims, int) else dims
    # What an empty list means depends on the operator.
    if not shape or (dims is not None and not dims and example(node).dim()):
        return None
    named = {dim % len(shape) for dim in dims or range(len(shape))}
    reduced = frozenset(dim for dim in named if shape[dim] != 1)
    # A position in a row of several dimensions would depend on their order in the program's space.
    if not reduced or (rule.promotes and len(reduced) > 1):
        return None
    if any(isinstance(given.get(name), Node) for name in ("ord", "correction")):
        return None
    result = tuple(
        None if dim in named or size == 1 else dim
        for dim, size in enumerate(shape)
        if dim not in named or given.get("keepdim")
    )
    return Operation(rule, arguments, shape, reduced, result)


def as_operation(node: Node) -> Operation | None:
    rule, result = find_rule(node.target), example(node)
    if not rule or not nodes.fits_engines(result) or nodes.dense_order(result) is None:
        return None
    # A float range is worked out in float64.
    if node.target.overloadpacket is aten.arange and result.dtype != torch.int64:  # type: ignore[union-attr]
        return None
    given = nodes.arguments_of(node)
    arguments = _arguments(node, rule, given)
    if arguments is None:
        return None
    if rule.kind is Kind.REDUCTION:
        return _reduction(node, rule, given, arguments)
    shape = shape_of(node)
    own = tuple(None if size == 1 else dim for dim, size in enumerate(shape))
    operation = Operation(rule, arguments, shape, frozenset(), own)
    return operation if all(_broadcasts(each, shape) for each in operation.tensors) else None


def _broadcasts(node: Node, shape: tuple[nodes.Size, ...]) -> bool:
    own = shape_of(node)
    pairs = zip(reversed(own), reversed(shape), strict=False)
    return len(own) <= len(shape) and all(size in (1, full) for size, full in pairs)


_KEEP_ORDER = (aten.unsqueeze, aten.squeeze, aten.view, aten._unsafe_view, aten.alias, aten.detach)


def as_rearrangement(node: Node) -> Axes | None:
    """For a view that only reorders, adds or drops dimensions: which of its base's each one is."""
    if not nodes.is_operator(node) or not nodes.fits_engines(example(node)):
        return None
    packet = node.target.overloadpacket  # type: ignore[union-attr]
    if packet not in (*_KEEP_ORDER, aten.permute, aten.t, aten.transpose, aten.expand):
        return None
    base: Any = node.args[0]
    if not nodes.fits_engines(example(base)) or example(base).dtype != example(node).dtype:
        return None
    before, after = shape_of(base), shape_of(node)
    order = list(range(len(before)))

    if packet is aten.expand:
        sources = [None] * (len(after) - len(before)) + order
    elif packet in _KEEP_ORDER:
        if [size for size in before if size != 1] != [size for size in after if size != 1]:
            return None
        wide = (dim for dim in order if before[dim] != 1)
        sources = [None if size == 1 else next(wide) for size in after]
    elif packet is aten.permute:
        sources = [order[dim] for dim in nodes.arguments_of(node)["dims"]]
    else:
        first, second = (0, -1) if packet is aten.t else list(nodes.arguments_of(node).values())[1:]
        if order:
            order[first], order[second] = order[second], order[first]
        sources = [*order]
    axes = tuple(None if dim is None or before[dim] == 1 else dim for dim in sources)
    matches = all(dim is None or before[dim] == size for dim, size in zip(axes, after, strict=True))
    return axes if matches else None
