# SPDX-License-Identifier: MIT
"""Keeps the promises that tracing has made about strides.

An operator's kernel may lay its result out otherwise than its shape function does. That matters
only to the views that depend on strides, to Triton kernels, and to the caller.
"""

import operator

from torch.fx import Graph, Node

from torch_npu import _C
from torch_npu._compile import kernels, nodes
from torch_npu._compile.fusion import Launch
from torch_npu._compile.nodes import aten, example

_BY_STRIDES = (
    *nodes.RESHAPES,
    aten.view.dtype,
    aten.view_as_complex.default,
    aten.as_strided.default,
    aten.as_strided_scatter.default,
)


def _strides_matter(node: Node) -> bool:
    return any(
        user.op == "output"
        or user.target in _BY_STRIDES
        or kernels.is_call(user)
        or (nodes.is_view(user) and _strides_matter(user))
        for user in node.users
    )


def enforce_layouts(graph: Graph) -> None:
    for node in list(graph.nodes):
        maker = node.args[0] if node.target is operator.getitem else node
        if node.op != "call_function" or isinstance(maker.target, Launch):
            continue
        if nodes.is_view(node) or (nodes.is_operator(maker) and maker.target._schema.is_mutable):
            continue
        value = example(node)
        if not nodes.is_on_npu(value) or value.dim() < 2 or not _strides_matter(node):
            continue
        if order := nodes.dense_order(value):
            with graph.inserting_after(node):
                checked = graph.call_function(_C.laid_out)
            node.replace_all_uses_with(checked)
            checked.args, checked.meta["val"] = (node, order), value
