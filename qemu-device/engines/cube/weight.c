/* SPDX-License-Identifier: MIT */
/* The part of a packet that makes b a quantized weight. */
#include "cube/cube.h"

static bool check_axes(struct npu_job *job, const struct npu_packet_cube *packet)
{
    NPU_REJECT_IF(job, packet->window_count, &packet->window_count);
    NPU_REJECT_IF(job, packet->axis_count < 2, &packet->axis_count);
    for (unsigned int i = 0; i < packet->axis_count; i++) {
        unsigned int role = i == NPU_CUBE_WEIGHT_COLUMN  ? NPU_CUBE_COLUMN
                            : i == NPU_CUBE_WEIGHT_DEPTH ? NPU_CUBE_DEPTH
                                                         : NPU_CUBE_ROW;

        NPU_REJECT_IF(job, packet->axes[i].role != role, &packet->axes[i].role);
    }
    return true;
}

static bool declare_part(struct npu_job *job, const uint64_t *address, unsigned int type,
                         const uint64_t shape[2], const int64_t strides[2], struct cube_part *part)
{
    struct npu_array array;

    if (!npu_job_add_array(job, address, type, 2, shape, strides, false, &array))
        return false;
    *part = (struct cube_part){
        .span = &job->spans[array.span],
        .type = type,
        .origin = array.origin,
        .stride = {strides[0] * array.element_size, strides[1] * array.element_size},
    };
    return true;
}

static bool declare_term(struct npu_job *job, const struct npu_packet_cube *packet,
                         const struct npu_cube_term *term, struct cube_part *part)
{
    uint64_t shape[2];

    NPU_REJECT_IF(job, !cube_is_single_or_half(term->type), &term->type);
    npu_cube_term_shape(packet, shape);
    return npu_job_expect_zero(job, term->reserved, sizeof(term->reserved)) &&
           declare_part(job, &term->address, term->type, shape, term->stride, part);
}

bool npu_cube_declare_weight(struct npu_job *job, struct cube_plan *plan)
{
    const struct npu_packet_cube *packet = (const void *)job->packet;
    const struct npu_cube_weight *given = npu_cube_weight_of(packet);
    struct cube_weight *weight = &plan->weight;
    uint64_t shape[2];

    if (!check_axes(job, packet))
        return false;
    NPU_REJECT_IF(job, packet->flags & ~NPU_CUBE_HAS_ADDEND, &packet->flags);
    if (!given->group_size || given->group_size > NPU_EXTENT_LIMIT)
        return npu_job_reject(job, &given->group_size);
    NPU_REJECT_IF(job, given->format >= NPU_CUBE_FORMATS, &given->format);
    if (!npu_job_expect_zero(job, given->reserved, sizeof(given->reserved)))
        return false;

    const int64_t strides[2] = {packet->axes[0].stride[NPU_CUBE_B],
                                packet->axes[1].stride[NPU_CUBE_B]};

    *weight = (struct cube_weight){.group_size = given->group_size,
                                   .packed_axis = npu_cube_packed_axis(given)};
    npu_cube_values_shape(packet, shape);
    if (!declare_part(job, &packet->address[NPU_CUBE_B], NPU_HW_I8, shape, strides,
                      &weight->values))
        return false;
    plan->operands[NPU_CUBE_B] = (struct cube_operand){
        .span = (unsigned int)(weight->values.span - job->spans),
        .type = NPU_HW_I8,
        .origin = (int64_t)weight->values.origin,
        .elements = (int64_t)weight->values.span->size,
    };
    if (!declare_term(job, packet, &given->scale, &weight->scale))
        return false;
    if (!given->offset.address)
        return npu_job_expect_zero(job, &given->offset, sizeof(given->offset));
    return declare_term(job, packet, &given->offset, &weight->offset);
}
