# SPDX-License-Identifier: MIT
"""Tells which nodes a program can hold, and how."""

import dataclasses
import sys
from typing import Any

import torch
from torch._prims_common import ELEMENTWISE_TYPE_PROMOTION_KIND, elementwise_dtypes
from torch.fx import Node

from torch_npu import _C
from torch_npu._compile import nodes
from torch_npu._compile.nodes import NUMBERS, aten, example, shape_of
from torch_npu._compile.rules import Given, Kind, find_rule

# For each dimension of a tensor, the dimension or axis of something else that it runs along. None
# if its elements are the same all along it, as they are where its size is 1.
Axes = tuple[int | None, ...]

_EXTREMES = {torch.SymInt: 2**63 - 1, torch.SymFloat: sys.float_info.max, torch.SymBool: 1}
_POSITIONS = ("argmin", "argmax")


class Position:
    """Stands for the element's coordinate among a formula's arguments."""


@dataclasses.dataclass
class Argument:
    source: Any  # a node, a number or a Position
    role: int  # one of _C.FORMULA_*

    @property
    def is_tensor(self) -> bool:
        return isinstance(example(self.source), torch.Tensor)


@dataclasses.dataclass
class Operation:
    kind: Kind
    formula: _C.Formula
    dtype: torch.dtype  # to compute in
    arguments: list[Argument]
    shape: tuple[nodes.Size, ...]  # what it runs over: for a reduction, its input's
    reduced: frozenset[int]  # dimensions of that shape
    result: Axes  # in that shape

    @property
    def tensors(self) -> list[Node]:
        return [each.source for each in self.arguments if each.is_tensor]


def _argument(node: Node, source: Any, is_operand: bool) -> Argument | None:
    """ATen makes a tensor of a number that is an operand, and not of one that is a parameter."""
    value = example(source)
    if isinstance(source, Position):
        return Argument(source, _C.FORMULA_TENSOR)
    if isinstance(value, torch.Tensor):
        on_device = nodes.fits_engines(value) and value.device == example(node).device
        if not on_device and not nodes.is_host_number(value):
            return None
        is_element = all(size == 1 for size in shape_of(source))
        return Argument(source, _C.FORMULA_ELEMENT if is_element else _C.FORMULA_TENSOR)
    if not isinstance(value, NUMBERS) or (isinstance(value, int) and value.bit_length() > 63):
        return None
    return Argument(source, _C.FORMULA_ELEMENT if is_operand else _C.FORMULA_NUMBER)


def _operation(
    node: Node,
    kind: Kind,
    name: str,
    dtype: torch.dtype,
    sources: list[tuple[Any, bool]],
    shape: tuple[nodes.Size, ...],
) -> Operation | None:
    """It has a value for each element. What an eager kernel might refuse is left to that kernel."""
    formula, arguments = _C.Formula(name), []
    if not formula.takes(dtype, len(sources)):
        return None
    for position, (source, is_operand) in enumerate(sources):
        if (argument := _argument(node, source, is_operand)) is None:
            return None
        if argument.role == _C.FORMULA_NUMBER:
            number = example(source)
            if not formula.fits(_EXTREMES.get(type(number), number), position, dtype):
                return None
        arguments.append(argument)
    own = tuple(None if size == 1 else dim for dim, size in enumerate(shape))
    operation = Operation(kind, formula, dtype, arguments, shape, frozenset(), own)
    return operation if all(_broadcasts(each, shape) for each in operation.tensors) else None


def _over_rows(operation: Operation, dims: list[int] | None) -> set[int] | None:
    """Gives it rows along dims, or along all. None if a row would be one element."""
    shape = operation.shape
    named = {dim % len(shape) for dim in dims or range(len(shape))} if shape else set()
    operation.reduced = frozenset(dim for dim in named if shape[dim] != 1)
    return named if operation.reduced else None


def _keep_one_for_each_row(operation: Operation, named: set[int], keepdim: bool) -> None:
    operation.result = tuple(
        None if dim in named else axis
        for dim, axis in enumerate(operation.result)
        if dim not in named or keepdim
    )


def _reduction(node: Node, operation: Operation, given: Given) -> Operation | None:
    dims = given.get("dim")
    dims = [dims] if isinstance(dims, int) else dims
    # What an empty list means depends on the operator.
    if dims is not None and not dims and example(node).dim():
        return None
    if isinstance(given.get("ord"), Node) or not (named := _over_rows(operation, dims)):
        return None
    # A position in a row of several dimensions would depend on their order in the program's space.
    if given["formula"] in _POSITIONS and len(operation.reduced) > 1:
        return None
    _keep_one_for_each_row(operation, named, bool(given.get("keepdim")))
    return operation


def _row_formula(node: Node) -> Operation | None:
    tensors, name, numbers, dims, reduces = nodes.arguments_of(node).values()
    sources = [(each, False) for each in (*tensors, *numbers)]
    dtype, shape = example(node).dtype, shape_of(tensors[0])
    operation = _operation(node, Kind.REDUCTION, name, dtype, sources, shape)
    if not operation or not dims:
        return operation
    if not (named := _over_rows(operation, dims)):
        return None
    if reduces:
        _keep_one_for_each_row(operation, named, keepdim=True)
    return operation


def _computing_type(node: Node, formula: str, operands: list[Any]) -> torch.dtype:
    """The result's, unless that is a truth or a position."""
    result: torch.dtype = example(node).dtype
    if not operands or (result != torch.bool and formula not in _POSITIONS):
        return result
    kind = ELEMENTWISE_TYPE_PROMOTION_KIND.DEFAULT
    return elementwise_dtypes(*map(example, operands), type_promotion_kind=kind)[1]


def as_operation(node: Node) -> Operation | None:
    rule, result = find_rule(node.target), example(node)
    if not nodes.fits_engines(result) or nodes.dense_order(result) is None:
        return None
    if node.target is nodes.ROW_FORMULA:
        return _row_formula(node)
    if not rule:
        return None
    # A range of another type is worked out in a wider one.
    if rule.formula == "arange" and result.dtype != torch.int64:
        return None

    given = nodes.arguments_of(node)
    parameters = rule.parameters or tuple(given)
    operands = [name for name in parameters if name in ("self", "other")]
    dtype = _computing_type(node, rule.formula, [given[name] for name in operands])
    given |= {"type": dtype, "formula": rule.formula, "position": Position()}
    if dtype not in nodes.ENGINE_TYPES or (changes := rule.adapt(given)) is None:
        return None
    given |= changes

    sources = [(given[name], name in operands) for name in given.get("parameters", parameters)]
    is_reduction = rule.kind is Kind.REDUCTION
    shape = shape_of(given["self"] if is_reduction else node)
    operation = _operation(node, rule.kind, given["formula"], dtype, sources, shape)
    return _reduction(node, operation, given) if operation and is_reduction else operation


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
