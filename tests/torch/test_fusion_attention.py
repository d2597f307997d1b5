# SPDX-License-Identifier: MIT
"""npu_fusion_attention and its gradient, against attention written out."""

import itertools
import random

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
    per_query_head,
    scores,
)
from support import assert_same, no_synchronization
from torch.autograd import forward_ad

from torch_npu import npu_fusion_attention, npu_fusion_attention_grad, npu_fusion_attention_v3

HIDDEN = {
    0: torch.eye(3, 5).bool(),
    1: torch.eye(3, 5).flip(1).bool(),
    2: torch.ones(3, 5).triu(1).bool(),
    3: torch.ones(3, 5).triu(3).bool(),
}


def fused(q, k, v, layout="BNSD", heads=4, **options):
    return npu_fusion_attention(q, k, v, heads, layout, scale=0.5, **options)


def triangle():
    """Stands for the compressed mask, which is not read."""
    return torch.ones(16, 16, dtype=torch.bool, device="npu").triu(1)


def ends(queries, keys):
    return {
        "actual_seq_qlen": list(itertools.accumulate(queries)),
        "actual_seq_kvlen": list(itertools.accumulate(keys)),
    }


def packed_inputs(queries, keys):
    return [LAYOUTS["TND"](each) for each in inputs(1, queries=queries, keys=keys)]


@pytest.mark.parametrize("masked", [True, False])
@pytest.mark.parametrize("mode", HIDDEN)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_and_masks(layout, mode, masked):
    arrange = LAYOUTS[layout]
    options = {"atten_mask": HIDDEN[mode].npu() if masked else None, **ends([3, 3], [5, 5])}
    assert_same_with_gradients(
        lambda *qkv: fused(*map(arrange, qkv), layout, sparse_mode=mode, **options)[0],
        lambda *qkv: arrange(attend(*qkv, ~(HIDDEN[mode] & masked))),
        inputs(),
    )


@pytest.mark.parametrize("seed", range(12))
def test_bands_over_several_blocks(seed):
    pick = random.Random(seed)
    queries, keys = pick.choice([1, 40, 300]), pick.choice([1, 50, 270])
    before, after, mode = pick.randint(-20, 150), pick.randint(-20, 150), pick.choice([0, 4])
    shift = keys - queries if mode == 4 else 0
    seen = band(queries, keys, shift - before, shift + after)
    mask = torch.zeros(queries, keys, dtype=torch.uint8, device="npu")
    options = {"pre_tockens": before, "next_tockens": after, "sparse_mode": mode}
    assert_same_with_gradients(
        lambda q, k, v, pse: fused(q, k, v, pse=pse, atten_mask=mask, **options)[0],
        lambda q, k, v, pse: attend(q, k, v, seen, pse * 0.5),
        (*inputs(1, queries=queries, keys=keys), torch.randn(1, 4, queries, keys)),
    )


@pytest.mark.parametrize("mode", [5, 6])
def test_prefix(mode):
    prefix = [140, 3]
    seen = band(150, 160, last=10) | (torch.arange(160) < torch.tensor(prefix).view(2, 1, 1, 1))
    mask = (~seen).npu() if mode == 5 else triangle()
    assert_same_with_gradients(
        lambda *qkv: fused(*qkv, atten_mask=mask, sparse_mode=mode, prefix=prefix)[0],
        lambda *qkv: attend(*qkv, seen),
        inputs(queries=150, keys=160),
    )


PACKED_MODES = {
    2: lambda i, n, m: band(n, m, last=0),
    3: lambda i, n, m: band(n, m, last=m - n),
    4: lambda i, n, m: band(n, m, m - n - 9, m - n - 1),
    6: lambda i, n, m: band(n, m, last=m - n) | (torch.arange(m) < i + 2),
    7: lambda i, n, m: band(n, m, last=m - n - (i == 4)),
    8: lambda i, n, m: band(n, m, last=m - n - 1 if i == 0 else 0),
}


