# SPDX-License-Identifier: MIT
"""Ascend's operators on small integers, and its routing of tokens, against plain PyTorch."""

import itertools

import pytest
import torch
from fused_cases import by_rows, choices, grouped, on_npu, sizes
from support import assert_same, no_synchronization

import torch_npu

each_float = pytest.mark.parametrize(
    "dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str
)


def call(function, *args, **kwargs):
    return function(*on_npu(args), **on_npu(kwargs))


def integers(*shape, bits=8):
    return torch.randint(-(2 ** (bits - 1)), 2 ** (bits - 1), shape, dtype=torch.int8)


def scales(*shape):
    """Exact in every type."""
    return torch.randint(1, 16, shape) / 1024


def packed(x):
    return ((x[..., ::2] & 15) | (x[..., 1::2] << 4)).contiguous().view(torch.int32)


def int8(x):
    return x.round().clamp(-128, 127).to(torch.int8)


def dynamic(x, high=127):
    scale = x.abs().amax(-1) / high
    return int8((x / scale[..., None]).nan_to_num()), scale


@each_float
def test_quantize(dtype):
    x, scale, zero = torch.randn(3, 4, 8).to(dtype), scales(4), integers(4, bits=5)
    exact = (x.double() / scale[:, None] + zero[:, None]).round()
    for given, stored in (
        (torch.qint8, torch.int8),
        (torch.quint8, torch.uint8),
        (torch.int32, torch.int32),
    ):
        expected = exact.clamp(torch.iinfo(stored).min, torch.iinfo(stored).max).to(stored)
        assert_same(call(torch_npu.npu_quantize, x, scale, zero, given), expected)
    scale = scales(8) * 512
    result = call(torch_npu.npu_quantize, x, scale, None, torch.quint4x2, div_mode=False)
    assert_same(result, packed(int8(x * scale).clamp(-8, 7)))


def test_quantize_saturates_and_rounds_halves_to_even():
    x = torch.tensor([0.5, 1.5, -2.5, 1e20, -torch.inf])
    result = call(torch_npu.npu_quantize, x, torch.ones(1), None, torch.qint32)
    assert result.tolist() == [0, 2, -2, 2**31 - 1, -(2**31)]


@each_float
def test_dynamic_quant(dtype):
    x, smooth = torch.randn(2, 3, 16).to(dtype), scales(3, 16).to(dtype)
    x[0, 1] = 0
    wide, four_bits = x.float(), dynamic(x.float(), 7)
    of_rows = smooth.repeat_interleave(sizes(6), 0).view(x.shape)
    for options, expected in (
        ({}, dynamic(wide)),
        ({"dst_type": torch.quint4x2}, (packed(four_bits[0]), four_bits[1])),
        ({"smooth_scales": smooth[0]}, dynamic(wide * smooth[0])),
        ({"smooth_scales": smooth, "group_index": sizes(6).cumsum(0)}, dynamic(wide * of_rows)),
    ):
        actual = call(torch_npu.npu_dynamic_quant, x, **options)
        torch.testing.assert_close(actual, expected, check_device=False)
    assert call(torch_npu.npu_dynamic_quant, x[:0])[1].shape == (0, 3)


@pytest.mark.parametrize(("left", "right"), [((), ()), ((2,), ()), ((2, 1), (3,)), ((0,), ())])
def test_quant_matmul(left, right):
    a, b, scale = integers(*left, 5, 16), integers(*right, 16, 8), scales(8)
    bias, offset, tokens = integers(8).int(), integers(8).float(), scales(5) * 64
    sums = a.int() @ b.int()
    for options, expected in (
        ({"bias": bias, "offset": offset}, int8((sums + bias) * scale + offset)),
        ({"bias": bias, "output_dtype": torch.int32}, sums + bias),
        (
            {"bias": offset, "pertoken_scale": tokens, "output_dtype": torch.bfloat16},
            (sums * scale * tokens[:, None] + offset).bfloat16(),
        ),
    ):
        assert_same(call(torch_npu.npu_quant_matmul, a, b, scale, **options), expected)
    both = call(torch_npu.npu_trans_quant_param, scale, offset)
    assert_same(call(torch_npu.npu_quant_matmul, a, b, both), int8(sums * scale + offset))


def test_the_bits_of_an_int64_scale():
    result = call(torch_npu.npu_trans_quant_param, torch.tensor([-1.1]), torch.tensor([-300.0]))
    assert result.item() == 1 << 46 | 256 << 37 | 0xBF8CC000


def test_quant_matmul_in_four_bits():
    a, b, scale = integers(5, 16, bits=4), integers(16, 8, bits=4), scales(1)
    for weight in (packed(b), packed(b.T).T):
        result = call(torch_npu.npu_quant_matmul, packed(a), weight, scale, output_dtype=torch.half)
        assert_same(result, (a.int() @ b.int() * scale).half())


