# SPDX-License-Identifier: MIT
"""Tells whether a graph can be replayed: it must do nothing but queue work on one device."""

from typing import Any

import torch
from torch.fx import Graph, Node
from torch.utils import _pytree

from torch_npu import _C
from torch_npu._compile import nodes
from torch_npu._compile.nodes import aten, example

_NEED_DATA = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}
_PASSABLE = (torch.Tensor, type(None), *nodes.NUMBERS)

# These reach the whole storage of their first argument.
_READ_STORAGES = (
    aten.as_strided,
    aten.as_strided_copy,
    aten.as_strided_scatter,
    aten.copy,
    aten.diagonal_scatter,
    aten.select_scatter,
    aten.slice_scatter,
)
_READ_LENGTHS = (aten._flash_attention_forward, aten._flash_attention_backward)  # on the host
_READ_SIZES = (aten.sym_size, aten.sym_stride, aten.sym_numel)


def _tensors(node: Node) -> list[torch.Tensor]:
    """Attention's seeds, which are traced as meta tensors, are left out."""
    values = _pytree.tree_leaves(example(node))
    return [each for each in values if isinstance(each, torch.Tensor) and not each.is_meta]


def _only_queues_work(node: Node) -> bool:
    target: Any = node.target
    if not nodes.is_operator(node):
        return not nodes.is_barrier(node)
    if not nodes.is_built_in(node) or torch.Tag.inplace_view in target.tags:
        return False
    if target.overloadpacket in _READ_LENGTHS:
        return False
    results = _tensors(node)
    if any(map(nodes.is_on_npu, results)):
        # An index needs its data only if it is a mask, and then its result has no known size.
        return _NEED_DATA.isdisjoint(target.tags) or all(map(nodes.has_known_elements, results))
    if any(nodes.is_on_npu(example(each)) for each in node.all_input_nodes):
        return target.overloadpacket in (*_READ_SIZES, aten._assert_async)
    # Arithmetic on the host's numbers comes out the same for the same arguments.
    return not target._schema.is_mutable and torch.Tag.nondeterministic_seeded not in target.tags


def _can_be_passed(node: Node) -> bool:
    if node.op == "output":
        results = [example(each) for each in node.all_input_nodes]
        is_on_host = any(map(nodes.is_host_number, results))
        return not is_on_host and all(isinstance(each, _PASSABLE) for each in results)
    return node.op != "placeholder" or ("val" in node.meta and isinstance(example(node), _PASSABLE))


def _reads_storage(node: Node) -> bool:
    packet = getattr(node.target, "overloadpacket", None)
    return packet in _READ_STORAGES and nodes.is_input(node.args[0])


def make_replayer(graph: Graph) -> _C.Replayer | None:
    tensors = [tensor for node in graph.nodes for tensor in _tensors(node)]
    devices = {tensor.device for tensor in tensors if not nodes.is_host_number(tensor)}
    if [device.type for device in devices] != ["npu"]:
        return None
    if not all(_only_queues_work(node) and _can_be_passed(node) for node in graph.nodes):
        return None
    return _C.Replayer(devices.pop().index, any(map(_reads_storage, graph.nodes)))