@pytest.mark.parametrize("mode", PACKED_MODES)
def test_packed_sequences_with_empty_ones_and_trailing_zeros(mode):
    queries, keys = [3, 0, 5, 2, 4], [6, 2, 3, 0, 7]
    options = {name: [*totals, 0, 0] for name, totals in ends(queries, keys).items()}
    options |= {"pre_tockens": 9, "next_tockens": -1, "sparse_mode": mode}
    options["prefix"] = list(range(2, 9)) if mode == 6 else None
    assert_same_with_gradients(
        lambda *qkv: fused(*qkv, "TND", atten_mask=triangle(), **options)[0],
        lambda *qkv: attend_packed(*qkv, queries, keys, PACKED_MODES[mode]),
        packed_inputs(17, 20),
    )


@pytest.mark.parametrize("shape", [(2, 4, 3, 5), (2, 4, 1, 5), (1, 4, 3, 5)])
def test_pse_and_sink(shape):
    def written_out(q, k, v, pse, sink):
        own = scores(q, k, ~HIDDEN[0], pse * 0.5)
        weights = torch.cat([own, sink.view(4, 1, 1).expand(2, 4, 3, 1)], -1).softmax(-1)
        return weights[..., :-1] @ per_query_head(v, q)

    mask = HIDDEN[0].npu()
    assert_same_with_gradients(
        lambda q, k, v, pse, sink: fused(q, k, v, pse=pse, sink=sink, atten_mask=mask)[0],
        written_out,
        (*inputs(), torch.randn(shape), torch.randn(4)),
    )


@pytest.mark.full
def test_compressed_alibi():
    q, k, v = inputs(1, 1, 1, 1030, 1030)
    places = torch.arange(1030.0)
    alibi = (-0.01 * (places - places[:, None]).abs())[None, None]
    ours = [each.npu().requires_grad_() for each in (q, k, v, alibi[:, :, -1024:])]
    options = {"pse": ours[3], "atten_mask": triangle(), "sparse_mode": 2}
    out, *results = fused(*ours[:3], heads=1, **options)
    assert_same(out, attend(q, k, v, band(1030, 1030, last=0), alibi * 0.5), **CLOSE)
    actual = explicit_gradient(*ours[:3], out, [out, *results], heads=1, **options)
    torch.testing.assert_close(actual[:4], torch.autograd.grad(out, ours, out))


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float16, 1e-2), (torch.bfloat16, 8e-2), (torch.float64, 1e-6)]
)
def test_types(dtype, tolerance):
    def ours(*qkv):
        return fused(*(x.to(dtype) for x in qkv), atten_mask=triangle(), sparse_mode=3)[0].double()

    assert_same_with_gradients(
        ours,
        lambda *qkv: attend(*qkv, band(140, 150, last=10)),
        [each.double() for each in inputs(1, queries=140, keys=150)],
        atol=tolerance,
        rtol=tolerance,
    )


@pytest.mark.parametrize("empty", ["batch", "queries", "keys"])
def test_empty_tensors(empty):
    q, k, v = inputs(**{empty: 0})
    pse = torch.randn(len(q), 4, q.size(2), k.size(2))
    sink = torch.zeros(4, device="npu")
    assert_same_with_gradients(
        lambda *x: fused(*map(LAYOUTS["BSH"], x[:3]), "BSH", pse=x[3], sink=sink)[0],
        lambda *x: LAYOUTS["BSH"](attend(*x[:3], None, x[3])),
        (q, k, v, pse),
    )


@pytest.mark.full
def test_a_forward_derivative_is_refused_and_not_zero():
    q, k, v = (each.npu() for each in inputs())
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="forward-mode"):
        fused(q, forward_ad.make_dual(k, k), v)


@pytest.mark.guest
def test_seven_results():
    q, k, v = inputs()
    with torch.autocast("npu", torch.bfloat16):
        assert fused(q.npu(), k.npu(), v.npu())[0].dtype == torch.bfloat16
    ours = [each.npu() for each in (q, k, v)]
    with no_synchronization():
        out, top, total, reserved, *numbers = fused(*ours)
    expected = scores(q, k).amax(-1, keepdim=True)
    assert_same(top, expected.expand(2, 4, 3, 8))
    assert_same(total, (scores(q, k) - expected).exp().sum(-1, keepdim=True).expand(2, 4, 3, 8))
    assert reserved.shape == (0,) and numbers == [0, 0, 2 * 4 * 3 * 5]
    on_meta = torch.ops.npu.npu_fusion_attention(*(x.to("meta") for x in ours), 4, "BNSD")
    for meta, real in zip(on_meta, (out, top, total, reserved), strict=False):
        assert (meta.shape, meta.stride(), meta.dtype) == (real.shape, real.stride(), real.dtype)


