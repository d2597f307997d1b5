# SPDX-License-Identifier: MIT
import pytest
import torch
from support import assert_same
from torch.nn import functional

from torch_npu.contrib import npu_fused_attention_with_layernorm

BATCH, LENGTH, WIDTH = 2, 9, 128


def make_inputs():
    mask = torch.zeros(BATCH, 1, LENGTH, LENGTH)
    mask[1, ..., 6:] = -10000
    kernels = [torch.randn(WIDTH, WIDTH) / 10 for _ in range(3)]
    return [torch.randn(BATCH * LENGTH, WIDTH), mask, *kernels, *torch.randn(5, WIDTH)]


def plain(x, mask, wq, wk, wv, bq, bk, bv, gamma, beta, scale):
    normed = functional.layer_norm(x, (WIDTH,), gamma, beta)
    q, k, v = (
        (normed @ w.t() + b).view(BATCH, LENGTH, -1, 64).transpose(1, 2)
        for w, b in ((wq, bq), (wk, bk), (wv, bv))
    )
    context = (q @ k.mT * scale + mask).softmax(-1) @ v
    return context.transpose(1, 2).reshape(x.shape), normed


def test_forward_and_backward():
    inputs, weights = make_inputs(), torch.randn(2, BATCH * LENGTH, WIDTH)
    results = []
    for function, device in ((npu_fused_attention_with_layernorm, "npu"), (plain, "cpu")):
        tensors = [t.to(device, copy=True).requires_grad_(t.dim() < 4) for t in inputs]
        outputs = function(*tensors, scale=0.125)
        torch.autograd.backward(outputs, list(weights.to(device)))
        results.append([*outputs, *(t.grad for t in tensors if t.requires_grad)])
    for ours, theirs in zip(*results, strict=True):
        assert_same(ours.detach(), theirs.detach(), rtol=1e-4, atol=1e-4)


def test_keep_prob():
    inputs = [t.npu() for t in make_inputs()]
    # With equal scores and values of 1, an output is the share of keys kept, over keep_prob.
    for index, value in ((1, 0), (4, 0), (7, 1)):
        inputs[index].fill_(value)

    def context(keep_prob):
        return npu_fused_attention_with_layernorm(*inputs, scale=0, keep_prob=keep_prob)[0]

    assert_same(context(0), torch.ones(BATCH * LENGTH, WIDTH))
    assert_same(context(1), torch.ones(BATCH * LENGTH, WIDTH))
    kept = context(0.75).cpu() * 0.75 * LENGTH
    torch.testing.assert_close(kept, kept.round())
    assert 5.5 < kept.mean() < 8 and kept.std() > 0.5


@pytest.mark.parametrize(
    ("index", "shape", "name"),
    [
        (0, (18, 100), "hidden_states"),
        (1, (4, 1, 9, 9), "attention_mask"),
        (3, (9, 9), "key_kernel"),
    ],
)
def test_a_wrong_shape_is_named(index, shape, name):
    inputs = make_inputs()
    inputs[index] = torch.zeros(shape)
    with pytest.raises(ValueError, match=name):
        npu_fused_attention_with_layernorm(*inputs)
