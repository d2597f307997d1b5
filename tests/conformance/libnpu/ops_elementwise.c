/* SPDX-License-Identifier: MIT */
#include <stdlib.h>

#include "sample.h"

static double logistic(double x)
{
    return 1 / (1 + exp(-x));
}

static double unary_reference(npu_op op, double x)
{
    /* clang-format off */
    static double (*const library[])(double) = {
#define LIBM(op, function) [NPU_OP_##op - NPU_OP_NEG] = function
        LIBM(ABS, fabs), LIBM(FLOOR, floor), LIBM(CEIL, ceil), LIBM(TRUNC, trunc),
        LIBM(ROUND, nearbyint), LIBM(SQRT, sqrt), LIBM(CBRT, cbrt), LIBM(EXP, exp),
        LIBM(EXP2, exp2), LIBM(EXPM1, expm1), LIBM(LOG, log), LIBM(LOG2, log2), LIBM(LOG10, log10),
        LIBM(LOG1P, log1p), LIBM(SIN, sin), LIBM(COS, cos), LIBM(TAN, tan), LIBM(ASIN, asin),
        LIBM(ACOS, acos), LIBM(ATAN, atan), LIBM(SINH, sinh), LIBM(COSH, cosh), LIBM(TANH, tanh),
        LIBM(ASINH, asinh), LIBM(ACOSH, acosh), LIBM(ATANH, atanh), LIBM(ERF, erf),
        LIBM(ERFC, erfc), LIBM(LGAMMA, lgamma), LIBM(SIGMOID, logistic),
        LIBM(BESSEL_J0, j0), LIBM(BESSEL_J1, j1), LIBM(BESSEL_Y0, y0), LIBM(BESSEL_Y1, y1),
    };

    switch (op) {
    case NPU_OP_NEG:         return -x;
    case NPU_OP_SIGN:        return (x > 0) - (x < 0);
    case NPU_OP_SQUARE:      return x * x;
    case NPU_OP_RELU:        return x < 0 ? 0 : x;
    case NPU_OP_NOT:         return -x - 1;
    case NPU_OP_LOGICAL_NOT: return x == 0;
    case NPU_OP_ISNAN:       return isnan(x) != 0;
    case NPU_OP_ISINF:       return isinf(x) != 0;
    case NPU_OP_ISFINITE:    return isfinite(x) != 0;
    case NPU_OP_SIGNBIT:     return signbit(x) != 0;
    case NPU_OP_FRAC:        return x - trunc(x);
    case NPU_OP_RECIPROCAL:  return 1 / x;
    case NPU_OP_RSQRT:       return 1 / sqrt(x);
    case NPU_OP_SILU:        return x * logistic(x);
    case NPU_OP_GELU:        return x * (1 + erf(x / sqrt(2))) / 2;
    case NPU_OP_GELU_TANH:   return x * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))) / 2;
    default:                 return library[op - NPU_OP_NEG](x);
    }
    /* clang-format on */
}

static double derivative(npu_op op, double x)
{
    const double h = 1e-5;

    return (unary_reference(op, x + h) - unary_reference(op, x - h)) / (2 * h);
}

static int64_t divisor_of(int64_t a, int64_t b)
{
    for (int64_t d = llabs(a) + llabs(b); d; d--) {
        if (a % d == 0 && b % d == 0)
            return d;
    }
    return 0;
}