@each_float
def test_weight_quant_batchmatmul(dtype):
    multiply = torch_npu.npu_weight_quant_batchmatmul
    x, weight, bias = integers(5, 40, bits=3).to(dtype), integers(40, 8, bits=4), scales(8)
    scale, offset = scales(2, 8).to(dtype), integers(2, 8, bits=3).to(dtype)
    plain = (weight + offset[0].float()) * scale[0]
    expected = x.float() @ plain
    assert_same(call(multiply, x, weight, scale[0], offset[0]), expected.to(dtype))
    result = call(multiply, x, weight, scale[:1], offset[:1], bias * 1024, -bias, bias)
    assert_same(result, int8((expected + bias) * bias * 1024 - bias))

    groups = torch.arange(40) // 32
    result = call(multiply, x, packed(weight), scale, offset, antiquant_group_size=32)
    assert_same(result, (x.float() @ ((weight + offset[groups].float()) * scale[groups])).to(dtype))

    leaves = [each.npu().requires_grad_() for each in (x, scale[0], offset[0])]
    multiply(leaves[0], weight.npu(), *leaves[1:]).sum().backward()
    column = x.float().sum(0)
    grads = (
        plain.sum(1).expand(5, 40),
        column @ (weight + offset[0].float()),
        column.sum() * scale[0].float(),
    )
    for leaf, grad in zip(leaves, grads, strict=True):
        assert_same(leaf.grad, grad.to(dtype))


@pytest.mark.parametrize("packing", ["none", "rows", "columns", "strided"])
def test_weight_quant_batchmatmul_makes_no_copy_of_the_weight(packing):
    x, weight = integers(2, 1, 512, bits=3).half(), integers(512, 256, bits=4)
    scale, bias = scales(16, 256).half(), scales(256)
    stored = {
        "none": weight,
        "rows": packed(weight),
        "columns": packed(weight.T).T,
        "strided": packed(weight.T).T.contiguous(),
    }[packing]
    arguments = on_npu((x, stored, scale, None, None, None, bias, 32))
    torch.npu.reset_peak_memory_stats()
    before = torch.npu.memory_allocated()
    result = torch_npu.npu_weight_quant_batchmatmul(*arguments)
    assert torch.npu.max_memory_allocated() - before < weight.numel()
    plain = weight * scale.float().repeat_interleave(32, 0)
    assert_same(result, (x.float() @ plain + bias).half())


@each_float
@pytest.mark.parametrize("rows", [0, 1, 7])
def test_pytorchs_own_quantized_products(dtype, rows):
    x, scale = integers(rows, 128, bits=3).to(dtype), scales(16).to(dtype)
    weight = integers(16, 128)
    result = call(torch._weight_int8pack_mm, x, weight, scale)
    assert_same(result, (x.float() @ weight.float().T * scale).to(dtype))

    weight = integers(16, 128, bits=4)
    unsigned = (weight + 8).to(torch.uint8)
    terms = torch.stack([scales(4, 16), integers(4, 16, bits=3) / 64], -1).to(dtype)
    stored = call(torch._convert_weight_to_int4pack, unsigned[:, ::2] << 4 | unsigned[:, 1::2], 4)
    scale, zero = terms.float().repeat_interleave(32, 0).unbind(-1)
    result = call(torch._weight_int4pack_mm, x, stored, 32, terms)
    assert_same(result, (x.float() @ (weight.T * scale + zero)).to(dtype))
    with pytest.raises(RuntimeError, match="qScaleAndZeros"):
        call(torch._weight_int4pack_mm, x, stored, 64, terms)


def test_grouped_matmul_on_integers():
    x, weight, counts = integers(6, 16), integers(3, 16, 8, bits=4), sizes(6)
    scale, bias, tokens = scales(3, 8), integers(3, 8).int(), scales(6) * 64
    expected = torch.cat(by_rows(x.int(), weight.int(), counts, bias))
    expected = expected * scale.repeat_interleave(counts, 0) * tokens[:, None]
    options = {"scale": [scale], "bias": [bias], "per_token_scale": [tokens], "act_type": 1}
    for groups in (counts, counts.tolist()):
        result = call(grouped, [x], [weight], groups, output_dtype=torch.float16, **options)
        assert_same(result, expected.relu().half())

    for scale in (scales(3, 8), scales(3, 2, 8)):
        spread = scale.view(3, -1, 8).repeat_interleave(8 if scale.dim() == 3 else 16, 1)
        options = {"antiquant_scale": [scale], "antiquant_offset": [scale * 1024]}
        result = call(grouped, [x.float()], [packed(weight)], counts, **options)
        assert_same(
            result, torch.cat(by_rows(x.float(), (weight + spread * 1024) * spread, counts))
        )


