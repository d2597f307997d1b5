# SPDX-License-Identifier: MIT
"""Turns a group into a vector program."""

from typing import Any

import torch
from torch.fx import Node

from torch_npu import _C
from torch_npu._compile import nodes
from torch_npu._compile.groups import Group, Member, Read
from torch_npu._compile.nodes import example
from torch_npu._compile.operations import Argument, Axes, Operation, Position
from torch_npu._compile.values import Value, math_type

_NAMED_OPERATORS = 6


def _numbered(axes: Axes) -> list[int]:
    return [-1 if axis is None else axis for axis in axes]


def _name(members: list[Node]) -> str:
    packets = (node.target.overloadpacket for node in members)  # type: ignore[union-attr]
    words = list(dict.fromkeys(packet.__name__.strip("_") for packet in packets))
    return "_".join(["fused", *words[:_NAMED_OPERATORS]])


class Assembly:
    """A program, and what a launch has to give it."""

    def __init__(
        self,
        group: Group,
        members: list[Node],
        stored: list[Node],
        constants: dict[Node, Operation],
    ) -> None:
        """members are the group's, in the graph's order."""
        self.name = _name(members)
        device = example(members[0]).device.index
        self.program = _C.Program(self.name, device, sum(1 << axis for axis in group.rows))
        self.loads: dict[tuple[Node, Axes], Value] = {}
        self.scalars: list[Node] = []
        self.stores = {node: group.members[node].result for node in stored}
        self.reduces = bool(group.rows)
        self._constants = constants
        self._unrounded: dict[Node, Value] = {}

        for node in members:
            self._unrounded[node] = self._compute(group.members[node])
        for node, axes in self.stores.items():
            result = example(node)
            order = nodes.dense_order(result) or []
            self.program.store(self._unrounded[node].handle, _numbered(axes), result.dtype, order)

    def finish(self) -> bool:
        """False if the program is more than the device can hold."""
        return (
            len(self.loads) + len(self.stores) <= _C.PROGRAM_MAX_TENSORS
            and len(self.scalars) <= _C.PROGRAM_MAX_SCALARS
            and self.program.finish()
        )

    def _compute(self, member: Member) -> Value:
        arguments: list[Any] = []
        for argument in member.operation.arguments:
            if isinstance(argument, Position):
                axis = member.result[-1] if member.result else None
                handle = self.program.integer(0) if axis is None else self.program.coordinate(axis)
                arguments.append(Value(self.program, handle))
            elif not isinstance(argument, Argument):
                arguments.append(argument)
            elif argument.is_tensor:
                read = member.reads[argument.source]
                value, dtype = self._read(member, read), example(read.source).dtype
                is_ready = argument.dtype in (dtype, math_type(dtype))
                arguments.append(value if is_ready else value.cast(argument.dtype))
            else:
                arguments.append(self._number(argument.source, argument.dtype))
        return member.operation.rule.formula(*arguments)

    def _read(self, member: Member, read: Read) -> Value:
        """A value has the precision that its tensor would have had."""
        node, axes, dtype = read.source, member.axes(read.dims), example(read.source).dtype
        if node in self._unrounded:
            return self._unrounded[node].cast(dtype)
        if node in self._constants:
            placement = {dim: axis for dim, axis in enumerate(axes) if axis is not None}
            return self._compute(Member(self._constants[node], {}, placement)).cast(dtype)
        if (node, axes) not in self.loads:
            self.loads[node, axes] = Value(self.program, self.program.load(_numbered(axes), dtype))
        return self.loads[node, axes]

    def _number(self, source: Any, dtype: torch.dtype) -> Value:
        if not isinstance(source, Node):
            return Value(self.program, Value.of(self.program, source).cast(dtype).handle, source)
        if source not in self.scalars:
            self.scalars.append(source)
        handle = self.program.scalar(self.scalars.index(source), dtype)
        return Value(self.program, handle).cast(dtype)