static double binary_reference(npu_op op, double a, double b, bool real)
{
    int64_t i = real ? 0 : (int64_t)a, j = real ? 0 : (int64_t)b;

    if (!real && b == 0 && op >= NPU_OP_TRUNC_DIV && op <= NPU_OP_REMAINDER)
        return 0;
    /* clang-format off */
    switch (op) {
    case NPU_OP_ADD:              return a + b;
    case NPU_OP_SUB:              return a - b;
    case NPU_OP_MUL:              return a * b;
    case NPU_OP_TRUNC_DIV:        return trunc(a / b);
    case NPU_OP_FLOOR_DIV:        return floor(a / b);
    case NPU_OP_FMOD:             return fmod(a, b);
    case NPU_OP_REMAINDER:        return a - b * floor(a / b);
    case NPU_OP_POW:              return real ? pow(a, b) : a == 0 && b < 0 ? 0 : trunc(pow(a, b));
    case NPU_OP_MIN:              return isnan(a) || isnan(b) ? NAN : fmin(a, b);
    case NPU_OP_MAX:              return isnan(a) || isnan(b) ? NAN : fmax(a, b);
    case NPU_OP_FMIN:             return fmin(a, b);
    case NPU_OP_FMAX:             return fmax(a, b);
    case NPU_OP_AND:              return (double)(i & j);
    case NPU_OP_OR:               return (double)(i | j);
    case NPU_OP_XOR:              return (double)(i ^ j);
    case NPU_OP_SHL:              return j < 0 ? 0 : ldexp(a, (int)j);
    case NPU_OP_SHR:              return floor(ldexp(a, j < 0 ? -64 : (int)-j));
    case NPU_OP_GCD:              return (double)divisor_of(i, j);
    case NPU_OP_EQ:               return a == b;
    case NPU_OP_NE:               return a != b;
    case NPU_OP_LT:               return a < b;
    case NPU_OP_LE:               return a <= b;
    case NPU_OP_GT:               return a > b;
    case NPU_OP_GE:               return a >= b;
    case NPU_OP_LOGICAL_AND:      return a != 0 && b != 0;
    case NPU_OP_LOGICAL_OR:       return a != 0 || b != 0;
    case NPU_OP_LOGICAL_XOR:      return (a != 0) != (b != 0);
    case NPU_OP_DIV:              return a / b;
    case NPU_OP_ATAN2:            return atan2(a, b);
    case NPU_OP_HYPOT:            return hypot(a, b);
    case NPU_OP_COPYSIGN:         return copysign(a, b);
    case NPU_OP_NEXTAFTER:        return nextafter(a, b);
    case NPU_OP_RELU_BACKWARD:    return b > 0 ? a : 0;
    case NPU_OP_SIGMOID_BACKWARD: return a * b * (1 - b);
    case NPU_OP_TANH_BACKWARD:    return a * (1 - b * b);
    case NPU_OP_SILU_BACKWARD:    return a * derivative(NPU_OP_SILU, b);
    case NPU_OP_GELU_BACKWARD:    return a * derivative(NPU_OP_GELU, b);
    default:                      return a * derivative(NPU_OP_GELU_TANH, b);
    }
    /* clang-format on */
}

/* An input that broadcasts to the output. */
static struct sample *operand_for(const struct sample *output, npu_dtype dtype, double low,
                                  double high)
{
    int ndim = output->tensor.ndim, dropped = ref_between(0, 3) ? 0 : (int)ref_between(0, ndim);
    int64_t shape[NPU_MAX_DIMS];

    for (int d = dropped; d < ndim; d++)
        shape[d - dropped] = ref_between(0, 4) ? output->tensor.shape[d] : 1;
    return sample_input(dtype, ndim - dropped, shape, dtype == NPU_U8 ? 0 : low, high);
}

static struct sample *random_output(npu_dtype dtype, int64_t max_count)
{
    int64_t shape[NPU_MAX_DIMS];
    int ndim = ref_random_shape(shape, ref_between(0, 3) ? 3 : NPU_MAX_DIMS, max_count);

    return sample_output(dtype, ndim, shape);
}

static npu_dtype random_integer_dtype(void)
{
    return (npu_dtype)ref_between(NPU_U8, NPU_I64);
}

