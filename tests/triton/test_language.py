# SPDX-License-Identifier: MIT
"""The language's operations against PyTorch's CPU, with and without the optimisations."""

import math

import pytest
import torch
import triton
import triton.language as tl
from support import assert_same

INTEGERS = [torch.int8, torch.uint8, torch.int16, torch.uint16, torch.int32, torch.uint32]
INTEGERS += [torch.int64]
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
EXACT = {"atol": 0, "rtol": 0, "equal_nan": True}

both_ways = pytest.mark.parametrize("optimize", [True, False])


def empty(*shape, dtype=torch.int32):
    return torch.empty(*shape, dtype=dtype, device="npu")


@triton.jit
def load_tile(x, M: tl.constexpr, N: tl.constexpr):
    return tl.load(x + tl.arange(0, M)[:, None] * N + tl.arange(0, N)[None, :])


@triton.jit
def store_all(out, tiles, STRIDE: tl.constexpr):
    for i in tl.static_range(len(tiles)):
        flat = tiles[i].reshape(tiles[i].numel)
        tl.store(out + i * STRIDE + tl.arange(0, flat.numel), flat)


def assert_rows(out, expected, **tolerances):
    for row, (name, value) in zip(out.cpu(), expected.items(), strict=True):
        flat = value.flatten().to(out.dtype)
        torch.testing.assert_close(
            row[: len(flat)], flat, msg=lambda text, name=name: f"{name}: {text}", **tolerances
        )


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integer_arithmetic(dtype):
    @triton.jit
    def kernel(x, y, out):
        a, b = load_tile(x, 4, 16), load_tile(y, 4, 16)
        arithmetic = (a + b, a - b, a * b, a // b, a % b, tl.minimum(a, b), tl.maximum(a, b))
        bits = (a & b, a | b, a ^ b, ~a, a << (b & 7), a >> (b & 7))
        store_all(out, arithmetic + bits + (a < b, a >= b, a == b, tl.abs(a)), 64)

    limits = torch.iinfo(dtype)
    a, b = torch.randint(limits.min + 1, limits.max, (2, 64))
    b[:8], b[8:16] = a[:8], b[8:16] % 5
    b[b == 0] = 1
    expected = {
        **{name: getattr(torch, name)(a, b) for name in ("add", "sub", "mul")},
        "quotient": a.div(b, rounding_mode="trunc"),
        **{name: getattr(torch, name)(a, b) for name in ("fmod", "minimum", "maximum")},
        "and": a & b,
        "or": a | b,
        "xor": a ^ b,
        "not": ~a,
        "left": a << (b & 7),
        "right": a >> (b & 7),
        "below": a < b,
        "not below": a >= b,
        "equal": a == b,
        "abs": a.abs(),
    }
    out = empty(len(expected), 64, dtype=torch.int64)
    kernel[(1,)](a.to(dtype).npu(), b.to(dtype).npu(), out)
    assert_rows(out, {name: value.to(dtype) for name, value in expected.items()})


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_float_arithmetic(dtype):
    @triton.jit
    def kernel(x, y, out):
        a, b = load_tile(x, 4, 16), load_tile(y, 4, 16)
        extremes = (tl.minimum(a, b), tl.maximum(a, b, tl.PropagateNan.ALL))
        clamped = (tl.clamp(a, -1, 1), tl.clamp(a, -1, 1, tl.PropagateNan.ALL))
        others = (a + b, a - b, a * b, a / b, a % b, -a, tl.abs(a), a < b, a >= b, a != b)
        store_all(out, extremes + clamped + others, 64)

    special = torch.tensor([math.nan, math.inf, -math.inf, 0.0])
    a, b = (torch.randn(2, 64) * 3).to(dtype)
    a[:16], b[:16] = special.repeat(4), special.repeat_interleave(4)
    expected = {
        "min": a.fmin(b),
        "max": a.maximum(b),
        "clamp": a.nan_to_num(-1).clamp(-1, 1),
        "clamp with NaN": a.clamp(-1, 1),
        **{name: getattr(torch, name)(a, b) for name in ("add", "sub", "mul", "div", "fmod")},
        "neg": -a,
        "abs": a.abs(),
        "below": a < b,
        "not below": a >= b,
        "differs": a != b,
    }
    out = empty(len(expected), 64, dtype=dtype)
    kernel[(1,)](a.npu(), b.npu(), out)
    assert_rows(out, expected, **EXACT)


@triton.jit
def convert(x, out, ROUNDING: tl.constexpr, N: tl.constexpr):
    index = tl.arange(0, N)
    tl.store(out + index, tl.load(x + index).to(out.dtype.element_ty, ROUNDING))


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2], ids=str)
def test_float8_saturates_as_on_a_gpu(dtype):
    x = torch.cat([torch.randn(60) * 50, torch.tensor([1e6, -1e6, math.inf, math.nan])])
    narrow, wide, largest = empty(64, dtype=dtype), empty(64, dtype=x.dtype), torch.finfo(dtype).max
    convert[(1,)](x.npu(), narrow, None, 64)
    convert[(1,)](narrow, wide, None, 64)
    assert_same(wide, x.clamp(-largest, largest).to(dtype).float(), **EXACT)


