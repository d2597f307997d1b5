// SPDX-License-Identifier: MIT
// Special functions that models and distributions use. They are series, evaluated in f64.
#include <ATen/native/BinaryOps.h>
#include <ATen/native/UnaryOps.h>

#include <numbers>

#include "ops/kernel.h"

namespace torch_npu::ops
{

using std::numbers::inv_sqrtpi;
using std::numbers::pi;
using std::numbers::sqrt2;

// B2, B4, ...
static constexpr double kBernoulli[] = {1. / 6,  -1. / 30,     1. / 42, -1. / 30,
                                        5. / 66, -691. / 2730, 7. / 6};

// How far a recurrence moves an argument up before an asymptotic series takes over.
static constexpr int kShift = 10;

// The terms 1, ratio(1), ratio(1) * ratio(2), ...
template <typename Ratio>
static std::vector<double> series(int terms, Ratio ratio)
{
    std::vector<double> coefficients{1};
    for (int k = 1; k < terms; k++)
        coefficients.push_back(coefficients.back() * ratio(k));
    return coefficients;
}

NPU_FORMULA(digamma, kFloats, [](Wide x) {
    Value z = select(x < 0, 1 - x, x), result = 0.0;
    for (int i = 0; i < kShift; i++, z = z + 1)
        result = result - 1 / z;
    std::vector<double> tail{0};
    for (double b : kBernoulli)
        tail.push_back(b / (2 * tail.size()));
    result = result + log(z) - 0.5 / z - polynomial(1 / (z * z), tail);
    Value fraction = select(x < 0, x - trunc(x), 0.25);
    return select(x < 0, select(fraction == 0, kNaN, result - pi / tan(pi * fraction)), result);
});

// Hurwitz's zeta function for s > 1 and q > 0, by the Euler-Maclaurin formula.
static Value zeta(Value s, Value q)
{
    Value result = 0.0;
    for (int i = 0; i < kShift; i++, q = q + 1)
        result = result + pow(q, -s);
    Value power = pow(q, -s), term = power * s / q;
    result = result + power * (q / (s - 1) + 0.5);
    double factorial = 1, k = 0;
    for (double b : kBernoulli) {
        factorial *= (k + 1) * (k + 2);
        result = muladd(term, b / factorial, result);
        term = term * (s + (k + 1)) * (s + (k + 2)) / (q * q);
        k += 2;
    }
    return result;
}

// Derivatives of digamma. For x <= 0 the reflection formula needs the same derivative of
// pi * cot(pi * x), which is a polynomial in the cotangent.
NPU_STUB(polygamma_stub, [](TensorIteratorBase &iter, int64_t order) {
    static Kernel kernel("polygamma", kFloats, [](Wide x) {
        int n = variant();
        std::vector<double> cot{0, pi};
        for (int i = 0; i < n; i++) {
            std::vector<double> next(cot.size() + 1);
            for (size_t k = 1; k < cot.size(); k++) {
                next[k - 1] -= pi * k * cot[k];
                next[k + 1] -= pi * k * cot[k];
            }
            cot = next;
        }
        double parity = n % 2 ? 1 : -1;
        Value direct = parity * std::tgamma(n + 1) * zeta(n + 1.0, select(x > 0, x, 1 - x));
        Value fraction = select(x > 0, 0.25, x - trunc(x));
        Value reflected = -parity * direct - polynomial(1 / tan(pi * fraction), cot);
        return select(x > 0, direct, select(fraction == 0, parity * kInfinity, reflected));
    });
    if (order == 0)
        return digamma_formula(iter);
    if (order >= Kernel::kVariants)
        unsupported("polygamma of so high an order");
    kernel.variant(order)(iter);
});

// The x >= 0 for which erf(x) = y and erfc(x) = rest; both are given, as either may be the exact
// one. Winitzki's estimate is good to 0.2 %, and each step of Halley's method triples the digits.
static Value inverse_erf(Value y, Value rest)
{
    Value small = y < 0.5, ends = rest == 0;
    Value l = select(small, log1p(-square(min(y, 0.5))), log(select(ends, 1, rest) * (1 + y)));
    Value t = 2 / (pi * 0.147) + l / 2;
    Value x = sqrt(max(sqrt(t * t - l / 0.147) - t, 0));
    for (int step = 0; step < (element_type() == at::kDouble ? 5 : 2); step++) {
        Value u = select(small, erf(x) - y, rest - erfc(x)) / (2 * inv_sqrtpi * exp(-x * x));
        x = x - u / (1 + x * u);
    }
    return select(ends, kInfinity, x);
}

NPU_FORMULA(erfinv, kFloats, [](Wide y) { return copysign(inverse_erf(abs(y), 1 - abs(y)), y); });
NPU_FORMULA(special_ndtri, kFloats, [](Wide p) {
    return copysign(sqrt2 * inverse_erf(abs(2 * p - 1), 2 * min(p, 1 - p)), p - 0.5);
});

// exp(x^2) * erfc(x)
static Value erfcx(Value x)
{
    Value near = min(x, 25), far = max(x, 25);
    std::vector<double> tail = series(8, [](int k) { return 0.5 - k; });
    return select(x < 25, exp(near * near) * erfc(near),
                  inv_sqrtpi / far * polynomial(square(1 / far), tail));
}

NPU_FORMULA(special_erfcx, kFloats, [](Wide x) { return erfcx(x); });
NPU_FORMULA(special_log_ndtr, kFloats, [](Wide x) {
    Value t = abs(x) / sqrt2;
    return select(x < -1, log(erfcx(t) / 2) - t * t, log1p(-erfc(max(x, -1) / sqrt2) / 2));
});

// The modified Bessel function of order 0 or 1, divided by exp(|x|).
static Value scaled_bessel_i(int order, Value x)
{
    Value near = min(abs(x), 16), far = max(abs(x), 16);
    Value power =
        polynomial(near * near / 4, series(32, [=](int k) { return 1.0 / (k * (k + order)); }));
    Value tail = polynomial(1 / far, series(18, [=](int k) {
                                return ((2 * k - 1) * (2 * k - 1) - 4 * order) / (8.0 * k);
                            }));
    Value result = select(abs(x) < 16, (order ? power * near / 2 : power) * exp(-near),
                          tail * rsqrt(2 * pi * far));
    return order ? copysign(result, x) : result;
}

template <int order>
constexpr auto bessel_i = [](Wide x) { return scaled_bessel_i(order, x) * exp(abs(x)); };

NPU_FORMULA(i0, kFloats, bessel_i<0>);
NPU_FORMULA(special_i1, kFloats, bessel_i<1>);
NPU_FORMULA(special_modified_bessel_i0, kFloats, bessel_i<0>);
NPU_FORMULA(special_modified_bessel_i1, kFloats, bessel_i<1>);
NPU_FORMULA(special_i0e, kFloats, [](Wide x) { return scaled_bessel_i(0, x); });
NPU_FORMULA(special_i1e, kFloats, [](Wide x) { return scaled_bessel_i(1, x); });

NPU_STUB(kaiser_window_stub, [](TensorIteratorBase &iter, int64_t length, double beta) {
    static Kernel kernel("kaiser_window", kFloats, [](Wide n, Wide middle, Wide beta) {
        return beta * sqrt(abs(1 - square(n / middle - 1)));
    });
    // ATen calls this stub from a factory, with no kernel of ours round it to set the device.
    const at_npu::native::OpScope scope("aten::kaiser_window", iter.device());

    kernel(iter, {(length - 1) / 2.0, beta});
    iter.output().i0_().div_(std::cyl_bessel_i(0.0, std::abs(beta)));
});

NPU_FORMULA(special_entr, kFloats, [](Value x) {
    return select(x < 0, -kInfinity, select(x == 0, 0, -x * log(select(x <= 0, 1, x))));
});

NPU_FORMULA(special_spherical_bessel_j0, kFloats, [](Value x) {
    Value safe = select(x == 0 || isinf(x), 1, x);
    return select(x == 0, 1, select(isinf(x), 0, sin(safe) / safe));
});

} // namespace torch_npu::ops
