# SPDX-License-Identifier: MIT
"""Helpers for the tests of torch.compile."""

import copy
import functools

import pytest
import torch
from torch.utils import _pytree


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()
    torch.npu.reset_compile_counts()


def randn(*shape, **options):
    return torch.randn(*shape, device="npu", **options)


def assert_counts(**expected):
    counts = torch.npu.compile_counts()
    assert {name: counts[name] for name in expected} == expected


def _observe(call, arguments, state):
    """All that a call gives or changes."""
    results = [each for each in _pytree.tree_leaves(call(*arguments)) if each is not None]
    given = [each for each in _pytree.tree_leaves(arguments) if torch.is_tensor(each)] + state
    outputs, inputs = ([each for each in group if each.requires_grad] for group in (results, given))
    grads = torch.autograd.grad(outputs, inputs, [*map(_slope, outputs)]) if outputs else ()
    layouts = [each.is_contiguous() for each in results]
    return results, grads, [each.clone() for each in given], layouts


def _slope(like):
    return torch.linspace(-1, 2, like.numel(), device=like.device).view(like.shape).to(like.dtype)


def _varied(arguments, number):
    def vary(tensor):
        varied = tensor.detach().clone()
        if tensor.is_floating_point() and tensor.is_npu:
            varied.mul_(1 - number / 8)
        return varied.requires_grad_(tensor.requires_grad)

    return _pytree.tree_map_only(torch.Tensor, vary, arguments)


def check(function, *arguments, compiled=None, calls=3, exact=False, **tolerances):
    """Results, gradients and changes equal eager's, when watched, captured and replayed.

    Each call has inputs of its own, and its results are kept. So a replay has other addresses.
    """

    def history(call, owner):
        state = (
            [*owner.parameters(), *owner.buffers()] if isinstance(owner, torch.nn.Module) else []
        )
        torch.manual_seed(1)
        return [_observe(call, _varied(arguments, number), state) for number in range(calls)]

    reference = copy.deepcopy(function)
    expected = history(reference, reference)
    actual = history(compiled or torch.compile(function), function)
    torch.testing.assert_close(
        actual, expected, **({"atol": 0, "rtol": 0} if exact else tolerances)
    )


def compile_directly(function):
    """The back end without Dynamo, which would add only time to a test of the back end's rules."""
    from torch._functorch.aot_autograd import aot_function

    from torch_npu._compile.decompositions import DECOMPOSITIONS
    from torch_npu._compile.lowering import lower

    compiler = functools.partial(lower, folds=True, replays=True)
    return aot_function(
        function, compiler, decompositions=DECOMPOSITIONS, keep_inference_input_mutations=True
    )


def lower_directly(function, *tensors):
    """Quicker still, for a function with no mutation and no gradient. Gives its result."""
    from torch.fx.experimental.proxy_tensor import make_fx

    from torch_npu._compile.decompositions import DECOMPOSITIONS
    from torch_npu._compile.lowering import lower

    module = make_fx(lambda *given: function(*given), DECOMPOSITIONS, "fake")(*tensors)
    return lower(module, None, folds=True, replays=False)([*tensors])


def assert_identical(actual, expected, what):
    """Equal in type and in every value, the signs of zeros included."""
    actual, expected = actual.cpu(), expected.cpu()
    torch.testing.assert_close(
        actual, expected, atol=0, rtol=0, equal_nan=True, msg=lambda text: f"{what}: {text}"
    )
    zeros = expected == 0
    assert torch.equal(actual[zeros].signbit(), expected[zeros].signbit()), f"{what}: signed zeros"
