// SPDX-License-Identifier: MIT
// Elementwise arithmetic, comparisons and logic.
#include <ATen/Dispatch.h>
#include <ATen/native/BinaryOps.h>
#include <ATen/native/Lerp.h>
#include <ATen/native/PointwiseOps.h>
#include <ATen/native/Pow.h>
#include <ATen/native/TensorCompare.h>
#include <ATen/native/TensorFactories.h>
#include <ATen/native/UnaryOps.h>
#include <ATen/ops/view_as_real.h>

#include <numbers>

#include "ops/kernel.h"
#include "structured/add_Tensor.h"

namespace torch_npu::ops
{

#define UNARY(name, domain, op) NPU_FORMULA(name, domain, [](Value a) { return apply(op, a); })
#define BINARY(name, domain, op)                                                                   \
    NPU_FORMULA(name, domain, [](Value a, Value b) { return apply(op, a, b); })

UNARY(abs, kNumbers, NPU_OP_ABS);
UNARY(acos, kFloats, NPU_OP_ACOS);
UNARY(acosh, kFloats, NPU_OP_ACOSH);
UNARY(asin, kFloats, NPU_OP_ASIN);
UNARY(asinh, kFloats, NPU_OP_ASINH);
UNARY(atan, kFloats, NPU_OP_ATAN);
UNARY(atanh, kFloats, NPU_OP_ATANH);
UNARY(ceil, kNumbers, NPU_OP_CEIL);
UNARY(cos, kFloats, NPU_OP_COS);
UNARY(cosh, kFloats, NPU_OP_COSH);
UNARY(erf, kFloats, NPU_OP_ERF);
UNARY(erfc, kFloats, NPU_OP_ERFC);
UNARY(exp, kFloats, NPU_OP_EXP);
UNARY(exp2, kFloats, NPU_OP_EXP2);
UNARY(expm1, kFloats, NPU_OP_EXPM1);
UNARY(floor, kNumbers, NPU_OP_FLOOR);
UNARY(frac, kFloats, NPU_OP_FRAC);
UNARY(lgamma, kFloats, NPU_OP_LGAMMA);
UNARY(log, kFloats, NPU_OP_LOG);
UNARY(log10, kFloats, NPU_OP_LOG10);
UNARY(log1p, kFloats, NPU_OP_LOG1P);
UNARY(log2, kFloats, NPU_OP_LOG2);
UNARY(logical_not, kAnyType | kExact, NPU_OP_LOGICAL_NOT);
UNARY(neg, kNumbers, NPU_OP_NEG);
UNARY(reciprocal, kFloats, NPU_OP_RECIPROCAL);
UNARY(round, kNumbers, NPU_OP_ROUND);
UNARY(rsqrt, kFloats, NPU_OP_RSQRT);
UNARY(sgn, kAnyType, NPU_OP_SIGN);
UNARY(sigmoid, kFloats, NPU_OP_SIGMOID);
UNARY(sign, kAnyType, NPU_OP_SIGN);
UNARY(signbit, kAnyType, NPU_OP_SIGNBIT);
UNARY(sin, kFloats, NPU_OP_SIN);
UNARY(sinh, kFloats, NPU_OP_SINH);
UNARY(sqrt, kFloats, NPU_OP_SQRT);
UNARY(tan, kFloats, NPU_OP_TAN);
UNARY(tanh, kFloats, NPU_OP_TANH);
UNARY(trunc, kNumbers, NPU_OP_TRUNC);

BINARY(atan2, kFloats, NPU_OP_ATAN2);
BINARY(bitwise_and, kBits, NPU_OP_AND);
BINARY(bitwise_or, kBits, NPU_OP_OR);
BINARY(bitwise_xor, kBits, NPU_OP_XOR);
BINARY(copysign, kFloats, NPU_OP_COPYSIGN);
BINARY(div_floor, kNumbers | kUnrounded, NPU_OP_FLOOR_DIV);
BINARY(div_true, kFloats | kUnrounded, NPU_OP_DIV);
BINARY(div_trunc, kNumbers | kUnrounded, NPU_OP_TRUNC_DIV);
BINARY(eq, kAnyType, NPU_OP_EQ);
BINARY(fmax, kAnyType, NPU_OP_FMAX);
BINARY(fmin, kAnyType, NPU_OP_FMIN);
BINARY(fmod, kNumbers, NPU_OP_FMOD);
BINARY(gcd, kIntegers, NPU_OP_GCD);
BINARY(ge, kAnyType, NPU_OP_GE);
BINARY(gt, kAnyType, NPU_OP_GT);
BINARY(hypot, kFloats, NPU_OP_HYPOT);
BINARY(le, kAnyType, NPU_OP_LE);
BINARY(logical_and, kAnyType, NPU_OP_LOGICAL_AND);
BINARY(logical_or, kAnyType, NPU_OP_LOGICAL_OR);
BINARY(logical_xor, kAnyType, NPU_OP_LOGICAL_XOR);
BINARY(lshift, kIntegers, NPU_OP_SHL);
BINARY(lt, kAnyType, NPU_OP_LT);
BINARY(maximum, kAnyType, NPU_OP_MAX);
BINARY(minimum, kAnyType, NPU_OP_MIN);
BINARY(mul, kAnyType | kUnrounded, NPU_OP_MUL);
BINARY(ne, kAnyType, NPU_OP_NE);
BINARY(pow_tensor_tensor, kNumbers, NPU_OP_POW);
BINARY(remainder, kNumbers, NPU_OP_REMAINDER);
BINARY(rshift, kIntegers, NPU_OP_SHR);
BINARY(sigmoid_backward, kFloats, NPU_OP_SIGMOID_BACKWARD);
BINARY(tanh_backward, kFloats, NPU_OP_TANH_BACKWARD);

using std::numbers::ln2;
using std::numbers::pi;

NPU_FORMULA(conj_physical, kAnyType, [](Value x) { return x; });
NPU_FORMULA(isposinf, kFloats, [](Value x) { return x == kInfinity; });
NPU_FORMULA(isneginf, kFloats, [](Value x) { return x == -kInfinity; });
NPU_FORMULA(angle, kFloats, [](Value x) { return select(isnan(x), x, real(x < 0) * pi); });
NPU_FORMULA(clamp, kAnyType, [](Value x, Value low, Value high) { return clamp(x, low, high); });
NPU_FORMULA(clamp_scalar, kAnyType,
            [](Value x, Value low, Value high) { return clamp(x, low, high); });
NPU_FORMULA(clamp_min_scalar, kAnyType, [](Value x, Value low) { return max(x, low); });
NPU_FORMULA(clamp_max_scalar, kAnyType, [](Value x, Value high) { return min(x, high); });
NPU_FORMULA(heaviside, kAnyType,
            [](Value x, Value at_zero) { return select(x == 0, at_zero, x > 0); });
NPU_FORMULA(addcmul, kNumbers | kUnrounded,
            [](Value a, Value b, Value c, Value scale) { return muladd(scale * b, c, a); });
NPU_FORMULA(addcdiv, kFloats | kUnrounded,
            [](Value a, Value b, Value c, Value scale) { return a + scale * b / c; });

NPU_FORMULA(bitwise_not, kBits,
            [](Value x) { return element_type() == at::kBool ? !x : apply(NPU_OP_NOT, x); });

NPU_FORMULA(sinc, kFloats, [](Value x) {
    Value angle = select(x == 0, 1, x) * pi;
    return select(x == 0, 1, sin(angle) / angle);
});

NPU_FORMULA(lcm, kIntegers, [](Value a, Value b) {
    Value divisor = apply(NPU_OP_GCD, a, b);
    return abs(apply(NPU_OP_TRUNC_DIV, a, select(divisor == 0, 1, divisor)) * b);
});

// Equal infinities have no difference, and need none.
static Value gap(Value a, Value b)
{
    return abs(select(a == b, 0, a) - select(a == b, 0, b));
}
NPU_FORMULA(logaddexp, kFloats,
            [](Value a, Value b) { return max(a, b) + log1p(exp(-gap(a, b))); });
NPU_FORMULA(logaddexp2, kFloats,
            [](Value a, Value b) { return max(a, b) + log1p(exp2(-gap(a, b))) * (1 / ln2); });

// 0 times any logarithm but that of NaN is 0.
static Value vanishes(Value x, Value y)
{
    return x == 0 && !isnan(y);
}
NPU_FORMULA(xlogy, kFloats, [](Value x, Value y) { return x * log(select(vanishes(x, y), 1, y)); });
NPU_FORMULA(xlog1py, kFloats,
            [](Value x, Value y) { return x * log1p(select(vanishes(x, y), 0, y)); });

// A negative eps means none.
NPU_FORMULA(logit, kFloats, [](Value x, Value eps) {
    Value p = select(eps < 0, x, select(x < eps, eps, select(x > 1 - eps, 1 - eps, x)));
    return log(p / (1 - p));
});
NPU_FORMULA(logit_backward, kFloats, [](Value grad, Value x, Value eps) {
    Value margin = max(eps, 0);
    return select(x < margin || x > 1 - margin, select(eps < 0, kNaN, 0.0), grad / (x * (1 - x)));
});

NPU_FORMULA(frexp, kFloats | kExact, [](Wide x) -> Values {
    Value subnormal = abs(x) < std::numeric_limits<double>::min();
    Value bits = bitcast(x * select(subnormal, 0x1p64, 1.0));
    Value field = apply(NPU_OP_AND, bits, int64_t{0x7ff} << 52);
    Value exponent = apply(NPU_OP_SHR, field, 52) - 1022 - 64 * subnormal;
    Value ordinary = isfinite(x) && x != 0;
    return {select(ordinary, bitcast(bits - field + (int64_t{1022} << 52)), x),
            select(ordinary, exponent, 0)};
});

static void add(TensorIteratorBase &iter, const Scalar &alpha)
{
    static Kernel plain("add", kAnyType | kUnrounded, [](Value a, Value b) { return a + b; });
    static Kernel scaled("add", kAnyType | kUnrounded,
                         [](Value a, Value b, Value alpha) { return muladd(alpha, b, a); });

    if (alpha.isIntegral(false) && alpha.toLong() == 1)
        plain(iter);
    else
        scaled(iter, {alpha});
}
NPU_STUB(add_stub, add);

void structured::add_Tensor::impl(const Tensor &, const Tensor &, const Scalar &alpha,
                                  const Tensor &)
{
    add(*this, alpha);
}

static Kernel lerp("lerp", kFloats | kUnrounded, [](Value a, Value b, Value weight) {
    // From the nearer end, so that both ends are exact.
    Value near_a = abs(weight) < 0.5;
    return muladd(select(near_a, weight, weight - 1), b - a, select(near_a, a, b));
});
NPU_STUB(lerp_kernel_tensor_weight, [](TensorIteratorBase &iter) { lerp(iter); });
NPU_STUB(lerp_kernel_scalar_weight, [](TensorIteratorBase &iter, const Scalar &weight) {
    // The weight is a scalar here, not an input, so this has a program of its own.
    lerp.variant(1)(iter, {weight});
});

NPU_STUB(where_kernel, [](TensorIterator &iter) {
    static Kernel kernel("where", kAnyType,
                         [](Flag c, Value a, Value b) { return select(c, a, b); });
    kernel(iter, {}, iter.dtype());
});

NPU_STUB(pow_tensor_scalar_stub, [](TensorIteratorBase &iter, const Scalar &exponent) {
    static constexpr double kCheap[] = {2, 3, -1, -2, 0.5, -0.5};
    static Kernel kernel("pow", kNumbers, [](Value x, Value power) {
        const Value forms[] = {x * x,   x * x * x, 1 / x,        1 / (x * x),
                               sqrt(x), rsqrt(x),  pow(x, power)};
        return forms[variant()];
    });
    Number power(exponent);

    kernel.variant(std::ranges::find(kCheap, exponent.toDouble()) - kCheap)(iter, {power});
});

NPU_STUB(nextafter_stub, [](TensorIteratorBase &iter) {
    static Kernel kernel("nextafter", kFloats, [](Value a, Value b) {
        if (math_type(element_type()) == element_type())
            return apply(NPU_OP_NEXTAFTER, a, b);
        // A step of three quarters of the spacing, or less, rounds to the neighbour on either side.
        bool half = element_type() == at::kHalf;
        double spacing = half ? 0x1p-10 : 0x1p-7, least = half ? 0x1p-24 : 0x1p-133;
        double largest = half ? 0x1.ffcp15 : 0x1.fep127;
        Value step = max(abs(a) * (0.5625 * spacing), least);
        Value next = select(isinf(a), copysign(largest, a), a + select(b > a, step, -step));
        return select(isnan(b) || a == b, b, next);
    });
    kernel(iter);
});

NPU_STUB(round_decimals_stub, [](TensorIteratorBase &iter, int64_t decimals) {
    static Kernel kernel("round", kFloats, [](Value x, Value power) {
        return variant() ? round(x / power) * power : round(x * power) / power;
    });
    kernel.variant(decimals < 0)(iter, {std::pow(10.0, std::abs(decimals))});
});

NPU_STUB(nan_to_num_stub, [](TensorIteratorBase &iter, std::optional<double> nan,
                             std::optional<double> above, std::optional<double> below) {
    static Kernel kernel("nan_to_num", kFloats, [](Value x, Value nan, Value above, Value below) {
        return select(isnan(x), nan,
                      select(x == kInfinity, above, select(x == -kInfinity, below, x)));
    });
    engine_type(iter.dtype());
    double largest =
        AT_DISPATCH_FLOATING_TYPES_AND2(at::kHalf, at::kBFloat16, iter.dtype(), "nan_to_num", [] {
            return static_cast<double>(std::numeric_limits<scalar_t>::max());
        });
    kernel(iter, {nan.value_or(0), above.value_or(largest), below.value_or(-largest)});
});

template <bool polar>
static void make_complex(TensorIterator &iter)
{
    static Kernel kernel("complex", kFloats, [](Value a, Value b) {
        return polar ? Values{a * cos(b), a * sin(b)} : Values{a, b};
    });
    Tensor parts = at::view_as_real(iter.output());

    kernel(parts.scalar_type(), {parts.select(-1, 0), parts.select(-1, 1)},
           {iter.input(0), iter.input(1)});
}
NPU_STUB(complex_stub, make_complex<false>);
NPU_STUB(polar_stub, make_complex<true>);

} // namespace torch_npu::ops