def test_a_cast_can_round_towards_zero():
    x, out = torch.randn(64), empty(64, dtype=torch.bfloat16)
    convert[(1,)](x.npu(), out, "rtz", 64)
    assert_same(out, (x.view(torch.int32) & -(1 << 16)).view(torch.float32).bfloat16(), **EXACT)


def test_a_product_is_fused_into_a_sum_unless_that_is_turned_off():
    @triton.jit
    def kernel(x, out):
        a, row = load_tile(x, 8, 8), load_tile(x + 64, 1, 8)
        sums = (a * a + row, row + a * (a + 1), a * (a + 2) - row, a - row * a, a * 3 - a)
        store_all(out, sums, 64)

    def run(**options):
        out = empty(5, 64, dtype=torch.float32)
        text = kernel[(1,)](x.npu(), out, **options).asm["npuasm"]
        return out, text.count("= fma ")

    x = torch.randn(9, 8)
    a, row = x[:8], x[8:]
    sums = (a * a + row, row + a * (a + 1), a * (a + 2) - row, a - row * a, a * 3 - a)
    expected = torch.stack(sums).flatten(1)
    for options in ({"enable_fp_fusion": False}, {"npu_optimize": False}):
        out, count = run(**options)
        assert count == 0
        assert_same(out, expected, **EXACT)
    out, count = run()
    assert count == 4
    assert_same(out, expected)


@triton.jit
def chain(scale, offset, next_scale, next_offset):
    """Composes two steps of a recurrence, so the order of its arguments matters."""
    return scale * next_scale, offset * next_scale + next_offset


def recur(scales, offsets, axis):
    totals = [offsets.select(axis, 0)]
    for i in range(1, offsets.shape[axis]):
        totals.append(totals[-1] * scales.select(axis, i) + offsets.select(axis, i))
    return torch.stack(totals, axis)


@both_ways
@pytest.mark.parametrize("axis", [0, 1])
def test_reductions_and_scans(axis, optimize):
    @triton.jit
    def kernel(x, y, out, AXIS: tl.constexpr):
        a, b = load_tile(x, 8, 16), load_tile(y, 8, 16)
        folds = (tl.sum(a, AXIS), tl.max(a, AXIS), tl.argmin(a, AXIS), tl.xor_sum(a & 1, AXIS))
        sums = (tl.cumsum(a, AXIS), tl.cumsum(a, AXIS, reverse=True), tl.cumprod(b, AXIS))
        forward = tl.associative_scan((b, a), AXIS, chain)[1]
        backward = tl.associative_scan((b, a), AXIS, chain, reverse=True)[1]
        store_all(out, folds + sums + (forward, backward), 128)

    a = torch.randint(-9, 9, (8, 16), dtype=torch.int32)
    b = torch.randint_like(a, 1, 3)
    expected = {
        "sum": a.sum(axis),
        "max": a.amax(axis),
        "argmin": a.argmin(axis),
        "parity": a.sum(axis) & 1,
        "cumsum": a.cumsum(axis),
        "reverse": a.flip(axis).cumsum(axis).flip(axis),
        "cumprod": b.cumprod(axis),
        "forward": recur(b, a, axis),
        "backward": recur(b.flip(axis), a.flip(axis), axis).flip(axis),
    }
    out = empty(len(expected), 128)
    kernel[(1,)](a.npu(), b.npu(), out, axis, npu_optimize=optimize)
    assert_rows(out, expected)


@triton.jit
def gcd(a, b):
    while b != 0:
        a, b = b, a % b
    return a


@triton.jit
def classify(a, b):
    if a < b:
        return -1, b
    if a % 2 == 0:
        for i in range(b % 4):
            a += i
    return a, gcd(a, b)


@triton.jit
def swap_neighbours(a, b):
    return b, a


