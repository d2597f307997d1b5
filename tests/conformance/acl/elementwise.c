// SPDX-License-Identifier: MIT
#include <aclnnop/aclnn_abs.h>
#include <aclnnop/aclnn_add.h>
#include <aclnnop/aclnn_addcdiv.h>
#include <aclnnop/aclnn_addcmul.h>
#include <aclnnop/aclnn_ceil.h>
#include <aclnnop/aclnn_clamp.h>
#include <aclnnop/aclnn_cos.h>
#include <aclnnop/aclnn_div.h>
#include <aclnnop/aclnn_elu.h>
#include <aclnnop/aclnn_eq_scalar.h>
#include <aclnnop/aclnn_eq_tensor.h>
#include <aclnnop/aclnn_erf.h>
#include <aclnnop/aclnn_exp.h>
#include <aclnnop/aclnn_floor.h>
#include <aclnnop/aclnn_geglu.h>
#include <aclnnop/aclnn_gelu.h>
#include <aclnnop/aclnn_gelu_v2.h>
#include <aclnnop/aclnn_gt_scalar.h>
#include <aclnnop/aclnn_gt_tensor.h>
#include <aclnnop/aclnn_hardsigmoid.h>
#include <aclnnop/aclnn_hardswish.h>
#include <aclnnop/aclnn_leaky_relu.h>
#include <aclnnop/aclnn_log.h>
#include <aclnnop/aclnn_logical_not.h>
#include <aclnnop/aclnn_lt_scalar.h>
#include <aclnnop/aclnn_lt_tensor.h>
#include <aclnnop/aclnn_masked_fill_scalar.h>
#include <aclnnop/aclnn_maximum.h>
#include <aclnnop/aclnn_minimum.h>
#include <aclnnop/aclnn_mul.h>
#include <aclnnop/aclnn_ne_scalar.h>
#include <aclnnop/aclnn_ne_tensor.h>
#include <aclnnop/aclnn_neg.h>
#include <aclnnop/aclnn_pow.h>
#include <aclnnop/aclnn_pow_tensor_tensor.h>
#include <aclnnop/aclnn_reciprocal.h>
#include <aclnnop/aclnn_relu.h>
#include <aclnnop/aclnn_rotary_position_embedding.h>
#include <aclnnop/aclnn_round.h>
#include <aclnnop/aclnn_rsqrt.h>
#include <aclnnop/aclnn_s_where.h>
#include <aclnnop/aclnn_sigmoid.h>
#include <aclnnop/aclnn_sign.h>
#include <aclnnop/aclnn_silu.h>
#include <aclnnop/aclnn_sin.h>
#include <aclnnop/aclnn_softplus.h>
#include <aclnnop/aclnn_sqrt.h>
#include <aclnnop/aclnn_sub.h>
#include <aclnnop/aclnn_sum.h>
#include <aclnnop/aclnn_swi_glu.h>
#include <aclnnop/aclnn_tanh.h>
#include <aclnnop/aclnn_threshold.h>

#include "common.h"

static double sigmoid(double x)
{
    return 1 / (1 + exp(-x));
}

static double gelu(double x)
{
    return x * (1 + erf(x / M_SQRT2)) / 2;
}

static double gelu_tanh(double x)
{
    return x * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))) / 2;
}

static const double xs[] = {-3.5, -1.25, 0, 0.5, 2.5, 4}, ys[] = {2, -1.25, 3, 0.25, -1, 4};

/* An operator on a, which holds xs, and b, which holds ys, gives the expression of x and y. */
#define COMPUTES(expression, name, ...)                                                            \
    do {                                                                                           \
        aclTensor *out = ANY(2, 3);                                                                \
        double expected[COUNT_OF(xs)];                                                             \
        for (size_t i = 0; i < COUNT_OF(xs); i++) {                                                \
            __attribute__((unused)) double x = xs[i], y = ys[i];                                   \
            expected[i] = expression;                                                              \
        }                                                                                          \
        RUN(name, __VA_ARGS__, out);                                                               \
        HOLDS_ARRAY(out, expected, COUNT_OF(xs), 1e-5);                                            \
    } while (0)

