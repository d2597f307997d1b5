# SPDX-License-Identifier: MIT
"""Whole kernels against PyTorch's CPU operators in f64, forward and backward."""

import functools

import pytest
import torch
import torch.nn.functional as F
from tutorials import attention, pointwise, products, rows

TOLERANCES = {torch.float32: 2e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}
each_type = pytest.mark.parametrize(
    "dtype",
    [
        pytest.param(torch.float32, marks=pytest.mark.guest),
        pytest.param(torch.float16, marks=pytest.mark.full),
        torch.bfloat16,
    ],
    ids=str,
)


def assert_near(actual, expected, dtype):
    assert actual.dtype == dtype
    tolerance = TOLERANCES[dtype] * expected.abs().max().item()
    torch.testing.assert_close(actual.cpu().double(), expected, atol=tolerance, rtol=0)


def check(kernel, reference, dtype, *shapes, backward=True):
    inputs = [torch.randn(shape).to(dtype) for shape in shapes]
    ours = [each.npu().requires_grad_(backward) for each in inputs]
    exact = [each.double().requires_grad_(backward) for each in inputs]
    actual, expected = kernel(*ours), reference(*exact)
    assert_near(actual, expected, dtype)
    if backward:
        gradient = torch.randn(expected.shape).to(dtype)
        actual.backward(gradient.npu())
        expected.backward(gradient.double())
        for our, theirs in zip(ours, exact, strict=True):
            assert_near(our.grad, theirs.grad, dtype)


@each_type
def test_add_is_exact(dtype):
    a, b = (torch.randn(5003).to(dtype) for _ in range(2))
    assert torch.equal(pointwise.add(a.npu(), b.npu()).cpu(), a + b)


@each_type
def test_softmax(dtype):
    check(rows.softmax, functools.partial(F.softmax, dim=1), dtype, (37, 781))


@each_type
def test_layer_norm(dtype):
    def reference(x, weight, bias):
        return F.layer_norm(x, weight.shape, weight, bias)

    check(rows.layer_norm, reference, dtype, (150, 300), 300, 300)


@each_type
def test_dropout_draws_the_same_mask_for_the_gradient(dtype):
    ones = torch.ones(20_000, dtype=dtype, device="npu")
    kept = pointwise.dropout(ones, 0.25, 7).cpu() != 0
    assert kept.double().mean() == pytest.approx(0.75, abs=0.01)
    assert not torch.equal(pointwise.dropout(ones, 0.25, 8).cpu() != 0, kept)
    check(lambda x: pointwise.dropout(x, 0.25, 7), lambda x: x * kept / 0.75, dtype, len(ones))


@each_type
def test_matmul(dtype):
    check(products.matmul, torch.mm, dtype, (75, 53), (53, 99))


@each_type
@pytest.mark.parametrize("kernel", [products.block_pointer_matmul, products.persistent_matmul])
def test_matmul_by_blocks(kernel, dtype):
    check(kernel, torch.mm, dtype, (75, 56), (56, 104), backward=False)


@each_type
def test_grouped_matmul(dtype):
    sizes = [(70, 33, 20), (1, 1, 1), (32, 64, 96)]
    pairs = [(torch.randn(m, k).to(dtype), torch.randn(k, n).to(dtype)) for m, k, n in sizes]
    results = products.grouped_matmul([(a.npu(), b.npu()) for a, b in pairs])
    for result, (a, b) in zip(results, pairs, strict=True):
        assert_near(result, a.double() @ b.double(), dtype)


@each_type
@pytest.mark.parametrize("causal", [False, True])
def test_attention(causal, dtype):
    check(
        lambda *inputs: attention.attention(*inputs, causal),
        functools.partial(F.scaled_dot_product_attention, is_causal=causal),
        dtype,
        *[(2, 2, 83, 16)] * 3,
    )
