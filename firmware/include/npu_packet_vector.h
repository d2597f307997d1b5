/* SPDX-License-Identifier: MIT */
/*
 * The vector engine's packet: a program that is run for every element of an N-d shape.
 *
 * Instruction i writes register i, and reads only earlier ones. A register holds NPU_HW_I32, I64,
 * U64, F32 or F64. The dimensions in row_dims make up a row. A reduction gives one value for each
 * row, which later instructions may combine with the row's elements; the engine derives the passes.
 * All of an element's loads happen before any of its stores.
 */
#ifndef NPU_PACKET_VECTOR_H
#define NPU_PACKET_VECTOR_H

#include "npu_packet.h"

#define NPU_PACKET_VECTOR NPU_PACKET_ENGINE_TYPE(NPU_ENGINE_VECTOR, 0)
/* The same results. Its last operand is one piece of a large result, and may bypass the caches. */
#define NPU_PACKET_VECTOR_STREAM NPU_PACKET_ENGINE_TYPE(NPU_ENGINE_VECTOR, 1)

#define NPU_VECTOR_MAX_OPERANDS     24
#define NPU_VECTOR_MAX_IMMEDIATES   80
#define NPU_VECTOR_MAX_INSTRUCTIONS 255
#define NPU_VECTOR_MAX_DEPTH        7 /* reductions that each need the one before */

/*
 * It is followed by, with no gaps:
 *
 *   uint64_t shape[ndim]
 *   operand_count times: struct npu_vector_operand, int64_t strides[ndim]
 *   uint64_t immediates[immediate_count]
 *   struct npu_vector_instruction code[instruction_count], then zeros up to a multiple of 8 bytes
 */
struct npu_packet_vector {
    struct npu_packet_header header;
    uint8_t ndim;     /* 1 to NPU_HW_MAX_DIMS */
    uint8_t row_dims; /* a bit for each dimension; 0 unless the program reduces */
    uint8_t operand_count;
    uint8_t immediate_count;
    uint8_t instruction_count;
    uint8_t reserved[3];
};

/*
 * Strides count elements, and addresses are aligned to the type. An operand whose strides along the
 * row are all 0 has one element for each row, even if rows are empty. If it is an output, the value
 * stored in it must not vary along the row.
 */
enum npu_vector_role {
    NPU_VECTOR_INPUT,
    NPU_VECTOR_OUTPUT,
    NPU_VECTOR_INDEX,     /* no memory: the i64 address + the sum of coordinate * stride */
    NPU_VECTOR_TABLE,     /* for LOOKUP: strides[0] consecutive elements; the other strides are 0 */
    NPU_VECTOR_IMMEDIATE, /* no memory: the low bytes of address are the element; strides are 0 */
    NPU_VECTOR_ROLE_COUNT,
};

struct npu_vector_operand {
    uint64_t address;
    uint8_t type; /* enum npu_hw_type */
    uint8_t role;
    uint8_t reserved[6];
};

/* a, b and c name registers of the instruction's type unless a comment says otherwise. */
enum npu_vector_opcode {
    NPU_VOP_LOAD,      /* operand a, converted; by way of bool if b is 1 */
    NPU_VOP_IMMEDIATE, /* immediates[a], whose low bytes have the type b, converted */
    NPU_VOP_STORE,     /* a, converted, to operand b; gives no value */
    NPU_VOP_LOOKUP,    /* element a, an i64, of the table b, converted; faults outside it */
    NPU_VOP_CHECK,     /* i64: a; faults unless 0 <= a < b */
    NPU_VOP_CAST,      /* a, of any type, converted to the element type b and then to type */
    NPU_VOP_BITCAST,   /* a, of another type of the same width */
    NPU_VOP_SELECT,    /* a if the i32 c is not 0, or else b */
    NPU_VOP_MULADD,    /* a * b + c */

    /* Over the row. */
    NPU_VOP_REDUCE_SUM,
    NPU_VOP_REDUCE_PROD,
    NPU_VOP_REDUCE_MIN,
    NPU_VOP_REDUCE_MAX,

    /* These give an i32, 0 or 1. */
    NPU_VOP_EQ,
    NPU_VOP_NE,
    NPU_VOP_LT,
    NPU_VOP_LE,

