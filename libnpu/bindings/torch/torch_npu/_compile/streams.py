# SPDX-License-Identifier: MIT
"""Runs what was traced under `with stream:` on that stream. Tracing only notes its number."""

from collections.abc import Callable
from typing import Any

from torch.fx import Graph, Node

from torch_npu import npu


def enter_stream(number: int) -> npu.StreamContext:
    from torch._dynamo.graph_bytecode_inputs import get_external_object_by_index

    context = npu.StreamContext(get_external_object_by_index(number))
    context.__enter__()
    return context


def leave_stream(context: npu.StreamContext) -> None:
    context.__exit__()


def follow_annotations(graph: Graph) -> bool:
    """Whether the graph uses a stream other than its caller's."""

    def insert(before: Node, function: Callable[..., Any], argument: Any) -> Node:
        with graph.inserting_before(before):
            node = graph.call_function(function, (argument,))
        node.meta["barrier"] = True
        return node

    current = context = None
    for node in [node for node in graph.nodes if node.op in ("call_function", "output")]:
        wanted = None if node.op == "output" else node.meta.get("custom", {}).get("stream")
        if wanted != current and current is not None:
            insert(node, leave_stream, context)
        if wanted != current and wanted is not None:
            context = insert(node, enter_stream, wanted)
        current = wanted
    return context is not None


def restoring(function: Callable[[list[Any]], Any]) -> Callable[[list[Any]], Any]:
    """An error must not leave the caller on another stream."""

    def run(arguments: list[Any]) -> Any:
        with npu.StreamContext(npu.current_stream()):
            return function(arguments)

    return run
