/* SPDX-License-Identifier: MIT */
/* Padding and unfolding, a piece of one destination line at a time. */
#include "common/grid.h"
#include "common/patch.h"
#include "dma/dma.h"

#define LINE_ELEMENTS 2048
#define LINE_NS       30 /* the set-up of a line */

/* The walk's operands are the destination, then the coordinate on each source axis. */
#define COORDINATE(axis) (1 + (axis))

struct window {
    struct npu_array to, from;
    bool no_source; /* it is empty, so every element is the fill */
    uint64_t lines_per_tile;
    struct npu_axes walk;
};

_Static_assert(sizeof(struct window) <= NPU_JOB_STATE_SIZE, "too large for a job");

static bool check_fields(struct npu_job *job, const struct npu_packet_dma_window *packet)
{
    if (!npu_job_expect_size(job, sizeof(*packet)))
        return false;
    NPU_REJECT_IF(job, packet->type >= NPU_HW_TYPE_COUNT, &packet->type);
    NPU_REJECT_IF(job, !packet->ndim || packet->ndim > NPU_HW_MAX_DIMS, &packet->ndim);
    if (!packet->axis_count || packet->axis_count > NPU_HW_MAX_DIMS)
        return npu_job_reject(job, &packet->axis_count);
    NPU_REJECT_IF(job, packet->border >= NPU_DMA_BORDER_COUNT, &packet->border);

    for (unsigned int d = 0; d < packet->ndim; d++) {
        const struct npu_dma_window_dim *dim = &packet->dims[d];
        uint64_t reach;

        NPU_REJECT_IF(job, dim->axis >= packet->axis_count, &dim->axis);
        if (__builtin_mul_overflow(dim->size, npu_magnitude(dim->step), &reach) ||
            reach >= NPU_EXTENT_LIMIT)
            return npu_job_reject(job, &dim->step);
    }
    for (unsigned int a = 0; a < packet->axis_count; a++) {
        if (npu_magnitude(packet->axes[a].start) >= NPU_EXTENT_LIMIT)
            return npu_job_reject(job, &packet->axes[a].start);
    }
    return npu_job_expect_zero(job, &packet->reserved, sizeof(packet->reserved)) &&
           npu_job_expect_zero(job, packet->dims + packet->ndim,
                               (NPU_HW_MAX_DIMS - packet->ndim) * sizeof(packet->dims[0])) &&
           npu_job_expect_zero(job, packet->axes + packet->axis_count,
                               (NPU_HW_MAX_DIMS - packet->axis_count) * sizeof(packet->axes[0]));
}

static bool add_arrays(struct npu_job *job, const struct npu_packet_dma_window *packet,
                       struct window *state, uint64_t *out_count)
{
    uint64_t shape[NPU_HW_MAX_DIMS], count;
    int64_t strides[NPU_HW_MAX_DIMS];

    for (unsigned int d = 0; d < packet->ndim; d++) {
        shape[d] = packet->dims[d].size;
        strides[d] = packet->dims[d].stride;
    }
    NPU_REJECT_IF(job, !npu_shape_count(packet->ndim, shape, out_count), packet->dims);
    if (!npu_job_add_array(job, &packet->to, packet->type, packet->ndim, shape, strides, true,
                           &state->to))
        return false;

    for (unsigned int a = 0; a < packet->axis_count; a++) {
        shape[a] = packet->axes[a].size;
        strides[a] = packet->axes[a].stride;
    }
    NPU_REJECT_IF(job, !npu_shape_count(packet->axis_count, shape, &count), packet->axes);
    state->no_source = !count;
    if (!count && *out_count && packet->border != NPU_DMA_BORDER_CONSTANT)
        return npu_job_reject(job, &packet->border);
    return npu_job_add_array(job, &packet->from, packet->type, packet->axis_count, shape, strides,
                             false, &state->from);
}

bool npu_dma_window_prepare(struct npu_job *job)
{
    const struct npu_packet_dma_window *packet = (const void *)job->packet;
    struct window *state = (struct window *)job->state;
    struct npu_axes *walk = &state->walk;
    uint64_t count = 0, line_ns;

    if (!check_fields(job, packet) || !add_arrays(job, packet, state, &count))
        return false;
    if (!count)
        return true;

    npu_axes_init(walk, COORDINATE(packet->axis_count));
    for (unsigned int d = packet->ndim; d--;) {
        int64_t *strides = npu_axes_add(walk, packet->dims[d].size);

        memset(strides, 0, walk->operands * sizeof(*strides));
        strides[0] = packet->dims[d].stride * state->to.element_size;
        strides[COORDINATE(packet->dims[d].axis)] = packet->dims[d].step;
    }
    npu_axes_cut(walk, LINE_ELEMENTS);

    line_ns = LINE_NS + walk->block * (packet->border == NPU_DMA_BORDER_CONSTANT ? 1 : 4) / 2;
    state->lines_per_tile = NPU_DMA_TILE_NS / line_ns + 1;
    job->tiles = npu_divide_up(walk->blocks, state->lines_per_tile);
    job->cost = walk->blocks * line_ns;
    return true;
}