    /* Two operands. */
    NPU_VOP_ADD,
    NPU_VOP_SUB,
    NPU_VOP_MUL,
    NPU_VOP_DIV, /* integers: towards 0; by 0 gives 0 and NPU_FP_DIVIDE, as REM does */
    NPU_VOP_REM, /* with the sign of a */
    NPU_VOP_POW,
    NPU_VOP_MIN, /* NaN if either is */
    NPU_VOP_MAX,
    NPU_VOP_AND, /* from here: integers */
    NPU_VOP_OR,
    NPU_VOP_XOR,
    NPU_VOP_SHL,
    NPU_VOP_SHR,
    NPU_VOP_GCD,
    NPU_VOP_ATAN2, /* from here: floats */
    NPU_VOP_HYPOT,
    NPU_VOP_COPYSIGN,
    NPU_VOP_NEXTAFTER,

    /* One operand. */
    NPU_VOP_NEG,
    NPU_VOP_ABS,
    NPU_VOP_FLOOR, /* from here: floats */
    NPU_VOP_CEIL,
    NPU_VOP_TRUNC,
    NPU_VOP_ROUND, /* halves go to even */
    NPU_VOP_SQRT,
    NPU_VOP_CBRT,
    NPU_VOP_EXP,
    NPU_VOP_EXP2,
    NPU_VOP_EXPM1,
    NPU_VOP_LOG,
    NPU_VOP_LOG2,
    NPU_VOP_LOG10,
    NPU_VOP_LOG1P,
    NPU_VOP_SIN,
    NPU_VOP_COS,
    NPU_VOP_TAN,
    NPU_VOP_ASIN,
    NPU_VOP_ACOS,
    NPU_VOP_ATAN,
    NPU_VOP_SINH,
    NPU_VOP_COSH,
    NPU_VOP_TANH,
    NPU_VOP_ASINH,
    NPU_VOP_ACOSH,
    NPU_VOP_ATANH,
    NPU_VOP_ERF,
    NPU_VOP_ERFC,
    NPU_VOP_LGAMMA,
    NPU_VOP_SIGMOID,
    NPU_VOP_J0, /* Bessel functions */
    NPU_VOP_J1,
    NPU_VOP_Y0,
    NPU_VOP_Y1,
    NPU_VOP_COUNT,
};

/* Fields that the opcode does not use are 0. */
struct npu_vector_instruction {
    uint8_t opcode;
    uint8_t type; /* a register's type */
    uint8_t a, b, c;
};

static inline unsigned int npu_vop_is_reduction(unsigned int opcode)
{
    return opcode >= NPU_VOP_REDUCE_SUM && opcode <= NPU_VOP_REDUCE_MAX;
}

static inline unsigned int npu_vop_is_comparison(unsigned int opcode)
{
    return opcode >= NPU_VOP_EQ && opcode <= NPU_VOP_LE;
}

/* How many of a, b and c, in that order, name registers. */
static inline unsigned int npu_vop_sources(unsigned int opcode)
{
    if (opcode >= NPU_VOP_EQ)
        return opcode < NPU_VOP_NEG ? 2 : 1;
    if (opcode <= NPU_VOP_IMMEDIATE)
        return 0;
    if (opcode == NPU_VOP_SELECT || opcode == NPU_VOP_MULADD)
        return 3;
    return opcode == NPU_VOP_CHECK ? 2 : 1;
}

/* The register type that holds an element type. */
static inline unsigned int npu_vector_register_type(unsigned int type)
{
    if (npu_hw_type_size(type) == 8)
        return type;
    if (npu_hw_type_is_float(type))
        return NPU_HW_F32;
    return type == NPU_HW_U32 ? NPU_HW_I64 : NPU_HW_I32;
}

/* Of two register types, the one that comes later in the order I32, I64, U64, F32, F64. */
static inline unsigned int npu_vector_wider(unsigned int a, unsigned int b)
{
    if (npu_hw_type_is_float(a) != npu_hw_type_is_float(b))
        return npu_hw_type_is_float(a) ? a : b;
    return a > b ? a : b;
}

static inline unsigned int npu_vector_packet_size(unsigned int ndim, unsigned int operands,
                                                  unsigned int immediates,
                                                  unsigned int instructions)
{
    return sizeof(struct npu_packet_vector) + 8 * (ndim + immediates) +
           operands * (sizeof(struct npu_vector_operand) + 8 * ndim) +
           ((instructions * sizeof(struct npu_vector_instruction) + 7) & ~7U);
}

#endif
