/* SPDX-License-Identifier: MIT */
/* Writes vector packets for tests. */
#ifndef NPU_TESTS_ENGINES_VECTOR_PACKET_H
#define NPU_TESTS_ENGINES_VECTOR_PACKET_H

#include "fixture.h"
#include "npu_packet_vector.h"

struct draft {
    int ndim;
    int64_t shape[NPU_HW_MAX_DIMS];
    unsigned int row_dims;
    unsigned int operand_count, immediate_count, count;
    struct npu_vector_operand operands[NPU_VECTOR_MAX_OPERANDS];
    int64_t strides[NPU_VECTOR_MAX_OPERANDS][NPU_HW_MAX_DIMS];
    uint64_t immediates[NPU_VECTOR_MAX_IMMEDIATES];
    struct npu_vector_instruction code[NPU_VECTOR_MAX_INSTRUCTIONS];
};

union vector_packet {
    struct npu_packet_vector fields;
    uint8_t bytes[NPU_PACKET_MAX_SIZE];
    uint64_t words[NPU_PACKET_MAX_SIZE / 8];
};

/* These return the new operand or register. An array repeats along its dimensions of size 1. */
unsigned int draft_operand(struct draft *draft, const struct fixture_array *array,
                           unsigned int role);
unsigned int draft_emit(struct draft *draft, unsigned int opcode, unsigned int type, unsigned int a,
                        unsigned int b, unsigned int c);
unsigned int draft_load(struct draft *draft, const struct fixture_array *array, unsigned int type);
void draft_store(struct draft *draft, const struct fixture_array *array, unsigned int value,
                 unsigned int type);

union vector_packet draft_encode(const struct draft *draft);
struct fixture_result draft_run(const struct draft *draft);

#endif
