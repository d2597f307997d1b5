# SPDX-License-Identifier: MIT
"""Special functions against mpmath, over far wider ranges than PyTorch's samples have."""

import functools
import itertools
import math

import mpmath
import pytest
import torch
from support import assert_same, no_synchronization
from torch import special

TINY = 1e-300


def doubles(values):
    return torch.tensor(values, dtype=torch.float64)


def spread(low, high, count=30):
    """Random, and even in the logarithm."""
    return torch.empty(count).double().uniform_(math.log(low), math.log(high)).exp().tolist()


def compare(function, reference, *columns, rtol=1e-13, atol=TINY):
    """Ordinary arguments also leave the overflow flag clear."""
    with mpmath.workdps(30):
        expected = doubles([float(reference(*row)) for row in zip(*columns, strict=True)])
    torch.npu.clear_npu_overflow_flag()
    actual = function(*(doubles(column).npu() for column in columns))
    assert_same(actual, expected, rtol=rtol, atol=atol)
    assert not torch.npu.get_npu_overflow_flag()


@pytest.mark.parametrize("order", [0, 1])
def test_bessel_functions(order):
    x = [*spread(1e-200, 1, 5), *spread(0.05, 600, 20), 1.999999, 2, 2.000001]
    k = functools.cache(functools.partial(mpmath.besselk, order))
    for name, reference in {
        "bessel_j": lambda x: mpmath.besselj(order, x),
        "bessel_y": lambda x: mpmath.bessely(order, x),
        "modified_bessel_k": k,
        "scaled_modified_bessel_k": lambda x: k(x) * mpmath.exp(x),
    }.items():
        compare(getattr(special, f"{name}{order}"), reference, x)


@pytest.mark.guest
def test_airy():
    compare(special.airy_ai, mpmath.airyai, [0, 1, *spread(1e-3, 100)], rtol=1e-12)
    compare(special.airy_ai, mpmath.airyai, [-1, *(-x for x in spread(0.1, 100))], atol=1e-13)


def test_zeta():
    s, q = [1 + each for each in spread(1e-6, 20)], spread(1e-3, 30)
    compare(special.zeta, mpmath.zeta, s, q)
    s, q = zip(*itertools.product([2, 3, 7], [-0.25, -1.75, -30.1]), strict=True)
    compare(special.zeta, mpmath.zeta, s, q)
    x = special.zeta(doubles([1e30, 2, 2.5]).npu(), doubles([1, -1e15 + 0.5, 1e300]).npu())
    assert_same(x, doubles([1, math.pi**2, 0]))


def test_incomplete_gamma_is_relatively_exact_in_both_tails():
    pairs = [
        *zip(spread(1e-12, 1), spread(1e-12, 50), strict=True),
        *zip(spread(0.1, 300), spread(0.1, 300), strict=True),
        *((a, a + (i % 9 - 4) * math.sqrt(a)) for i, a in enumerate(spread(17, 1e4, 18))),
        *itertools.product([0.5, 1, 20], [0.999999, 1, 20]),
    ]
    a, x = zip(*pairs, strict=True)
    gamma = functools.partial(mpmath.gammainc, regularized=True)
    compare(torch.igamma, lambda a, x: gamma(a, 0, x), a, x, rtol=1e-12)
    compare(torch.igammac, lambda a, x: gamma(a, x), a, x, rtol=1e-12)

    huge = doubles([1e30, 1e300]).npu()
    assert_same(huge.igamma_(huge), doubles([0.5, 0.5]))


def test_the_shorter_sums_for_float32_lose_nothing():
    a, x = (torch.tensor(spread(1e-4, 1e3, 2000), device="npu") for _ in range(2))
    x[::2] = (a + torch.randn_like(a) * a.sqrt()).abs()[::2]
    for function in (torch.igamma, torch.igammac):
        torch.testing.assert_close(
            function(a, x), function(a.double(), x.double()).float(), rtol=3e-7, atol=1e-37
        )
    for x, atol in ((a, 1e-37), (-a, 2e-8)):
        torch.testing.assert_close(
            special.airy_ai(x), special.airy_ai(x.double()).float(), rtol=3e-7, atol=atol
        )


def third_kind(n, x):
    return mpmath.chebyu(n, x) - (mpmath.chebyu(n - 1, x) if n else 0)


POLYNOMIALS = {
    "chebyshev_polynomial_t": mpmath.chebyt,
    "chebyshev_polynomial_u": mpmath.chebyu,
    "chebyshev_polynomial_v": third_kind,
    "chebyshev_polynomial_w": lambda n, x: (-1) ** n * third_kind(n, -x),
    "shifted_chebyshev_polynomial_v": lambda n, x: third_kind(n, 2 * mpmath.mpf(x) - 1),
    "hermite_polynomial_h": mpmath.hermite,
    "hermite_polynomial_he": lambda n, x: mpmath.hermite(n, x / mpmath.sqrt(2)) / 2 ** (n / 2),
    "laguerre_polynomial_l": lambda n, x: mpmath.laguerre(n, 0, x, zeroprec=200),
    "legendre_polynomial_p": mpmath.legendre,
}


@pytest.mark.parametrize("name", POLYNOMIALS)
def test_polynomials_on_both_sides_of_each_launch(name):
    function, points = getattr(special, name), [-2.3, -1, -0.7, 0.3, 1, 1.1]
    x, n = zip(*itertools.product(points, [0, 1, 2, 7, 25, 26, 49, 50, 101]), strict=True)
    compare(function, lambda x, n: POLYNOMIALS[name](n, x), x, n, rtol=1e-11, atol=1e-12)

    x = doubles(points).npu()
    for degree in (-1, 5, 6, 25, 26, 50):
        expected = function(x, torch.full_like(x, degree))
        with no_synchronization():
            actual = function(x, degree)
        assert_same(actual, expected.cpu(), rtol=0, atol=0)


def test_polynomials_are_exact_on_integers_and_keep_their_sign_in_overflow():
    x = torch.arange(-2, 3, device="npu")
    assert special.chebyshev_polynomial_t(x.double(), 3).tolist() == [-26, -1, 0, 1, 26]
    assert special.chebyshev_polynomial_u(x, 1001).tolist() == [
        -math.inf,
        -1002,
        pytest.approx(0, abs=1e-9),
        1002,
        math.inf,
    ]


def test_past_its_limits_a_function_falls_back_and_is_counted(allow_fallback):
    with pytest.warns(UserWarning, match="runs on the CPU"):
        one = special.legendre_polynomial_p(torch.ones(1, device="npu"), 2**20 + 1)
    assert one.item() == 1
    assert torch.npu.fallback_counts() == {"aten::special_legendre_polynomial_p": 1}
