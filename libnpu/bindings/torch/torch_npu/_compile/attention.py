# SPDX-License-Identifier: MIT
"""Attention with dropout, in a form that can be replayed.

The operator hands its seed and offset to the backward pass in host tensors, whose values a captured
graph would keep for good. Here they go in one tensor on the device.
"""

from typing import Any

import torch
from torch.fx import Graph

from torch_npu._compile import nodes
from torch_npu._compile.nodes import aten

FORWARD = aten._scaled_dot_product_fused_attention_overrideable.default
BACKWARD = aten._scaled_dot_product_fused_attention_overrideable_backward.default


def attention(**arguments: Any) -> tuple[Any, ...]:
    out, logsumexp, state, _, queries, keys, seed, offset, _ = FORWARD(**arguments)
    if not arguments["dropout_p"]:
        state = out.new_empty(0, dtype=torch.int64)
    elif state is None:
        state = out.new_empty(2, dtype=torch.int64)
        state[0].fill_(seed.item())
        state[1].fill_(offset.item())
    else:
        # Under capture the state is the replay's, and the offset counts from there.
        state[1].add_(offset.item())
    return out, logsumexp, None, None, queries, keys, state, state, None


def attention_backward(**arguments: Any) -> Any:
    zero = torch.zeros((), dtype=torch.int64, device="cpu")
    state = {"cum_seq_q": arguments["philox_seed"], "philox_seed": zero, "philox_offset": zero}
    return BACKWARD(**arguments | state)


def keep_seeds_on_device(graph: Graph) -> None:
    for node in graph.nodes:
        if node.target in (FORWARD, BACKWARD) and nodes.is_on_npu(nodes.example(node.args[0])):
            node.args, node.kwargs = (), nodes.arguments_of(node)
            node.target = attention if node.target is FORWARD else attention_backward
