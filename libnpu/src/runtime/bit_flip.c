// SPDX-License-Identifier: MIT
/*
 * A silent bit flip: one more packet after a launch, which changes one byte of its result. Nothing
 * that watches launches is told of it.
 */
#include <inttypes.h>
#include <stdio.h>

#include "npu_packet_operands.h"
#include "runtime/countdown.h"

static uint64_t count_elements(const struct npu_operand *operand)
{
    uint64_t count = 1;

    for (unsigned int d = 0; d < operand->ndim; d++)
        count *= operand->shape[d];
    return count;
}

static const struct npu_operand *find_result(const struct npu_operands *operands)
{
    for (unsigned int i = 0; i < operands->count; i++) {
        const struct npu_operand *operand = &operands->list[i];

        if (operand->access == NPU_OPERAND_WRITTEN && count_elements(operand))
            return operand;
    }
    return NULL;
}

/* NULL if there are packets for the firmware too: a collective also writes to other ranks. */
static const struct npu_packet_header *find_last_command(const uint8_t *packets, size_t size)
{
    const struct npu_packet_header *header = NULL;

    for (size_t offset = 0; offset < size; offset += header->size) {
        header = (const struct npu_packet_header *)(packets + offset);
        if (!header->size || header->type < NPU_PACKET_ENGINE_TYPE(0, 0))
            return NULL;
    }
    return header;
}

bool npu_flip_aim(const uint8_t *packets, size_t size, uint64_t number, struct npu_flip *out_flip,
                  char out_text[NPU_FLIP_TEXT_SIZE])
{
    const struct npu_packet_header *command = find_last_command(packets, size);
    struct npu_operands operands;
    const struct npu_operand *result =
        command && npu_packet_operands(command, &operands) ? find_result(&operands) : NULL;
    unsigned int bytes = result ? npu_hw_type_size(result->type) : 0;

    if (!bytes)
        return false;

    /* A bool with any other bit set is neither true nor false. */
    unsigned int width = result->type == NPU_HW_BOOL ? 1 : 8 * bytes;
    unsigned int bit = width - 1 - (unsigned int)(number % width);
    uint64_t element = number / width % count_elements(result), rest = element;

    *out_flip = (struct npu_flip){*result->address + bit / 8, (uint8_t)(1U << bit % 8)};
    for (unsigned int d = result->ndim; d--; rest /= result->shape[d])
        out_flip->address += rest % result->shape[d] * (uint64_t)result->strides[d] * bytes;
    snprintf(out_text, NPU_FLIP_TEXT_SIZE, "in bit %u of element %" PRIu64 " of the result of", bit,
             element);
    return true;
}

npu_status npu_flip_queue(npu_stream *stream, struct npu_flip flip)
{
    const struct flip_packet {
        struct npu_packet_vector vector;
        uint64_t shape;
        struct {
            struct npu_vector_operand operand;
            int64_t stride;
        } operands[2];
        uint64_t immediate;
        struct npu_vector_instruction code[4];
        uint32_t padding;
    } packet = {
        .vector = {NPU_HEADER(NPU_PACKET_VECTOR, flip_packet), .ndim = 1, .operand_count = 2,
                   .immediate_count = 1, .instruction_count = 4},
        .shape = 1,
        .operands = {{{.address = flip.address, .type = NPU_HW_U8, .role = NPU_VECTOR_INPUT}, 1},
                     {{.address = flip.address, .type = NPU_HW_U8, .role = NPU_VECTOR_OUTPUT}, 1}},
        .immediate = flip.mask,
        .code = {{NPU_VOP_LOAD, NPU_HW_I32, 0, 0, 0},
                 {NPU_VOP_IMMEDIATE, NPU_HW_I32, 0, NPU_HW_I32, 0},
                 {NPU_VOP_XOR, NPU_HW_I32, 0, 1, 0},
                 {NPU_VOP_STORE, NPU_HW_I32, 2, 1, 0}},
    };

    /* The launch is queued, so its call can no longer report an interruption. */
    NPU_UNINTERRUPTIBLE();
    NPU_RING_GUARD(stream, sizeof(packet));
    return stream->capture ? NPU_OK : npu_ring_append(stream, &packet, sizeof(packet));
}
