# SPDX-License-Identifier: MIT
"""Replaces operands of attention by options that mean the same and cost less.

A model that is being traced cannot look at its mask. So it passes a causal one as a tensor, and
repeats its grouped keys and values for every head, as some kernels need beside a mask. These
rewrites see the forward and the backward pass together.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.fx import Graph, Node
from torch.utils._python_dispatch import _disable_current_modes

from torch_npu._compile import nodes
from torch_npu._compile.attention import BACKWARD, FORWARD
from torch_npu._compile.nodes import aten, example, shape_of

_MAX_ELEMENTS = 1 << 24  # of a tensor that is computed while compiling


def _update(call: Node, **changes: Any) -> None:
    given = nodes.arguments_of(call) | changes
    by_name = {each.name for each in call.target._schema.arguments if each.kwarg_only}  # type: ignore[union-attr]
    call.args = tuple(value for name, value in given.items() if name not in by_name)
    call.kwargs = {name: given[name] for name in by_name}


def _is_exact(node: Node) -> bool:
    """Whether the CPU gives the device's values for it, given the same arguments."""
    target, value = node.target, example(node)
    if not nodes.is_operator(node) or target.namespace != "aten" or not isinstance(value, Tensor):  # type: ignore[union-attr]
        return False
    if not all(isinstance(size, int) for size in shape_of(node)) or value.numel() > _MAX_ELEMENTS:
        return False
    if torch.Tag.nondeterministic_seeded in target.tags or "empty" in str(target):  # type: ignore[union-attr]
        return False
    only_moves = nodes.is_view(node) or target in (aten.where.self, aten.scalar_tensor.default)
    return not nodes.is_barrier(node) and (only_moves or not value.is_floating_point())


def _constants(graph: Graph) -> set[Node]:
    found: set[Node] = set()
    for node in graph.nodes:
        if found.issuperset(node.all_input_nodes) and _is_exact(node):
            found.add(node)
    return found


def _is_causal(mask: Node, queries: int, keys: int) -> bool:
    @functools.cache
    def value(node: Any) -> Any:
        args, kwargs = torch.fx.map_arg((node.args, dict(node.kwargs)), value)
        return node.target(*args, **({**kwargs, "device": "cpu"} if "device" in kwargs else kwargs))

    with unset_fake_temporarily(), _disable_current_modes():
        visible = torch.ones(queries, keys, dtype=torch.bool, device="cpu").tril()
        return bool((value(mask) == torch.where(visible, 0, -torch.inf)).all())


def _drop_mask(calls: list[Node], is_causal: Callable[..., bool], constants: set[Node]) -> None:
    given = nodes.arguments_of(calls[0])
    lengths = [shape_of(given[name])[2] for name in ("query", "key")]
    if given["attn_bias"] not in constants or given["dropout_p"] or given["is_causal"]:
        return
    mask = given["attn_bias"]
    is_fixed = all(isinstance(each, int) for each in lengths)
    if is_fixed and list(shape_of(mask)[-2:]) == lengths and is_causal(mask, *lengths):
        for call in calls:
            _update(call, attn_bias=None, is_causal=True)


def _unrepeated(node: Any) -> Node | None:
    """The tensor whose heads this one has, each several times in a row."""
    result = node
    for wanted in (nodes.RESHAPES, [aten.clone.default], [aten.expand.default]):
        if node.target not in wanted:
            return None
        node, expanded = node.args[0], node
    if node.target is not aten.unsqueeze.default or node.args[1] != 2:
        return None
    base: Node = node.args[0]
    if example(base).dim() != 4 or example(expanded).dim() != 5:
        return None
    batch, heads, length, width = shape_of(base)
    times: Any = shape_of(expanded)[2]
    matches = shape_of(expanded) == (batch, heads, times, length, width)
    return base if matches and shape_of(result) == (batch, times * heads, length, width) else None


def _sum_over_repeats(grad: Node, base: Node) -> Node | None:
    """The node that adds up the gradients of a head's repeats, if nothing else reads them."""
    split = nodes.only_user(grad, nodes.RESHAPES)
    total = split and nodes.only_user(split, [aten.sum.dim_IntList])
    if not total or list(nodes.arguments_of(total).values())[1:] != [[2], True, None]:
        return None
    shape = shape_of(base)
    return total if shape_of(total) == (*shape[:2], 1, *shape[2:]) else None


def _group_heads(calls: list[Node]) -> None:
    given = nodes.arguments_of(calls[0])
    key, value = _unrepeated(given["key"]), _unrepeated(given["value"])
    if not key or not value or shape_of(key)[1] != shape_of(value)[1] or given["dropout_p"]:
        return
    # Repeating makes a copy, so the program may change an input before the backward pass.
    if calls[1:] and (nodes.is_input(key) or nodes.is_input(value)):
        return
    bases = {1: key, 2: value}
    sums = {
        grad: _sum_over_repeats(grad, bases[grad.args[1]])  # type: ignore[index]
        for call in calls[1:]
        for grad in call.users
        if grad.target is operator.getitem and grad.args[1] in bases and grad.users
    }
    if not all(sums.values()):
        return
    for call in calls:
        _update(call, key=key, value=value)
    for grad, total in sums.items():
        assert total
        grad.meta["val"] = example(total).squeeze(2)
        total.target, total.args, total.kwargs = aten.unsqueeze.default, (grad, 2), {}


def _maker(result: Any) -> Any:
    while result.target in (operator.getitem, aten.detach.default):
        result = result.args[0]
    return result


def _have_same_operands(calls: list[Node]) -> bool:
    names = ("key", "value", "attn_bias", "dropout_p", "is_causal")
    return len({tuple(map(nodes.arguments_of(call).get, names)) for call in calls}) == 1


def simplify(graph: Graph) -> None:
    """For a graph of inference, or one that has both passes."""
    forwards = graph.find_nodes(op="call_function", target=FORWARD)
    if not forwards:
        return
    backwards = graph.find_nodes(op="call_function", target=BACKWARD)
    families = {forward: [forward] for forward in forwards}
    for backward in backwards:
        # A backward call whose forward one is elsewhere, or cannot be told, is left as it is.
        forward = _maker(nodes.arguments_of(backward)["logsumexp"])
        if forward in families:
            families[forward].append(backward)

    constants, is_causal = _constants(graph), functools.cache(_is_causal)
    for calls in families.values():
        if nodes.is_on_npu(example(calls[0].args[0])) and _have_same_operands(calls):
            _drop_mask(calls, is_causal, constants)
            _group_heads(calls)
    graph.eliminate_dead_code()
