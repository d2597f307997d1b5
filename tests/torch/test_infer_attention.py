# SPDX-License-Identifier: MIT
"""npu_fused_infer_attention_score, against attention written out."""

import pytest
import torch
from attention_reference import CLOSE, LAYOUTS, attend, band, inputs, scores
from support import assert_same, no_synchronization

from torch_npu import npu_fused_infer_attention_score

ARRANGE = LAYOUTS | {
    "NTD": lambda x: x.transpose(0, 1).flatten(1, 2),
    "NBSD": lambda x: x.transpose(0, 1),
}


def infer(*tensors, function=npu_fused_infer_attention_score, **options):
    options = {name: x.npu() if torch.is_tensor(x) else x for name, x in options.items()}
    settings = {"num_heads": 4, "num_key_value_heads": 2, "scale": 0.5, "input_layout": "BNSD"}
    tensors = [each.npu() for each in tensors]
    with no_synchronization():
        return function(*tensors, **settings | options)


def triangle():
    return torch.ones(1, dtype=torch.bool, device="npu").expand(2048, 2048)


@pytest.mark.parametrize(
    "layout",
    [
        "BSH",
        "BSND",
        "BNSD",
        "BNSD_BSND",
        "BSH_NBSD",
        "BSND_BNSD",
        "TND",
        "TND_NTD",
        "NTD",
        "NTD_TND",
    ],
)
def test_layouts(layout):
    q, k, v = inputs()
    arrange, result = ARRANGE[layout.split("_")[0]], ARRANGE[layout.split("_")[-1]]
    ends = {"actual_seq_lengths": [3, 6], "actual_seq_lengths_kv": [5, 10]} if "T" in layout else {}
    out, logsumexp = infer(
        *map(arrange, (q, k, v)), input_layout=layout, softmax_lse_flag=True, **ends
    )
    assert_same(out, result(attend(q, k, v)), **CLOSE)
    assert out.is_contiguous()
    expected = scores(q, k).logsumexp(-1, keepdim=True)
    assert_same(logsumexp, LAYOUTS["TND"](expected) if ends else expected)


@pytest.mark.parametrize("mode", range(5))
def test_sparse_modes_in_a_padded_batch(mode):
    q, k, v = inputs(queries=4, keys=7)
    hidden, pse = torch.rand(2, 1, 4, 8) < 0.3, torch.randn(1, 4, 4, 8)
    expected = torch.zeros(2, 4, 4, 6)
    for i, (n, m) in enumerate([(4, 5), (2, 7)]):
        own = ~hidden[i, :, :n, :m]
        seen = (
            own & band(n, m, -1, 2),
            own,
            band(n, m, last=0),
            band(n, m, last=m - n),
            band(n, m, m - n - 1, m - n + 2),
        )[mode]
        expected[i, :, :n] = attend(q[i, :, :n], k[i, :, :m], v[i, :, :m], seen, pse[0, :, :n, :m])
    out, logsumexp = infer(
        *(q, k, v),
        pse_shift=pse,
        atten_mask=hidden if mode < 2 else triangle(),
        actual_seq_lengths=[4, 2],
        actual_seq_lengths_kv=[5, 7],
        sparse_mode=mode,
        pre_tokens=1,
        next_tokens=2,
    )
    assert_same(out, expected, **CLOSE)
    assert_same(logsumexp, torch.zeros(1))


def test_one_query_takes_a_mask_row_for_each_item_and_no_band():
    q, k, v = inputs(queries=1)
    hidden = torch.eye(2, 5).bool()
    out, _ = infer(q, k, v, atten_mask=hidden, next_tokens=0)
    assert_same(out, attend(q, k, v, ~hidden[:, None, None]), **CLOSE)


def check_paged(layout, cache_layout, lengths, **options):
    q, k, v = inputs(queries=2, keys=12)
    expected = torch.stack(
        [
            attend(q[i], k[i, :, :n], v[i, :, :n], band(2, n, last=n - 2))
            for i, n in enumerate(lengths)
        ]
    )
    table, pools = torch.randperm(6).view(2, 3), []
    for each in (k, v):
        for i, n in enumerate(lengths):
            each[i, :, n:] = torch.nan
        pages = each.unflatten(2, (3, 4)).transpose(1, 2).flatten(0, 1)
        pools.append(LAYOUTS[cache_layout](pages[table.flatten().argsort()]))
    table[torch.arange(0, 12, 4) >= torch.tensor(lengths)[:, None]] = -1
    out, _ = infer(
        LAYOUTS[layout](q),
        *pools,
        input_layout=layout,
        block_table=table.int(),
        block_size=4,
        actual_seq_lengths=[2, 4] if layout == "TND" else None,
        actual_seq_lengths_kv=lengths,
        atten_mask=triangle(),
        sparse_mode=3,
        **options,
    )
    assert_same(out, LAYOUTS[layout](expected), **CLOSE)


@pytest.mark.parametrize("cache_layout", ["BSH", "BNSD"])
@pytest.mark.parametrize("layout", ["BSH", "BNSD", "TND"])
def test_paged_caches(layout, cache_layout):
    check_paged(layout, cache_layout, [10, 4])


@pytest.mark.full
def test_compiled():
    compiled = torch.compile(
        lambda *x, **y: npu_fused_infer_attention_score(*x, **y), fullgraph=True
    )
    for lengths in ([10, 4], [11, 5], [12, 6], [12, 6], [12, 6]):
        check_paged("TND", "BSH", lengths, function=compiled)


def test_rope_features_and_a_shared_prefix():
    q, k, v = inputs()
    out, _ = infer(q[..., :5], k[..., :5], v, query_rope=q[..., 5:], key_rope=k[..., 5:])
    assert_same(out, attend(q, k, v), **CLOSE)

    _, first_k, first_v = inputs(1)
    prefix = {"key_shared_prefix": first_k, "value_shared_prefix": first_v}
    out, _ = infer(q, k, v, actual_shared_prefix_len=[2], **prefix)
    k, v = (
        torch.cat([x[:, :, :2].repeat(2, 1, 1, 1), y], 2) for x, y in ((first_k, k), (first_v, v))
    )
    assert_same(out, attend(q, k, v), **CLOSE)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"quant_scale2": torch.ones(1)}, "quant_scale2 is not supported"),
        ({"kv_padding_size": torch.ones(1)}, "kv_padding_size is not supported"),
        ({"input_layout": "BNSD_TND"}, "no input_layout"),
        ({"num_key_value_heads": 0}, "with 4 heads"),
        ({"sparse_mode": 3}, "needs an atten_mask"),
        ({"actual_seq_lengths_kv": [5, 6]}, "at most 5"),
        ({"block_table": torch.zeros(2, 1).int()}, "block_table needs"),
        ({"query_rope": torch.ones(1)}, "given together"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises((ValueError, NotImplementedError), match=message):
        infer(*inputs(), **options)