TEST(unary_operators_match_a_reference)
{
    for (int i = 0; i < 4 * (NPU_OP_BESSEL_Y1 - NPU_OP_NEG + 1); i++) {
        npu_op op = NPU_OP_NEG + i / 4;
        struct sample *out, *in;
        npu_dtype dtype;

        sample_case(i);
        dtype = op == NPU_OP_NOT || i % 4 == 0 ? random_integer_dtype() : random_float_dtype();
        out = random_output(op >= NPU_OP_FRAC && dtype < NPU_F16 ? NPU_F32 : dtype, 200);
        in = operand_for(out, dtype, -4, 4);
        for (int64_t at = 0; at < out->count; at++)
            out->values[at] = unary_reference(op, sample_at(in, out, at));
        OK(npu_unary(sample_stream(), op, &out->tensor, &in->tensor));
        SAMPLE_CHECK(out, tolerance_for(dtype));
    }
}

TEST(binary_operators_broadcast_and_promote)
{
    for (int i = 0; i < 6 * (NPU_OP_GELU_TANH_BACKWARD - NPU_OP_ADD + 1); i++) {
        npu_op op = NPU_OP_ADD + i / 6;
        bool real = op >= NPU_OP_DIV || (i % 2 && (op < NPU_OP_AND || op > NPU_OP_GCD));
        bool divides = op >= NPU_OP_TRUNC_DIV && op <= NPU_OP_REMAINDER;
        struct sample *out, *a, *b;

        sample_case(i);
        /* Quotients of halves are never so close to a whole number that rounding decides. */
        out =
            random_output(real ? random_float_dtype() : random_integer_dtype(), i % 6 ? 200 : 3000);
        a = operand_for(out,
                        !real     ? random_integer_dtype()
                        : divides ? NPU_F16
                                  : random_dtype(),
                        -6, 6);
        b = operand_for(out,
                        !real     ? random_integer_dtype()
                        : divides ? NPU_BF16
                                  : random_float_dtype(),
                        -6, 6);
        for (int64_t at = 0; at < out->count; at++)
            out->values[at] =
                binary_reference(op, sample_at(a, out, at), sample_at(b, out, at), real);
        OK(npu_binary(sample_stream(), op, &out->tensor, &a->tensor, &b->tensor));
        SAMPLE_CHECK(out, !real ? 0 : fmax(tolerance_for(out->tensor.dtype), 1e-8));
    }
}

TEST(special_values_follow_ieee)
{
    static const npu_op ops[] = {NPU_OP_MIN,   NPU_OP_MAX,        NPU_OP_FMIN, NPU_OP_FMAX,
                                 NPU_OP_EQ,    NPU_OP_NE,         NPU_OP_LT,   NPU_OP_GE,
                                 NPU_OP_POW,   NPU_OP_DIV,        NPU_OP_MUL,  NPU_OP_HYPOT,
                                 NPU_OP_ATAN2, NPU_OP_LOGICAL_AND};

    for (npu_dtype dtype = NPU_F16; dtype <= NPU_F64; dtype++) {
        struct sample *row, *column, *out, *square;

        sample_case(dtype);
        row = SAMPLE_OF(dtype, NAN, -INFINITY, -1, -0.0, 0, 0.5, 1, INFINITY);
        out = sample_like(dtype, row);
        for (npu_op op = NPU_OP_NEG; op <= NPU_OP_SIGMOID; op++) {
            if (op == NPU_OP_NOT || op == NPU_OP_SIGNBIT)
                continue;
            for (int at = 0; at < 8; at++)
                out->values[at] = unary_reference(op, row->values[at]);
            OK(npu_unary(sample_stream(), op, &out->tensor, &row->tensor));
            SAMPLE_CHECK(out, tolerance_for(dtype));
        }

        column = sample_of(dtype, 8, row->values);
        column->tensor = npu_tensor_dense(column->tensor.data, dtype, 2, (int64_t[]){8, 1});
        square = sample_output(dtype, 2, (int64_t[]){8, 8});
        for (size_t i = 0; i < COUNT_OF(ops); i++) {
            for (int at = 0; at < 64; at++)
                square->values[at] =
                    binary_reference(ops[i], row->values[at / 8], row->values[at % 8], true);
            OK(npu_binary(sample_stream(), ops[i], &square->tensor, &column->tensor, &row->tensor));
            SAMPLE_CHECK(square, tolerance_for(dtype));
        }
    }
}

