/* SPDX-License-Identifier: MIT */
/* The public operations, in terms of the engine's instructions. */
#include "ops/program_ops.h"

#include <math.h>

#include "ops/program.h"

/* GELU_TANH is x * sigmoid(x * (GELU_LINEAR + GELU_CUBIC * x^2)), as 1 + tanh(u) = 2 sigmoid(2u).
 */
#define GELU_LINEAR (M_2_SQRTPI * M_SQRT2)
#define GELU_CUBIC  (GELU_LINEAR * 0.044715)

/* Checks and promotes an operation's operands. */
static bool admit(npu_program *p, npu_op op, npu_value *values, unsigned int count,
                  npu_dtype *out_type)
{
    unsigned int domain;

    if (!npu_program_ready(p, values, count))
        return false;
    if (count == 1 ? !npu_op_is_unary(op) : !npu_op_is_binary(op))
        return npu_program_mistake(p, NPU_ERROR_INVALID_ARGUMENT, "op %#x is not %s", op,
                                   count == 1 ? "unary" : "binary");

    domain = npu_op_info(op)->domain;
    *out_type =
        npu_program_promote(p, values, count, domain == NPU_DOMAIN_FLOAT ? NPU_F32 : NPU_I32);
    if (domain == NPU_DOMAIN_INTEGER && npu_dtype_is_float(*out_type))
        return npu_program_mistake(p, NPU_ERROR_INVALID_ARGUMENT, "%s takes no floats",
                                   npu_op_info(op)->name);
    return true;
}

static npu_value normal_cdf(npu_program *p, npu_value x)
{
    return MULADD(UNARY(ERF, MUL(x, REAL(M_SQRT1_2))), REAL(0.5), REAL(0.5));
}

static npu_value gelu_gate(npu_program *p, npu_value x)
{
    return UNARY(SIGMOID, MUL(x, MULADD(MUL(x, x), REAL(GELU_CUBIC), REAL(GELU_LINEAR))));
}

npu_value npu_program_unary(npu_program *p, npu_op op, npu_value x)
{
    npu_dtype type = NPU_I32;
    bool real;

    if (!admit(p, op, &x, 1, &type))
        return 0;
    real = npu_dtype_is_float(type);
    if (!real && op >= NPU_OP_FLOOR && op <= NPU_OP_ROUND)
        return x;

    switch (op) {
    case NPU_OP_SIGN:
        return CAST(SUB(BINARY(GT, x, INT(0)), BINARY(LT, x, INT(0))), type);
    case NPU_OP_SQUARE:
        return MUL(x, x);
    case NPU_OP_RELU:
        return BINARY(MAX, INT(0), x);
    case NPU_OP_NOT:
        return BINARY(XOR, x, INT(-1));
    case NPU_OP_LOGICAL_NOT:
        return BINARY(EQ, x, INT(0));
    case NPU_OP_ISNAN:
        return BINARY(NE, x, x);
    case NPU_OP_ISINF:
        return real ? BINARY(EQ, UNARY(ABS, x), REAL(INFINITY)) : BINARY(NE, x, x);
    case NPU_OP_ISFINITE:
        return real ? BINARY(LT, UNARY(ABS, x), REAL(INFINITY)) : BINARY(EQ, x, x);
    case NPU_OP_SIGNBIT:
        return BINARY(LT, real ? npu_program_bitcast(p, x) : x, INT(0));
    case NPU_OP_FRAC:
        return SUB(x, UNARY(TRUNC, x));
    case NPU_OP_RECIPROCAL:
        return DIV(INT(1), x);
    case NPU_OP_RSQRT:
        return DIV(INT(1), UNARY(SQRT, x));
    case NPU_OP_SILU:
        return MUL(x, UNARY(SIGMOID, x));
    case NPU_OP_GELU:
        return MUL(x, normal_cdf(p, x));
    case NPU_OP_GELU_TANH:
        return MUL(x, gelu_gate(p, x));
    default:
        return npu_program_emit(p, npu_op_info(op)->opcode, x, 0, 0);
    }
}

