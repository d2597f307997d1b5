/* SPDX-License-Identifier: MIT */
#include "ops/decoding.h"

#include "ops/check.h"
#include "ops/contraction.h"

#define MOST_QUERIES 4

/* 0 for a size that the packet cannot take. */
static uint32_t limited(int64_t size, int64_t limit)
{
    return size <= limit ? size : 0;
}

bool decoding_describe(const npu_tensor *const views[NPU_ATTEND_SLOTS], double scale,
                       struct npu_packet_attend *out_packet)
{
    const int64_t *query = views[NPU_ATTEND_QUERY]->shape, *value = views[NPU_ATTEND_VALUE]->shape;
    struct npu_packet_attend *packet = out_packet;

    *packet = (struct npu_packet_attend){
        .header = NPU_HEADER(NPU_PACKET_ATTEND, npu_packet_attend),
        .batches = limited(query[0], NPU_ATTEND_MAX_COUNT),
        .groups = limited(query[1], NPU_ATTEND_MAX_COUNT),
        .heads = limited(query[2], NPU_ATTEND_MAX_ROWS),
        .queries = limited(query[3], MOST_QUERIES),
        .depth = limited(query[4], NPU_ATTEND_MAX_WIDTH),
        .keys = limited(value[3], NPU_ATTEND_MAX_KEYS),
        .width = limited(value[4], NPU_ATTEND_MAX_WIDTH),
        .scale = (float)scale,
    };
    if (!packet->batches || !packet->groups || !packet->depth || !packet->keys || !packet->width ||
        !limited((int64_t)packet->heads * packet->queries, NPU_ATTEND_MAX_ROWS) ||
        npu_attend_parts(packet) > NPU_ATTEND_MAX_PARTS)
        return false;

    for (int slot = 0; slot < NPU_ATTEND_SLOTS; slot++) {
        struct npu_attend_operand *operand = &packet->operands[slot];
        const npu_tensor *view = views[slot];

        if (!view->ndim)
            continue;
        if (!contraction_sums_in_f32(view) && view->dtype != NPU_BOOL)
            return false;
        operand->address = (uintptr_t)view->data;
        operand->type = view->dtype;
        for (int d = 0; d < NPU_ATTEND_DIMS; d++)
            operand->stride[d] = view->shape[d] > 1 ? view->strides[d] : 0;
    }
    return true;
}

npu_status decoding_launch(npu_stream *stream, const char *name,
                           const struct npu_packet_attend *packet)
{
    uint64_t keys = (uint64_t)packet->batches * packet->groups * packet->keys;
    const struct npu_cost cost = {
        .bytes = keys * (packet->depth * npu_hw_type_size(packet->operands[NPU_ATTEND_KEY].type) +
                         packet->width * npu_hw_type_size(packet->operands[NPU_ATTEND_VALUE].type)),
        .flops = 2 * keys * packet->heads * packet->queries * (packet->depth + packet->width),
    };

    return npu_launch(stream, name, packet, sizeof(*packet), &cost);
}
