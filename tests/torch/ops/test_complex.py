# SPDX-License-Identifier: MIT
"""What the sweep's complex64 samples leave out: other types, numbers, lazy bits and compiling."""

import math

import pytest
import torch
import torch.nn.functional as F
from compiling import assert_counts, check, fresh_compiler  # noqa: F401
from support import assert_same, no_synchronization

C64, C128 = torch.complex64, torch.complex128
ODD = [complex(math.inf, 1), complex(2, math.nan), complex(-0.0, -math.inf), complex(0.0, -0.0)]


def same(function, *inputs, **tolerances):
    actual = function(*(t.npu() for t in inputs))
    assert_same(actual, function(*(t.clone() for t in inputs)), equal_nan=True, **tolerances)


def bits(z):
    return torch.view_as_real(z.cpu().resolve_conj()).contiguous().view(torch.uint8)


@pytest.mark.parametrize("op", [torch.add, torch.sub, torch.mul, torch.div, torch.pow, torch.eq])
def test_types_and_numbers_are_promoted_as_on_the_cpu(op):
    z, whole = torch.randn(4, dtype=C64), torch.tensor([3, 1, 2, 5])
    for dtype in (torch.int8, torch.int64, torch.bfloat16, torch.float64, C128):
        same(op, z, whole.to(dtype))
        same(op, whole.to(dtype), z)
    for number in (2, -0.5, 1 - 2j, torch.tensor(3 + 1j)):
        same(lambda x, number=number: op(x, number), z)
        same(lambda x, number=number: op(x, number), whole.float())


def test_complex128_keeps_its_digits():
    z, w = torch.randn(2, 9, 9, dtype=C128)
    functions = [
        lambda z, w: (z * w).exp().log1p() / w.sqrt().asin(),
        lambda z, w: z.addmm(z.mH, w, beta=2j, alpha=0.1 - 1j),
        lambda z, w: z.cumprod(0) + w.cumsum(1) + z.prod(1) + z.norm(3, 0) + w.var(0),
        lambda z, w: z.lerp(w, 0.1 + 0.2j).addcdiv(z, w, value=0.1j),
    ]
    for function in functions:
        same(function, z, w, rtol=1e-13, atol=1e-13)


@pytest.mark.filterwarnings("ignore:ComplexHalf")
def test_complex32_computes_in_float32():
    z, w = torch.randn(2, 5, dtype=C64).chalf().npu()
    assert torch.equal(bits(z * w), bits((z.cfloat() * w.cfloat()).chalf()))


def test_the_sign_of_a_zero_picks_the_side_of_a_cut():
    z = torch.tensor([complex(-4, 0.0), complex(-4, -0.0)], device="npu")
    assert z.sqrt().tolist() == [2j, -2j]
    assert z.log().imag.tolist() == pytest.approx([math.pi, -math.pi])
    assert z.acos().imag.signbit().tolist() == [True, False]


def test_a_sum_leaves_the_other_part_of_an_infinity_alone():
    z = torch.tensor([complex(math.inf, 1)], device="npu")
    assert (1j + z).item() == complex(math.inf, 2) and (1j - z).item() == complex(-math.inf, 0)


@pytest.mark.parametrize("dtype", [C64, C128])
def test_moving_keeps_every_bit(dtype):
    def moves(z):
        order, mask = torch.tensor([2, 0, 3, 1], device=z.device), z.real > 0
        blank = torch.zeros_like(z)
        return torch.cat(
            [
                *(z[order], z.flip(0), z.roll(1), z.gather(0, order), z.take(order), z[mask]),
                *(blank.index_put((order,), z), blank.scatter(0, order, z), z.where(mask, z[0])),
                *(z.masked_fill(mask, ODD[2]), blank.masked_scatter(mask, z), z.conj()),
                F.embedding(order, z[:, None]).flatten(),
                F.pad(z[None], [2, 1], "reflect").flatten(),
                z.expand(4, 4).tril().flatten(),
            ]
        )

    z = torch.tensor(ODD, dtype=dtype)
    assert torch.equal(bits(moves(z.npu())), bits(moves(z)))


def test_results_of_another_kind_than_the_output():
    x, z = torch.randn(2, 5), torch.randn(5, dtype=C64)
    same(lambda x, z: torch.mul(x[0], x[1], out=z), x, z)
    same(lambda z: z.eq_(z.flip(0)), z)
    same(lambda x: x.sum(0, dtype=C64) + x.prod(0, dtype=C128), x)
    same(lambda z: (z * z.real.gt(0) * 1j).bool(), z)
    with pytest.raises(RuntimeError, match="can't be cast"):
        x.npu().mul_(z.npu())
    with pytest.raises(RuntimeError, match="without overflow"):
        z.npu().add(z.npu(), alpha=1e300j)


def test_a_product_writes_through_a_conjugate_bit():
    z, w = torch.randn(2, 3, 3, dtype=C64)
    same(lambda z, w: z.conj().addmm_(w.mH, w, beta=1j).conj(), z, w)
    same(lambda z, w: torch.mm(w, w.conj(), out=z.conj()).conj(), z, w)


def test_random_numbers_have_unit_variance_and_independent_parts():
    z = torch.randn(20_000, dtype=C64, device="npu")
    assert abs(z.var().item() - 1) < 0.05 and abs((z * z).mean().item()) < 0.05


def rotary(x, positions, table):
    pairs = torch.view_as_complex(x.float().unflatten(-1, (-1, 2)))
    return torch.view_as_real(pairs * table[positions][:, None]).flatten(-2).type_as(x)


def rotary_inputs(device):
    torch.manual_seed(0)
    angles = torch.outer(torch.arange(16.0), torch.rand(4)).to(device)
    x = torch.randn(2, 3, 5, 8).bfloat16().to(device).requires_grad_()
    return x, torch.tensor([0, 2, 11]).to(device), torch.polar(torch.ones_like(angles), angles)


@pytest.mark.guest
def test_rotary_embeddings_stay_on_the_device():
    ours, theirs = rotary_inputs("npu"), rotary_inputs("cpu")
    with no_synchronization():
        y = rotary(*ours)
        y.backward(ours[0])
    expected = rotary(*theirs)
    expected.backward(theirs[0])
    assert_same(y, expected)
    assert_same(ours[0].grad, theirs[0].grad)


def test_rotary_embeddings_compile_and_replay():
    check(rotary, *rotary_inputs("npu"), exact=True)
    assert_counts(graphs=2, replays=4)


def test_compiled_code_heeds_lazy_bits():
    def function(x, z):
        w = torch.fft.rfft(x).conj()
        return w.imag * 2 + z.imag, (w * z).abs() + 1, (w @ z.mH).real.sin(), (x * 2j).imag

    z = torch.randn(3, 3, dtype=C64, device="npu")
    x = torch.randn(3, 4, device="npu", requires_grad=True)
    check(function, x, z)
    z = z.conj()
    assert_same(torch.compile(lambda z: z.imag * 2 + 1)(z), z.cpu().imag * 2 + 1)
    assert_same(torch.compile(lambda x: x * 2 + 1)(z.imag), z.cpu().imag * 2 + 1)