/* Whether a truncating division of something by b, leaving rest, rounded upwards. */
static npu_value rounded_up(npu_program *p, npu_value rest, npu_value b)
{
    return BINARY(AND, BINARY(NE, rest, INT(0)),
                  BINARY(NE, BINARY(LT, rest, INT(0)), BINARY(LT, b, INT(0))));
}

/* For floats floor(a / b) would be wrong where the quotient rounds up to a whole number. */
static npu_value floor_divide(npu_program *p, npu_value a, npu_value b, bool real)
{
    npu_value rest = BINARY(FMOD, a, b), down = rounded_up(p, rest, b), whole;

    if (!real)
        return SUB(BINARY(TRUNC_DIV, a, b), down);
    whole = UNARY(ROUND, SUB(DIV(SUB(a, rest), b), down));
    return SELECT(BINARY(EQ, b, INT(0)), DIV(a, b), BINARY(COPYSIGN, whole, DIV(a, b)));
}

/* The slope of x * gate, for a sigmoid gate whose argument has the slope inner. */
static npu_value gated_slope(npu_program *p, npu_value x, npu_value gate, npu_value inner)
{
    return MULADD(MUL(MUL(gate, SUB(INT(1), gate)), x), inner, gate);
}

static npu_value slope(npu_program *p, npu_op op, npu_value x)
{
    switch (op) {
    case NPU_OP_SIGMOID_BACKWARD:
        return MUL(x, SUB(INT(1), x));
    case NPU_OP_TANH_BACKWARD:
        return SUB(INT(1), MUL(x, x));
    case NPU_OP_SILU_BACKWARD:
        return gated_slope(p, x, UNARY(SIGMOID, x), INT(1));
    case NPU_OP_GELU_BACKWARD:
        return MULADD(UNARY(EXP, MUL(MUL(x, x), REAL(-0.5))),
                      MUL(x, REAL(M_2_SQRTPI * M_SQRT1_2 / 2)), normal_cdf(p, x));
    default:
        return gated_slope(p, x, gelu_gate(p, x),
                           MULADD(MUL(x, x), REAL(3 * GELU_CUBIC), REAL(GELU_LINEAR)));
    }
}

npu_value npu_program_binary(npu_program *p, npu_op op, npu_value a, npu_value b)
{
    npu_value operands[] = {a, b}, rest;
    npu_dtype type = NPU_I32;

    if (!admit(p, op, operands, 2, &type))
        return 0;
    a = operands[0];
    b = operands[1];

    switch (op) {
    case NPU_OP_TRUNC_DIV:
        return UNARY(TRUNC, npu_program_emit(p, NPU_VOP_DIV, a, b, 0));
    case NPU_OP_FLOOR_DIV:
        return floor_divide(p, a, b, npu_dtype_is_float(type));
    case NPU_OP_REMAINDER:
        rest = BINARY(FMOD, a, b);
        return SUB(rest, SELECT(rounded_up(p, rest, b), UNARY(NEG, b), INT(0)));
    case NPU_OP_FMIN:
    case NPU_OP_FMAX:
        return npu_program_binary(p, op == NPU_OP_FMIN ? NPU_OP_MIN : NPU_OP_MAX,
                                  SELECT(UNARY(ISNAN, a), b, a), SELECT(UNARY(ISNAN, b), a, b));
    case NPU_OP_GT:
        return BINARY(LT, b, a);
    case NPU_OP_GE:
        return BINARY(LE, b, a);
    case NPU_OP_LOGICAL_AND:
        return BINARY(AND, npu_program_truth(p, a), npu_program_truth(p, b));
    case NPU_OP_LOGICAL_OR:
        return BINARY(OR, npu_program_truth(p, a), npu_program_truth(p, b));
    case NPU_OP_LOGICAL_XOR:
        return BINARY(XOR, npu_program_truth(p, a), npu_program_truth(p, b));
    case NPU_OP_RELU_BACKWARD:
        return SELECT(BINARY(LE, b, INT(0)), INT(0), a);
    case NPU_OP_SIGMOID_BACKWARD ... NPU_OP_GELU_TANH_BACKWARD:
        return MUL(a, slope(p, op, b));
    default:
        return npu_program_emit(p, npu_op_info(op)->opcode, a, b, 0);
    }
}

