/* SPDX-License-Identifier: MIT */
/*
 * Vector programs: custom kernels that run as one packet.
 *
 * A program is a formula for one element. It is built once, belongs to no device, and is launched
 * on tensors of any shape, strides and type:
 *
 *     npu_program_create("axpy", &p);
 *     npu_value x = npu_program_input(p, 0, NPU_F32), y = npu_program_input(p, 1, NPU_F32);
 *     npu_value ax = npu_program_binary(p, NPU_OP_MUL, npu_program_scalar(p, 0, NPU_F32), x);
 *     npu_program_output(p, 0, npu_program_binary(p, NPU_OP_ADD, ax, y));
 *     status = npu_program_finish(p);
 *
 * Values are held as i32, i64, u64, f32 or f64, and operands of different types are promoted in
 * that order. Asking for u32 gives i64, and for a narrower type i32 or f32. A truth value is an i32
 * that is 0 or 1. Integers wrap. Loads and stores convert from and to each tensor's own type.
 *
 * A launch names the dimensions that make up a row. npu_program_reduce() gives one value for each
 * row, which can be stored or combined with the row's elements again, as in a softmax: the device
 * works out the passes.
 *
 * The building calls return no status: the first mistake is kept, and npu_program_finish() reports
 * it. One thread builds a program; any number may launch it.
 */
#ifndef NPU_PROGRAM_H
#define NPU_PROGRAM_H

#include <npu/tensor.h>

#define NPU_PROGRAM_MAX_TENSORS      24 /* inputs, outputs, and distinct indices and coordinates */
#define NPU_PROGRAM_MAX_SCALARS      15
#define NPU_PROGRAM_MAX_CONSTANTS    64
#define NPU_PROGRAM_MAX_INSTRUCTIONS 255 /* after repeated and unused ones are dropped */
#define NPU_PROGRAM_MAX_DEPTH        7   /* reductions that each need the one before */

typedef struct npu_program npu_program;

/* A value in the program that made it. 0 is never valid. */
typedef uint32_t npu_value;

/*
 * "Float" operations convert integers to f32. "Integer" operations refuse floats. "Truth"
 * operations take any type, where all but 0 is true, and give a truth value.
 */
