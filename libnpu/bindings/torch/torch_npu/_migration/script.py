# SPDX-License-Identifier: MIT
"""TorchScript compiles source text, past our wrappers, so its graphs are rewritten afterwards."""

from collections.abc import Iterator
from typing import Any

import torch

from torch_npu._migration.names import DEVICE_TYPES, replace, translate_device, translate_parameters


def _nodes(block: Any) -> Iterator[Any]:
    for node in block.nodes():
        yield node
        for inner in node.blocks():
            yield from _nodes(inner)


def _constant_device(node: Any) -> Any:
    """The device that the node names outright, if it does."""
    if node.kind() == "aten::device":
        return node.inputsAt(0).toIValue()
    if node.kind() == "prim::Constant" and node.output().type().kind() == "DeviceObjType":
        return node.output().toIValue()
    return None


def _compared_type(node: Any) -> int | None:
    """Which operand is the "cuda" of `device.type == "cuda"`, if the node is that."""
    if node.kind() in ("aten::eq", "aten::ne") and node.inputsSize() == 2:
        for index in (0, 1):
            is_type = node.inputsAt(1 - index).node().kind() == "prim::type"
            if is_type and node.inputsAt(index).toIValue() in DEVICE_TYPES:
                return index
    return None


def _needs_rewriting(node: Any) -> bool:
    device = _constant_device(node)
    return (
        node.kind() in ("aten::cuda", "prim::is_cuda")
        or translate_device(device) != device
        or _compared_type(node) is not None
    )


def _rewrite(graph: Any, node: Any) -> None:
    if (index := _compared_type(node)) is not None:
        node.replaceInput(index, graph.insertConstant("npu"))
        return
    if node.kind() == "aten::device":
        node.replaceInput(0, graph.insertConstant(translate_device(_constant_device(node))))
        return
    if node.kind() == "aten::cuda":
        result = graph.insert("aten::to", [node.input(), graph.insertConstant(torch.device("npu"))])
    elif node.kind() == "prim::is_cuda":
        kind = graph.insert("prim::type", [graph.insert("prim::device", [node.input()])])
        result = graph.insert("aten::eq", [kind, graph.insertConstant("npu")])
    else:
        result = graph.insertConstant(translate_device(_constant_device(node)))
    node.output().replaceAllUsesWith(result)
    node.destroy()


def _translate(function: Any) -> None:
    if not any(map(_needs_rewriting, _nodes(function.inlined_graph))):
        return
    graph = function.graph
    torch._C._jit_pass_inline(graph)
    for node in list(filter(_needs_rewriting, _nodes(graph))):
        with graph.insert_point_guard(node):
            _rewrite(graph, node)


def install() -> None:
    # PyTorch 2.16 no longer offers these.
    if hasattr(torch.jit, "load"):
        translate_parameters(torch.jit, "load", map_location=translate_device)
    if hasattr(torch.jit, "script"):
        _install_script()


def _install_script() -> None:
    original = torch.jit.script

    def script(
        obj: Any, optimize: Any = None, _frames_up: int = 0, *args: Any, **kwargs: Any
    ) -> Any:
        # A class's names are looked up in its caller's frame, which is now one further up.
        compiled = original(obj, optimize, _frames_up + 1, *args, **kwargs)
        if isinstance(compiled, torch.jit.ScriptFunction):
            _translate(compiled)
        elif isinstance(compiled, torch.jit.ScriptModule):
            for module in compiled.modules():
                native: Any = module._c
                for name in native._method_names():
                    _translate(native._get_method(name))
        return compiled

    replace(torch.jit, "script", script)