TEST(functions_of_one_tensor)
{
    aclTensor *a = tensor_of(ACL_FLOAT, SHAPE(2, 3), xs, 6);

    COMPUTES(fabs(x), Abs, a);
    COMPUTES(ceil(x), Ceil, a);
    COMPUTES(cos(x), Cos, a);
    COMPUTES(erf(x), Erf, a);
    COMPUTES(exp(x), Exp, a);
    COMPUTES(floor(x), Floor, a);
    COMPUTES(log(x), Log, a);
    COMPUTES(x == 0, LogicalNot, a);
    COMPUTES(-x, Neg, a);
    COMPUTES(1 / x, Reciprocal, a);
    COMPUTES(nearbyint(x), Round, a);
    COMPUTES(1 / sqrt(x), Rsqrt, a);
    COMPUTES((x > 0) - (x < 0), Sign, a);
    COMPUTES(sin(x), Sin, a);
    COMPUTES(sqrt(x), Sqrt, a);
    COMPUTES(tanh(x), Tanh, a);
    COMPUTES(3 * (x > 0 ? x : 2 * expm1(x / 2)), Elu, a, NUMBER(2), NUMBER(3), NUMBER(0.5));
    COMPUTES(gelu(x), Gelu, a);
    COMPUTES(gelu(x), GeluV2, a, 0);
    COMPUTES(gelu_tanh(x), GeluV2, a, 1);
    COMPUTES(fmin(fmax(x + 3, 0), 6) / 6, Hardsigmoid, a);
    COMPUTES(x * fmin(fmax(x + 3, 0), 6) / 6, Hardswish, a);
    COMPUTES(x > 0 ? x : x / 4, LeakyRelu, a, NUMBER(0.25));
    COMPUTES(fmax(x, 0), Relu, a);
    COMPUTES(sigmoid(x), Sigmoid, a);
    COMPUTES(x * sigmoid(x), Silu, a);
    COMPUTES(x > 1.5 ? x : log1p(exp(2 * x)) / 2, Softplus, a, NUMBER(2), NUMBER(3));
    COMPUTES(x > 0.5 ? x : 9, Threshold, a, NUMBER(0.5), NUMBER(9));
    INVALID("approximate", PLAN(GeluV2, a, 2, a));
}

TEST(arithmetic_and_comparisons)
{
    aclTensor *a = tensor_of(ACL_FLOAT, SHAPE(2, 3), xs, 6);
    aclTensor *b = tensor_of(ACL_FLOAT16, SHAPE(2, 3), ys, 6);
    aclScalar *half = NUMBER(0.5), *three = NUMBER(3);

    COMPUTES(x + 3 * y, Add, a, b, three);
    COMPUTES(x + 1.5, Adds, a, half, three);
    COMPUTES(x - 3 * y, Sub, a, b, three);
    COMPUTES(x - 1.5, Subs, a, half, three);
    COMPUTES(y * x, Mul, a, b);
    COMPUTES(x * 3, Muls, a, three);
    COMPUTES(x / y, Div, a, b);
    COMPUTES(x / 3, Divs, a, three);
    COMPUTES(y + 3 * x / y, Addcdiv, b, a, b, three);
    COMPUTES(y + 3 * x * y, Addcmul, b, a, b, three);
    COMPUTES(pow(x, 3), PowTensorScalar, a, three);
    COMPUTES(pow(0.7, y), PowScalarTensor, NUMBER(0.7), b);
    COMPUTES(pow(x, y), PowTensorTensor, a, b);
    COMPUTES(fmax(x, y), Maximum, a, b);
    COMPUTES(fmin(x, y), Minimum, a, b);
    COMPUTES(fmin(fmax(x, 0.5), 3), Clamp, a, half, three);
    COMPUTES(fmax(x, 0.5), Clamp, a, half, NULL);
    COMPUTES(fmin(x, 3), Clamp, a, NULL, three);
    COMPUTES(fmax(x, 0.5), ClampMin, a, half);
    COMPUTES(fmin(x, 0.5), ClampMax, a, half);
    COMPUTES(x == y, EqTensor, a, b);
    COMPUTES(x != y, NeTensor, a, b);
    COMPUTES(x > y, GtTensor, a, b);
    COMPUTES(x < y, LtTensor, a, b);
    COMPUTES(x == 0.5, EqScalar, a, half);
    COMPUTES(x != 0.5, NeScalar, a, half);
    COMPUTES(x > 0.5, GtScalar, a, half);
    COMPUTES(x < 0.5, LtScalar, a, half);
    COMPUTES(i % 3 == 1 ? y : x, SWhere, TENSOR(ACL_UINT8, SHAPE(3), 2, 0, 1), a, b);
    COMPUTES(3 * x, Sum, LIST(a, a, a));

    RUN(InplaceSub, a, FLOATS(SHAPE(2, 1), 1, 2), half);
    RUN(InplaceMaskedFillScalar, a, TENSOR(ACL_BOOL, SHAPE(3), 0, 1, 0), NUMBER(-INFINITY));
    HOLDS(a, -4, -INFINITY, -0.5, -0.5, -INFINITY, 3);

    INVALID("other has the shape [2]", PLAN(Add, a, ANY(2), half, a));
    INVALID("out has the shape [2, 2, 3], not [2, 3]", PLAN(Mul, a, ANY(3), ANY(2, 2, 3)));
    INVALID("selfRef has the shape [3], not [2, 3]", PLAN(InplaceMul, ANY(3), a));
    INVALID("alpha is NULL", PLAN(Add, a, b, NULL, a));
    INVALID("both NULL", PLAN(Clamp, a, NULL, NULL, a));
    INVALID("condition is ACL_FLOAT", PLAN(SWhere, a, a, a, a));
}