typedef enum npu_op {
    /* One operand, of any type. */
    NPU_OP_NEG = 0x100,
    NPU_OP_ABS,
    NPU_OP_SIGN, /* 0 for NaN */
    NPU_OP_SQUARE,
    NPU_OP_RELU,
    NPU_OP_FLOOR,
    NPU_OP_CEIL,
    NPU_OP_TRUNC,
    NPU_OP_ROUND, /* halves go to even */
    /* One operand, integer. */
    NPU_OP_NOT,
    /* One operand, truth. */
    NPU_OP_LOGICAL_NOT,
    NPU_OP_ISNAN,
    NPU_OP_ISINF,
    NPU_OP_ISFINITE,
    NPU_OP_SIGNBIT,
    /* One operand, float. */
    NPU_OP_FRAC,
    NPU_OP_RECIPROCAL,
    NPU_OP_SQRT,
    NPU_OP_RSQRT,
    NPU_OP_CBRT,
    NPU_OP_EXP,
    NPU_OP_EXP2,
    NPU_OP_EXPM1,
    NPU_OP_LOG,
    NPU_OP_LOG2,
    NPU_OP_LOG10,
    NPU_OP_LOG1P,
    NPU_OP_SIN,
    NPU_OP_COS,
    NPU_OP_TAN,
    NPU_OP_ASIN,
    NPU_OP_ACOS,
    NPU_OP_ATAN,
    NPU_OP_SINH,
    NPU_OP_COSH,
    NPU_OP_TANH,
    NPU_OP_ASINH,
    NPU_OP_ACOSH,
    NPU_OP_ATANH,
    NPU_OP_ERF,
    NPU_OP_ERFC,
    NPU_OP_LGAMMA,
    NPU_OP_SIGMOID,
    NPU_OP_SILU,
    NPU_OP_GELU,
    NPU_OP_GELU_TANH,
    NPU_OP_BESSEL_J0,
    NPU_OP_BESSEL_J1,
    NPU_OP_BESSEL_Y0,
    NPU_OP_BESSEL_Y1,

    /* Two operands, of any type. An integer division by 0 gives 0 and sets the overflow flag. */
    NPU_OP_ADD = 0x200,
    NPU_OP_SUB,
    NPU_OP_MUL,
    NPU_OP_TRUNC_DIV,
    NPU_OP_FLOOR_DIV,
    NPU_OP_FMOD,      /* has the dividend's sign, as in C */
    NPU_OP_REMAINDER, /* has the divisor's sign, as in Python */
    NPU_OP_POW,
    NPU_OP_MIN, /* NaN if either is */
    NPU_OP_MAX,
    NPU_OP_FMIN, /* NaN only if both are */
    NPU_OP_FMAX,
    /* Two operands, integer. A count outside the width shifts every bit out. */
    NPU_OP_AND,
    NPU_OP_OR,
    NPU_OP_XOR,
    NPU_OP_SHL,
    NPU_OP_SHR, /* keeps the sign */
    NPU_OP_GCD,
    /* Two operands, truth. */
    NPU_OP_EQ,
    NPU_OP_NE,
    NPU_OP_LT,
    NPU_OP_LE,
    NPU_OP_GT,
    NPU_OP_GE,
    NPU_OP_LOGICAL_AND,
    NPU_OP_LOGICAL_OR,
    NPU_OP_LOGICAL_XOR,
    /* Two operands, float. */
    NPU_OP_DIV,
    NPU_OP_ATAN2,
    NPU_OP_HYPOT,
    NPU_OP_COPYSIGN,
    NPU_OP_NEXTAFTER,
    /* Float: the output's gradient, then the forward input; for SIGMOID and TANH, its output. */
    NPU_OP_RELU_BACKWARD,
    NPU_OP_SIGMOID_BACKWARD,
    NPU_OP_TANH_BACKWARD,
    NPU_OP_SILU_BACKWARD,
    NPU_OP_GELU_BACKWARD,
    NPU_OP_GELU_TANH_BACKWARD,
} npu_op;

/* An empty row gives the identity: 0, 1, or the type's largest or smallest value. */
typedef enum npu_reduction {
    NPU_REDUCE_SUM,
    NPU_REDUCE_PROD,
    NPU_REDUCE_MIN, /* NaN if any element is */
    NPU_REDUCE_MAX,
    NPU_REDUCE_MEAN, /* float */
    NPU_REDUCE_ANY,  /* truth */
    NPU_REDUCE_ALL,
    NPU_REDUCE_ARGMIN, /* i64: the row index of the first NaN, or else of the first extreme */
    NPU_REDUCE_ARGMAX,
    NPU_REDUCE_LOGSUMEXP, /* float */
    NPU_REDUCE_NORM1,     /* float: the sum of magnitudes */
    NPU_REDUCE_NORM2,     /* float: the root of the sum of squares */
} npu_reduction;

/* name is copied, and appears in errors, faults and traces. The caller destroys the program. */
NPU_API npu_status npu_program_create(const char *name, npu_program **out_program);

/* Launches that are queued or captured are not affected. NULL is ignored. */
NPU_API void npu_program_destroy(npu_program *program);

/*
 * The element of the launch's inputs[index], or its scalars[index], converted to type. Of the
 * narrower types, only NPU_BOOL changes the value: to a truth.
 */
NPU_API npu_value npu_program_input(npu_program *program, int index, npu_dtype type);
NPU_API npu_value npu_program_scalar(npu_program *program, int index, npu_dtype type);

/*
 * Literals take the type of the value that they are combined with, unless they need more: a float
 * beside an integer is f32, and an integer past 32 bits is i64. Among literals alone a float is f32
 * too, unless it is stored as it is. npu_program_cast() fixes the type.
 */