TEST(select_clamp_and_scaled_add_work_in_place_and_take_immediates)
{
    npu_scalar limit = npu_scalar_int(3);
    npu_tensor high = npu_tensor_immediate(&limit);

    for (int i = 0; i < 40; i++) {
        int64_t shape[NPU_MAX_DIMS];
        struct sample *x, *y, *condition;
        int ndim;

        sample_case(i);
        ndim = ref_random_shape(shape, 4, i % 8 ? 300 : 6000);
        x = sample_distinct(i % 2 ? NPU_I32 : NPU_F64, ndim, shape, -9, 9);
        y = operand_for(x, random_integer_dtype(), -9, 2);
        condition = operand_for(x, random_dtype(), -1.5, 1.5);
        for (int64_t at = 0; at < x->count; at++) {
            double other = sample_at(y, x, at), value = x->values[at] - 2 * other;

            value = sample_at(condition, x, at) != 0 ? value : 3;
            x->values[at] = fmin(fmax(value, other), 3);
        }
        OK(npu_add_scaled(sample_stream(), &x->tensor, &x->tensor, &y->tensor, npu_scalar_int(-2)));
        OK(npu_select(sample_stream(), &x->tensor, &condition->tensor, &x->tensor, &high));
        OK(npu_clamp(sample_stream(), &x->tensor, &x->tensor, &y->tensor, &high));
        SAMPLE_CHECK(x, 0);
    }
}

TEST(integers_are_exact_past_53_bits)
{
    int64_t *words = new_pinned_memory(2 * sizeof(*words));
    npu_tensor tensor = npu_tensor_dense(words, NPU_I64, 1, (int64_t[]){2});
    npu_scalar large = npu_scalar_int((1LL << 62) + 1), minus_one = npu_scalar_int(-1);
    npu_tensor addend = npu_tensor_immediate(&large), divisor = npu_tensor_immediate(&minus_one);

    words[0] = 2;
    words[1] = (1LL << 62) - 1;
    OK(npu_binary(sample_stream(), NPU_OP_ADD, &tensor, &tensor, &addend));
    OK(npu_binary(sample_stream(), NPU_OP_FLOOR_DIV, &tensor, &tensor, &divisor));
    OK(npu_stream_synchronize(sample_stream()));
    ck_assert(words[0] == -(1LL << 62) - 3 && words[1] == INT64_MIN);
}

TEST(a_bool_is_complemented_as_a_truth)
{
    struct sample *truths = SAMPLE_OF(NPU_BOOL, 0, 1);

    OK(npu_unary(sample_stream(), NPU_OP_NOT, &truths->tensor, &truths->tensor));
    sample_download(truths);
    ck_assert(truths->values[0] == 1 && truths->values[1] == 0);
}

TEST(the_overflow_flag_is_set_by_arithmetic_and_not_by_masks)
{
    npu_stream *stream = sample_stream();
    struct sample *masked = SAMPLE_OF(NPU_F32, -INFINITY, 300, -INFINITY, -1);
    struct sample *odd = SAMPLE_OF(NPU_F32, NAN, 0, INFINITY, -200);
    const npu_tensor *out = &sample_like(NPU_F32, odd)->tensor;
    const npu_tensor *half = &sample_like(NPU_F16, odd)->tensor;

    OK(npu_fill(stream, half, npu_scalar_float(-INFINITY)));
    OK(npu_copy_tensor(stream, half, &masked->tensor));
    OK(npu_softmax(stream, out, &masked->tensor, 0));
    OK(npu_binary(stream, NPU_OP_LT, out, &masked->tensor, &odd->tensor));
    OK(npu_binary(stream, NPU_OP_MAX, out, &masked->tensor, &odd->tensor));
    OK(npu_unary(stream, NPU_OP_SIGMOID, out, &odd->tensor));
    ck_assert_uint_eq(take_overflow_flags(), 0);

    OK(npu_unary(stream, NPU_OP_SQUARE, half, &masked->tensor));
    ck_assert_uint_eq(take_overflow_flags(), NPU_FLOAT_OVERFLOW);
    OK(npu_unary(stream, NPU_OP_RECIPROCAL, out, &odd->tensor));
    ck_assert_uint_eq(take_overflow_flags(), NPU_FLOAT_DIVIDE);
    OK(npu_unary(stream, NPU_OP_LOG, out, &masked->tensor));
    ck_assert_uint_eq(take_overflow_flags(), NPU_FLOAT_INVALID);
}