@both_ways
def test_functions_of_elements_may_branch_and_loop(optimize):
    @triton.jit
    def kernel(x, y, out):
        a, b = load_tile(x, 4, 8), load_tile(y, 1, 8)
        first, second = tl.map_elementwise(classify, a, b)
        swapped = tl.map_elementwise(swap_neighbours, a, pack=2)[0]
        folded, scanned = tl.reduce(a, 1, gcd), tl.associative_scan(a, 0, gcd)
        store_all(out, (first, second, swapped, folded, scanned), 32)

    a, b = torch.randint(1, 20, (4, 8), dtype=torch.int32) * 3, torch.arange(1, 33, 4).int() + 1
    raised = torch.where(a % 2 == 0, a + (b % 4) * (b % 4 - 1) // 2, a)
    expected = {
        "first": torch.where(a < b, -1, raised),
        "second": torch.where(a < b, b, raised.gcd(b)),
        "swapped": a.view(16, 2).flip(1),
        "folded": torch.tensor([math.gcd(*row) for row in a.tolist()]),
        "scanned": torch.tensor([[math.gcd(*c[: i + 1]) for c in a.T.tolist()] for i in range(4)]),
    }
    out = empty(len(expected), 32)
    kernel[(1,)](a.npu(), b.npu(), out, npu_optimize=optimize)
    assert_rows(out, expected)


@triton.jit(noinline=True)
def record(out, value):
    if value % 3 == 0:
        return 0
    tl.store(out, value)
    return value * 2


@both_ways
def test_calls_and_early_returns(optimize):
    @triton.jit
    def kernel(out, limit):
        program = tl.program_id(0)
        if program >= limit:
            return
        total = 0
        for value in range(program, 0, -2):
            total += record(out + 2 * program, value)
        tl.store(out + 2 * program + 1, total)

    out = torch.full((10, 2), -1, dtype=torch.int32, device="npu")
    kernel[(10,)](out, 8, npu_optimize=optimize)
    seen = [[value for value in range(program, 0, -2) if value % 3] for program in range(8)]
    expected = [[values[-1] if values else -1, 2 * sum(values)] for values in seen]
    assert out.tolist() == [*expected, [-1, -1], [-1, -1]]


@both_ways
def test_rearrangements(optimize):
    @triton.jit
    def kernel(x, out):
        a = load_tile(x, 4, 8)
        even, odd = tl.split(a.reshape(4, 4, 2))
        moved = (a.reshape(2, 2, 8).permute(2, 0, 1), tl.join(odd, even), tl.flip(a, 1))
        counts = tl.histogram(a.ravel(), 8, a.ravel() != 3)
        picked = (tl.sort(a), tl.topk(a, 2), tl.gather(a, a % 4, 0), counts)
        store_all(out, moved + picked + (tl.cat(odd, even, dim=1),), 32)

    a = torch.randint(0, 8, (4, 8), dtype=torch.int32)
    expected = {
        "permute": a.view(2, 2, 8).permute(2, 0, 1),
        "join": a.view(4, 4, 2).flip(2),
        "flip": a.flip(1),
        "sort": a.sort().values,
        "topk": a.topk(2).values,
        "gather": a.gather(0, a.long() % 4),
        "histogram": a[a != 3].bincount(minlength=8),
        "cat": torch.cat([a[:, 1::2], a[:, ::2]], 1),
    }
    out = empty(len(expected), 32)
    kernel[(1,)](a.npu(), out, npu_optimize=optimize)
    assert_rows(out, expected)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64, torch.float32], ids=str)
def test_atomics_count_every_element(dtype):
    @triton.jit
    def kernel(x, out, tickets):
        index = tl.program_id(0) * 16 + tl.arange(0, 16)
        value = tl.load(x + index)
        tl.atomic_add(out + tl.zeros_like(index), value, index % 5 != 0)
        tl.atomic_max(out + 1 + index % 2, value)
        tl.atomic_min(out + 3 + index % 2, value)
        tl.store(tickets + index, tl.atomic_add(out + 5 + tl.zeros_like(index), 1))

    x = torch.randint(-100, 100, (160,)).to(dtype)
    out, tickets = torch.zeros(6, dtype=dtype, device="npu"), empty(160, dtype=dtype)
    kernel[(10,)](x.npu(), out, tickets)
    pairs = x.view(-1, 2)
    total = x.view(-1, 5)[:, 1:].sum().item()
    assert out.tolist() == [total, *pairs.amax(0).tolist(), *pairs.amin(0).tolist(), 160]
    assert sorted(tickets.tolist()) == list(range(160))


def test_a_scaled_product_decodes_its_formats():
    @triton.jit
    def kernel(a, a_scales, b, b_scales, out):
        first, second = load_tile(a, 16, 32), load_tile(b, 64, 16)
        scales = load_tile(a_scales, 16, 2), load_tile(b_scales, 16, 2)
        store_all(out, (tl.dot_scaled(first, scales[0], "e2m1", second, scales[1], "e4m3"),), 0)

    a = torch.randint(0, 256, (16, 32), dtype=torch.uint8)
    b = torch.randn(64, 16).to(torch.float8_e4m3fn)
    scales = torch.randint(124, 130, (2, 16, 2), dtype=torch.uint8)
    scales[0, 3, 1] = 255
    out = empty(16, 16, dtype=torch.float32)
    kernel[(1,)](a.npu(), scales[0].npu(), b.view(torch.uint8).npu(), scales[1].npu(), out)

    e2m1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    unpacked = torch.cat([e2m1, -e2m1])[torch.stack([a & 15, a >> 4], 2).flatten(1).long()]
    factors = scales.view(torch.float8_e8m0fnu).float().repeat_interleave(32, 2)
    expected = (unpacked * factors[0]) @ (b.float() * factors[1].T)
    assert_same(out, expected, atol=1e-3, rtol=1e-5, equal_nan=True)


