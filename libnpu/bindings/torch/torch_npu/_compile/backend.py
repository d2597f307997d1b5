# SPDX-License-Identifier: MIT
"""The back end "npu"."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.fx import GraphModule
from torch.utils import _pytree
from torch.utils.checkpoint import CheckpointPolicy

from torch_npu._compile import attention_operands
from torch_npu._compile.decompositions import DECOMPOSITIONS
from torch_npu._compile.lowering import lower


def uses_npu(module: GraphModule) -> bool:
    """For a graph that Dynamo has made."""
    return any(
        isinstance(value, (torch.Tensor, torch.Stream)) and value.device.type == "npu"
        for part in module.modules()
        if isinstance(part, GraphModule)
        for node in part.graph.nodes
        for value in _pytree.tree_leaves(node.meta.get("example_value"))
    )


def _partition(joint: GraphModule, inputs: Any, **options: Any) -> Any:
    attention_operands.simplify(joint.graph)
    # A checkpoint would draw its random numbers again, which PyTorch can do only on its own
    # devices. Here they are saved.
    for node in joint.graph.nodes:
        maker = node.args[0] if node.target is operator.getitem else node
        is_random = torch.Tag.nondeterministic_seeded in getattr(maker.target, "tags", ())
        if is_random and "recompute" in node.meta:
            node.meta["recompute"] = CheckpointPolicy.PREFER_SAVE
    return min_cut_rematerialization_partition(joint, inputs, **options)


def compile_graph(module: GraphModule, inputs: Sequence[Any], settings: dict[str, Any]) -> Any:
    """settings are Inductor's. Most of them concern only the code that it generates."""
    compiler = functools.partial(
        lower,
        folds=settings.get("epilogue_fusion", True),
        replays=settings.get("triton.cudagraphs", True),
    )

    def for_inference(module: GraphModule, inputs: Any) -> Any:
        attention_operands.simplify(module.graph)
        return compiler(module, inputs)

    return aot_autograd(
        fw_compiler=compiler,
        inference_compiler=for_inference,
        decompositions=DECOMPOSITIONS,
        partition_fn=_partition,
        keep_inference_input_mutations=True,
    )(module, inputs)


def npu(
    module: GraphModule,
    inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: dict[str, Any] | None = None,
) -> Any:
    """The default back end checks the arguments, and hands npu graphs on to compile_graph()."""
    return torch._TorchCompileInductorWrapper(mode, options, None)(module, inputs)
