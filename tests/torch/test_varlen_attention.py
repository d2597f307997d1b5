# SPDX-License-Identifier: MIT
"""torch.nn.attention.varlen and ATen's flash attention, against attention written out."""

import itertools

import pytest
import torch
from attention_reference import (
    CLOSE,
    LAYOUTS,
    assert_same_with_gradients,
    attend,
    attend_packed,
    band,
    inputs,
    scores,
)
from support import assert_same

QUERIES, KEYS = [3, 0, 6, 1], [5, 2, 4, 7]
flash = torch.ops.aten._flash_attention_forward


def totals(lengths):
    return torch.tensor([0, *itertools.accumulate(lengths)], dtype=torch.int32, device="npu")


def packed():
    tensors = inputs(1, queries=sum(QUERIES), keys=sum(KEYS), value_width=8)
    return [LAYOUTS["TND"](each) for each in tensors]


def window(before, after):
    return lambda _, n, m: band(
        n, m, None if before < 0 else m - n - before, None if after < 0 else m - n + after
    )


@pytest.mark.parametrize("size", [(-1, -1), (-1, 0), (2, 0), (1, 1), (0, -1)])
def test_windows(size):
    bounds = totals(QUERIES), totals(KEYS)
    options = {"scale": 0.5, "window_size_left": size[0], "window_size_right": size[1]}
    assert_same_with_gradients(
        lambda *qkv: flash(*qkv, *bounds, 6, 7, 0.0, False, False, **options)[0],
        lambda *qkv: attend_packed(*qkv, QUERIES, KEYS, window(*size)),
        packed(),
    )


def test_a_dense_batch_with_its_logsumexp():
    q, k, v = inputs()
    ours = [each.transpose(1, 2).npu() for each in (q, k, v)]
    out, logsumexp, *_ = flash(*ours, None, None, 3, 5, 0.0, True, False)
    settings = {"seen": band(3, 5, last=2), "scale": 8**-0.5}
    assert_same(out, attend(q, k, v, **settings).transpose(1, 2))
    assert_same(logsumexp, scores(q, k, **settings).logsumexp(-1))


def test_both_passes_drop_the_same_weights():
    q, k = torch.randn(2, 12, 1, 8, device="npu")
    identity = torch.eye(12, device="npu")[:, None].requires_grad_()
    bounds = totals([6, 6])
    weights = flash(q, k, identity, bounds, bounds, 6, 6, 0.5, False, False)[0][:, 0]
    weights.sum().backward()
    torch.testing.assert_close(identity.grad[:, 0, 0], weights.sum(0))
    assert not (weights[:6, :6] == 0).equal(weights[6:, 6:] == 0)


def test_lengths_that_do_not_fit_are_refused():
    tensors = [each.npu() for each in packed()]
    with pytest.raises(ValueError, match="cum_seq_q must be running totals of at most 10"):
        flash(*tensors, totals(KEYS), totals(KEYS), 7, 7, 0.0, False, False)
    with pytest.raises(ValueError, match="4 sequences of queries, but 1 of keys"):
        flash(*tensors, totals(QUERIES), totals([18]), 7, 7, 0.0, False, False)


@pytest.mark.full
@pytest.mark.parametrize("compiled", [False, True])
def test_varlen_attn(compiled):
    from torch.nn.attention.varlen import varlen_attn

    function = torch.compile(varlen_attn, fullgraph=True) if compiled else varlen_attn
    options = {"scale": 0.5, "window_size": (-1, 0), "enable_gqa": True}
    for queries in (QUERIES, QUERIES, QUERIES[::-1]):
        assert_same_with_gradients(
            lambda *qkv, n=queries: function(*qkv, totals(n), totals(KEYS), 6, 7, **options),
            lambda *qkv, n=queries: attend_packed(*qkv, n, KEYS, window(-1, 0)),
            packed(),
        )


@pytest.mark.full
@pytest.mark.parametrize("paged", [False, True])
def test_caches_that_are_partly_used(paged):
    from torch.nn.attention.varlen import varlen_attn_out

    q, used = torch.randn(3, 4, 8), [5, 2]
    k, v = torch.randn(2, 2, 8, 2, 8)
    pairs = [torch.cat([each[0, :5], each[1, :2]]) for each in (k, v)]
    expected = attend_packed(q, *pairs, [2, 1], used, window(-1, 0))
    k[0, 5:] = v[1, 2:] = torch.nan
    options = {"seqused_k": torch.tensor(used).npu(), "enable_gqa": True, "window_size": (-1, 0)}
    if paged:
        k, v = (each.view(4, 4, 2, 8).flip(0) for each in (k, v))
        options["block_table"] = torch.tensor([[3, 2], [1, -1]], dtype=torch.int32).npu()
    else:
        k, v = k.flatten(0, 1), v.flatten(0, 1)
    out, bounds = torch.empty(3, 4, 8).npu(), (totals([2, 1]), totals([8, 8]))
    varlen_attn_out(out, q.npu(), k.npu(), v.npu(), *bounds, 2, 8, scale=0.5, **options)
    assert_same(out, expected, **CLOSE)
