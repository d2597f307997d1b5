# SPDX-License-Identifier: MIT
"""Nested tensors of both layouts give the CPU's values and gradients, on the device."""

import copy
import io

import pytest
import torch
import torch.nn.functional as F
from layouts import assert_equal, compare
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

pytestmark = pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")

each_layout = pytest.mark.parametrize("layout", [torch.strided, torch.jagged], ids=str)
LENGTHS = 3, 1, 5


def sequences(*shape, lengths=LENGTHS):
    return [torch.randn(length, *shape) for length in lengths]


def nest(parts, layout=torch.strided):
    return torch.nested.as_nested_tensor(list(parts), layout=layout)


def weights(like, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(2)).to(like.device)


@each_layout
def test_creation_moving_printing_and_saving(layout):
    parts = sequences(4, lengths=(2, 0, 3))
    host = torch.nested.nested_tensor(parts, layout=layout)
    tensor = torch.nested.nested_tensor(parts, layout=layout, device="npu")
    assert_equal(tensor, host)
    assert_equal(host.to("npu", torch.float16), host.half())
    assert_equal(tensor.cpu().npu().clone(), host)
    assert_equal(tensor.to_padded_tensor(-1.0, (3, 4, 4)), host.to_padded_tensor(-1.0, (3, 4, 4)))
    assert "npu:0" in repr(tensor)

    file = io.BytesIO()
    torch.save(tensor, file)
    assert_equal(torch.load(io.BytesIO(file.getvalue()), weights_only=False), host)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (F.gelu(x), F.silu(x), x.relu(), x.abs(), -x, x * x + x, x * 2),
        lambda x: F.linear(x, weights(x, 3, 4), weights(x, 3)),
        lambda x: F.layer_norm(x, [4], weights(x, 4), weights(x, 4)),
        lambda x: x.softmax(-1),
        lambda x: x.transpose(1, 2) @ x,
        lambda x: (x.to_padded_tensor(0.5), x[2], x.unsqueeze(-1), x.clone()),
    ],
)
@each_layout
def test_operators_and_their_gradients(layout, function):
    compare(lambda *parts: function(nest(parts, layout)), *sequences(4), gradients=True)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x.sin(), x.cos(), x.tanh(), x.sgn(), x.abs().sqrt(), x / 3, x - x * 2),
        lambda x: (x.isnan(), x.isinf(), x.isposinf(), x.isneginf(), x >= 0, x == 0),
        lambda x: (x.masked_fill((x > 0).logical_not(), 2), (x > -1).all(-1)),
        lambda x: (torch.ones_like(x), torch.zeros_like(x), torch.empty_like(x).fill_(2)),
        lambda x: (x.clone().relu_().mul_(2).add_(x), torch.empty_like(x).copy_(x)),
        lambda x: (torch.cat([x, x], -1), x.narrow(0, 1, 2), x.split_with_sizes([1, 3], -1)),
        lambda x: (x.reshape(3, -1, 2, 2), x.unsqueeze(2).squeeze(2), x.values(), x.chunk(2, -1)),
        lambda x: torch.bmm(x, x.transpose(1, 2)),
        lambda x: F.embedding(nest((each[:, 0] > 0).long() for each in x), weights(x, 2, 3)),
    ],
)
def test_strided_operators(function):
    compare(lambda *parts: function(nest(parts)), *sequences(4))


@pytest.mark.guest
def test_a_strided_sum_and_its_gradient():
    compare(lambda *parts: nest(parts).sum(-1, keepdim=True), *sequences(4), gradients=True)


def test_strided_dropout_and_random_numbers():
    x = nest(torch.ones(length, 200, device="npu", requires_grad=True) for length in LENGTHS)
    dropped = F.dropout(x, 0.5)
    assert dropped.values().unique().tolist() == [0, 2]
    assert_equal(torch.autograd.grad(dropped, x, x.detach())[0], dropped.cpu())
    assert torch.randn_like(x).values().std().item() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x.sum(1), x.mean(1), x.amax(1), x.softmax(1)),
        lambda x: x + weights(x, 3, 1, 4),
        lambda x: torch.nested.narrow(
            x.to_padded_tensor(0.0), 1, 0, x.offsets().diff(), layout=torch.jagged
        ).contiguous(),
    ],
)
def test_operators_over_the_jagged_dimension(function):
    compare(lambda *parts: function(nest(parts, torch.jagged)), *sequences(4))


