# SPDX-License-Identifier: MIT
"""The wide unsigned integers and float8."""

import itertools

import numpy as np
import pytest
import torch
from compiling import assert_counts, lower_directly
from support import assert_same, no_synchronization
from torch.nn import functional
from torch.nn.functional import ScalingType, SwizzleType

E4M3, E5M2 = FLOAT8 = torch.float8_e4m3fn, torch.float8_e5m2
UNSIGNED = torch.uint16, torch.uint32, torch.uint64
INTEGERS = torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, *UNSIGNED
FLOATS = torch.float16, torch.bfloat16, torch.float32, torch.float64, *FLOAT8


def assert_bits(actual, expected):
    assert actual.is_npu and actual.dtype == expected.dtype
    assert torch.equal(actual.cpu().view(torch.uint8), expected.view(torch.uint8))


def any_bits(dtype, count=1000):
    return torch.randint(256, (count * dtype.itemsize,), dtype=torch.uint8).view(dtype)


@pytest.mark.guest
@pytest.mark.parametrize("dtype", FLOAT8, ids=str)
def test_float8_casts_give_the_bits_of_the_cpu(dtype):
    codes = torch.arange(256, dtype=torch.uint8).view(dtype)
    assert_bits(codes.npu().float(), codes.float())

    # Every value, every tie, and the neighbours of both.
    upper = torch.arange(-(2**15), 2**15, dtype=torch.int32) << 16
    wide = torch.cat([upper, upper + 1, upper + 0xFFFF]).view(torch.float32)
    assert_bits(wide.npu().to(dtype), wide.to(dtype))


def test_casts_from_and_to_every_type_give_the_bits_of_the_cpu():
    for source, target in itertools.product((*INTEGERS, *FLOATS), repeat=2):
        if not {source, target} & {*UNSIGNED, *FLOAT8}:
            continue
        x = any_bits(source) if source != torch.bool else torch.rand(1000) < 0.5
        if source.is_floating_point:
            # C++ leaves open what a float outside an integer's range gives, and NaN's bits.
            x = torch.cat([x.double(), 2 ** torch.empty(1000).double().uniform_(-20, 64)])
            x = x.to(source).double()
            is_integer = target in INTEGERS[1:]
            x = x[(x >= 0) & (x < float(torch.iinfo(target).max)) if is_integer else ~x.isnan()]
            x = x.to(source)
        assert_bits(x.npu().to(target), x.to(target))