NPU_API npu_value npu_program_float(npu_program *program, double value);
NPU_API npu_value npu_program_int(npu_program *program, int64_t value);

/*
 * As i64: the element's row-major position in the launch's shape, and within its row; its
 * coordinate along dim (-1 is the last); and the number of elements in a row.
 */
NPU_API npu_value npu_program_index(npu_program *program);
NPU_API npu_value npu_program_row_index(npu_program *program);
NPU_API npu_value npu_program_coordinate(npu_program *program, int dim);
NPU_API npu_value npu_program_row_length(npu_program *program);

/*
 * The element that lies offset elements past inputs[index].data, converted to type. That input is a
 * table: it takes no part in broadcasting, has no negative stride, and cannot also be read with
 * npu_program_input(). An offset outside it faults the device.
 */
NPU_API npu_value npu_program_lookup(npu_program *program, int index, npu_value offset,
                                     npu_dtype type);

/* Gives index as i64, and faults the device unless 0 <= index < limit. Dropped if it is unused. */
NPU_API npu_value npu_program_check_index(npu_program *program, npu_value index, npu_value limit);

/* Rounds or wraps as a store to type would. Floats are truncated on the way to integers. */
NPU_API npu_value npu_program_cast(npu_program *program, npu_value value, npu_dtype type);

/* The same bits in the other type of its width: f32 and i32, f64 and i64; u64 gives f64. */
NPU_API npu_value npu_program_bitcast(npu_program *program, npu_value value);

NPU_API npu_value npu_program_unary(npu_program *program, npu_op op, npu_value a);
NPU_API npu_value npu_program_binary(npu_program *program, npu_op op, npu_value a, npu_value b);

/* a * b + c, rounded once where the host has a fused multiply-add. */
NPU_API npu_value npu_program_muladd(npu_program *program, npu_value a, npu_value b, npu_value c);

/* condition ? a : b. Both are computed, so either can set the overflow flag. */
NPU_API npu_value npu_program_select(npu_program *program, npu_value condition, npu_value a,
                                     npu_value b);

/* Combines value over each row, in an order that depends only on the launch's shapes and strides.
 */
NPU_API npu_value npu_program_reduce(npu_program *program, npu_reduction reduction,
                                     npu_value value);

/* The type that value is held in: NPU_I32, NPU_I64, NPU_U64, NPU_F32 or NPU_F64. */
NPU_API npu_dtype npu_program_type(npu_program *program, npu_value value);

/* Stores value in the launch's outputs[index]. */
NPU_API void npu_program_output(npu_program *program, int index, npu_value value);

/* Ends the building. Fails with its first mistake, or with NPU_ERROR_LIMIT. */
NPU_API npu_status npu_program_finish(npu_program *program);

/*
 * The launch's shape is that of all its tensors, broadcast together by NumPy's rules. An output has
 * that shape, or holds one value for each row: then it has size 1, or stride 0, along row_dims.
 *
 * An output may be the very same view as an input: an element's inputs are all read before its
 * outputs are written. Any other overlap gives undefined values.
 */
typedef struct npu_program_args {
    uint32_t struct_size;
    /*
     * Bit d is set if dimension d of the launch's shape runs along a row. If this is 0 and the
     * program reduces, those are the dimensions along which outputs[0] has size 1 or stride 0.
     */
    uint32_t row_dims;
    const npu_tensor *inputs;
    const npu_tensor *outputs;
    const npu_scalar *scalars;
    uint32_t input_count; /* entries that the program does not use are ignored */
    uint32_t output_count;
    uint32_t scalar_count;
    uint32_t flags; /* 0 */
} npu_program_args;

#define NPU_PROGRAM_ARGS_INIT NPU_STRUCT_INIT(npu_program_args)

/* Queues the program. The descriptions are read during the call; the memory, when it runs. */
NPU_API npu_status npu_program_launch(npu_stream *stream, const npu_program *program,
                                      const npu_program_args *args);

#endif
