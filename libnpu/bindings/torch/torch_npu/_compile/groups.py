# SPDX-License-Identifier: MIT
"""Groups of operations that can run as one program.

A group runs over a space of axes, some of which may make up its rows. Each member has a value
either for every element of the space or for every row.
"""

import dataclasses

from torch.fx import Node

from torch_npu._compile.nodes import Size, shape_of
from torch_npu._compile.operations import Axes, Operation

# From the dimensions that an operation runs over to a group's axes. Those of size 1 are left out.
Placement = dict[int, int]


@dataclasses.dataclass(frozen=True)
class Read:
    """An operation's operand, with the views that lead to it folded in."""

    source: Node
    dims: Axes  # for each dimension of source, the operation's


def look_through(node: Node, axes: Axes, rearrangements: dict[Node, Axes]) -> Read:
    while (sources := rearrangements.get(node)) is not None:
        base: Node = node.args[0]  # type: ignore[assignment]
        moved = dict(zip(sources, axes, strict=True))
        node, axes = base, tuple(moved.get(dim) for dim in range(len(shape_of(base))))
    return Read(node, axes)


def reads_of(operation: Operation, rearrangements: dict[Node, Axes]) -> dict[Node, Read]:
    reads = {}
    for tensor in operation.tensors:
        shape = shape_of(tensor)
        first = len(operation.shape) - len(shape)
        dims = tuple(None if size == 1 else first + dim for dim, size in enumerate(shape))
        reads[tensor] = look_through(tensor, dims, rearrangements)
    return reads


@dataclasses.dataclass
class Member:
    operation: Operation
    reads: dict[Node, Read]
    placement: Placement

    def axes(self, dims: Axes) -> Axes:
        return tuple(None if dim is None else self.placement[dim] for dim in dims)

    @property
    def result(self) -> Axes:
        return self.axes(self.operation.result)


class Group:
    def __init__(self, node: Node, operation: Operation, reads: dict[Node, Read]) -> None:
        wide = [dim for dim, size in enumerate(operation.shape) if size != 1]
        placement = {dim: axis for axis, dim in enumerate(wide)}
        self.space: list[Size] = [operation.shape[dim] for dim in wide]
        self.rows = frozenset(placement[dim] for dim in operation.reduced)
        self.members = {node: Member(operation, reads, placement)}

    def _place(self, member: Member) -> Placement | None:
        """Where an operation on this group's values would run. None if it cannot run here."""
        placement: Placement = {}
        for read in member.reads.values():
            if read.source not in self.members:
                continue
            for dim, axis in zip(read.dims, self.members[read.source].result, strict=True):
                if dim is not None and axis is not None and placement.setdefault(dim, axis) != axis:
                    return None
        if len(set(placement.values())) < len(placement):
            return None

        # A value for each row may be spread along the row again.
        shape = member.operation.shape
        spread = [dim for dim, size in enumerate(shape) if size != 1 and dim not in placement]
        free = self._without(placement)
        if spread and [shape[dim] for dim in spread] != [self.space[axis] for axis in free]:
            return None
        return placement | dict(zip(spread, free, strict=False))

    def _without(self, placement: Placement) -> list[int]:
        return [axis for axis in range(len(self.space)) if axis not in placement.values()]

    def absorb(self, other: "Group", node: Node) -> bool:
        """Takes in the members of other, if it can. node, one of those, uses values of this one."""
        link = other.members[node]
        placement = self._place(link)
        if placement is None:
            return False
        moves = {link.placement[dim]: axis for dim, axis in placement.items()}

        # If node has a value for each row of a group, that group has axes that node does not name.
        ours, theirs = self._without(placement), other._without(link.placement)
        space = self.space
        if theirs and not ours:
            ours = list(range(len(space), len(space) + len(theirs)))
            space = space + [other.space[axis] for axis in theirs]
        if theirs and [other.space[axis] for axis in theirs] != [space[axis] for axis in ours]:
            return False
        moves |= dict(zip(theirs, ours, strict=False))
        rows = frozenset(moves[axis] for axis in other.rows)
        if rows and self.rows and rows != self.rows:
            return False

        self.space, self.rows = space, rows or self.rows
        for member in other.members.values():
            member.placement = {dim: moves[axis] for dim, axis in member.placement.items()}
        self.members |= other.members
        return True