TEST(types_are_promoted)
{
    aclTensor *bytes = TENSOR(ACL_UINT8, SHAPE(2), 200, 3);
    aclTensor *small = TENSOR(ACL_INT8, SHAPE(2), -100, 2);
    aclTensor *large = TENSOR(ACL_INT32, SHAPE(2), 16777217, -5);
    aclTensor *longs = random_tensor(ACL_INT64, SHAPE(2)),
              *truths = random_tensor(ACL_BOOL, SHAPE(2));

    GIVES(longs, RUN(Mul, bytes, small, out), -20000, 6);
    GIVES(longs, RUN(Add, TENSOR(ACL_UINT32, SHAPE(2), 1, 1), small, NUMBER(1), out), -99, 3);
    RUN(Sub, large, small, NUMBER(1), longs);
    ck_assert(values_of(longs)[0] == 16777317);
    GIVES(truths, RUN(LtScalar, bytes, NUMBER(256), out), 1, 1);
    GIVES(random_tensor(ACL_UINT8, SHAPE(2)), RUN(Clamp, bytes, NUMBER(-1), NUMBER(300), out), 200,
          3);
    GIVES(random_tensor(ACL_UINT8, SHAPE(2)), RUN(Subs, bytes, NUMBER(4), NUMBER(1), out), 196,
          255);
    GIVES(truths, RUN(GtScalar, small, NUMBER(1.5), out), 0, 1);
    GIVES(ANY(2), RUN(Div, bytes, small, out), -2, 1.5);
    GIVES(ANY(2), RUN(Mul, small, TENSOR(ACL_FLOAT16, SHAPE(1), 1025), out), -102500, 2050);
    INVALID("out is ACL_INT64, which cannot hold", PLAN(Muls, large, NUMBER(0.5), longs));
    INVALID("out is ACL_INT64, which cannot hold", PLAN(Exp, large, longs));
    INVALID("out is ACL_BOOL, which cannot hold", PLAN(Neg, large, truths));

    for (aclDataType type = ACL_FLOAT; type < ACL_INT4; type++) {
        static const uint64_t ones[ACL_INT4] = {[ACL_FLOAT] = 0x3f800000,
                                                [ACL_FLOAT16] = 0x3c00,
                                                [ACL_BF16] = 0x3f80,
                                                [ACL_DOUBLE] = 0x3ffULL << 52};
        /* What lies after the value must not be read. */
        uint64_t bits[2] = {UINT64_MAX}, one = ones[type] ? ones[type] : 1;

        memcpy(bits, &one, aclDataTypeSize(type));
        GIVES(ANY(2), RUN(Muls, small, aclCreateScalar(bits, type), out), -100, 2);
    }
}

TEST(gates_and_rotations)
{
    aclTensor *x = FLOATS(SHAPE(1, 4), 1, 2, 3, 4), *kept = ANY(1, 2);
    aclTensor *cosines = FLOATS(SHAPE(4), 1, 2, 3, 4), *sines = FLOATS(SHAPE(4), 10, 20, 30, 40);

    GIVES(ANY(1, 2), RUN(SwiGlu, x, -1, out), 3 * sigmoid(1), 8 * sigmoid(2));
    GIVES(ANY(1, 2), RUN(GeGluV3, x, 1, 0, true, out, kept), 3 * gelu(1), 4 * gelu(2));
    GIVES(ANY(1, 2), RUN(GeGluV3, x, 1, 1, false, out, kept), gelu_tanh(3), 2 * gelu_tanh(4));
    HOLDS(kept, gelu_tanh(3), gelu_tanh(4));
    INVALID("odd along dimension 0", PLAN(SwiGlu, x, 0, kept));

    GIVES(ANY(1, 4), RUN(RotaryPositionEmbedding, x, cosines, sines, 0, out), -29, -76, 39, 96);
    GIVES(x, RUN(RotaryPositionEmbedding, x, cosines, sines, 1, out), -19, 24, -111, 136);
    FAILS(ACL_ERROR_FEATURE_UNSUPPORTED, "mode is 2", PLAN(RotaryPositionEmbedding, x, x, x, 2, x));
    INVALID("sin has the shape [2]", PLAN(RotaryPositionEmbedding, x, x, ANY(2), 0, x));
}