@pytest.mark.parametrize("softmax_layout", ["", "TND"])
def test_packed_statistics(softmax_layout):
    q, k, v = packed_inputs(5, 5)
    options = {"softmax_layout": softmax_layout, **ends([2, 3], [2, 3])}
    top = fused(q.npu(), k.npu(), v.npu(), "TND", **options)[1]
    parts = [
        scores(q[rows].transpose(0, 1), k[rows].transpose(0, 1)).amax(-1)
        for rows in (slice(2), slice(2, 5))
    ]
    expected = torch.cat([(part.T if softmax_layout else part).flatten() for part in parts])
    assert_same(top, expected.view(5, 4, 1).expand(5, 4, 8))


def explicit_gradient(q, k, v, dy, results, layout="BNSD", heads=4, **options):
    names = ("attention_in", "softmax_max", "softmax_sum", "softmax_in", "seed", "offset", "numels")
    options |= zip(names, results, strict=False)
    return npu_fusion_attention_grad(q, k, v, dy, heads, layout, scale_value=0.5, **options)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_explicit_gradient_is_that_of_autograd(layout):
    tensors = (*map(LAYOUTS[layout], inputs()), torch.randn(2, 4, 3, 5), torch.randn(4))
    q, k, v, pse, sink = leaves = [each.npu().requires_grad_() for each in tensors]
    options = {"pse": pse, "sink": sink, "keep_prob": 0.7, **ends([3, 3], [5, 5])}
    results = fused(q, k, v, layout, **options)
    assert results[0].is_contiguous()
    dy = torch.randn_like(results[0])
    actual = explicit_gradient(q, k, v, dy, results, layout, **options)
    torch.testing.assert_close(actual, torch.autograd.grad(results[0], leaves, dy))


def test_the_gradient_takes_statistics_that_were_merged_over_more_keys():
    q, k, v = (each.npu().requires_grad_() for each in inputs(keys=6))
    results = fused(q, k, v)
    dy = torch.randn_like(results[0])
    halves = zip(k.chunk(2, 2), v.chunk(2, 2), strict=True)
    dq, dk, dv, *_ = zip(*(explicit_gradient(q, *kv, dy, results) for kv in halves), strict=True)
    expected = torch.autograd.grad(results[0], (q, k, v), dy)
    torch.testing.assert_close((sum(dq), torch.cat(dk, 2), torch.cat(dv, 2)), expected)


def test_dropout():
    q, k, v = inputs(queries=30, keys=20)
    identity = torch.eye(20).expand(2, 2, 20, 20).npu()
    dropped, *_, seed, offset, _ = fused(q.npu(), k.npu(), identity, keep_prob=0.75, seed=7)
    kept = dropped.cpu() != 0
    assert abs(kept.float().mean() - 0.75) < 0.03 and (seed, offset) == (7, 0)
    assert_same_with_gradients(
        lambda *qkv: fused(*qkv, keep_prob=0.75, seed=7)[0],
        lambda q, k, v: (scores(q, k).softmax(-1) * kept / 0.75) @ per_query_head(v, q),
        (q, k, v),
    )
    draws = []
    for reseeds in (True, False, True):
        if reseeds:
            torch.manual_seed(1)
        draws.append(fused(q.npu(), k.npu(), identity, keep_prob=0.5)[0])
    assert draws[0].equal(draws[2]) and not draws[0].equal(draws[1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"padding_mask": torch.ones(1)}, "padding_mask is not supported"),
        ({"dropout_mask": torch.ones(1)}, "dropout_mask is not supported"),
        ({"layout": "NBSD"}, "input_layout must be"),
        ({"layout": "BSH"}, "which is not BSH"),
        ({"heads": 3}, "with 3 heads"),
        ({"sparse_mode": 7}, "no sparse_mode 7"),
        ({"prefix": [1, 1]}, "prefix needs"),
        ({"sparse_mode": 6, "atten_mask": torch.ones(1)}, "a length for each"),
        ({"atten_mask": torch.ones(9, 9)}, "atten_mask is"),
        ({"pse": torch.ones(3, 4, 3, 5)}, "pse is"),
        ({"actual_seq_qlen": [2, 6]}, "need the layout TND"),
        ({"keep_prob": 1.5}, "keep_prob"),
        ({"offset": 4}, "needs a seed"),
    ],
)
def test_bad_arguments(options, message):
    options = {name: x.npu() if torch.is_tensor(x) else x for name, x in options.items()}
    with pytest.raises((ValueError, NotImplementedError), match=message):
        fused(*(each.npu() for each in inputs()), **options)


