/* SPDX-License-Identifier: MIT */
/* Short names for building a program, which must be in a variable called p. */
#ifndef NPU_OPS_PROGRAM_OPS_H
#define NPU_OPS_PROGRAM_OPS_H

#include <npu/program.h>

#define INT(value)         npu_program_int(p, value)
#define REAL(value)        npu_program_float(p, value)
#define CAST(value, type)  npu_program_cast(p, value, type)
#define UNARY(op, a)       npu_program_unary(p, NPU_OP_##op, a)
#define BINARY(op, a, b)   npu_program_binary(p, NPU_OP_##op, a, b)
#define REDUCE(op, a)      npu_program_reduce(p, NPU_REDUCE_##op, a)
#define SELECT(test, a, b) npu_program_select(p, test, a, b)
#define MULADD(a, b, c)    npu_program_muladd(p, a, b, c)
#define ADD(a, b)          BINARY(ADD, a, b)
#define SUB(a, b)          BINARY(SUB, a, b)
#define MUL(a, b)          BINARY(MUL, a, b)
#define DIV(a, b)          BINARY(DIV, a, b)

/* Whether npu_program_unary() or npu_program_binary() takes this. */
static inline bool npu_op_is_unary(npu_op op)
{
    return op >= NPU_OP_NEG && op <= NPU_OP_BESSEL_Y1;
}

static inline bool npu_op_is_binary(npu_op op)
{
    return op >= NPU_OP_ADD && op <= NPU_OP_GELU_TANH_BACKWARD;
}

enum npu_op_domain {
    NPU_DOMAIN_ANY,
    NPU_DOMAIN_INTEGER,
    NPU_DOMAIN_TRUTH,
    NPU_DOMAIN_FLOAT,
};

struct npu_op_info {
    const char *name;
    uint8_t domain;
    uint8_t opcode; /* the engine's own instruction for it, or 0 */
};

/* For a unary or a binary operation. */
const struct npu_op_info *npu_op_info(npu_op op);

#endif
