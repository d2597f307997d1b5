/* SPDX-License-Identifier: MIT */
/* N-d copies, conversions and fills. */
#include "common/convert.h"
#include "common/fp.h"
#include "common/grid.h"
#include "common/patch.h"
#include "dma/dma.h"

#define BLOCK_ELEMENTS 4096
#define BLOCK_NS       40 /* the set-up of a block */

enum {
    TO,
    FROM,
    OPERANDS,
};

struct strided {
    struct npu_array arrays[OPERANDS];
    uint64_t blocks_per_tile;
    struct npu_grid grid;
};

_Static_assert(sizeof(struct strided) <= NPU_JOB_STATE_SIZE, "too large for a job");

static bool check_header(struct npu_job *job, const struct npu_packet_dma_strided *packet)
{
    NPU_REJECT_IF(job, packet->header.size < NPU_DMA_STRIDED_SIZE(0), &packet->header.size);
    NPU_REJECT_IF(job, packet->ndim > NPU_HW_MAX_DIMS, &packet->ndim);
    NPU_REJECT_IF(job, packet->to_type >= NPU_HW_TYPE_COUNT, &packet->to_type);
    NPU_REJECT_IF(job, packet->from_type >= NPU_HW_TYPE_COUNT, &packet->from_type);
    NPU_REJECT_IF(job, packet->flags & ~NPU_DMA_IMMEDIATE, &packet->flags);
    return npu_job_expect_size(job, NPU_DMA_STRIDED_SIZE(packet->ndim)) &&
           npu_job_expect_zero(job, &packet->reserved, sizeof(packet->reserved));
}

static void plan_tiles(struct npu_job *job, struct strided *state)
{
    const struct npu_grid *grid = &state->grid;
    uint64_t elements = grid->rows.block * grid->columns.block, block_ns = BLOCK_NS;
    uint64_t blocks = grid->rows.blocks * grid->columns.blocks;

    /* An element that has no neighbour costs a share of a cache miss. */
    for (unsigned int i = 0; i < OPERANDS; i++) {
        uint64_t stride = npu_magnitude(grid->columns.axis[0].strides[i]);

        block_ns += grid->rows.block + elements * NPU_MIN(stride, 32) / NPU_DMA_BYTES_PER_NS / 2;
    }
    state->blocks_per_tile = NPU_DMA_TILE_NS / block_ns + 1;
    job->tiles = npu_divide_up(blocks, state->blocks_per_tile);
    job->cost = blocks * block_ns;
}

bool npu_dma_strided_prepare(struct npu_job *job)
{
    const struct npu_packet_dma_strided *packet = (const void *)job->packet;
    struct strided *state = (struct strided *)job->state;
    uint64_t shape[NPU_HW_MAX_DIMS], count;
    int64_t strides[OPERANDS][NPU_HW_MAX_DIMS];
    bool immediate;

    if (!check_header(job, packet))
        return false;
    immediate = packet->flags & NPU_DMA_IMMEDIATE;
    for (unsigned int d = 0; d < packet->ndim; d++) {
        shape[d] = packet->dims[d].size;
        strides[TO][d] = packet->dims[d].to_stride;
        strides[FROM][d] = packet->dims[d].from_stride;
        NPU_REJECT_IF(job, immediate && strides[FROM][d], &packet->dims[d].from_stride);
    }
    NPU_REJECT_IF(job, !npu_shape_count(packet->ndim, shape, &count), packet->dims);
    if (!npu_job_add_array(job, &packet->to, packet->to_type, packet->ndim, shape, strides[TO],
                           true, &state->arrays[TO]))
        return false;
    if (!immediate && !npu_job_add_array(job, &packet->from, packet->from_type, packet->ndim, shape,
                                         strides[FROM], false, &state->arrays[FROM]))
        return false;
    if (!count)
        return true;

    npu_axes_init(&state->grid.columns, OPERANDS);
    for (unsigned int d = packet->ndim; d--;) {
        if (shape[d] > 1) {
            int64_t *bytes = npu_axes_add(&state->grid.columns, shape[d]);

            bytes[TO] = strides[TO][d] * npu_hw_type_size(packet->to_type);
            bytes[FROM] = strides[FROM][d] * npu_hw_type_size(packet->from_type);
        }
    }
    npu_grid_plan(&state->grid, TO, 1U << FROM, BLOCK_ELEMENTS, BLOCK_ELEMENTS);
    plan_tiles(job, state);
    return true;
}

static struct npu_patch block_of(const struct strided *state, unsigned int operand,
                                 const struct npu_cursor *row, const struct npu_cursor *column)
{
    return (struct npu_patch){
        .offset = state->arrays[operand].origin + row->offsets[operand] + column->offsets[operand],
        .line_stride = state->grid.rows.axis[0].strides[operand],
        .stride = state->grid.columns.axis[0].strides[operand],
        .lines = row->size,
        .length = column->size,
        .element_size = state->arrays[operand].element_size,
    };
}

static void copy_block(const struct npu_job *job, const struct npu_patch *to,
                       const struct npu_patch *from, uint64_t *scratch)
{
    const struct npu_packet_dma_strided *packet = (const void *)job->packet;
    uint8_t *out = npu_patch_pointer(&job->spans[TO], to);
    uint8_t *in = npu_patch_pointer(&job->spans[FROM], from);
    bool transposing = to->lines > 1 && from->line_stride == (int64_t)from->element_size;

    /* A transposition goes through a buffer, which the cache holds whatever the strides are. */
    if (out && in && packet->to_type == packet->from_type && !transposing) {
        npu_plane_copy((struct npu_plane){out, to->line_stride, to->stride},
                       (struct npu_plane){in, from->line_stride, from->stride}, to->lines,
                       to->length, to->element_size);
        return;
    }
    if (!in || !npu_patch_is_dense(from)) {
        in = (uint8_t *)scratch;
        npu_patch_read(&job->spans[FROM], from, in);
    }
    npu_patch_write_as(&job->spans[TO], to, packet->to_type, in, packet->from_type,
                       scratch + BLOCK_ELEMENTS);
}

void npu_dma_strided_run(struct npu_job *job, uint64_t tile, void *scratch)
{
    const struct npu_packet_dma_strided *packet = (const void *)job->packet;
    const struct strided *state = (const struct strided *)job->state;
    const struct npu_grid *grid = &state->grid;
    uint64_t first = tile * state->blocks_per_tile;
    uint64_t left = grid->rows.blocks * grid->columns.blocks - first;
    struct npu_cursor row, column;

    npu_fp_clear();
    if (packet->flags & NPU_DMA_IMMEDIATE)
        npu_repeat_as(scratch, packet->to_type, &packet->from, packet->from_type,
                      grid->rows.block * grid->columns.block);

    npu_cursor_seek(&row, &grid->rows, first / grid->columns.blocks);
    npu_cursor_seek(&column, &grid->columns, first % grid->columns.blocks);
    for (left = NPU_MIN(left, state->blocks_per_tile); left; left--) {
        struct npu_patch to = block_of(state, TO, &row, &column);

        if (packet->flags & NPU_DMA_IMMEDIATE) {
            npu_patch_write(&job->spans[TO], &to, scratch);
        } else {
            struct npu_patch from = block_of(state, FROM, &row, &column);

            copy_block(job, &to, &from, scratch);
        }
        npu_cursor_next(&column, &grid->columns);
        if (!column.index[0])
            npu_cursor_next(&row, &grid->rows);
    }
    npu_job_raise(job, npu_fp_flags());
}