@pytest.mark.parametrize("dtype", UNSIGNED, ids=str)
def test_unsigned_arithmetic_matches_numpy(dtype):
    a, b = any_bits(dtype).numpy(), any_bits(dtype).numpy() | 1
    b[::2] = b[::2] % 50 + 1
    x, y = torch.from_numpy(a).npu(), torch.from_numpy(b).npu()
    top = torch.iinfo(dtype).max
    for actual, expected in [
        *((x + y, a + b), (x - y, a - b), (x * y, a * b), (x // y, a // b), (x % y, a % b)),
        *((x < y, a < b), (x >= y, a >= b), (x.maximum(y), np.maximum(a, b)), (x ^ y, a ^ b)),
        *((x >> 3, a >> 3), (x << 3, a << 3), (~x, ~a), (x.gcd(y), np.gcd(a, b))),
        *((x.amax(), a.max()), (x.argmin(), a.argmin()), (x.sort().values, np.sort(a))),
        (x.cummax(0).values, np.maximum.accumulate(a)),
        (x.clamp(min=top - 1), a.clip(min=top - 1)),
        (torch.full_like(x, top), np.full_like(a, top)),
    ]:
        assert actual.tolist() == expected.tolist()


@pytest.mark.parametrize("dtype", FLOAT8, ids=str)
def test_float8_arithmetic_rounds_once_from_float32(dtype):
    a, b = ((torch.randn(500) * 8).to(dtype) for _ in range(2))
    for function in (torch.add, torch.mul, torch.maximum, lambda x, y: x.where(x < y, -y)):
        assert_bits(function(a.npu(), b.npu()), function(a.float(), b.float()).to(dtype))
    assert_same(a.npu().sort().values.float(), a.float().sort().values)


@pytest.mark.parametrize("dtype", [*FLOAT8, *UNSIGNED], ids=str)
def test_casts_are_fused_by_the_compiler(dtype):
    def function(x, scale):
        narrow = (x * scale).abs().to(dtype)
        return narrow, narrow.float() / scale

    x, scale = torch.randn(4, 100), torch.tensor([37.0, 1e3, 0.1, 5])[:, None]
    torch.npu.reset_compile_counts()
    actual = lower_directly(function, x.npu(), scale.npu())
    for ours, theirs in zip(actual, function(x, scale), strict=True):
        assert_bits(ours, theirs)
    assert_counts(programs=1)


def factors(rows, depth, columns, types=FLOAT8):
    return torch.randn(rows, depth).to(types[0]), torch.randn(columns, depth).to(types[1]).T


def powers(*shape):
    return 2.0 ** torch.randint(-3, 3, shape)


@pytest.mark.guest
@pytest.mark.parametrize("by_row", [False, True])
@pytest.mark.parametrize("out_dtype", [torch.float32, torch.bfloat16, E4M3, E5M2], ids=str)
def test_scaled_mm_matches_the_cpu(out_dtype, by_row):
    scales = (powers(15, 1), powers(1, 32)) if by_row else (powers(), powers(1))
    arguments = *factors(15, 16, 32), *scales, powers(32).bfloat16(), torch.tensor(0.5)
    moved = [each.npu() for each in arguments]
    with no_synchronization():
        actual = torch._scaled_mm(*moved, out_dtype=out_dtype)
    assert actual.dtype == out_dtype
    assert_same(actual.float(), torch._scaled_mm(*arguments, out_dtype=out_dtype).float())


def in_blocks(values, scales, rows, depth):
    spread = scales.float().repeat_interleave(rows, 0).repeat_interleave(depth, 1)
    return values.double() * spread[: values.size(0), : values.size(1)]


def test_scaled_mm_in_blocks_with_short_last_ones():
    a, b = factors(130, 300, 140)
    left, right = torch.rand(130, 3), torch.rand(2, 3)
    expected = (in_blocks(a, left, 1, 128) @ in_blocks(b.T, right, 128, 128).T).float()
    a, b, left, right = a.npu(), b.npu(), left.npu(), right.npu()
    old = torch._scaled_mm(a, b, left, right.T, out_dtype=torch.float32)
    new = functional.scaled_mm(
        *(a, b, left, ScalingType.BlockWise1x128),
        *(functional.pad(right, (0, 1)).T, ScalingType.BlockWise128x128),
        output_dtype=torch.float32,
    )
    assert_same(old, expected, atol=1e-4, rtol=0)
    assert torch.equal(old, new)


def test_scaled_mm_with_swizzled_mx_scales():
    from torch.testing._internal.common_quantized import to_blocked

    a, b = factors(130, 160, 40, (E4M3, E4M3))
    left, right = powers(130, 5).to(torch.float8_e8m0fnu), powers(40, 5).to(torch.float8_e8m0fnu)
    expected = (in_blocks(a, left, 1, 32) @ in_blocks(b.T, right, 1, 32).T).float()
    a, b, left, right = a.npu(), b.npu(), to_blocked(left).npu(), to_blocked(right).npu()
    old = torch._scaled_mm(a, b, left, right, out_dtype=torch.float32)
    recipe, swizzle = ScalingType.BlockWise1x32, SwizzleType.SWIZZLE_32_4_4
    new = functional.scaled_mm(
        a, b, left, recipe, right, recipe, swizzle, swizzle, output_dtype=torch.float32
    )
    assert_same(old, expected, atol=1e-3, rtol=0)
    assert torch.equal(old, new)


def test_a_float8_linear_layer_compiles():
    def layer(x, weight):
        scales = [each.abs().amax() / 448 for each in (x, weight)]
        a, b = (x / scales[0]).to(E4M3), (weight / scales[1]).to(E4M3)
        return torch._scaled_mm(a, b.T, *scales, out_dtype=torch.float32)

    x, weight = torch.randn(8, 32), torch.randn(16, 32)
    assert_same(lower_directly(layer, x.npu(), weight.npu()), layer(x, weight))


def test_scaled_mm_of_nothing_gives_the_bias():
    a, b = (each.npu() for each in factors(2, 0, 3))
    one, bias = torch.ones((), device="npu"), torch.randn(3)
    assert_same(torch._scaled_mm(a, b, one, one, bias.npu(), None, bias.dtype), bias.expand(2, 3))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({0: torch.ones(4, 16)}, "Expected a Float8 matrix"),
        ({0: torch.ones(4, 15).to(E4M3)}, "cannot be multiplied"),
        ({2: torch.ones(3, 1)}, "Invalid scaling configuration: scale_a"),
        ({3: torch.ones(1).half()}, "Expected scales of Float"),
        ({3: torch.ones(8).to(torch.float8_e8m0fnu)}, "need 512 elements"),
        ({4: torch.ones(7)}, "Bias must be size 8"),
    ],
)
def test_scaled_mm_names_a_bad_argument(change, message):
    arguments = dict(enumerate([*factors(4, 16, 8), torch.ones(1), torch.ones(1)])) | change
    with pytest.raises((RuntimeError, ValueError), match=message):
        torch._scaled_mm(*(each.npu() for each in arguments.values()))
