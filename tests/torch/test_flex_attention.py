# SPDX-License-Identifier: MIT
"""Flex attention, eager and compiled, against attention written out."""

import pytest
import torch
from attention_reference import assert_same_with_gradients, attend, band, inputs, scores, weigh
from support import assert_same

pytestmark = [pytest.mark.full, pytest.mark.filterwarnings("ignore:flex_attention called without")]


@pytest.fixture
def flex():
    from torch.nn.attention import flex_attention

    torch.compiler.reset()
    return flex_attention


@pytest.fixture(params=["eager", "compiled"])
def run(request, flex, monkeypatch):
    if request.param == "eager":
        return flex.flex_attention
    monkeypatch.setattr("torch_npu._compile.flex.SCORES_AT_ONCE", 1)
    return torch.compile(flex.flex_attention, fullgraph=True)


def test_score_mod_block_mask_groups_and_logsumexp(flex, run):
    documents = torch.stack([torch.arange(40) // 15, torch.arange(40) // 25])
    on_npu = documents.npu()
    mask = flex.create_block_mask(
        lambda b, h, i, j: (i >= j) & (on_npu[b, i] == on_npu[b, j]),
        *(2, None, 40, 40, "npu"),
        BLOCK_SIZE=8,
    )
    seen = band(40, 40, last=0) & (documents[:, None, :, None] == documents[:, None, None])
    distance = torch.arange(40)[:, None] - torch.arange(40)

    def ours(q, k, v, slopes, bias):
        def score_mod(score, b, h, i, j):
            return torch.tanh(score) * 3 + slopes[h] * (i - j) + bias[i, j]

        options = {"scale": 0.5, "enable_gqa": True, "return_aux": flex.AuxRequest(lse=True)}
        out, aux = run(q, k, v, score_mod, mask, **options)
        return torch.cat([out, aux.lse[..., None]], -1)

    def written_out(q, k, v, slopes, bias):
        own = scores(q, k).tanh() * 3 + slopes[:, None, None] * distance + bias
        own = own.masked_fill(~seen, -torch.inf)
        return torch.cat([weigh(own, v), own.logsumexp(-1, keepdim=True)], -1)

    tensors = (*inputs(queries=40, keys=40), torch.randn(4) / 10, torch.randn(40, 40))
    assert_same_with_gradients(ours, written_out, tensors, atol=2e-4)


def test_changing_lengths_and_queries_that_see_nothing(flex, run):
    for n in (20, 35):
        mask = flex.create_block_mask(lambda b, h, i, j: i - 3 >= j, None, None, n, n + 1, "npu")
        assert_same_with_gradients(
            lambda *qkv, mask=mask: run(*qkv, block_mask=mask, scale=0.5, enable_gqa=True),
            lambda *qkv, n=n: attend(*qkv, band(n, n + 1, last=-3)),
            inputs(queries=n, keys=n + 1),
        )


def test_autocast(run):
    def ours(*qkv):
        with torch.autocast("npu", torch.bfloat16):
            out = run(*qkv, lambda score, b, h, i, j: score + (i - j) / 8, scale=0.5)
        assert out.dtype == torch.bfloat16
        return out.float()

    bias = (torch.arange(20)[:, None] - torch.arange(5)) / 8
    tensors = inputs(groups=4, queries=20)
    assert_same_with_gradients(
        ours, lambda *x: attend(*x, None, bias), tensors, atol=0.1, rtol=0.05
    )


def test_compiled_attention_follows_the_tables_of_the_block_mask(flex):
    counts = torch.tensor([[[1, 2]]], dtype=torch.int32).npu()
    blocks = torch.tensor([[[[1, 0, 0], [2, 0, 1]]]], dtype=torch.int32).npu()
    mask = flex.BlockMask.from_kv_blocks(counts, blocks, BLOCK_SIZE=4)
    seen = torch.tensor([[0, 1, 0], [1, 0, 1]]).kron(torch.ones(4, 4)).bool()
    compiled = torch.compile(flex.flex_attention)
    assert_same_with_gradients(
        lambda *qkv: compiled(*qkv, block_mask=mask, scale=0.5, enable_gqa=True),
        lambda *qkv: attend(*qkv, seen),
        inputs(queries=8, keys=12),
    )


def test_compiled_attention_never_holds_all_the_scores(flex, monkeypatch):
    monkeypatch.setattr("torch_npu._compile.flex.SCORES_AT_ONCE", 1 << 16)
    q = torch.randn(1, 1, 1024, 4, device="npu", requires_grad=True)
    torch.npu.reset_peak_memory_stats()
    before = torch.npu.memory_allocated()
    torch.compile(flex.flex_attention)(q, q, q).sum().backward()
    assert torch.npu.max_memory_allocated() - before < 1024 * 1024 * 4


def test_other_higher_order_operators_run_under_autocast():
    x = torch.randn(2, 2)
    with torch.autocast("npu", torch.bfloat16):
        out = torch.cond(x.npu().square().sum() > 0, torch.sin, torch.cos, (x.npu(),))
    assert_same(out, x.sin())


def test_a_model_of_transformers():
    from transformers import Gemma2Config, Gemma2ForCausalLM

    sizes = {"hidden_size": 32, "intermediate_size": 32, "head_dim": 16, "vocab_size": 50}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    model = Gemma2ForCausalLM(Gemma2Config(**sizes, **heads, num_hidden_layers=2, sliding_window=4))
    tokens, mask = torch.randint(1, 50, (2, 9)), torch.arange(9) < torch.tensor([[9], [6]])
    results = []
    for device, kind in ("cpu", "eager"), ("npu", "flex_attention"):
        model.to(device).set_attn_implementation(kind)
        logits = model(tokens.to(device), mask.to(device)).logits[:, :6]
        results.append([logits, *torch.autograd.grad(logits.square().sum(), model.parameters())])
    for expected, actual in zip(*results, strict=True):
        assert_same(actual, expected, atol=1e-4, rtol=1e-3)


def test_a_graph_can_capture_both_passes(flex):
    compiled = torch.compile(flex.flex_attention, fullgraph=True)
    mask = flex.create_block_mask(lambda b, h, i, j: i >= j, 1, None, 16, 16, "npu")
    x = torch.randn(1, 1, 16, 16, device="npu")

    def gradient():
        leaf = x.detach().requires_grad_()
        return torch.autograd.grad(compiled(leaf, x, x, block_mask=mask).square().sum(), leaf)[0]

    gradient()
    graph = torch.npu.NPUGraph()
    with torch.npu.graph(graph):
        replayed = gradient()
    x.normal_()
    graph.replay()
    assert_same(replayed, gradient().cpu())
