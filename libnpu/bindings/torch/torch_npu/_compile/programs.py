# SPDX-License-Identifier: MIT
"""Turns a group into a vector program."""

from typing import Any

import torch
from torch.fx import Node

from torch_npu import _C
from torch_npu._compile import nodes
from torch_npu._compile.groups import Group, Member, Read
from torch_npu._compile.nodes import example
from torch_npu._compile.operations import Axes, Operation, Position

_NAMED_OPERATORS = 6


def _numbered(axes: Axes) -> list[int]:
    return [-1 if axis is None else axis for axis in axes]


def _name(members: list[Node]) -> str:
    def word(node: Any) -> str:
        is_formula = node.target is nodes.ROW_FORMULA
        return str(node.args[1] if is_formula else node.target.overloadpacket.__name__).strip("_")

    words = list(dict.fromkeys(map(word, members)))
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
        self.loads: dict[tuple[Node, Axes], int] = {}
        self.scalars: list[Node] = []
        self.stores = {node: group.members[node].result for node in stored}
        self.reduces = bool(group.rows)
        self._constants = constants
        self._unrounded: dict[Node, int] = {}

        for node in members:
            self._unrounded[node] = self._compute(group.members[node])
        for node, axes in self.stores.items():
            result = example(node)
            order = nodes.dense_order(result) or []
            self.program.store(self._unrounded[node], _numbered(axes), result.dtype, order)

    def finish(self) -> bool:
        """False if the program is more than the device can hold."""
        return (
            len(self.loads) + len(self.stores) <= _C.PROGRAM_MAX_TENSORS
            and len(self.scalars) <= _C.PROGRAM_MAX_SCALARS
            and self.program.finish()
        )

    def _compute(self, member: Member) -> int:
        operation, arguments = member.operation, []
        for argument in operation.arguments:
            source = argument.source
            if isinstance(source, Position):
                axis = member.result[-1] if member.result else None
                value = self.program.integer(0) if axis is None else self.program.coordinate(axis)
                dtype = torch.int64
            elif argument.is_tensor:
                value, dtype = self._read(member, member.reads[source]), example(source).dtype
            else:
                is_float = isinstance(example(source), (float, torch.SymFloat))
                dtype = torch.float64 if is_float else torch.int64
                value = self._number(source, dtype)
            arguments.append((value, argument.role, dtype))
        return self.program.formula(operation.formula, operation.dtype, arguments)

    def _read(self, member: Member, read: Read) -> int:
        """A value has the precision that its tensor would have had."""
        node, axes, dtype = read.source, member.axes(read.dims), example(read.source).dtype
        if node in self._unrounded:
            return self.program.cast(self._unrounded[node], dtype)
        if node in self._constants:
            placement = {dim: axis for dim, axis in enumerate(axes) if axis is not None}
            constant = self._compute(Member(self._constants[node], {}, placement))
            return self.program.cast(constant, dtype)
        if (node, axes) not in self.loads:
            self.loads[node, axes] = self.program.load(_numbered(axes), dtype)
        return self.loads[node, axes]

    def _number(self, source: Any, dtype: torch.dtype) -> int:
        if not isinstance(source, Node):
            return (self.program.real if dtype.is_floating_point else self.program.integer)(source)
        if source not in self.scalars:
            self.scalars.append(source)
        return self.program.scalar(self.scalars.index(source), dtype)
