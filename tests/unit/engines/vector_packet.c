/* SPDX-License-Identifier: MIT */
#include "vector_packet.h"

unsigned int draft_operand(struct draft *draft, const struct fixture_array *array,
                           unsigned int role)
{
    unsigned int index = draft->operand_count++;

    draft->operands[index] =
        (struct npu_vector_operand){.address = array->address, .type = array->type, .role = role};
    for (int d = 0; d < draft->ndim; d++)
        draft->strides[index][d] = array->layout.shape[d] == 1 ? 0 : array->layout.strides[d];
    return index;
}

unsigned int draft_emit(struct draft *draft, unsigned int opcode, unsigned int type, unsigned int a,
                        unsigned int b, unsigned int c)
{
    draft->code[draft->count] = (struct npu_vector_instruction){opcode, type, a, b, c};
    return draft->count++;
}

unsigned int draft_load(struct draft *draft, const struct fixture_array *array, unsigned int type)
{
    return draft_emit(draft, NPU_VOP_LOAD, type, draft_operand(draft, array, NPU_VECTOR_INPUT), 0,
                      0);
}

void draft_store(struct draft *draft, const struct fixture_array *array, unsigned int value,
                 unsigned int type)
{
    draft_emit(draft, NPU_VOP_STORE, type, value, draft_operand(draft, array, NPU_VECTOR_OUTPUT),
               0);
}

union vector_packet draft_encode(const struct draft *draft)
{
    union vector_packet packet = {.bytes = {0}};
    uint8_t *next = packet.bytes + sizeof(packet.fields);

    packet.fields = (struct npu_packet_vector){
        .header = {.type = NPU_PACKET_VECTOR,
                   .size = npu_vector_packet_size(draft->ndim, draft->operand_count,
                                                  draft->immediate_count, draft->count)},
        .ndim = draft->ndim,
        .row_dims = draft->row_dims,
        .operand_count = draft->operand_count,
        .immediate_count = draft->immediate_count,
        .instruction_count = draft->count,
    };
    next = mempcpy(next, draft->shape, draft->ndim * sizeof(uint64_t));
    for (unsigned int i = 0; i < draft->operand_count; i++) {
        next = mempcpy(next, &draft->operands[i], sizeof(draft->operands[i]));
        next = mempcpy(next, draft->strides[i], draft->ndim * sizeof(uint64_t));
    }
    next = mempcpy(next, draft->immediates, draft->immediate_count * sizeof(uint64_t));
    memcpy(next, draft->code, draft->count * sizeof(draft->code[0]));
    return packet;
}

struct fixture_result draft_run(const struct draft *draft)
{
    union vector_packet packet = draft_encode(draft);

    return fixture_run(&packet);
}