/* The coordinate that is read in place of one that may lie outside, or -1 for the fill. */
static int64_t fold(int64_t at, int64_t size, unsigned int border)
{
    int64_t period = border == NPU_DMA_BORDER_WRAP ? size : 2 * size - 2;

    if (at >= 0 && at < size)
        return at;
    if (border == NPU_DMA_BORDER_CONSTANT)
        return -1;
    if (border == NPU_DMA_BORDER_REPLICATE || size == 1)
        return at < 0 ? 0 : size - 1;
    at %= period;
    at += at < 0 ? period : 0;
    return at < size ? at : period - at;
}

/* How many of at, at + step, ... are on the same side of the source's edges; at most limit. */
static size_t stretch(int64_t at, int64_t step, int64_t size, size_t limit)
{
    int64_t distance;

    if (step < 0) {
        at = size - 1 - at;
        step = -step;
    }
    if (!step || at >= size)
        return limit;
    distance = at < 0 ? -at : size - at;
    return npu_min(step == 1 ? (uint64_t)distance : npu_divide_up(distance, step), limit);
}

static void read_line(const struct npu_job *job, const struct npu_cursor *cursor, uint8_t *line)
{
    const struct npu_packet_dma_window *packet = (const void *)job->packet;
    const struct window *state = (const struct window *)job->state;
    const struct npu_dma_window_dim *dim = &packet->dims[packet->ndim - 1];
    const struct npu_dma_window_axis *axis = &packet->axes[dim->axis];
    int64_t element_size = state->from.element_size, size = (int64_t)axis->size;
    int64_t at = axis->start + (int64_t)cursor->offsets[COORDINATE(dim->axis)];
    uint64_t base = state->from.origin;
    bool outside = state->no_source;

    for (unsigned int a = 0; a < packet->axis_count && !outside; a++) {
        const struct npu_dma_window_axis *other = &packet->axes[a];
        int64_t place;

        if (a == dim->axis)
            continue;
        place = fold(other->start + (int64_t)cursor->offsets[COORDINATE(a)], (int64_t)other->size,
                     packet->border);
        outside = place < 0;
        base += place * other->stride * element_size;
    }
    if (outside) {
        npu_repeat(line, &packet->fill, cursor->size, element_size);
        return;
    }

    for (size_t left = cursor->size; left;) {
        size_t count = stretch(at, dim->step, size, left);
        int64_t place = fold(at, size, packet->border);

        if (place < 0) {
            npu_repeat(line, &packet->fill, count, element_size);
        } else {
            struct npu_patch patch = {.offset = base + place * axis->stride * element_size,
                                      .lines = 1,
                                      .element_size = element_size};

            if (place != at && packet->border != NPU_DMA_BORDER_REPLICATE)
                count = 1;
            if (place == at && count > 1)
                patch.stride = dim->step * axis->stride * element_size;
            patch.length = count;
            npu_patch_read(&job->spans[state->from.span], &patch, line);
        }
        line += count * element_size;
        at += (int64_t)count * dim->step;
        left -= count;
    }
}

void npu_dma_window_run(struct npu_job *job, uint64_t tile, void *scratch)
{
    const struct window *state = (const struct window *)job->state;
    const struct npu_span *span = &job->spans[state->to.span];
    uint64_t first = tile * state->lines_per_tile;
    struct npu_cursor cursor;

    npu_cursor_seek(&cursor, &state->walk, first);
    for (uint64_t left = NPU_MIN(state->walk.blocks - first, state->lines_per_tile); left; left--) {
        struct npu_patch to = {.offset = state->to.origin + cursor.offsets[0],
                               .stride = state->walk.axis[0].strides[0],
                               .lines = 1,
                               .length = cursor.size,
                               .element_size = state->to.element_size};
        uint8_t *direct = npu_patch_is_dense(&to) ? npu_patch_pointer(span, &to) : NULL;

        read_line(job, &cursor, direct ? direct : scratch);
        if (!direct)
            npu_patch_write(span, &to, scratch);
        npu_cursor_next(&cursor, &state->walk);
    }
}