def as_float4(x):
    """Each element's code, by a search in which the even codes come first and so win ties."""
    codes = torch.tensor([0, 2, 4, 6, 1, 3, 5, 7], dtype=torch.uint8)
    values = torch.tensor([0, 1, 2, 4, 0.5, 1.5, 3, 6])
    return codes[(x.abs()[..., None] - values).abs().argmin(-1)] + 8 * x.signbit().to(torch.uint8)


@pytest.mark.parametrize("axis", [0, -1])
@pytest.mark.parametrize(
    ("code", "dtype", "top", "largest"),
    [
        (torch_npu.float8_e4m3fn, torch.float8_e4m3fn, 8, 448),
        (torch_npu.float8_e5m2, torch.float8_e5m2, 15, 57344),
        (torch_npu.float4_e2m1fn_x2, torch.float4_e2m1fn_x2, 2, 6),
    ],
    ids=str,
)
def test_dynamic_mx_quant(code, dtype, top, largest, axis):
    sizes = torch.tensor([0, 1e-38, 1e-3, 1, 300, 1e37])[:, None]
    x = (torch.randn(6, 96) * sizes * 2.0 ** torch.randint(-12, 1, (6, 96))).bfloat16()
    x[:, 70:] = 0
    blocks = x.double().view(6, 3, 32)
    exponents = (blocks.abs().amax(2).log2().floor() - top).clamp(min=-127)
    scaled = (blocks / 2 ** exponents[..., None]).clamp(-largest, largest).flatten(1)
    scaled, x = scaled[:, :70].movedim(1, axis), x[:, :70].movedim(1, axis)
    if top == 2:
        codes = as_float4(scaled)
        expected = codes[:, ::2] + 16 * codes[:, 1::2]
    else:
        expected = scaled.to(dtype)
    pairs = torch.nn.functional.pad(exponents + 127, (0, 1)).to(torch.uint8).view(6, 2, 2)

    for given in (code, dtype):
        result, shared = call(torch_npu.npu_dynamic_mx_quant, x, axis=axis, dst_type=given)
        assert result.dtype == expected.dtype
        assert_same(result.view(torch.uint8), expected.view(torch.uint8))
        assert_same(shared, pairs.movedim(1, axis % 2))


each_float8 = pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2], ids=str)


@each_float8
def test_quantizing_to_float8_saturates(dtype):
    x, largest = torch.randn(5, 16) * 100, torch.finfo(dtype).max
    x[1], step = 0, scales(16) / 8
    result = call(torch_npu.npu_quantize, x, step, None, dtype)
    assert result.dtype == dtype
    assert_same(result.float(), (x / step).clamp(-largest, largest).to(dtype).float())

    code = getattr(torch_npu, str(dtype).removeprefix("torch."))
    result, step = call(torch_npu.npu_dynamic_quant, x, dst_type=code)
    assert_same(step, x.abs().amax(1) / largest)
    assert_same(result.float(), (x / step.cpu()[:, None]).nan_to_num().to(dtype).float())


@each_float8
def test_products_of_float8(dtype):
    x, weight = torch.randn(6, 16).to(torch.float8_e4m3fn), torch.randn(2, 16, 8).to(dtype)
    scale, tokens, as_floats = scales(2, 8), scales(6), {"output_dtype": torch.float32}
    whole = x.float() @ weight.float() * scale[:, None]

    result = call(
        torch_npu.npu_quant_matmul, x, weight[0], scale[0], pertoken_scale=tokens, **as_floats
    )
    assert_same(result, whole[0] * tokens[:, None])
    result = call(torch_npu.npu_weight_quant_batchmatmul, x.float(), weight[0], scale[0])
    assert_same(result, whole[0])
    groups = {"group_list": torch.tensor([2, 6]), "split_item": 2, "group_type": 0}
    with torch.autocast("npu"):
        (result,) = call(
            torch_npu.npu_grouped_matmul, [x], [weight], scale=[scale], **groups, **as_floats
        )
    assert_same(result, torch.cat([whole[0, :2], whole[1, 2:]]))


def test_an_mx_block_that_is_not_finite_has_the_scale_nan():
    x = torch.tensor([[1, torch.inf], [-1, torch.nan]])
    result, shared = call(torch_npu.npu_dynamic_mx_quant, x)
    assert (result.tolist(), shared.tolist()) == ([[0], [0]], [[[255, 0]], [[255, 0]]])