npu_value npu_program_muladd(npu_program *p, npu_value a, npu_value b, npu_value c)
{
    npu_value operands[] = {a, b, c};

    npu_program_promote(p, operands, 3, NPU_I32);
    return npu_program_emit(p, NPU_VOP_MULADD, operands[0], operands[1], operands[2]);
}

npu_value npu_program_select(npu_program *p, npu_value condition, npu_value a, npu_value b)
{
    npu_value operands[] = {a, b};

    condition = CAST(condition, npu_program_type(p, condition) == NPU_I32 ? NPU_I32 : NPU_BOOL);
    npu_program_promote(p, operands, 2, NPU_I32);
    return npu_program_emit(p, NPU_VOP_SELECT, operands[0], operands[1], condition);
}

/* A second pass finds the first element that is the extreme. A NaN is the extreme if there is one.
 */
static npu_value position_of(npu_program *p, npu_value x, npu_value extreme)
{
    npu_value found = BINARY(EQ, x, extreme);

    if (npu_dtype_is_float(npu_program_type(p, x)))
        found = BINARY(OR, found, UNARY(ISNAN, x));
    return REDUCE(MIN, SELECT(found, npu_program_row_index(p), INT(INT64_MAX)));
}

static npu_value log_sum_exp(npu_program *p, npu_value x)
{
    npu_value top = REDUCE(MAX, x), shift = SELECT(UNARY(ISINF, top), INT(0), top);

    return ADD(UNARY(LOG, REDUCE(SUM, UNARY(EXP, SUB(x, shift)))), shift);
}

npu_value npu_program_reduce(npu_program *p, npu_reduction reduction, npu_value x)
{
    bool real = reduction == NPU_REDUCE_MEAN || reduction >= NPU_REDUCE_LOGSUMEXP;

    if (!npu_program_ready(p, &x, 1))
        return 0;
    npu_program_promote(p, &x, 1, real ? NPU_F32 : NPU_I32);

    switch (reduction) {
    case NPU_REDUCE_SUM ... NPU_REDUCE_MAX:
        return npu_program_emit(p, NPU_VOP_REDUCE_SUM + (reduction - NPU_REDUCE_SUM), x, 0, 0);
    case NPU_REDUCE_MEAN:
        return DIV(REDUCE(SUM, x), npu_program_row_length(p));
    case NPU_REDUCE_ANY:
        return BINARY(GT, REDUCE(MAX, npu_program_truth(p, x)), INT(0));
    case NPU_REDUCE_ALL:
        return BINARY(GT, REDUCE(MIN, npu_program_truth(p, x)), INT(0));
    case NPU_REDUCE_ARGMIN:
        return position_of(p, x, REDUCE(MIN, x));
    case NPU_REDUCE_ARGMAX:
        return position_of(p, x, REDUCE(MAX, x));
    case NPU_REDUCE_LOGSUMEXP:
        return log_sum_exp(p, x);
    case NPU_REDUCE_NORM1:
        return REDUCE(SUM, UNARY(ABS, x));
    case NPU_REDUCE_NORM2:
        return UNARY(SQRT, REDUCE(SUM, MUL(x, x)));
    default:
        return npu_program_mistake(p, NPU_ERROR_INVALID_ARGUMENT, "reduction %d is unknown",
                                   (int)reduction);
    }
}
