/* SPDX-License-Identifier: MIT */
/*
 * Inside a vector program. program.c keeps a graph of the engine's instructions, program_ops.c
 * builds the public operations from them, assemble.c turns the graph into a packet's code, and
 * program_launch.c joins that with a launch's tensors.
 */
#ifndef NPU_OPS_PROGRAM_H
#define NPU_OPS_PROGRAM_H

#include <npu/program.h>

#include "npu_packet_vector.h"
#include "ops/check.h"

/* Where an operand, or an immediate, comes from at a launch. */
enum npu_origin {
    NPU_FROM_INPUT, /* these three are tensors */
    NPU_FROM_OUTPUT,
    NPU_FROM_TABLE,
    NPU_FROM_INDEX,
    NPU_FROM_ROW_INDEX,
    NPU_FROM_COORDINATE,
    NPU_FROM_SCALAR, /* these are immediates */
    NPU_FROM_ROW_LENGTH,
    NPU_FROM_CONSTANT,
};

struct npu_node {
    uint8_t opcode;
    uint8_t type;   /* the instruction's; a comparison's result is i32 */
    uint8_t detail; /* a cast's element type, a constant's own type, or a load's truth flag */
    uint8_t origin;
    bool literal; /* a constant whose type is still open */
    npu_value sources[3];
    int64_t number; /* which input, output, dimension or scalar; or a constant's bits */
};

struct npu_program_operand {
    uint8_t origin;
    int16_t number;
    uint32_t needs; /* an output: the operands that it depends on, other than through a reduction */
};

struct npu_program {
    const char *name;

    /* While it is being built. A value is 1 + an index into nodes. */
    npu_status status;
    char mistake[160];
    struct npu_node *nodes;
    unsigned int node_count;
    size_t node_capacity;

    /* Once it is finished. The immediates are the scalars, the row length, then the constants. */
    bool finished;
    bool reduces, uses_row_length;
    unsigned int input_count, output_count, scalar_count; /* that a launch must give */
    unsigned int operand_count, constant_count, instruction_count, scalar_read_count;
    struct npu_program_operand operands[NPU_PROGRAM_MAX_TENSORS];
    uint64_t constants[NPU_PROGRAM_MAX_CONSTANTS];
    uint8_t scalar_reads[NPU_PROGRAM_MAX_INSTRUCTIONS]; /* instructions that need a scalar's type */
    struct npu_vector_instruction code[NPU_PROGRAM_MAX_INSTRUCTIONS + 2]; /* then zeros */
};

/* Keeps the first mistake. Returns 0, which every building call passes on. */
__attribute__((format(printf, 3, 4))) npu_value
npu_program_mistake(npu_program *program, npu_status status, const char *format, ...);

/* Whether building can go on with these values, which are checked. */
bool npu_program_ready(npu_program *program, const npu_value *values, unsigned int count);

/*
 * Converts checked values to the narrowest register type that suits them all, and at_least too.
 * Returns that type.
 */
npu_dtype npu_program_promote(npu_program *program, npu_value *values, unsigned int count,
                              npu_dtype at_least);

/* One instruction on promoted values; those that it lacks are 0. */
npu_value npu_program_emit(npu_program *program, enum npu_vector_opcode opcode, npu_value a,
                           npu_value b, npu_value c);

/* A literal's number, or NaN for any other value. */
double npu_program_literal(npu_program *program, npu_value value);

/* value != 0 */
npu_value npu_program_truth(npu_program *program, npu_value value);

/* Fills in the finished half of a program, or records a mistake. */
void npu_program_assemble(npu_program *program);

/* A launch, with the names that its messages use. */
struct npu_program_call {
    const char *name;
    uint32_t row_dims;
    const npu_tensor *const *inputs, *const *outputs;
    const char *const *input_names, *const *output_names;
    const npu_scalar *scalars;
};

/* The stream and the scalars have been checked, and the arrays are long enough. */
npu_status npu_program_run(npu_stream *stream, const npu_program *program,
                           const struct npu_program_call *call);

/* A launch on dense vectors of one type and length, which the caller has checked. */
struct npu_program_vectors {
    npu_dtype dtype;
    uint64_t length;
    const void *const *inputs;
    void *const *outputs;
    const npu_scalar *scalars;
};

unsigned int npu_program_packet_size(const npu_program *program, unsigned int ndim);

/*
 * Writes the packet, of one dimension, for a caller that queues it among others. The program reads
 * only inputs and scalars, and does not reduce. The outputs' operands are in their own order.
 */
void npu_program_put_vectors(const npu_program *program, const struct npu_program_vectors *vectors,
                             struct npu_packet_vector *packet);

#endif
