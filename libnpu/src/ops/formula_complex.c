/* SPDX-License-Identifier: MIT */
/*
 * The formulas on complex numbers, in the notation of formula_text.h. x and y are the parts of z.
 *
 * The elementary functions follow Annex G of the C standard: the sign of a zero picks the side of a
 * branch cut, and infinities and NaNs give the values listed there. No step overflows unless the
 * result does. sqrt, tanh and the inverse functions use the identities of Kahan's "Branch Cuts for
 * Complex Elementary Functions".
 */
#include "ops/formula_text.h"

#define PARTS  (1U << NPU_F16 | 1U << NPU_BF16 | 1U << NPU_F32 | 1U << NPU_F64)
#define HELPER 0

/* clang-format off */
const struct npu_formula_definition npu_complex_formula_table[] = {
    /* Arithmetic and logic. */
    {PARTS, "complex_neg(complex z) = -z"},
    {PARTS, "complex_conj(x, y) = complex(x, -y)"},
    {PARTS, "complex_abs(x, y) = hypot(x, y)"},
    {PARTS, "complex_angle(x, y) = atan2(y, x)"},
    {PARTS, "complex_sgn(complex z) = w = z * exp2(rescale(re(z), im(z)));"
            " z == 0 ? 0.0 : w / nonzero(abs(w))"},
    /*
     * PyTorch multiplies by alpha even if that is 1, and its gradients on branch cuts rely on the
     * zeros' signs that result. Those are kept here, without making NaN of an infinity.
     */
    {PARTS, "complex_add(complex a, complex b, complex alpha) ="
            " zeros = complex(-copysign(0, im(b)), copysign(0, re(b)));"
            " a + (is(1) ? zeros + b : is(-1) ? zeros - b : alpha * b)"},
    {PARTS, "complex_mul(a, b, c, d) = complex(a * c - b * d, a * d + b * c)"},
    /* Smith's method. Large operands are halved, so that no sum overflows. */
    {PARTS, "complex_div(a, b, c, d) = flat = abs(c) >= abs(d) || isinf(c);"
            " s = max(extent(a, b), extent(c, d)) > 1e30 ? 0.5 : 1.0;"
            " big = (flat ? c : d) * s; small = isinf(big) ? 0 : (flat ? d : c) * s;"
            " p = (flat ? a : b) * s; q = (flat ? b : a) * s; ratio = small / nonzero(big);"
            " complex(p + q * ratio, flat ? q - p * ratio : p * ratio - q) /"
            " (big + small * ratio)"},
    {PARTS, "complex_reciprocal(complex z) = 1 / z"},
    {PARTS, "complex_addcmul(complex a, complex b, complex c, complex scale) ="
            " a + (is(1) ? b : scale * b) * c"},
    {PARTS, "complex_addcdiv(complex a, complex b, complex c, complex scale) ="
            " a + (is(1) ? b : scale * b) / c"},
    {PARTS, "complex_scaled_sum(complex a, complex b, complex alpha, complex beta) ="
            " alpha * a + beta * b"},
    {PARTS, "complex_lerp(complex a, complex b, complex weight) = near = abs(weight) < 0.5;"
            " (near ? a : b) + (near ? weight : weight - 1) * (b - a)"},
    {PARTS, "complex_where(complex condition, complex a, complex b) = condition != 0 ? a : b"},
    {PARTS, "complex_nan_to_num(x, y, complex other, complex above, complex below) ="
            " complex(nan_to_num(x, re(other), re(above), re(below)),"
            " nan_to_num(y, re(other), re(above), re(below)))"},
    {PARTS, "complex_eq(a, b, c, d) = a == c && b == d"},
    {PARTS, "complex_ne(a, b, c, d) = a != c || b != d"},
    {PARTS, "complex_logical_not(complex z) = z == 0"},
    {PARTS, "complex_logical_and(complex a, complex b) = a != 0 && b != 0"},
    {PARTS, "complex_logical_or(complex a, complex b) = a != 0 || b != 0"},
    {PARTS, "complex_logical_xor(complex a, complex b) = (a != 0) != (b != 0)"},

    /* Over rows. */
    {PARTS, "complex_sum(x, y) = complex(sum(x), sum(y))"},
    {PARTS, "complex_mean(x, y) = complex(mean(x), mean(y))"},
    {PARTS, "complex_norm(complex z, complex p) = size = abs(z);"
            " is(0) ? sum(real(z != 0)) : is(1) ? sum(size) :"
            " is(2) ? sqrt(sum(square(re(z)) + square(im(z)))) :"
            " is(inf) ? max(amax(size), 0) : is(-inf) ? amin(size) : norm(size, re(p))"},

    /* Roots and logarithms. Times 2 to the rescale(), |z| neither overflows nor is subnormal. */
    {HELPER, "extent(x, y) = max(abs(x), abs(y))"},
    {HELPER, "rescale(x, y) = real(extent(x, y) > 1e30 ? -2 : extent(x, y) < 1e-30 ? 60 : 0)"},
    {PARTS, "complex_sqrt(x, y) = e = rescale(x, y); s = exp2(e);"
            " t = isinf(y) ? inf : sqrt((abs(x) * s + hypot(x * s, y * s)) / 2) * exp2(-e / 2);"
            " u = abs(y) / (isinf(y) ? 1 : 2 * nonzero(t));"
            " x >= 0 ? complex(t, copysign(u, y)) : complex(u, copysign(t, y))"},
    {PARTS, "complex_rsqrt(complex z) = 1 / sqrt(z)"},
    {HELPER, "log_abs(x, y) = e = rescale(x, y); near = extent(x, y) > 0.5 && extent(x, y) < 2;"
             " big = near ? extent(x, y) : 1; small = near ? min(abs(x), abs(y)) : 0;"
             " near ? log1p(muladd(small, small, (big - 1) * (big + 1))) / 2 :"
             " log(hypot(x * exp2(e), y * exp2(e))) - e * ln2"},
    {PARTS, "complex_log(x, y) = complex(log_abs(x, y), atan2(y, x))"},
    {PARTS, "complex_log2(complex z) = log(z) / ln2"},
    {PARTS, "complex_log10(complex z) = log(z) / 2.302585092994046"},
    {PARTS, "complex_log1p(x, y) = near = extent(x, y) < 0.5; u = near ? x : 0; v = near ? y : 0;"
            " complex(x == 0 && y == 0 ? x :"
            " near ? log1p(muladd(v, v, u * (2 + u))) / 2 : log_abs(1 + x, y), atan2(y, 1 + x))"},

    /* Exponentials. grown() is t * c * exp(x) for |t| <= 1, even where exp(x) alone overflows. */
    {HELPER, "grown(t, c, x) = far = x > (is_f64 ? 700 : 80);"
             " q = t == 0 ? 1 : exp(far ? x / 4 : x); r = far ? q : 1; t * q * c * r * r * r"},
    /* An infinity in a direction that is not known. */
    {HELPER, "is_adrift(x, y) = isinf(x) && !isfinite(y)"},
    {PARTS, "complex_exp(x, y) = angle = is_adrift(x, y) ? 0 : y;"
            " complex(grown(cos(angle), 1, x),"
            " is_adrift(x, y) && x > 0 ? nan : grown(sin(angle), 1, x))"},
    {PARTS, "complex_exp2(complex z) = exp(z * ln2)"},
    {PARTS, "complex_expm1(x, y) = w = complex_exp(x, y); near = extent(x, y) < 1;"
            " u = near ? x : 0; v = near ? y : 0;"
            " complex(near ? expm1(u) * cos(v) - 2 * square(sin(v / 2)) : re(w) - 1, im(w))"},
    {PARTS, "complex_pow(complex z, complex n) ="
            " zero = z == 0 && re(n) > 0 && extent(re(n), im(n)) < inf;"
            " is(1) ? z : is(2) ? z * z : is(3) ? z * z * z : is(-1) ? 1 / z :"
            " is(-2) ? 1 / (z * z) : is(0.5) ? sqrt(z) : is(-0.5) ? rsqrt(z) :"
            " zero ? 0.0 : exp(n * log(zero ? 1.0 : z))"},
    {PARTS, "complex_logaddexp(complex a, complex b) = rising = re(a) < re(b);"
            " high = rising ? b : a; low = rising ? a : b;"
            " high + log1p(complex_exp(-gap(re(a), re(b)), im(low) - im(high)))"},
    {PARTS, "complex_sigmoid(complex z) = left = re(z) < 0; e = exp(left ? z : -z);"
            " (left ? e : 1.0) / (1 + e)"},
    {PARTS, "complex_silu(complex z) = z * sigmoid(z)"},
    {PARTS, "complex_sigmoid_backward(complex grad, complex w) = grad * conj((1 - w) * w)"},
    {PARTS, "complex_tanh_backward(complex grad, complex w) = grad * conj(1 - w * w)"},

    /* Hyperbolic functions. From 20 on, sinh and cosh are both half of exp. */
    {HELPER, "times_cosh(t, x) = far = abs(x) > 20;"
             " t == 0 ? t : far ? grown(t, 0.5, abs(x)) : t * cosh(far ? 0 : x)"},
    {HELPER, "times_sinh(t, x) = far = abs(x) > 20;"
             " x == 0 && isnan(t) ? x : t == 0 && isnan(x) ? t :"
             " far ? grown(t, 0.5, abs(x)) * sign(x) : t * sinh(far ? 0 : x)"},
    {PARTS, "complex_sinh(x, y) ="
            " complex(times_sinh(is_adrift(x, y) ? 1 : cos(y), x), times_cosh(sin(y), x))"},
    {PARTS, "complex_cosh(x, y) ="
            " complex(times_cosh(is_adrift(x, y) ? 1 : cos(y), x), times_sinh(sin(y), x))"},
    {PARTS, "complex_tanh(x, y) = far = abs(x) > 20; t = tan(is_adrift(x, y) ? 0 : y);"
            " b = 1 + t * t; s = sinh(far ? 0 : x); d = 1 + b * s * s; e = exp(-abs(x));"
            " complex(x == 0 ? x : far ? (isnan(t) ? t : sign(x)) : b * sqrt(1 + s * s) * s / d,"
            " y == 0 ? y : far ? 4 * t / b * e * e : t / d)"},

    /* The circular functions are those, turned by a right angle. */
    {HELPER, "complex_swap(x, y) = complex(y, x)"},
    {PARTS, "complex_sin(complex z) = swap(sinh(swap(z)))"},
    {PARTS, "complex_cos(x, y) = complex_cosh(-y, x)"},
    {PARTS, "complex_tan(complex z) = swap(tanh(swap(z)))"},
    {PARTS, "complex_sinc(complex z) = angle = (z == 0 ? 1.0 : z) * pi;"
            " z == 0 ? 1.0 : sin(angle) / angle"},

    /*
     * Inverse functions. They work in the upper half plane, from the roots of 1 - z and 1 + z. Far
     * out, acosh(z) is log(2 z).
     */
    {HELPER, "is_beyond(x, y, limit) = abs(x) > limit || abs(y) > limit"},
    {HELPER, "edge_root(x, y) = is_beyond(x, y, 1e9) ? 1.0 :"
             " sqrt(is_beyond(x, y, 1e9) ? 1.0 : complex(1 + x, abs(y)))"},
    {HELPER, "arc_height(x, y) = a = edge_root(-x, y); b = edge_root(x, y);"
             " far = is_beyond(x, y, 1e9);"
             " far ? log(far ? hypot(x / 2, y / 2) : 1) + 2 * ln2 :"
             " asinh(re(a) * im(b) + im(a) * re(b))"},
    {PARTS, "complex_asin(x, y) = a = edge_root(-x, y); b = edge_root(x, y);"
            " run = is_beyond(x, y, 1e9) ? abs(y) : re(a) * re(b) + im(a) * im(b);"
            " complex(x == 0 ? x : atan2(x, run), copysign(arc_height(x, y), y))"},
    {PARTS, "complex_acos(x, y) = far = is_beyond(x, y, 1e9);"
            " angle = atan2(far ? abs(y) : re(edge_root(-x, y)), far ? x : re(edge_root(x, y)));"
            " complex(x == 0 ? pi / 2 : far ? angle : 2 * angle, -copysign(arc_height(x, y), y))"},
    {PARTS, "complex_asinh(complex z) = swap(asin(swap(z)))"},
    {PARTS, "complex_acosh(x, y) = w = complex_acos(x, y);"
            " complex(abs(im(w)), copysign(re(w), y))"},
    /* Far out it is 1 / z and a right angle. Beside a pole, y * y would underflow. */
    {PARTS, "complex_atanh(x, y) = far = is_beyond(x, y, 1e17);"
            " u = far ? 0 : abs(x); v = far ? 0 : y; pole = u == 1 && abs(v) < 1e-9;"
            " size = far ? hypot(x / 2, y / 2) : 1; w = isinf(size) ? 0 : abs(x);"
            " part = x == 0 ? 0 : far ? w / size / size / 4 :"
            " pole ? (ln2 - log(pole ? abs(v) : 1)) / 2 :"
            " log1p(4 * u / (pole ? 1 : square(1 - u) + v * v)) / 4;"
            " complex(copysign(part, x), isnan(y) || isnan(size) ? nan :"
            " far ? copysign(pi / 2, y) : atan2(2 * v, (1 - u) * (1 + u) - v * v) / 2)"},
    {PARTS, "complex_atan(complex z) = swap(atanh(swap(z)))"},

    /* exp(2 pi i m / n) for whole numbers. It is exact at each quarter of a turn. */
    {HELPER, "root_of_unity(m, n) = q = round(4 * m / n); angle = (4 * m - q * n) / n * (pi / 2);"
             " k = q - 4 * floor(q / 4); c = cos(angle); s = sin(angle);"
             " w = k == 1 || k == 3 ? complex(-s, c) : complex(c, s); k >= 2 ? -w : w"},
    {0},
};
/* clang-format on */
