/* SPDX-License-Identifier: MIT */
/* The formulas on real numbers, but for the special functions, in the notation of formula_text.h.
 */
#include "ops/formula_text.h"

#define BOOLS    (1U << NPU_BOOL)
#define INTEGERS (NPU_TYPE_RANGE(NPU_U8, NPU_I64) | NPU_TYPE_RANGE(NPU_U16, NPU_U64))
#define FLOATS   NPU_FLOAT_TYPES
#define SINGLE   (1U << NPU_F32)
#define BITS     (BOOLS | INTEGERS)
#define NUMBERS  (INTEGERS | FLOATS)
#define ANY      (BOOLS | NUMBERS)
#define HELPER   0

/* clang-format off */
const struct npu_formula_definition npu_formula_table[] = {
    /* Operations and reductions of npu/program.h, as they are. */
    {NUMBERS, "abs(x)"},      {NUMBERS, "neg(x)"},       {NUMBERS, "relu(x)"},
    {NUMBERS, "ceil(x)"},     {NUMBERS, "floor(x)"},     {NUMBERS, "round(x)"},
    {NUMBERS, "trunc(x)"},    {FLOATS, "frac(x)"},       {ANY, "sign(x)"},
    {FLOATS, "sqrt(x)"},      {FLOATS, "rsqrt(x)"},      {FLOATS, "reciprocal(x)"},
    {FLOATS, "exp(x)"},       {FLOATS, "exp2(x)"},       {FLOATS, "expm1(x)"},
    {FLOATS, "log(x)"},       {FLOATS, "log2(x)"},       {FLOATS, "log10(x)"},
    {FLOATS, "log1p(x)"},     {FLOATS, "erf(x)"},        {FLOATS, "erfc(x)"},
    {FLOATS, "sin(x)"},       {FLOATS, "cos(x)"},        {FLOATS, "tan(x)"},
    {FLOATS, "asin(x)"},      {FLOATS, "acos(x)"},       {FLOATS, "atan(x)"},
    {FLOATS, "sinh(x)"},      {FLOATS, "cosh(x)"},       {FLOATS, "tanh(x)"},
    {FLOATS, "asinh(x)"},     {FLOATS, "acosh(x)"},      {FLOATS, "atanh(x)"},
    {FLOATS, "lgamma(x)"},    {FLOATS, "sigmoid(x)"},    {FLOATS, "silu(x)"},
    {FLOATS, "gelu(x)"},      {FLOATS, "gelu_tanh(x)"},  {ANY, "signbit(x)"},
    {ANY, "isnan(x)"},        {ANY, "isinf(x)"},         {ANY, "logical_not(x)"},
    {ANY, "eq(a, b)"},        {ANY, "ne(a, b)"},         {ANY, "logical_and(a, b)"},
    {ANY, "lt(a, b)"},        {ANY, "le(a, b)"},         {ANY, "logical_or(a, b)"},
    {ANY, "gt(a, b)"},        {ANY, "ge(a, b)"},         {ANY, "logical_xor(a, b)"},
    {ANY, "fmin(a, b)"},      {ANY, "fmax(a, b)"},       {ANY, "mul(a, wide b)"},
    {NUMBERS, "fmod(a, b)"},  {INTEGERS, "gcd(a, b)"},   {NUMBERS, "remainder(a, b)"},
    {FLOATS, "atan2(a, b)"},  {FLOATS, "hypot(a, b)"},   {FLOATS, "copysign(a, b)"},
    {FLOATS, "div(a, wide b)"},
    {NUMBERS, "trunc_div(a, wide b)"},     {NUMBERS, "floor_div(a, wide b)"},
    {FLOATS, "sigmoid_backward(grad, y)"}, {FLOATS, "tanh_backward(grad, y)"},
    {FLOATS, "silu_backward(grad, x)"},    {FLOATS, "gelu_backward(grad, x)"},
    {FLOATS, "gelu_tanh_backward(grad, x)"},
    {ANY, "sum(x)"},          {ANY, "prod(x)"},          {FLOATS, "mean(x)"},
    {ANY, "amin(x)"},         {ANY, "amax(x)"},          {FLOATS, "logsumexp(x)"},
    {ANY, "any(bool x)"},     {ANY, "all(bool x)"},
    {NUMBERS, "argmin(x)"},   {NUMBERS, "argmax(x)"},

    /* Arithmetic and logic. */
    {ANY, "identity(narrow x) = x"},
    {INTEGERS, "arange(position, start, step) = muladd(position, step, start)"},
    {ANY, "where(bool condition, narrow a, narrow b) = condition ? a : b"},
    {ANY, "add(a, b, narrow alpha) = is(1) ? a + b :"
          " is(-1) && !is_bool ? a - b : muladd(alpha, b, a)"},
    {NUMBERS, "addcmul(a, b, c, scale) = is(1) ? muladd(b, c, a) : muladd(scale * b, c, a)"},
    {FLOATS, "addcdiv(a, b, c, scale) = a + scale * b / c"},
    /* From the nearer end, so that both ends are exact. */
    {FLOATS, "lerp(a, b, weight) = near = abs(weight) < 0.5;"
             " muladd(near ? weight : weight - 1, b - a, near ? a : b)"},
    {NUMBERS, "pow(x, narrow n) = is(1) ? x : is(2) ? x * x : is(3) ? x * x * x :"
              " !is_float ? pow(x, n) : is(-1) ? 1 / x : is(-2) ? 1 / (x * x) :"
              " is(0.5) ? sqrt(x) : is(-0.5) ? rsqrt(x) : pow(x, n)"},
    /* Of two zeros, min() and max() give the second. A bound leaves a zero's sign as it is. */
    {ANY, "minimum(a, narrow b) = min(b, a)"},
    {ANY, "maximum(a, narrow b) = max(b, a)"},
    {ANY, "clamp(x, narrow low, narrow high) = minimum(maximum(x, low), high)"},
    {HELPER, "min_of_max(x, low, high) = min(max(x, low), high)"},
    {ANY, "sgn(x) = sign(x)"},
    {ANY, "heaviside(x, at_zero) = x == 0 ? at_zero : x > 0"},
    {FLOATS, "isposinf(x) = x == inf"},
    {FLOATS, "isneginf(x) = x == -inf"},
    {FLOATS, "angle(x) = isnan(x) ? x : real(x < 0) * pi"},
    {ANY, "conj(x) = x"},
    {FLOATS, "cartesian(x, y) = x, y"},
    {FLOATS, "polar(size, angle) = size * cos(angle), size * sin(angle)"},
    {FLOATS, "nan_to_num(x, narrow other, narrow above, narrow below) ="
             " isnan(x) ? other : x == inf ? above : x == -inf ? below : x"},
    {FLOATS, "round_fraction(x, power) = round(x * power) / power"},
    {FLOATS, "round_whole(x, power) = round(x / power) * power"},
    {BITS, "bitwise_and(a, b) = and(a, b)"},
    {BITS, "bitwise_or(a, b) = or(a, b)"},
    {BITS, "bitwise_xor(a, b) = xor(a, b)"},
    {BITS, "bitwise_not(x) = is_bool ? !x : not(x)"},
    {INTEGERS, "bitwise_left_shift(a, b) = shl(a, b)"},
    {INTEGERS, "bitwise_right_shift(a, b) = shr(a, b)"},
    {INTEGERS, "lcm(a, b) = d = gcd(a, b); abs(trunc_div(a, d == 0 ? 1 : d) * b)"},
    /* Among halves, a step of three quarters of the spacing, or less, rounds to the neighbour. */
    {FLOATS, "nextafter(a, b) = step = max(abs(a) * (0.5625 * epsilon), least);"
             " !is_half ? nextafter(a, b) : isnan(b) || a == b ? b :"
             " isinf(a) ? copysign(largest, a) :"
             " copysign(a + (b > a ? step : -step), a == 0 ? b : a)"},
    {FLOATS, "frexp(f64 x) = subnormal = abs(x) < 2.2250738585072014e-308;"
             " bits = bitcast(x * (subnormal ? 18446744073709551616.0 : 1.0));"
             " field = and(bits, 2047 * 4503599627370496); ordinary = isfinite(x) && x != 0;"
             " ordinary ? bitcast(bits - field + 1022 * 4503599627370496) : x,"
             " ordinary ? shr(field, 52) - 1022 - 64 * subnormal : 0"},
    /* Equal infinities have no difference, and need none. */
    {HELPER, "gap(a, b) = abs((a == b ? 0 : a) - (a == b ? 0 : b))"},
    {FLOATS, "logaddexp(a, b) = max(a, b) + log1p(exp(-gap(a, b)))"},
    {FLOATS, "logaddexp2(a, b) = max(a, b) + log1p(exp2(-gap(a, b))) * (1 / ln2)"},
    /* 0 times any logarithm but that of NaN is 0. */
    {FLOATS, "xlogy(x, y) = zero = x == 0 && !isnan(y); zero ? 0 : x * log(zero ? 1 : y)"},
    {FLOATS, "xlog1py(x, y) = zero = x == 0 && !isnan(y); zero ? 0 : x * log1p(zero ? 0 : y)"},

    /* Activations. */
    {HELPER, "log1pexp(x) = max(x, 0) + log1p(exp(-abs(x)))"},
    {NUMBERS, "threshold(x, above, limit, narrow below) = x <= limit ? below : above"},
    {FLOATS, "hardtanh_backward(grad, x, low, high) = x > low && x < high ? grad : 0"},
    {FLOATS, "hardsigmoid(x) = clamp(x + 3, 0, 6) / 6"},
    {FLOATS, "hardsigmoid_backward(grad, x) = abs(x) < 3 ? grad / 6 : 0"},
    {FLOATS, "hardswish(x) = x * clamp(x + 3, 0, 6) / 6"},
    {FLOATS, "hardswish_backward(grad, x) = x <= -3 ? 0 : x >= 3 ? grad : grad * (x / 3 + 0.5)"},
    {FLOATS, "hardshrink(x, narrow radius) = abs(x) <= radius ? 0 : x"},
    {FLOATS, "softshrink(x, narrow radius) = abs(x) <= radius ? 0 : x - copysign(radius, x)"},
    {FLOATS, "shrink_backward(grad, x, narrow radius) = abs(x) > radius ? grad : 0"},
    {FLOATS, "leaky_relu(x, slope) = x > 0 ? x : x * slope"},
    {FLOATS, "leaky_relu_backward(x, grad, slope) = x > 0 ? grad : grad * slope"},
    {FLOATS, "prelu_backward(x, slope, grad) ="
             " leaky_relu_backward(x, grad, slope), x > 0 ? 0 : grad * x"},
    {FLOATS, "elu(x, alpha, scale, input_scale) ="
             " scale * (x >= 0 ? x : alpha * expm1(min(x, 0) * input_scale))"},
    {FLOATS, "elu_backward(grad, x, alpha, scale, input_scale, bool is_result) ="
             " curve = is_result ? x + alpha * scale :"
             " alpha * scale * exp(min(x, 0) * input_scale);"
             " grad * (x > 0 ? scale : input_scale * curve)"},
    {FLOATS, "softplus(x, beta, limit) = x * beta > limit ? x : log1pexp(x * beta) / beta"},
    {FLOATS, "softplus_backward(grad, x, beta, limit) ="
             " x * beta > limit ? grad : grad * sigmoid(x * beta)"},
    {FLOATS, "mish(x) = x * tanh(log1pexp(x))"},
    {FLOATS, "mish_backward(grad, x) = t = tanh(log1pexp(x));"
             " grad * (t + x * sigmoid(x) * (1 - t * t))"},
    {FLOATS, "log_sigmoid(x) = min(x, 0) - log1p(exp(-abs(x)))"},
    {FLOATS, "log_sigmoid_backward(grad, x) = grad * sigmoid(-x)"},
    {FLOATS, "glu(a, b) = a * sigmoid(b)"},
    {FLOATS, "glu_backward(grad, a, b) = g = sigmoid(b); grad * g, grad * a * g * (1 - g)"},
    {FLOATS, "glu_jvp(y, b, da, db) = da * sigmoid(b) + y * db * (1 - sigmoid(b))"},
    /* The sigmoid is flat long before the bounds, which keep the product finite. */
    {HELPER, "fast_gelu_gate(x) = 1.702 * clamp(x, -1000, 1000)"},
    {FLOATS, "fast_gelu(x) = x * sigmoid(fast_gelu_gate(x))"},
    {FLOATS, "fast_gelu_backward(grad, x) = silu_backward(grad, fast_gelu_gate(x))"},
    /* Each backward gives the gate's gradient. That of x is the formula of the gate and grad. */
    {FLOATS, "swiglu(gate, x) = silu(gate) * x"},
    {FLOATS, "swiglu_backward(grad, gate, x) = silu_backward(grad * x, gate)"},
    {FLOATS, "geglu(gate, x) = gelu(gate) * x"},
    {FLOATS, "geglu_backward(grad, gate, x) = gelu_backward(grad * x, gate)"},
    {FLOATS, "geglu_tanh(gate, x) = gelu_tanh(gate) * x"},
    {FLOATS, "geglu_tanh_backward(grad, gate, x) = gelu_tanh_backward(grad * x, gate)"},
    /* A negative eps means none. */
    {FLOATS, "logit(x, narrow eps) = top = narrow(1 - eps);"
             " p = eps < 0 ? x : x < eps ? eps : x > top ? top : x; log(p / (1 - p))"},
    {FLOATS, "logit_backward(grad, x, narrow eps) = margin = max(eps, 0);"
             " x >= margin && x <= narrow(1 - margin) ? grad / (x * (1 - x)) :"
             " eps < 0 ? nan : 0.0"},
    {FLOATS, "dropout(x, keep, scale) = x * (keep * scale)"},

    /* One feature of a pair that is rotated. The sine is negated for the first of the two. */
    {FLOATS, "rotary(x, cosine, partner, sine) = muladd(x, cosine, partner * sine)"},
    /* Both features at once, so that they can be rotated in place. */
    {FLOATS, "rotary_pair(a, b, cos_a, cos_b, sin_a, sin_b) ="
             " rotary(a, cos_a, b, -sin_a), rotary(b, cos_b, a, sin_b)"},

    /* Adam. Its mean is a lerp. rest is 1 - beta, and rate and boost hold the bias corrections. */
    {FLOATS, "adam_variance(v, grad, beta, rest) = muladd(grad * rest, grad, v * beta)"},
    {FLOATS, "adam_step(x, m, v, kept, rate, boost, eps) ="
             " x * kept - rate * m / muladd(sqrt(v), boost, eps)"},

    /* Quantization gives whole numbers as floats. A row of zeros has the scale 0. */
    {FLOATS, "quantize(x, scale, offset, low, high) = clamp(round(x / scale + offset), low, high)"},
    {FLOATS, "quantize_by_product(x, scale, offset, low, high) ="
             " clamp(round(x * scale + offset), low, high)"},
    {FLOATS, "quantization_scale(x, high) = amax(abs(x)) / high"},
    {FLOATS, "quantize_symmetric(x, scale, high) = quantize(x, nonzero(scale), 0, -high, high)"},
    /* The same for floats of 8 bits, which the store rounds. */
    {FLOATS, "quantize_real(x, scale, offset, low, high) = clamp(x / scale + offset, low, high)"},
    {FLOATS, "quantize_by_product_real(x, scale, offset, low, high) ="
             " clamp(x * scale + offset, low, high)"},
    {FLOATS, "quantize_symmetric_real(x, scale, high) = clamp(x / nonzero(scale), -high, high)"},
    {FLOATS, "dequantize(x, scale, offset) = (x + offset) * scale"},
    /*
     * The bits of an MX block's scale, and of its elements. An element's exponents run from bottom
     * to top. A block that is not finite has the scale 255, which is NaN, and elements of 0.
     */
    {HELPER, "biased_exponent(size) = real(shr(bitcast(size), 23))"},
    {SINGLE, "mx_scale(x, top) = field = amax(biased_exponent(abs(x)));"
             " field == 255 ? 255 : max(field - top, 0)"},
    {SINGLE, "mx_element(x, scale, high, bottom, digits, minus) ="
             " size = min(abs(scale == 255 ? 0 : x) * exp2(127 - scale), high);"
             " e = max(biased_exponent(size) - 127, bottom);"
             " round(size * exp2(digits - e)) + (e - bottom) * exp2(digits) +"
             " (signbit(x) && scale != 255 ? minus : 0)"},
    {HELPER, "mx_value(x, scale) = x * (scale == 255 ? nan : exp2(min(scale, 254) - 127))"},

    /* Object detection. A box is its left, top, right and bottom edge. */
    {HELPER, "shared_length(a0, a1, b0, b1) = max(min(a1, b1) - max(a0, b0), 0)"},
    {FLOATS, "box_iou(al, at, ar, ab, bl, bt, br, bb) ="
             " shared = shared_length(al, ar, bl, br) * shared_length(at, ab, bt, bb);"
             " shared / ((ar - al) * (ab - at) + (br - bl) * (bb - bt) - shared)"},
    /*
     * Along an axis of limit pixels: where a region's bin has sample i of count, and the pixel
     * after a sample. Each is -1 if there is no such sample, or if it is off the image.
     */
    {FLOATS, "roi_sample(i, bin, start, step, count, limit) ="
             " at = start + bin * step + (i + 0.5) * step / nonzero(count);"
             " i < count && at >= -1 && at <= limit && limit > 0 ? clamp(at, 0, limit - 1) : -1"},
    {FLOATS, "roi_next_pixel(at, limit) = at < 0 ? -1 : min(floor(at) + 1, limit - 1)"},

    /* Losses for one element, and their slopes. Where nonzero() gives 1, the dividend is 0. */
    {HELPER, "nonzero(x) = x == 0 ? 1 : x"},
    {FLOATS, "mse(x, t) = square(x - t)"},
    {HELPER, "mse_slope(x, t) = (x - t) * 2"},
    {FLOATS, "mse_backward(x, t, grad, scale) = scale * (x - t) * grad"},
    {FLOATS, "l1(x, t) = abs(x - t)"},
    {HELPER, "l1_slope(x, t) = sign(x - t)"},
    {FLOATS, "smooth_l1(x, t, beta) = near = min(l1(x, t), beta);"
             " muladd(near * 0.5, near / nonzero(beta), l1(x, t) - near)"},
    {HELPER, "smooth_l1_slope(x, t, beta) ="
             " beta == 0 ? l1_slope(x, t) : huber_slope(x, t, beta) / nonzero(beta)"},
    {FLOATS, "smooth_l1_backward(x, t, grad, scale, beta) ="
             " scale * grad * smooth_l1_slope(x, t, beta)"},
    {FLOATS, "huber(x, t, delta) = near = min(l1(x, t), delta);"
             " near * muladd(near, -0.5, l1(x, t))"},
    {HELPER, "huber_slope(x, t, delta) = clamp(x - t, -delta, delta)"},
    {FLOATS, "huber_backward(x, t, grad, scale, delta) = scale * grad * huber_slope(x, t, delta)"},
    /* The logarithms stop at -100. */
    {FLOATS, "bce(x, t) = (t - 1) * (x == 1 ? -100 : max(log1p(x == 1 ? 0 : -x), -100)) -"
             " t * (x == 0 ? -100 : max(log(nonzero(x)), -100))"},
    {HELPER, "bce_slope(x, t) = (x - t) / max(x * (1 - x), 1e-12)"},
    {FLOATS, "bce_with_logits(x, t) = relu(x) - x * t + log1p(exp(-abs(x)))"},
    {HELPER, "bce_with_logits_slope(x, t) = sigmoid(x) - t"},
    {FLOATS, "kl_div(x, t) = t * (log(nonzero(t)) - x)"},
    {HELPER, "kl_div_slope(x, t) = -t"},

    /* Over rows. */
    {FLOATS, "softmax(x) = power = exp(x - amax(x)); power * reciprocal(sum(power))"},
    {FLOATS, "log_softmax(x) = shifted = x - amax(x); shifted - log(sum(exp(shifted)))"},
    {FLOATS, "softmax_backward(grad, y) = y * (grad - sum(grad * y))"},
    {HELPER, "softmax_backward_given(grad, dot, y) = (grad - dot) * y"},
    {HELPER, "dot(a, b) = sum(a * b)"},
    {FLOATS, "log_softmax_backward(grad, y) = grad - exp(y) * sum(grad)"},
    {FLOATS, "softmax_cross_entropy(x, t) = -sum(t * log_softmax(x)), softmax(x) - t"},
    {FLOATS, "var(x, correction) ="
             " sum(square(x - mean(x))) / max(real(row_length()) - correction, 0)"},
    {FLOATS, "std(x, correction) = sqrt(var(x, correction))"},
    {FLOATS, "var_mean(x, correction) = var(x, correction), mean(x)"},
    {FLOATS, "std_mean(x, correction) = std(x, correction), mean(x)"},
    {ANY, "nansum(x) = sum(isnan(x) ? 0 : x)"},
    {FLOATS, "renorm_scale(norm, limit) = norm > limit ? limit / (norm + 1e-7) : 1"},
    {FLOATS, "norm(x, p) = is(0) ? sum(real(x != 0)) : is(1) ? norm1(x) : is(2) ? norm2(x) :"
             " is(inf) ? max(amax(abs(x)), 0) : is(-inf) ? amin(abs(x)) :"
             " pow(sum(pow(abs(x), p)), 1 / p)"},
    /*
     * The steps of the norms. c is the input less its mean, and g the gradient times the weight.
     * RMS norm takes no mean off. The factors that a row shares are worked out once.
     */
    {FLOATS, "rstd(c, eps) = rsqrt(sum(c * c) / row_length() + eps)"},
    {HELPER, "rms_norm_slope(g, c, rstd) = muladd(c, -(mean(g * c) * rstd * rstd), g)"},
    {FLOATS, "norm_backward(g, c, rstd, scale) = (rms_norm_slope(g, c, rstd) - mean(g)) * scale"},
    {0},
};
/* clang-format on */