@pytest.mark.parametrize("dtype", [torch.bool, torch.int64, torch.bfloat16], ids=str)
def test_jagged_padding_cuts_and_keeps_the_type(dtype):
    parts = [(each * 3).to(dtype) for each in sequences(2, lengths=(4, 0, 2))]
    compare(lambda *x: nest(x, torch.jagged).to_padded_tensor(1, (3, 3, 2)), *parts)


@pytest.mark.parametrize("length", [0, 3])
def test_rows_that_padding_cuts_have_no_gradient(length):
    values = torch.ones(9, 2, device="npu", requires_grad=True)
    offsets = torch.tensor([0, 4, 4, 9], device="npu")
    jagged = torch.nested.nested_tensor_from_jagged(values, offsets)
    jagged.to_padded_tensor(0.0, (3, length, 2)).sum().backward()
    places = torch.tensor([0, 1, 2, 3, 0, 1, 2, 3, 4])
    assert torch.equal(values.grad.cpu(), (places < length).float()[:, None].expand(9, 2))


@pytest.mark.parametrize(
    "backends", [[SDPBackend.MATH], [SDPBackend.FLASH_ATTENTION, SDPBackend.MATH]]
)
@each_layout
def test_attention(layout, backends):
    def attend(*parts):
        q, k, v = (nest(parts[i : i + 3], layout).transpose(1, 2) for i in (0, 3, 6))
        if layout == torch.strided:
            q, k, v = q.contiguous(), k.contiguous(), v.contiguous()
        return F.scaled_dot_product_attention(q, k, v, scale=0.4).transpose(1, 2)

    keys = sequences(2, 6, lengths=(2, 4, 3)) + sequences(2, 6, lengths=(2, 4, 3))
    with sdpa_kernel(backends):
        compare(attend, *sequences(2, 6), *keys, gradients=True)


@pytest.mark.parametrize("backend", [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION])
def test_jagged_attention_is_fused_and_can_be_causal(backend):
    def attend(x):
        q, k, v = (each.transpose(-3, -2) for each in x.chunk(3, -1))
        return F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(-3, -2)

    def function(*parts):
        if parts[0].is_cpu:
            return nest((attend(each) for each in parts), torch.jagged)
        with sdpa_kernel(backend):
            return attend(nest(parts, torch.jagged))

    compare(function, *sequences(2, 18, lengths=(3, 0, 5)), gradients=True)


@pytest.mark.parametrize("lengths", [(3, 5, 1), (2, 0, 4)])
@pytest.mark.parametrize("activation", ["relu", "gelu"])
def test_an_encoder_in_eval_with_padding(activation, lengths):
    layer = nn.TransformerEncoderLayer(8, 2, 16, activation=activation, batch_first=True)
    encoder = nn.TransformerEncoder(layer, 2, nn.LayerNorm(8)).eval().requires_grad_(False)
    padding = torch.arange(5) >= torch.tensor(lengths).unsqueeze(1)

    def encode(x, padding):
        return copy.deepcopy(encoder).to(x.device)(x, src_key_padding_mask=padding)

    out = compare(encode, torch.randn(3, 5, 8), padding)
    # Only the path through nested tensors leaves zeros there.
    assert not out.cpu()[padding].any()


@pytest.mark.parametrize("average", [False, True])
def test_multi_head_attention_with_its_weights(average):
    module = nn.MultiheadAttention(8, 2, batch_first=True).eval().requires_grad_(False)

    def attend(*parts):
        x = nest(parts)
        return copy.deepcopy(module).to(x.device)(x, x, x, average_attn_weights=average)

    compare(attend, *sequences(8))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: F.layer_norm(x, [3, 4]), "last dimensions"),
        (lambda x: x.sum(1, keepdim=True), "over its last dimension"),
        (lambda x: x + x.cpu(), "same device"),
        (lambda x: x.cumsum(-1), "not supported on npu"),
    ],
)
def test_mistakes_are_named(function, message):
    with pytest.raises(RuntimeError, match=message):
        function(nest(sequences(4)).npu())