@pytest.mark.full
@pytest.mark.parametrize("dynamic", [False, True])
def test_compiled(dynamic):
    mask = triangle()

    @torch.compile(fullgraph=True, dynamic=dynamic)
    def causal(q, k, v):
        return fused(*map(LAYOUTS["BSH"], (q, k, v)), "BSH", atten_mask=mask, sparse_mode=3)[0]

    @torch.compile(fullgraph=True, dynamic=dynamic)
    def packed(q, k, v, totals):
        return fused(q, k, v, "TND", actual_seq_qlen=totals, actual_seq_kvlen=totals)[0]

    for n in (3, 7, 7):
        assert_same_with_gradients(
            causal,
            lambda *qkv, n=n: LAYOUTS["BSH"](attend(*qkv, band(n, 9, last=9 - n))),
            inputs(queries=n, keys=9),
        )
        assert_same_with_gradients(
            lambda *qkv, n=n: packed(*qkv, [n, 9]),
            lambda *qkv, n=n: attend_packed(*qkv, [n, 9 - n], [n, 9 - n], lambda *_: None),
            packed_inputs(9, 9),
        )


@pytest.mark.full
def test_compiled_dropout_draws_anew_and_its_gradient_follows():
    q, k, _ = (each.npu() for each in inputs())
    identity = torch.eye(5, device="npu").repeat(2, 2, 1, 1).requires_grad_()
    compiled = torch.compile(lambda *qkv: fused(*qkv, keep_prob=0.5), fullgraph=True)
    draws = [compiled(q, k, identity) for _ in range(4)]
    for (weights, *_), (other, *_) in itertools.pairwise(draws):
        (grad,) = torch.autograd.grad(weights.sum(), identity)
        torch.testing.assert_close(grad[..., 0], weights.view(2, 2, 6, 5).sum(2))
        assert not weights.equal(other)
    with pytest.raises(ValueError, match="could not return dropout's seed"):
        explicit_gradient(q, k, identity, draws[0][0], draws[0], keep_prob=0.5)


def test_v3_takes_lengths_as_tensors():
    totals = torch.tensor([2, 5])
    options = {"scale": 0.5, "actual_seq_qlen": totals, "actual_seq_kvlen": totals}
    assert_same_with_gradients(
        lambda *qkv: npu_fusion_attention_v3(*qkv, 4, "TND", **options)[0],
        lambda *qkv: attend_packed(*qkv, [2, 3], [2, 3], lambda *_: None),
        packed_inputs(5, 5),
    )


def test_each_replay_of_a_graph_drops_other_weights():
    q, k, v = (each.npu() for each in inputs())
    graph = torch.npu.NPUGraph()
    with torch.npu.graph(graph):
        out = npu_fusion_attention_v3(q, k, v, 4, "BNSD", keep_prob=0.5)[0]
    graph.replay()
    first = out.clone()
    graph.replay()
    assert not out.equal(first)


def test_transformers_can_load_its_models_beside_this_package():
    from transformers.integrations import npu_flash_attention

    assert npu_flash_attention.npu_fusion_attention is npu_fusion_attention


def test_a_causal_mode_without_a_mask_warns():
    q = torch.randn(1, 2, 4, 8, device="npu")
    with pytest.warns(UserWarning, match="sparse_mode 3 hides nothing"):
        out = torch.ops.npu.npu_fusion_attention(q, q, q, 2, "BNSD", sparse_mode=3)[0]
    assert torch.equal(out, torch.ops.npu.npu_fusion_attention(q, q, q, 2, "BNSD")[0])
