# SPDX-License-Identifier: MIT
"""Compiles one graph of ATen operators: a forward pass, a backward pass, or inference."""

import functools
import itertools
import logging
from collections.abc import Callable
from typing import Any

from torch.fx import Graph, GraphModule

from torch_npu import _C
from torch_npu._compile import (
    attention,
    embeddings,
    flex,
    kernels,
    layouts,
    losses,
    mutations,
    nodes,
    products,
    replay,
    streams,
)
from torch_npu._compile.fusion import Fuser, Launch
from torch_npu._compile.source import Source
from torch_npu.npu import compiler

_log = logging.getLogger("torch_npu.compile")
_numbers = itertools.count()


def lower(module: GraphModule, _: Any, *, folds: bool, replays: bool) -> Callable[[list[Any]], Any]:
    graph = Graph()
    graph.output(graph.graph_copy(module.graph, {}))
    # These have held for the graph as it was traced, and the tensors in them may be fused away.
    for node in graph.find_nodes(
        op="call_function", target=nodes.aten._assert_tensor_metadata.default
    ):
        graph.erase_node(node)
    has_streams = streams.follow_annotations(graph)
    replayer = replay.make_replayer(graph) if replays else None

    attention.keep_seeds_on_device(graph)
    flex.work_in_pieces(graph)
    losses.shorten_cross_entropy(graph)
    if folds:
        embeddings.add_rows_to_products(graph)
        products.fold_epilogues(graph)
    fuser = Fuser(graph)
    graph = fuser.graph
    mutations.write_in_place(graph)
    layouts.enforce_layouts(graph)
    if not has_streams:
        kernels.drop_copies(graph)
    kernels.follow_tensors(graph)

    # Memory that is freed on one stream may still be in use on another.
    source = Source(graph, module, frees_early=not has_streams)
    name = f"<npu graph {next(_numbers)}>"
    _log.debug("%s, %s:\n%s", name, "replayed" if replayer else "not replayed", source.text)
    compiler._counts.update(
        graphs=1,
        programs=sum(isinstance(node.target, Launch) for node in graph.nodes),
        fused_operators=fuser.fused_operators,
        folded_matmuls=sum(node.target is products.fused_matmul for node in graph.nodes),
    )
    function = streams.restoring(source.function(name)) if has_streams else source.function(name)
    compiled = functools.partial(_C.run_compiled, replayer, function)
    compiled._boxed_call = True  # type: ignore[attr-defined]
    return compiled
