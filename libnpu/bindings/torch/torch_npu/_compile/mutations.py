# SPDX-License-Identifier: MIT
"""Writes an input's new value straight into it.

Tracing turns a change to an input into a new tensor, and a copy of that at the graph's end.
"""

import collections
import operator
from typing import Any

import torch
from torch.fx import Graph, Node

from torch_npu._compile import nodes
from torch_npu._compile.fusion import Launch
from torch_npu._compile.nodes import aten, example, shape_of

# These change a small part of what may be a large tensor, such as a cache of keys and values.
_IN_PLACE: dict[Any, Any] = {
    aten.index_put.default: aten.index_put_.default,
    aten.index_copy.default: aten.index_copy_.default,
    aten.index_add.default: aten.index_add_.default,
    aten.scatter.src: aten.scatter_.src,
    aten.scatter_add.default: aten.scatter_add_.default,
}


class Aliases:
    def __init__(self, graph: Graph) -> None:
        self.positions = {node: position for position, node in enumerate(graph.nodes)}
        self._by_storage = collections.defaultdict(list)
        for node in graph.nodes:
            if nodes.fits_engines(example(node)):
                self._by_storage[example(node).untyped_storage()].append(node)

    def of(self, node: Node) -> list[Node]:
        return self._by_storage[example(node).untyped_storage()]

    def is_read_between(self, node: Node, first: Node, end: Node) -> bool:
        """But for first's own read of node itself."""
        return any(
            self.positions[first] <= self.positions[user] < self.positions[end]
            and (user, alias) != (first, node)
            for alias in self.of(node)
            for user in alias.users
        )


def _layout(node: Node) -> Any:
    value = example(node)
    return value.device, value.dtype, shape_of(node), nodes.dense_order(value)


def _redirect(value: Node, target: Node, copy: Node, aliases: Aliases) -> bool:
    writer: Any = value.args[0] if value.target is operator.getitem else value
    if aliases.is_read_between(target, writer, copy):
        return False

    if writer.target in _IN_PLACE:
        others: list[Node] = []
        torch.fx.map_arg((writer.args[1:], writer.kwargs), others.append)
        if writer.args[0] is not target or target in others:
            return False
        writer.target = _IN_PLACE[writer.target]
        return True

    launch, position = writer.target, value.args[-1]
    if not isinstance(launch, Launch) or launch.reduces or not isinstance(position, int):
        return False
    # An element may be overwritten only by the step that reads it.
    reads = zip(writer.args[1], launch.input_axes, strict=True)
    if any(node is target and axes != launch.output_axes[position] for node, axes in reads):
        return False
    targets = list(writer.args[3])
    targets[position] = target
    writer.update_arg(3, targets)
    return True


def write_in_place(graph: Graph) -> None:
    aliases = Aliases(graph)
    for copy in [node for node in graph.nodes if node.target is aten.copy_.default]:
        target, value = copy.args[:2]
        if target.op != "placeholder" or value.op != "call_function":
            continue
        if not nodes.fits_engines(example(value)) or not nodes.fits_engines(example(target)):
            continue
        if _layout(value) != _layout(target) or _layout(target)[-1] is None:
            continue
        # What outlives the graph, or goes into another input too, needs memory of its own.
        users = [user for alias in aliases.of(value) for user in alias.users if user is not copy]
        if any(user.op == "output" or nodes.is_barrier(user) for user in users):
            continue
        if _redirect(value, target, copy, aliases):
            copy.replace_all_uses_with(target)
            graph.erase_node(copy)