def routed(experts, active, capacity=None):
    """For each row of the result, its choice and its expert; None if it has none."""
    flat, rows = experts.flatten().tolist(), []
    for expert in active:
        own = [(i, expert) for i, chosen in enumerate(flat) if chosen == expert]
        rows += (own + [None] * capacity)[:capacity] if capacity else own
    return rows if capacity else rows + [None] * (len(flat) - len(rows))


@pytest.mark.parametrize("quant_mode", [-1, 0, 1])
@pytest.mark.parametrize(
    "options",
    [
        {"expert_tokens_num_type": 0, "row_idx_type": 1},
        {"expert_tokens_num_type": 1, "active_num": 9},
        {"expert_tokens_num_type": 2, "active_expert_range": [2, 6]},
        {"expert_tokens_num_type": 1, "drop_pad_mode": 1, "expert_capacity": 3},
    ],
    ids=str,
)
def test_init_routing(options, quant_mode):
    x, experts = torch.randn(7, 5), choices(7, 2, 5)
    active = range(*options.get("active_expert_range", [6]))
    scale = {-1: scales(7), 0: torch.tensor([32.0]), 1: scales(len(active), 5)}[quant_mode]
    given = {"scale": scale, "offset": None if quant_mode else scale, "quant_mode": quant_mode}
    args, given = on_npu(([x, experts], given))
    with no_synchronization():
        rows, places, tally, row_scales = torch_npu.npu_moe_init_routing_v2(
            *args, expert_num=6, expert_tokens_num_flag=True, **given, **options
        )

    slots = routed(experts, active, options.get("expert_capacity"))
    order = [each and each[0] for each in slots]
    gather = [order.index(i) if i in order else -1 for i in range(14)]
    assert places.tolist() == (order if options.get("row_idx_type") else gather)

    def row(choice, expert):
        token = x[choice // 2]
        if quant_mode == 1:
            return dynamic(token * scale[expert - active.start])
        return (token, scale[choice // 2]) if quant_mode else (int8(token * 32 + 32), scale[:0])

    zeros = [*map(torch.zeros_like, row(0, active.start))]
    expected = [row(*each) if each else zeros for each in slots[: options.get("active_num")]]
    assert rows.shape[:-1] == ((6, 3) if "drop_pad_mode" in options else (len(expected),))
    assert_same(rows.flatten(0, -2), torch.stack([each[0] for each in expected]))
    assert_same(row_scales, torch.stack([each[1] for each in expected]).flatten())

    counts = [int((experts == each).sum()) for each in active]
    pairs = [[each, count] for each, count in zip(active, counts, strict=True) if count]
    forms = [*itertools.accumulate(counts)], counts, pairs + [[0, 0]] * (6 - len(pairs))
    assert tally.tolist() == forms[options["expert_tokens_num_type"]]


X, A, B = torch.ones(2, 4), torch.ones(2, 4, dtype=torch.int8), torch.ones(4, 3, dtype=torch.int8)


@pytest.mark.parametrize(
    ("name", "args", "options", "message"),
    [
        ("quantize", (X, X[0], None, torch.half), {}, "dtype must be one of"),
        ("quantize", (X, X[0], None, torch.qint8, 0), {}, "scales must have the shape"),
        ("dynamic_quant", (X,), {"dst_type": torch.quint4x2}, "multiple of 8"),
        ("dynamic_quant", (X,), {"quant_mode": "pertensor"}, "quant_mode is not supported"),
        ("dynamic_quant", (X,), {"group_index": A[0].int()}, "needs smooth_scales"),
        ("dynamic_mx_quant", (X,), {"scale_alg": 1}, "scale_alg is not supported"),
        ("dynamic_mx_quant", (X,), {"block_size": 0}, "block_size must be"),
        ("quant_matmul", (X, B, X[0]), {}, "x1 must be int8"),
        ("quant_matmul", (A.to(torch.float8_e5m2), B, X[0]), {}, "both be integers or float8"),
        ("quant_matmul", (A, B, X[0]), {}, "scale must have the shape"),
        ("quant_matmul", (A, B, X[0, :3]), {"y_scale": X}, "y_scale is not supported"),
        ("weight_quant_batchmatmul", (X, B, X[:, :3]), {}, "antiquant_scale must have the shape"),
        ("weight_quant_batchmatmul", (X, B, X[0, :3]), {"quant_offset": X}, "needs quant_scale"),
        ("moe_init_routing_v2", (X, A.int()), {"quant_mode": 2}, "quant_mode must be one of"),
        ("moe_init_routing_v2", (X, A.int()), {"expert_tokens_num_flag": True}, "need expert_num"),
    ],
)
def test_bad_input_names_its_cause(name, args, options, message):
    with pytest.raises((ValueError, TypeError, NotImplementedError), match=message):
        call(getattr(torch_npu, f"npu_{name}"), *args, **options)
