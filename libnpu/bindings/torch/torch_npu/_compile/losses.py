# SPDX-License-Identifier: MIT
"""The gradient of cross entropy, in one pass over the classes.

That of nll_loss is zero but for one share in each row. So the sum over a row that log_softmax's
gradient needs is that share, and the rest of it can be added to the result afterwards.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node

from torch_npu._compile import nodes
from torch_npu._compile.nodes import aten, example


def shares(grad: Tensor, target: Tensor, reduction: int, ignored: int, total: Tensor) -> Tensor:
    """As a column: the gradient of a loss that has one class."""
    like = grad.new_empty(target.size(0), 1)
    kept = torch.where(target.long() == ignored, -1, 0)
    result: Tensor = aten.nll_loss_backward(grad, like, kept, None, reduction, -1, total)
    return result


def add_shares(rest: Tensor, target: Tensor, column: Tensor) -> Tensor:
    """An ignored target may lie outside the row, but its share is 0."""
    return rest.scatter_add_(1, target.long().clamp(0, rest.size(1) - 1).unsqueeze(1), column)


def _call(graph: Graph, function: Callable[..., Any], *arguments: Any) -> Node:
    node = graph.call_function(function, arguments)
    with example(arguments[0]).fake_mode:
        node.meta["val"] = function(*map(example, arguments))
    return node


def shorten_cross_entropy(graph: Graph) -> None:
    epochs = nodes.epochs_of(graph)
    for node in graph.find_nodes(op="call_function", target=nodes.ROW_FORMULA):
        tensors, name, _, dims, _ = nodes.arguments_of(node).values()
        if (
            name != "log_softmax_backward"
            or tensors[0].target is not aten.nll_loss_backward.default
        ):
            continue
        sparse, y = tensors
        grad, _, target, weight, reduction, ignored, total = nodes.arguments_of(sparse).values()
        if weight is not None or example(y).dim() != 2 or dims[0] % 2 != 1:
            continue
        if len(sparse.users) != 1 or epochs[sparse] != epochs[node]:
            continue
        with graph.inserting_before(node):
            column = _call(graph, shares, grad, target, reduction, ignored, total)
            odds, factor = _call(graph, aten.exp.default, y), _call(graph, aten.neg.default, column)
            rest = _call(graph, aten.mul.Tensor, odds, factor)
        node.target, node.args, node.kwargs = add_shares, (rest, target, column), {}
        graph.erase_node(sparse)
