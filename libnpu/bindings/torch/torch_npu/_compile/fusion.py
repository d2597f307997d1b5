# SPDX-License-Identifier: MIT
"""Rewrites a graph so that its elementwise operators and reductions run as vector programs.

The nodes are visited in order. Each that a program can hold joins the open groups of its operands.
A group stays open until nothing more can join it, or something outside needs one of its values, and
is then launched. So no open group depends on another, and the operators that are not fused keep
their order.
"""

import operator
from collections.abc import Iterator
from typing import Any

import torch
from torch.fx import Graph, Node

from torch_npu._compile import nodes
from torch_npu._compile.groups import Group, reads_of
from torch_npu._compile.nodes import Size, aten, example, shape_of
from torch_npu._compile.operations import Axes, Operation, as_operation, as_rearrangement
from torch_npu._compile.programs import Assembly
from torch_npu._compile.rules import Kind


class Launch:
    """The target of a node that runs a program. It takes what _C.Program.launch() does."""

    def __init__(self, assembly: Assembly) -> None:
        self.__name__ = assembly.name
        self._launch = assembly.program.launch
        self.input_axes = [axes for _, axes in assembly.loads]
        self.output_axes = list(assembly.stores.values())
        self.reduces = assembly.reduces

    def __call__(self, *arguments: Any) -> list[torch.Tensor]:
        return self._launch(*arguments)


def _sizes_in(node: Node) -> Iterator[tuple[Size, int | None]]:
    """The symbolic sizes that a node can tell: as its value, or as one of its dimensions."""
    value = example(node)
    if isinstance(value, torch.SymInt) and not isinstance(nodes.size_of(value), int):
        yield nodes.size_of(value), None
    elif isinstance(value, torch.Tensor) and not value.is_nested:
        for dim, size in enumerate(shape_of(node)):
            if not isinstance(size, int):
                yield size, dim


class Fuser:
    def __init__(self, graph: Graph) -> None:
        self.graph = Graph()
        self.fused_operators = 0

        self._positions = {node: position for position, node in enumerate(graph.nodes)}
        self._operations: dict[Node, Operation] = {}
        self._constants: dict[Node, Operation] = {}
        self._rearrangements: dict[Node, Axes] = {}
        self._size_sources: dict[Size, Node] = {}
        for node in graph.nodes:
            self._classify(node)

        self._groups: dict[Node, Group] = {}  # the open ones, by member
        self._emitted: dict[Node, Node] = {}
        self._sizes: dict[Size, Node] = {}
        for node in graph.nodes:
            self._visit(node)
        for size in self._sizes.values():
            if size.target is aten.sym_size.int and not size.users:
                self.graph.erase_node(size)

    def _classify(self, node: Node) -> None:
        new_sizes = [size for size, _ in _sizes_in(node) if size not in self._size_sources]
        self._size_sources |= dict.fromkeys(new_sizes, node)
        # A launch has to know its sizes beforehand.
        if new_sizes:
            return
        if operation := as_operation(node):
            is_constant = operation.kind is Kind.CONSTANT
            (self._constants if is_constant else self._operations)[node] = operation
        elif (axes := as_rearrangement(node)) is not None:
            self._rearrangements[node] = axes

    def _visit(self, node: Node) -> None:
        tells_size = any(self._size_sources[size] is node for size, _ in _sizes_in(node))
        if node in self._operations:
            self._join(node)
            # To wait would only keep its inputs alive.
            group = self._groups[node]
            if not any(self._may_grow(member, node) for member in reversed(group.members)):
                self._launch(group)
        elif node in self._constants or (nodes.is_view(node) and not tells_size):
            pass  # until it is needed
        elif node.target is aten.sym_size.int and not tells_size:
            self._emitted[node] = self._size(nodes.size_of(example(node)))
        else:
            if nodes.is_barrier(node):
                self._launch_all()
            self._copy(node)

    def _join(self, node: Node) -> None:
        operation = self._operations[node]
        reads = reads_of(operation, self._rearrangements)
        sources = [read.source for read in reads.values()]
        for source in sources:
            if source not in self._groups and source not in self._constants:
                self._emit(source)

        group = Group(node, operation, reads)
        for source in sources:
            other = self._groups.get(source)
            if other is None or source in group.members:
                continue
            if example(source).device == example(node).device and other.absorb(group, node):
                group = other
            else:
                self._launch(other)
        self._groups |= dict.fromkeys(group.members, group)

    def _emit(self, node: Node) -> Node:
        """The node of the new graph that has this one's value."""
        if node in self._groups:
            self._launch(self._groups[node])
        elif node not in self._emitted and node in self._constants:
            self._launch(Group(node, self._constants[node], {}))
        elif node not in self._emitted:
            self._copy(node)
        return self._emitted[node]

    def _copy(self, node: Node) -> None:
        copy = self._emitted[node] = self.graph.node_copy(node, self._emit)
        for size, dim in _sizes_in(node):
            if size not in self._sizes:
                self._sizes[size] = (
                    copy
                    if dim is None
                    else self.graph.call_function(aten.sym_size.int, (copy, dim))
                )

    def _size(self, size: Size) -> Any:
        return size if isinstance(size, int) else self._sizes[size]

    def _may_grow(self, member: Node, latest: Node) -> bool:
        """Whether an operation that is still to come reads this member, or this view of one."""
        return any(
            self._may_grow(user, latest)
            if user in self._rearrangements
            else user in self._operations and self._positions[user] > self._positions[latest]
            for user in member.users
        )

    def _is_needed(self, node: Node, group: Group) -> bool:
        """Whether anything outside the group reads this member, or this view of one."""
        return any(
            self._is_needed(user, group)
            if user in self._rearrangements
            else not (user in group.members or self._reads_only_sizes(user))
            for user in node.users
        )

    def _reads_only_sizes(self, node: Node) -> bool:
        return node in self._constants or node.target is aten.sym_size.int

    def _launch_all(self) -> None:
        while self._groups:
            self._launch(next(iter(self._groups.values())))

    def _launch(self, group: Group) -> None:
        members = sorted(group.members, key=self._positions.__getitem__)
        for node in members:
            self._groups.pop(node, None)
        stored = [
            node for node in members if node in self._constants or self._is_needed(node, group)
        ]
        if not stored:
            return
        assembly = Assembly(group, members, stored, self._constants)
        if not assembly.finish():
            self._launch_halves(members)
            return

        arguments = (
            [self._size(size) for size in group.space],
            [self._emitted[node] for node, _ in assembly.loads],
            [self._emitted[node] for node in assembly.scalars],
            [None] * len(stored),
        )
        launch = self.graph.call_function(Launch(assembly), arguments)
        self.fused_operators += len(members)
        for position, node in enumerate(stored):
            self._emitted[node] = self.graph.call_function(operator.getitem, (launch, position))
            self._emitted[node].meta["val"] = example(node)

    def _launch_halves(self, members: list[Node]) -> None:
        assert len(members) > 1, "every formula fits in a program"
        for half in members[: len(members) // 2], members[len(members) // 2 :]:
            for node in half:
                self._join(node)
            for node in half:
                if node in self._groups:
                    self._launch(self._groups[node])
