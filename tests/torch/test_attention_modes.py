# SPDX-License-Identifier: MIT
"""PyTorch's transforms and modes over scaled_dot_product_attention."""

import functools

import pytest
import torch
from attention_reference import CLOSE, attend, inputs
from support import assert_same, run_python
from torch import func
from torch.autograd import forward_ad
from torch.nn.functional import scaled_dot_product_attention
from torch.utils import _pytree, checkpoint

import torch_npu

FUSED = torch.ops.aten._scaled_dot_product_fused_attention_overrideable.default
slow = functools.partial(pytest.param, marks=pytest.mark.full)


def ours(q, k, v, bias, **options):
    return scaled_dot_product_attention(q, k, v, bias, scale=0.5, enable_gqa=True, **options)


def written_out(q, k, v, bias):
    return attend(q, k, v, None, bias)


def tensors():
    return (*inputs(1, 2, 1, width=4, value_width=2), torch.randn(3, 5))


def loss(f):
    return lambda *x: f(*x).sin().sum()


def leaves(x):
    return [each.clone().requires_grad_() for each in x]


def dual(f, *x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(f(*x[:3], forward_ad.make_dual(x[3], x[3].cos()))).tangent


def twice(f, *x):
    x = leaves(x)
    grads = torch.autograd.grad(loss(f)(*x), x, create_graph=True)
    return grads, torch.autograd.grad(sum(each.square().sum() for each in grads), x)


def twice_with_one_tensor(f, q, *_):
    return twice(lambda q: f(q, q, q * 2, q.new_zeros(1, 1)), q)


def rows_by_vmap(f, *x):
    x = leaves(x)
    out = f(*x)
    return func.vmap(lambda row: torch.autograd.grad(out, x[0], row))(torch.stack([out, out.cos()]))


def inferred(f, *x):
    with torch.inference_mode():
        return f(*x)


def checkpointed(f, *x, **options):
    x = leaves(x)
    return torch.autograd.grad(
        checkpoint.checkpoint(loss(f), *x, use_reentrant=False, **options), x
    )


def saving_attention(f, *x):
    contexts = functools.partial(checkpoint.create_selective_checkpoint_contexts, [FUSED])
    return checkpointed(f, *x, context_fn=contexts)


def exported(f, *x):
    module = type("Module", (torch.nn.Module,), {"forward": lambda self, *x: f(*x)})()
    program = torch.export.export(module, x)
    return program.module()(*x), program.run_decompositions().module()(*x)


ALL = (0, 1, 2, 3)
MODES = {
    "vmap": lambda f, q, *x: func.vmap(f, (0, None, None, None))(torch.stack([q, -q]), *x),
    "grad": lambda f, *x: func.grad(loss(f), ALL)(*x),
    "per_sample": lambda f, *x: func.vmap(func.grad(loss(f), ALL))(
        *(torch.stack([t, -t]) for t in x)
    ),
    "jvp": lambda f, *x: func.jvp(f, x, x),
    "jacrev": lambda f, *x: func.jacrev(f, ALL)(*x),
    "jacfwd": lambda f, *x: func.jacfwd(f, ALL)(*x),
    "hessian": lambda f, *x: func.hessian(loss(f), 1)(*x),
    "jacobian": lambda f, *x: torch.autograd.functional.jacobian(f, x, vectorize=True),
    "hvp": lambda f, *x: torch.autograd.functional.hvp(loss(f), x, x),
    "compiled_grad": lambda f, *x: torch.compile(func.grad(loss(f)), backend="aot_eager")(*x),
}
MODES |= {
    each.__name__: each
    for each in (
        dual,
        twice,
        twice_with_one_tensor,
        rows_by_vmap,
        inferred,
        checkpointed,
        saving_attention,
        exported,
    )
}
QUICK = ("vmap", "twice", "twice_with_one_tensor", "inferred")


@pytest.mark.parametrize("mode", [name if name in QUICK else slow(name) for name in MODES])
def test_equals_the_formula(mode):
    x = tensors()
    actual = _pytree.tree_leaves(MODES[mode](ours, *(each.npu() for each in x)))
    for got, wanted in zip(actual, _pytree.tree_leaves(MODES[mode](written_out, *x)), strict=True):
        assert_same(got, wanted, **CLOSE)


@pytest.mark.parametrize("causal", [False, True])
def test_a_recorded_backward_pass_drops_the_same_weights(causal):
    x = leaves(each.npu() for each in inputs(queries=140, keys=150))
    out = ours(*x, None, dropout_p=0.4, is_causal=causal)
    recorded = torch.autograd.grad(out, x, out, create_graph=True)
    torch.testing.assert_close(recorded, torch.autograd.grad(out, x, out), **CLOSE)


@pytest.mark.full
@pytest.mark.parametrize("mode", [checkpointed, saving_attention])
def test_a_checkpoint_drops_the_same_weights(mode):
    x, f = leaves(each.npu() for each in tensors()), functools.partial(ours, dropout_p=0.5)
    torch.manual_seed(1)
    expected = torch.autograd.grad(loss(f)(*x), x)
    torch.manual_seed(1)
    torch.testing.assert_close(mode(f, *x), expected)


@pytest.mark.full
def test_fake_tensors():
    x = leaves(each.npu() for each in tensors())
    with torch._subclasses.FakeTensorMode() as mode:
        fakes = [mode.from_tensor(each) for each in x]
        out = ours(*fakes)
        grads = torch.autograd.grad(out.sum(), fakes)
    assert (out.shape, out.stride(), out.device) == (ours(*x).shape, ours(*x).stride(), x[0].device)
    assert [each.shape for each in grads] == [each.shape for each in x]


@pytest.mark.full
def test_flops_are_counted():
    from torch.utils import flop_counter

    x = leaves(each.npu() for each in inputs())
    shapes = [each.shape for each in x]
    expected = flop_counter.sdpa_flop_count(*shapes)
    expected += flop_counter.sdpa_backward_flop_count((2, 4, 3, 6), *shapes)
    for f in (lambda: ours(*x, None), lambda: torch_npu.npu_fusion_attention(*x, 4, "BNSD")[0]):
        with flop_counter.FlopCounterMode(display=False) as counter:
            f().sum().backward()
        assert counter.get_total_flops() == expected


@pytest.mark.full
def test_modules_that_are_imported_after_the_npu_starts_are_adapted_too():
    run_python(
        """
        import sys, torch

        q = torch.ones(1, 1, 4, 16, device="npu")
        assert "torch.nn.attention.flex_attention" not in sys.modules
        import torch.distributed.fsdp
        from torch.nn.attention.flex_attention import flex_attention

        assert flex_attention(q, q, q).equal(q)
        assert {"torch_npu._attention.flops", "torch_npu._attention.sharding"} <= set(sys.modules)
        """
    )
