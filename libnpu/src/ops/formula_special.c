/* SPDX-License-Identifier: MIT */
/* The special functions, in the notation of formula_text.h. Most are series, evaluated in f64. */
#include "ops/formula_text.h"

#define FLOATS NPU_FLOAT_TYPES
#define HELPER 0

/* clang-format off */
const struct npu_formula_definition npu_special_formula_table[] = {
    {FLOATS, "sinc(x) = angle = nonzero(x) * pi; x == 0 ? 1 : sin(angle) / angle"},
    {FLOATS, "entr(x) = x < 0 ? -inf : x == 0 ? 0 : -x * log(x <= 0 ? 1 : x)"},
    {FLOATS, "spherical_bessel_j0(x) = safe = x == 0 || isinf(x) ? 1 : x;"
             " x == 0 ? 1 : isinf(x) ? 0 : sin(safe) / safe"},
    /* PyTorch leaves these, Airy's function and zeta undefined at infinity. */
    {FLOATS, "bessel_j0(x) = isinf(x) ? nan : bessel_j0(x)"},
    {FLOATS, "bessel_j1(x) = isinf(x) ? nan : bessel_j1(x)"},
    {FLOATS, "bessel_y0(x) = isinf(x) ? nan : bessel_y0(x)"},
    {FLOATS, "bessel_y1(x) = isinf(x) ? nan : bessel_y1(x)"},
    /* B(2k), for k from 1 to 7. */
    {HELPER, "bernoulli(k) = k == 1 ? 1 / 6 : k == 2 ? -1 / 30 : k == 3 ? 1 / 42 :"
             " k == 4 ? -1 / 30 :"
             " k == 5 ? 5 / 66 : k == 6 ? -691 / 2730 : 7 / 6"},
    /* A recurrence moves the argument up by 10, where an asymptotic series takes over. */
    {HELPER, "digamma_tail(y, k) ="
             " k == 8 ? 0.0 : (digamma_tail(y, k + 1) + bernoulli(k) / (2 * k)) * y"},
    {HELPER, "digamma_from(z, k) = k == 10 ? log(z) - 0.5 / z - digamma_tail(1 / (z * z), 1) :"
             " digamma_from(z + 1, k + 1) - 1 / z"},
    {FLOATS, "digamma(f64 x) = y = digamma_from(x < 0 ? 1 - x : x, 0);"
             " part = x < 0 ? x - trunc(x) : 0.25;"
             " x < 0 ? (part == 0 ? nan : y - pi / tan(pi * part)) : y"},
    /* Hurwitz's zeta function for s > 1 and q > 0, by the Euler-Maclaurin formula. */
    {HELPER, "zeta_tail(s, y, k, factorial) = k == 7 ? bernoulli(k) / factorial :"
             " muladd(zeta_tail(s, y, k + 1, factorial * (2 * k + 1) * (2 * k + 2)),"
             " (s + (2 * k - 1)) * (s + 2 * k) * y, bernoulli(k) / factorial)"},
    /* Where s is cut off, the power is 0. */
    {HELPER, "zeta_from(s, q, k) = power = pow(q, -s); small = min(s, 400); k == 10 ?"
             " power * muladd(small / q, zeta_tail(small, 1 / q / q, 1, 2.0), q / (s - 1) + 0.5) :"
             " power + zeta_from(s, q + 1, k + 1)"},
    {FLOATS, "hurwitz_zeta(f64 s, f64 q) = q == inf ? 0 : zeta_from(s, q == inf ? 1 : q, 0)"},
    /* Below 0, the terms before the sign changes are the difference of two more such series. */
    {FLOATS, "zeta(f64 s, f64 q) = part = q - floor(q); below = q < 0 && part > 0;"
             " t = s > 1 ? s : 2; first = q > 0 ? q : below ? part : 1;"
             " before = zeta_from(t, below ? 1 - part : 1, 0) - zeta_from(t, below ? 1 - q : 1, 0);"
             " y = zeta_from(t, first, 0) + (fmod(min(t, 1e300), 2) == 1 ? -before : before);"
             " s < 1 ? nan : s == 1 || (q <= 0 && q == floor(q)) ? inf :"
             " max(s, q) == inf && q > 1 ? nan :"
             " s > 1 && (q > 0 || (below && s == floor(s))) ? y : nan"},
    /*
     * The x >= 0 for which erf(x) = y and erfc(x) = rest; both are given, as either may be the
     * exact one. Winitzki's estimate is good to 0.2 %, and each step of Halley's method triples
     * the digits.
     */
    {HELPER, "halley(x, y, rest, steps) ="
             " u = (y < 0.5 ? erf(x) - y : rest - erfc(x)) / (1.1283791670955126 * exp(-x * x));"
             " next = x - u / (1 + x * u); steps == 1 ? next : halley(next, y, rest, steps - 1)"},
    {HELPER, "inverse_erf(y, rest) ="
             " l = y < 0.5 ? log1p(-square(min(y, 0.5))) : log(nonzero(rest) * (1 + y));"
             " t = 2 / (pi * 0.147) + l / 2; guess = sqrt(max(sqrt(t * t - l / 0.147) - t, 0));"
             " rest == 0 ? inf : halley(guess, y, rest, is_f64 ? 5 : 2)"},
    {FLOATS, "erfinv(f64 y) = copysign(inverse_erf(abs(y), 1 - abs(y)), y)"},
    {FLOATS, "ndtri(f64 p) ="
             " copysign(sqrt2 * inverse_erf(abs(2 * p - 1), 2 * min(p, 1 - p)), p - 0.5)"},
    /* In each of these series, c is the coefficient of y to the k. */
    {HELPER, "erfcx_tail(y, k, c) ="
             " k == 7 ? c : muladd(erfcx_tail(y, k + 1, c * (-0.5 - k)), y, c)"},
    {FLOATS, "erfcx(f64 x) = near = min(x, 25); far = max(x, 25); x < 25 ?"
             " exp(near * near) * erfc(near) :"
             " 0.5641895835477563 / far * erfcx_tail(square(1 / far), 0, 1.0)"},
    {FLOATS, "log_ndtr(f64 x) = t = abs(x) / sqrt2;"
             " x < -1 ? log(erfcx(t) / 2) - t * t : log1p(-erfc(max(x, -1) / sqrt2) / 2)"},
    {HELPER, "bessel_series(y, n, k, c) = k == 31 ? c :"
             " muladd(bessel_series(y, n, k + 1, c / ((k + 1) * (k + 1 + n))), y, c)"},
    {HELPER, "bessel_tail(y, n, k, c) = k == 17 ? c : muladd(bessel_tail(y, n, k + 1,"
             " c * ((2 * k + 1) * (2 * k + 1) - 4 * n) / (8 * (k + 1))), y, c)"},
    /* The modified Bessel function of |x|, of the order 0 or 1, divided by exp(|x|). */
    {HELPER, "scaled_bessel(x, n) = near = min(abs(x), 16); far = max(abs(x), 16);"
             " power = bessel_series(near * near / 4, n, 0, 1.0);"
             " abs(x) < 16 ? (n ? power * near / 2 : power) * exp(-near) :"
             " bessel_tail(1 / far, n, 0, 1.0) * rsqrt(2 * pi * far)"},
    {FLOATS, "i0e(f64 x) = scaled_bessel(x, 0)"},
    {FLOATS, "i1e(f64 x) = y = scaled_bessel(x, 1); x < 0 ? -y : y"},
    {FLOATS, "i0(f64 x) = i0e(x) * exp(abs(x))"},
    {FLOATS, "i1(f64 x) = i1e(x) * exp(abs(x))"},
    {FLOATS, "modified_bessel_i0(f64 x) = i0(x)"},
    {FLOATS, "modified_bessel_i1(f64 x) = i1(x)"},
    /*
     * K of the order 0 or 1. Up to 2 it is a series in y = x^2 / 4, where l is log(x / 2) plus
     * Euler's constant, and h is a harmonic number. From 2 on, exp(x) K is an integral over s > 0,
     * with r = sqrt(s^2 + 2x): of 2 exp(-s^2) / r, or of 2 exp(-s^2) s^2 r / x. The trapezoid rule
     * takes it in steps of 5 / 16; w is exp(-s^2) at step k, and ratio leads to the next w.
     */
    {HELPER, "k_series(y, l, n, k, h) = term = h + n / (2 * k + 2) - l; k == 11 ? term :"
             " muladd(k_series(y, l, n, k + 1, h + 1 / (k + 1)), y / (k + 1) / (k + 1 + n), term)"},
    {HELPER, "k_near(x, n) = z = nonzero(min(x, 2));"
             " y = k_series(z * z / 4, log(z) - 0.11593151565841244, n, 0, 0.0);"
             " x == 0 ? inf : n ? 1 / z - z / 2 * y : y"},
    {HELPER, "k_sum(u, n, k, w, ratio) = r = sqrt(muladd(k, k, u));"
             " rest = k == 19 ? 0 : k_sum(u, n, k + 1, w * ratio, ratio * 0.8225775623986646);"
             " n ? muladd(r, w * k * k, rest) : w / r + rest"},
    {HELPER, "k_far(x, n) = u = clamp(x, 2, 1e300) * 20.48;"
             " y = k_sum(u, n, 1, 0.9069606178873836, 0.9069606178873836 * 0.8225775623986646);"
             " x == inf ? 0 : n ? y / u * 0.390625 : y + y + rsqrt(u)"},
    {FLOATS, "modified_bessel_k0(f64 x) = x < 2 ? k_near(x, 0) : k_far(x, 0) * exp(-x)"},
    {FLOATS, "modified_bessel_k1(f64 x) = x < 2 ? k_near(x, 1) : k_far(x, 1) * exp(-x)"},
    {FLOATS, "scaled_modified_bessel_k0(f64 x) ="
             " x < 2 ? k_near(x, 0) * exp(min(x, 2)) : k_far(x, 0)"},
    {FLOATS, "scaled_modified_bessel_k1(f64 x) ="
             " x < 2 ? k_near(x, 1) * exp(min(x, 2)) : k_far(x, 1)"},

    /*
     * Chebyshev's polynomials are f((n + o) t) / f(o t), where x = cos(t) and f is cos or sin. Past
     * 1 all three are hyperbolic. Below 0 they follow from their symmetry.
     */
    {HELPER, "cos_ratio(x, n, o) = t = acos(min(abs(x), 1)); u = acosh(max(abs(x), 1));"
             " abs(x) < 1 ? cos((n + o) * t) / cos(o * t) : cosh((n + o) * u) / cosh(o * u)"},
    {HELPER, "sin_ratio(x, n, o) = t = acos(min(abs(x), 1)); u = acosh(max(abs(x), 1));"
             " abs(x) == 1 ? (n + o) / o : abs(x) < 1 ? sin((n + o) * t) / nonzero(sin(o * t)) :"
             " sinh((n + o) * u) / nonzero(sinh(o * u))"},
    {HELPER, "by_parity(x, n, y) = x < 0 && fmod(n, 2) == 1 ? -y : y"},
    {HELPER, "chebyshev_t(x, n) = by_parity(x, n, cos_ratio(x, n, 0))"},
    {HELPER, "chebyshev_u(x, n) = by_parity(x, n, sin_ratio(x, n, 1))"},
    {HELPER, "chebyshev_v(x, n) ="
             " by_parity(x, n, x < 0 ? sin_ratio(x, n, 0.5) : cos_ratio(x, n, 0.5))"},
    {HELPER, "chebyshev_w(x, n) ="
             " by_parity(x, n, x < 0 ? cos_ratio(x, n, 0.5) : sin_ratio(x, n, 0.5))"},

    /*
     * Integrals by the trapezoid rule, for quadrature.c. node counts along the row, and an
     * integrand is cut off where it has fallen by exp(-depth).
     *
     * Airy's integral of exp(i (z^3 / 3 + x z)) is taken on the line z = t + i root, where it falls
     * off as a Gaussian. Below -1, Ai(x) = 2 Re(w Ai(-w x)) with w = exp(i pi / 3).
     */
    {HELPER, "airy_integral(x, node, depth) = size = min(abs(x), 1e200); far = max(size, 1);"
             " root = sqrt(far); left = x < -1; decay = left ? root * 0.8660254037844386 : root;"
             " h = sqrt(depth / decay) / row_length(); t = node * h;"
             " wave = cos(t * (t * t / 3 + (left ? 0 : min(x - 1, 0))));"
             " turn = cos(left ? pi / 3 - root * (size * (2 / 3) + t * t / 2) : 0);"
             " height = left ? 2 : exp(root * (far / 3 - clamp(x, -1, 1e200)));"
             " area = sum(exp(-decay * t * t) * wave * turn * (node == 0 ? 0.5 : 1));"
             " isinf(x) ? nan : height * area * h / pi"},
    /* exp(l) - 1 - l, given d = exp(l) - 1. */
    {HELPER, "exp_rest(l, k) = k == 8 ? 1 : muladd(exp_rest(l, k + 1), l / k, 1)"},
    {HELPER, "exp_gap(l, d) = abs(l) < 0.01 ? l * l / 2 * exp_rest(l, 3) : d - l"},
    /* x^a exp(-x) / gamma(a). For a large a, Stirling's series cancels the large terms first. */
    {HELPER, "stirling(a) = y = 1 / a / a;"
             " muladd(muladd(muladd(muladd(1 / 1188, y, -1 / 1680), y, 1 / 1260), y, -1 / 360),"
             " y, 1 / 12) / a"},
    {HELPER, "gamma_weight(a, x) = low = min(a, 20); high = max(a, 20); d = (x - high) / high;"
             " l = d < -0.5 ? log(x / high) : log1p(max(d, -0.5));"
             " a < 20 ? exp(low * log(x) - x - lgamma(low)) :"
             " sqrt(high / (2 * pi)) * exp(-high * exp_gap(l, d) - stirling(high))"},
    /* lgamma(1 + a), corrected for the rounding of the sum. */
    {HELPER, "lgamma1p(a) = b = 1 + a; a * (b == 1 ? -0.5772156649015329 :"
             " lgamma(b) / nonzero(b - 1))"},
    /*
     * The integral of t^(a - 1) exp(-t) over the side of x that lacks the peak, with t = x exp(l) =
     * x (1 + d). Below 1, it is that of t^(a - 1) expm1(-t) up to x, as the rest is known. The
     * distance u from x is exp(v - exp(-v)), so that both ends fall off doubly exponentially.
     */
    {HELPER, "gamma_side(a, x, node, depth, upper) = small = x < 1; down = small || x < a;"
             " h = (2 * log(depth) + 0.2) / row_length(); v = node * h - log(depth); e = exp(-v);"
             " u = exp(v - e) / (small ? a + 1 : max(abs(x - a), sqrt(x)));"
             " l = down ? -u : log1p(u); d = down ? expm1(-u) : u;"
             " f = exp(small ? a * l : (a - x - !down) * l - x * exp_gap(l, d));"
             " area = h * sum(f * (small ? expm1(-x * (1 + d)) : 1) * u * (1 + e));"
             " side = gamma_weight(a, max(x, 1)) * area;"
             " g = small ? a * log(x) - lgamma1p(a) : 0;"
             " small ? (upper ? -expm1(g) - exp(g) * a * area : exp(g) * (1 + a * area)) :"
             " down == upper ? 1 - side : side"},
    {HELPER, "gamma_integral(a, x, node, depth, upper) ="
             " usual = min(a, x) > 0 && max(a, x) < inf;"
             " p = a < 0 || x < 0 || a == x ? nan : x == 0 || a == inf ? 0 :"
             " x == inf || x > a ? 1 : nan;"
             " usual ? gamma_side(usual ? a : 1, usual ? x : 1, node, depth, upper) :"
             " upper ? 1 - p : p"},
    {HELPER, "lower_gamma_integral(a, x, node, depth) = gamma_integral(a, x, node, depth, 0)"},
    {HELPER, "upper_gamma_integral(a, x, node, depth) = gamma_integral(a, x, node, depth, 1)"},
    {0},
};
/* clang-format on */