TEST(bad_tensors_are_refused_by_name)
{
    npu_stream *stream = sample_stream();
    npu_tensor good = npu_tensor_dense(new_block(stream, 48), NPU_F32, 2, (int64_t[]){3, 4}), bad;
    float ordinary[12];

#define REFUSED(text, change)                                                                      \
    do {                                                                                           \
        bad = good;                                                                                \
        bad.change;                                                                                \
        INVALID(text, npu_binary(stream, NPU_OP_ADD, &good, &good, &bad));                         \
        INVALID("output", npu_binary(stream, NPU_OP_ADD, &bad, &good, &good));                     \
        INVALID("input", npu_copy_tensor(stream, &good, &bad));                                    \
    } while (0)
    REFUSED("b has NULL data", data = NULL);
    REFUSED("b ", data = ordinary);
    REFUSED("b has the data", data = (char *)good.data + 2);
    REFUSED("b has the unknown dtype 77", dtype = 77);
    REFUSED("b has 9 dimensions", ndim = 9);
    REFUSED("b has -1 dimensions", ndim = -1);
    REFUSED("b has the unknown flags", flags = 6);
    REFUSED("b has a negative size", shape[0] = -3);
    REFUSED("b has the shape [3, 2]", shape[1] = 2);
    REFUSED("past the limit", shape[0] = INT64_MAX);
    REFUSED("past the limit", strides[0] = INT64_MIN);
    REFUSED("b ", strides[0] = 1LL << 36);

    bad = good;
    bad.strides[0] = 0;
    INVALID("output repeats", npu_unary(stream, NPU_OP_NEG, &bad, &good));
    bad.shape[0] = 1;
    INVALID("output has the shape [1, 4], not [3, 4]", npu_unary(stream, NPU_OP_NEG, &bad, &good));
    INVALID("stream", npu_unary(NULL, NPU_OP_NEG, &good, &good));
    INVALID("output is NULL", npu_unary(stream, NPU_OP_NEG, NULL, &good));
    INVALID("input is NULL", npu_unary(stream, NPU_OP_NEG, &good, NULL));
    INVALID("not a unary", npu_unary(stream, NPU_OP_ADD, &good, &good));
    INVALID("not a binary", npu_binary(stream, (npu_op)-1, &good, &good, &good));
    INVALID("a is a float", npu_binary(stream, NPU_OP_XOR, &good, &good, &good));
    INVALID("condition is NULL", npu_select(stream, &good, NULL, &good, &good));
    INVALID("high is NULL", npu_clamp(stream, &good, &good, &good, NULL));
    INVALID("alpha", npu_add_scaled(stream, &good, &good, &good, (npu_scalar){0}));

    bad = npu_tensor_dense(new_device_memory(1, 48), NPU_F32, 2, good.shape);
    INVALID("input", npu_unary(stream, NPU_OP_NEG, &good, &bad));
    bad = npu_tensor_dense(good.data, NPU_F32, 2, NULL);
    ck_assert_int_eq(npu_tensor_count(&bad), -1);
    ck_assert_int_eq(npu_tensor_count(&good), 12);
    OK(npu_stream_synchronize(stream));
}