def philox(counter, key):
    """Philox4x32-10, from its paper."""
    for _ in range(10):
        first, second = counter[0] * 0xD2511F53, counter[2] * 0xCD9E8D57
        high = (second >> 32) ^ counter[1] ^ key[0], (first >> 32) ^ counter[3] ^ key[1]
        counter = high[0], second % 2**32, high[1], first % 2**32
        key = (key[0] + 0x9E3779B9) % 2**32, (key[1] + 0xBB67AE85) % 2**32
    return counter


@pytest.mark.guest
def test_random_bits_are_philox():
    @triton.jit
    def kernel(out, seed):
        store_all(out, tl.randint4x(seed, tl.arange(0, 64)), 64)

    # The known answer that comes with Random123.
    assert philox((0, 0, 0, 0), (0, 0)) == (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)
    out = empty(4, 64, dtype=torch.int64)
    kernel[(1,)](out, 0x1234_5678_9ABC_DEF0)
    expected = [list(philox((i, 0, 0, 0), (0x9ABC_DEF0, 0x1234_5678))) for i in range(64)]
    assert (out.cpu().T % 2**32).tolist() == expected


@triton.jit(do_not_specialize=["width", "shift"])
def overwrite_rows(memory, sums, width, shift):
    index = tl.arange(0, 64)
    inside, first, second = index < width, memory + 64 + index, memory + 256 + index
    x, weight = tl.load(first, inside, 0), tl.load(second, inside, 0)
    tl.store(first + shift, x * tl.sum(x * weight) * weight + x, inside)
    tl.store(second + shift, x * tl.sum(x) * weight + tl.load(first, inside, 0), inside)
    tl.store(first - shift, x - weight, inside)
    tl.store(sums, tl.sum(x * x) + tl.sum(weight))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("shift", [0, 1, -1, 63, 64])
@pytest.mark.parametrize("width", [64, 50])
def test_steps_that_the_engine_joins_read_what_was_loaded(width, shift, dtype):
    """The engine loads a row without a copy, and computes straight into memory."""
    expected = torch.randint(-3, 4, (400,)).to(dtype)
    memory, sums = expected.npu(), empty(1, dtype=dtype)
    overwrite_rows[(1,)](memory, sums, width, shift)

    def row(start):
        return expected[start : start + width]

    x, weight = row(64).clone(), row(256).clone()
    row(64 + shift).copy_(x * (x * weight).sum() * weight + x)
    row(256 + shift).copy_(x * x.sum() * weight + row(64))
    row(64 - shift).copy_(x - weight)
    assert_same(memory, expected, **EXACT)
    assert sums.item() == (x * x).sum() + weight.sum()


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_casts_to_integers_saturate_as_on_a_gpu(dtype):
    @triton.jit
    def kernel(x, outs):
        index = tl.arange(0, 64)
        for i in tl.static_range(len(outs)):
            tl.store(outs[i] + index, tl.load(x + index).to(outs[i].dtype.element_ty))

    def cvt(value, target):
        if target == torch.bool:
            return value != 0
        limits = torch.iinfo(target)
        wide = torch.iinfo({torch.int8: torch.int16, torch.uint8: torch.uint16}.get(target, target))
        if math.isnan(value):
            whole = 1 << wide.bits - 1 if dtype == torch.float64 or wide.bits == 64 else 0
        else:
            whole = int(min(max(value, wide.min), wide.max))
        return (whole - limits.min) % 2**limits.bits + limits.min

    powers = torch.tensor([2.0**n for n in (7, 8, 15, 16, 31, 32, 63, 64)], dtype=dtype)
    others = torch.tensor([0, 0.9, 1.5, 300, 40000, 3e9, math.inf, math.nan], dtype=dtype)
    step = torch.finfo(dtype).eps
    x = torch.cat([powers, powers * (1 - step / 2), powers * (1 + step), others])
    x = torch.cat([x, -x])
    outs = tuple(empty(64, dtype=target) for target in (*INTEGERS, torch.uint64, torch.bool))
    kernel[(1,)](x.npu(), outs)
    for out in outs:
        assert out.cpu().tolist() == [cvt(value, out.dtype) for value in x.tolist()], out.dtype
