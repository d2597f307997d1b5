// SPDX-License-Identifier: MIT
/* The built-in reductions and sums, on the vector engine's row kernels where it has them. */
#include <math.h>

#include "programmable/programmable.h"

#define HALF_SCRATCH (NPU_TILE_SCRATCH_SIZE / 2)
#define MIN_LINE     8 /* elements, for a row kernel to pay */

static const uint8_t reductions[NPU_BC_MOV] = {
    [NPU_BC_ADD] = NPU_VOP_REDUCE_SUM,    [NPU_BC_MUL] = NPU_VOP_REDUCE_PROD,
    [NPU_BC_MIN] = NPU_VOP_REDUCE_MIN,    [NPU_BC_MAX] = NPU_VOP_REDUCE_MAX,
    [NPU_BC_MINU] = NPU_VOP_REDUCE_MIN,   [NPU_BC_MAXU] = NPU_VOP_REDUCE_MAX,
    [NPU_BC_MINNUM] = NPU_VOP_REDUCE_MIN, [NPU_BC_MAXNUM] = NPU_VOP_REDUCE_MAX,
};

/* Sums and products start from their identity, and the others from each line's first element. */
static void start_sums(uint8_t *sums, unsigned int opcode, unsigned int lane, const uint8_t *data,
                       struct pe_split split)
{
    unsigned int type = npu_sum_type(opcode, lane);
    int64_t size = npu_hw_type_size(type);

    if (opcode == NPU_VOP_REDUCE_MIN || opcode == NPU_VOP_REDUCE_MAX) {
        npu_plane_copy((struct npu_plane){sums, split.inner * size, size},
                       (struct npu_plane){(uint8_t *)data, size * split.length * split.inner, size},
                       split.outer, split.inner, size);
        return;
    }
    npu_repeat_as(sums, type, &(double){opcode == NPU_VOP_REDUCE_SUM ? -0.0 : 1}, NPU_HW_F64,
                  split.outer * split.inner);
}

static bool has_nan(const void *data, unsigned int lane, size_t count)
{
    bool any = false;

    for (size_t i = 0; i < count; i++)
        any |=
            lane == NPU_HW_F32 ? isnan(((const float *)data)[i]) : isnan(((const double *)data)[i]);
    return any;
}

/* Returns false, with the result untouched, if the row kernels will not do. */
static bool reduce_rows(struct pe_machine *m, const struct pe_step *step)
{
    const struct pe_map *map = &step->map;
    const struct pe_register *shape = &m->registers[step->sources[0]];
    const struct pe_register *result = &m->registers[step->result];
    const struct npu_row_kernels *kernels = NPU_SIMD_PICK(npu_row_kernels);
    struct pe_split split = pe_split_at(shape, step->in->immediate);
    unsigned int opcode = reductions[map->opcode], sum_type = npu_sum_type(opcode, map->lane);
    size_t lane_size = npu_hw_type_size(map->lane);
    uint8_t *sums = m->scratch;

    if (!opcode || (split.inner == 1 ? split.length : split.inner) < MIN_LINE ||
        result->count * sizeof(double) > HALF_SCRATCH ||
        (!map->direct && shape->count * lane_size > HALF_SCRATCH))
        return false;

    const uint8_t *data =
        npu_pe_widen(sums + HALF_SCRATCH, map->lane, pe_whole(m, step->sources[0]), shape->type,
                     map->is_unsigned, shape->count);

    start_sums(sums, opcode, map->lane, data, split);
    if (split.inner == 1)
        kernels->along[opcode][npu_lane_of(map->lane)](sums, data, data, split.outer, split.length);
    for (size_t i = 0; split.inner > 1 && i < split.outer; i++) {
        const uint8_t *lines = data + i * split.length * split.inner * lane_size;

        kernels->across[opcode][npu_lane_of(map->lane)](sums + i * split.inner *
                                                                   npu_hw_type_size(sum_type),
                                                        lines, lines, split.length, split.inner);
    }
    /* The kernels pass a NaN on, which these two must not. */
    if ((map->opcode == NPU_BC_MINNUM || map->opcode == NPU_BC_MAXNUM) &&
        has_nan(sums, map->lane, result->count))
        return false;
    npu_pe_narrow(pe_target(m, step->result, result->full), result->type, sums, sum_type,
                  result->count);
    return true;
}

enum pe_outcome npu_pe_reduce(struct pe_machine *m, const struct pe_step *step)
{
    if (m->frame->progress || !reduce_rows(m, step))
        return npu_pe_fold(m, step);
    return pe_commit(m, step->result, m->registers[step->result].full, 0);
}

/* stride leads from one element of a line to the next. */
#define RUNNING_SUM(name, type)                                                                    \
    static void name(void *out, const void *in, int64_t stride, size_t length)                     \
    {                                                                                              \
        type sum = *(type *)out = *(const type *)in;                                               \
                                                                                                   \
        for (int64_t at = stride; --length; at += stride)                                          \
            ((type *)out)[at] = sum += ((const type *)in)[at];                                     \
    }

RUNNING_SUM(sum_i32, uint32_t)
RUNNING_SUM(sum_i64, uint64_t)
RUNNING_SUM(sum_f32, float)
RUNNING_SUM(sum_f64, double)

enum pe_outcome npu_pe_cumsum(struct pe_machine *m, const struct pe_step *step)
{
    static __typeof__(sum_i32) *const sums[] = {sum_i32, sum_i64, sum_f32, sum_f64};
    const struct pe_register *shape = &m->registers[step->result];
    struct pe_split split = pe_split_at(shape, step->in->immediate);
    const uint8_t *in = pe_whole(m, step->sources[0]);
    uint8_t *out = pe_target(m, step->result, shape->full);
    bool reverse = step->in->suffix;

    for (size_t outer = 0; outer < split.outer; outer++) {
        size_t line = outer * split.length + (reverse ? split.length - 1 : 0);

        for (size_t at = line * split.inner; at < (line + 1) * split.inner; at++)
            sums[npu_lane_of(shape->type)](out + at * shape->size, in + at * shape->size,
                                           reverse ? -(int64_t)split.inner : split.inner,
                                           split.length);
    }
    return pe_commit(m, step->result, shape->full, 0);
}
