/* SPDX-License-Identifier: MIT */
#include "ops/attend.h"

#include "ops/check.h"
#include "ops/contraction.h"

#define FEW_QUERIES  4
#define MANY_QUERIES 12 /* with fewer, most of a bundle's lanes would be idle */

/* 0 for a size that no packet can take. */
static uint32_t narrowed(int64_t size)
{
    return size <= UINT32_MAX ? size : 0;
}

bool attend_describe(const npu_tensor *const views[NPU_ATTEND_SLOTS], double scale,
                     int64_t diagonal, struct npu_packet_attend *out_packet)
{
    const int64_t *query = views[NPU_ATTEND_QUERY]->shape, *value = views[NPU_ATTEND_VALUE]->shape;
    unsigned int type = views[NPU_ATTEND_GRAD_OUT] ? NPU_PACKET_ATTEND_BACKWARD
                        : query[3] <= FEW_QUERIES && diagonal >= value[3] ? NPU_PACKET_ATTEND
                                                                          : NPU_PACKET_ATTEND_MANY;
    struct npu_packet_attend *packet = out_packet;

    *packet = (struct npu_packet_attend){
        .header = NPU_HEADER(type, npu_packet_attend),
        .batches = narrowed(query[0]),
        .groups = narrowed(query[1]),
        .heads = narrowed(query[2]),
        .queries = narrowed(query[3]),
        .depth = narrowed(query[4]),
        .keys = narrowed(value[3]),
        .width = narrowed(value[4]),
        .scale = (float)scale,
        .diagonal = diagonal < value[3] ? diagonal : value[3],
    };
    if (npu_attend_bad_size(packet) || (type != NPU_PACKET_ATTEND && query[3] < MANY_QUERIES))
        return false;

    for (int slot = 0; slot < NPU_ATTEND_SLOTS; slot++) {
        struct npu_attend_operand *operand = &packet->operands[slot];
        const npu_tensor *view = views[slot];

        if (!view || !view->ndim)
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

static uint64_t count_scores(const struct npu_packet_attend *packet)
{
    uint64_t side = packet->keys - packet->diagonal;
    uint64_t rising = side < packet->queries ? side : packet->queries;
    uint64_t hidden = rising * side - rising * (rising + 1) / 2;

    return (uint64_t)packet->batches * packet->groups * packet->heads *
           ((uint64_t)packet->queries * packet->keys - hidden);
}

npu_status attend_launch(npu_stream *stream, const char *name,
                         const struct npu_packet_attend *packet)
{
    uint64_t keys = (uint64_t)packet->batches * packet->groups * packet->keys;
    unsigned int products = npu_attend_has(packet, NPU_ATTEND_GRAD_QUERY) ? 2 : 1;
    const struct npu_cost cost = {
        .bytes = keys * (packet->depth * npu_hw_type_size(packet->operands[NPU_ATTEND_KEY].type) +
                         packet->width * npu_hw_type_size(packet->operands[NPU_ATTEND_VALUE].type)),
        .flops = 2 * count_scores(packet) * (products * packet->depth + packet->width),
    };

    return npu_launch(stream, name, packet, sizeof(*packet), &cost);
}
