# SPDX-License-Identifier: MIT
"""Folds what follows a matrix product into its epilogue: a scale, an addend, an activation."""

import dataclasses
from typing import Any

import torch
from torch._prims_common import get_computation_dtype
from torch.fx import Graph, Node

from torch_npu import _C
from torch_npu._compile import nodes
from torch_npu._compile.nodes import aten, example, shape_of

_PLAIN = (aten.mm.default, aten.bmm.default)
_ADDING = (aten.addmm.default, aten.baddbmm.default)
_ACTIVATIONS = {
    getattr(aten, name).default: name for name in ("relu", "gelu", "silu", "sigmoid", "tanh")
}


def _is_ordinary(factor: Any, dtype: torch.dtype) -> bool:
    """Whether this is a number that the epilogue holds in full, as it does its reciprocal."""
    least = torch.finfo(get_computation_dtype(dtype)).tiny
    return isinstance(factor, (int, float)) and least <= abs(factor) <= 1 / least


@dataclasses.dataclass
class _Product:
    node: Node
    factors: tuple[Any, ...]
    addend: Any = None
    alpha: Any = 1
    beta: Any = 1
    activation: str = "none"

    def _has_addend_type(self, node: Any) -> bool:
        value, result = example(node), example(self.node)
        return nodes.fits_engines(value) and (value.dtype, value.device) == (
            result.dtype,
            result.device,
        )

    def is_supported(self) -> bool:
        return (
            nodes.fits_engines(example(self.node))
            and example(self.node).is_floating_point()
            and all(map(self._has_addend_type, (*self.factors, self.addend or self.node)))
            and all(
                _is_ordinary(each, example(self.node).dtype) for each in (self.alpha, self.beta)
            )
        )

    def take(self, user: Node, value: Node) -> bool:
        """Takes in the one user of value, which is the product so far in some shape, if it can."""
        if not nodes.is_operator(user) or not self._has_addend_type(user):
            return False
        if shape_of(user) != shape_of(value) or not nodes.is_contiguous(user):
            return False
        given = nodes.arguments_of(user)
        is_first = given.get("self") is value
        other: Any = given.get("other" if is_first else "self")
        dtype = example(user).dtype

        if user.target in _ACTIVATIONS:
            suffix = "_tanh" if given.get("approximate") == "tanh" else ""
            self.activation = _ACTIVATIONS[user.target] + suffix
        elif dtype == torch.float16:
            # The product may overflow, and would not in the float32 that the epilogue works in.
            return False
        elif user.target is aten.mul.Tensor or (user.target is aten.div.Tensor and is_first):
            # Two factors, or a factor and a sum, may overflow in one order and not in another.
            if self.alpha != 1 or self.addend or not _is_ordinary(other, dtype):
                return False
            self.alpha = other if user.target is aten.mul.Tensor else 1 / other
        elif user.target is aten.add.Tensor and given["alpha"] == 1 and not self.addend:
            if other is value or not self._can_add(other, value):
                return False
            self.addend, self.beta = other, 1
        else:
            return False
        return True

    def _can_add(self, addend: Any, value: Node) -> bool:
        if not self._has_addend_type(addend):
            return False
        own, seen, given = shape_of(self.node), shape_of(value), shape_of(addend)
        is_bias = len(given) <= 1 and seen[-1:] == own[-1:]
        return seen == own or is_bias or (given == seen and nodes.is_contiguous(addend))


def fused_matmul(a: Any, b: Any, addend: Any, reshapes: bool, *epilogue: Any) -> Any:
    if reshapes:
        addend = addend.reshape(*a.shape[:-1], b.shape[-1])
    return _C.product(a, b, addend, *epilogue)


def _start(node: Node) -> _Product | None:
    if node.target in _PLAIN:
        product = _Product(node, node.args)
    elif node.target in _ADDING:
        addend, a, b, beta, alpha = nodes.arguments_of(node).values()
        product = _Product(node, (a, b), addend, alpha, beta)
    else:
        return None
    return product if product.is_supported() and nodes.is_contiguous(node) else None


def _fold(graph: Graph, product: _Product, epochs: dict[Node, int]) -> None:
    chain, length, reshapes = [product.node], 0, False
    while len(chain[-1].users) == 1 and product.activation == "none":
        value, (user,) = chain[-1], chain[-1].users
        if epochs[user] != epochs[product.node]:
            break
        if user.target not in nodes.RESHAPES:
            had_addend = product.addend
            if not product.take(user, value):
                break
            if product.addend is not had_addend:
                reshapes = shape_of(product.addend) == shape_of(value) != shape_of(product.node)
            length = len(chain) + 1
        chain.append(user)
    if not length:
        return

    chain = chain[:length]
    epilogue = product.alpha, product.beta, product.activation
    with graph.inserting_before(chain[-1]):
        arguments = (*product.factors, product.addend, reshapes, *epilogue)
        result = graph.call_function(fused_matmul, arguments)
        result.meta["val"] = example(product.node)
        epochs[result] = epochs[product.node]
        for view in (node for node in chain if node.target in nodes.RESHAPES):
            result = graph.call_function(aten.view.default, (result, view.args[1]))
            result.meta["val"] = example(view)
            epochs[result] = epochs[product.node]
    chain[-1].replace_all_uses_with(result)
    for node in reversed(chain):
        graph.erase_node(node)


def fold_epilogues(graph: Graph) -> None:
    # A product moves down to the last node that it takes in, but never past a barrier.
    epochs = nodes.epochs_of(graph)
    for node in list(graph.nodes):
        if product := _start(node):
            _fold(graph, product, epochs)
