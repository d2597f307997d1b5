# SPDX-License-Identifier: MIT
"""Calls of the user's Triton kernels.

Tracing makes each a function: it copies the tensors that the kernel writes, and gives the copies.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._higher_order_ops import triton_kernel_wrap as calls
from torch.fx import Graph, Node

from torch_npu import npu
from torch_npu._compile import nodes
from torch_npu._compile.mutations import Aliases


def is_call(node: Node) -> bool:
    return node.target in (
        calls.triton_kernel_wrapper_functional,
        calls.triton_kernel_wrapper_mutation,
    )


def _is_expendable(tensor: Node, call: Node, aliases: Aliases) -> bool:
    """Whether the graph has made it, and nothing but this one argument still needs its value."""
    if not nodes.fits_engines(nodes.example(tensor)):
        return False
    sharers, arguments = aliases.of(tensor), call.kwargs["kwargs"]
    assert isinstance(arguments, dict)
    return (
        all(each.op == "call_function" for each in sharers)
        and sum(isinstance(each, Node) and each in sharers for each in arguments.values()) == 1
        and all(
            aliases.positions[user] <= aliases.positions[call]
            for each in sharers
            for user in each.users
        )
    )


def drop_copies(graph: Graph) -> None:
    """Lets a kernel write to the tensor itself where no one can tell."""
    found = graph.find_nodes(op="call_function", target=calls.triton_kernel_wrapper_functional)
    if not found:
        return
    aliases = Aliases(graph)
    # All are decided first: a result that becomes its argument has other aliases than it had.
    choices = [
        (call, name)
        for call in found
        for name in call.kwargs["tensors_to_clone"]
        if _is_expendable(call.kwargs["kwargs"][name], call, aliases)
    ]
    for call, name in choices:
        copied: Any = call.kwargs["tensors_to_clone"]
        arguments: Any = call.kwargs["kwargs"]
        call.update_kwarg("tensors_to_clone", [each for each in copied if each != name])
        for result in [user for user in call.users if user.args[1] == name]:
            result.replace_all_uses_with(arguments[name])
            graph.erase_node(result)


def _call_on(device: torch.device, call: Callable[..., Any], **arguments: Any) -> Any:
    with npu.device(device):
        return call(**arguments)


def follow_tensors(graph: Graph) -> None:
    """Triton launches on the current device, which tracing does not keep track of."""
    for call in filter(is_call, graph.nodes):
        tensors = filter(nodes.is_on_npu, map(nodes.example, call.all_input_nodes))
        if (first := next(tensors, None)) is not None:
            call.target = functools.partial(_call_on, first.device, call.target)
