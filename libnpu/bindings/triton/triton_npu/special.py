# SPDX-License-Identifier: MIT
"""The special functions of libdevice that the engine lacks. Each takes and gives f64."""

import math

from triton_npu.terms import Term

_ROOT_PI = math.sqrt(math.pi)


def erfcx(x: Term) -> Term:
    """Far out, where the two factors leave the range, it is Laplace's continued fraction."""
    fraction = x
    for k in range(10, 0, -1):
        fraction = x + k / 2 / fraction
    return ((x * x)("exp") * x("erfc")).unless(x > 10, 1 / _ROOT_PI / fraction)


def _solve_erfc(logarithm: Term, guess: Term) -> Term:
    """The x >= 0 with that log(erfc(x)), by Newton's method, for which the curve is concave."""
    x = guess
    for _ in range(5):
        scaled = erfcx(x)
        reached = (scaled("log") - x * x).unless(x < 0.5, (-x("erf"))("log1p"))
        x = x + (reached - logarithm) * scaled * (_ROOT_PI / 2)
    return x.unless(logarithm.equals(-math.inf), math.inf)


def _invert(logarithm: Term, y: Term) -> Term:
    """For y = erf(x) and log(1 - y). The guess is Polya's, which is within 12 %."""
    return _solve_erfc(logarithm, ((logarithm + y("log1p")) * (-math.pi / 4))("max", 0)("sqrt"))


def erfinv(y: Term) -> Term:
    return _invert((-abs(y))("log1p"), abs(y))("copysign", y)


def erfcinv(rest: Term) -> Term:
    return _invert(rest("min", 2 - rest)("log"), abs(1 - rest))("copysign", 1 - rest)


def bessel_i(order: int, x: Term) -> Term:
    """The power series up to 20, and Hankel's asymptotic one from there on."""
    size = abs(x)
    square, power = size * size / 4, x.like(1)
    for k in range(36, 0, -1):
        power = (power * square)("fma", 1 / (k * (k + order)), 1)
    inverse, tail = 1 / size, x.like(1)
    for k in range(20, 0, -1):
        tail = (tail * inverse)("fma", ((2 * k - 1) ** 2 - 4 * order) / (8 * k), 1)

    half = (size / 2)("exp")
    far = (half * tail * (2 * math.pi * size)("rsqrt") * half).unless(size > 1000, math.inf)
    result = (power * size / 2 if order else power).unless(size > 20, far)
    return result("copysign", x) if order else result


def sinpi(x: Term) -> Term:
    turn = x - 2 * (x / 2)("rint")
    near = abs(turn)("min", 1 - abs(turn))
    return (near * math.pi)("sin")("copysign", turn.unless(near.equals(0), x))


def cospi(x: Term) -> Term:
    return ((0.5 - abs(x - 2 * (x / 2)("rint"))) * math.pi)("sin")
