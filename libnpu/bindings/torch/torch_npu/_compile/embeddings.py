# SPDX-License-Identifier: MIT
"""The gradient of an embedding table that is also a product's weight.

It is the sum of the product's gradient and of a table that is zero but for a few rows. Those rows
are added straight to the former.
"""

from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node

from torch_npu._compile import nodes
from torch_npu._compile.nodes import aten, example, shape_of

_TRANSPOSES = (aten.t.default, aten.transpose.int, aten.permute.default)


def add_rows(table: Tensor, grad: Tensor, indices: Tensor, padding: int) -> Tensor:
    rows, named = grad.reshape(-1, table.size(1)), indices.reshape(-1)
    if padding >= 0:
        rows = rows.masked_fill((named == padding).unsqueeze(1), 0)
    return table.index_add_(0, named, rows)


def _is_unshared_product(node: Any) -> bool:
    if not isinstance(node, Node) or len(node.users) != 1:
        return False
    if node.target in _TRANSPOSES:
        return _is_unshared_product(node.args[0])
    return node.target is aten.mm.default


def add_rows_to_products(graph: Graph) -> None:
    epochs = nodes.epochs_of(graph)
    for rows in graph.find_nodes(op="call_function", target=aten.embedding_dense_backward.default):
        grad, indices, _, padding, by_frequency = nodes.arguments_of(rows).values()
        if (total := nodes.only_user(rows, [aten.add.Tensor])) is None:
            continue
        first, second, alpha = nodes.arguments_of(total).values()
        table = second if first is rows else first
        if by_frequency or alpha != 1 or not isinstance(padding, int):
            continue
        if not _is_unshared_product(table) or epochs[total] != epochs[rows]:
            continue
        # A half type would be rounded at other points than in eager mode.
        kinds = {(example(each).dtype, shape_of(each)) for each in (table, rows)}
        is_wide = example(rows).dtype in (torch.float32, torch.float64)
        if len(kinds) == 1 and is_wide and nodes.fits_engines(example(table)):
            total.target, total.args, total.kwargs = add_rows, (table, grad, indices, padding), {}
            graph.erase_node(rows)
