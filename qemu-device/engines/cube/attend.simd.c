/* SPDX-License-Identifier: MIT */
/* The kernel of attention for decoding. Keys and values are converted four at a time, for all rows.
 */
#include <math.h>

#include "common/patch.h"
#include "cube/attend.h"
#include "cube/eights.h"

#define PITCH      (NPU_ATTEND_MAX_WIDTH + 16)
#define KEYS_AHEAD 8

/* A tile's scratch memory. */
struct tile {
    float queries[NPU_ATTEND_MAX_ROWS][PITCH];
    float scores[NPU_ATTEND_MAX_ROWS][NPU_ATTEND_SPLIT]; /* of the keys that are seen */
    float masks[NPU_ATTEND_MAX_ROWS][NPU_ATTEND_SPLIT];  /* of all the split's */
    float lines[4][PITCH];
    float staging[PITCH];
    float own_parts[NPU_ATTEND_MAX_ROWS * PITCH];
    uint32_t seen[NPU_ATTEND_SPLIT]; /* the keys that some row sees, from the split's first */
    unsigned int seen_count;

    struct npu_job *job;
    const struct npu_packet_attend *packet;
    const struct attend_plan *plan;
    uint64_t unit;
    uint32_t first_key;
    uint8_t *parts; /* of this split, a row after another */
};

_Static_assert(sizeof(struct tile) <= NPU_TILE_SCRATCH_SIZE, "a tile fits in scratch");

/* An operand within one unit. Its patch is the line of the first head and position. */
struct view {
    const struct npu_span *span;
    unsigned int type;
    struct npu_patch patch;
    int64_t head_stride;
};

static struct view view_of(const struct tile *tile, enum npu_attend_slot slot, size_t length)
{
    const struct npu_array *array = &tile->plan->arrays[slot];
    const int64_t *stride = tile->packet->operands[slot].stride;
    int64_t size = array->element_size;

    return (struct view){
        .span = &tile->job->spans[array->span],
        .type = array->type,
        .patch = {attend_origin(tile->job, slot, tile->unit), stride[3] * size, stride[4] * size, 1,
                  length, size},
        .head_stride = stride[2] * size,
    };
}

static struct npu_patch row_of(const struct tile *tile, const struct view *view, unsigned int row)
{
    struct npu_patch patch = view->patch;

    patch.offset += row / tile->packet->queries * view->head_stride +
                    row % tile->packet->queries * patch.line_stride;
    return patch;
}

static inline size_t padded(size_t length)
{
    return (length + 7) & ~7UL;
}

static inline void widen(float *to, unsigned int type, const uint8_t *from, size_t length)
{
    for (size_t i = 0; i < length; i += 8)
        *(eight *)&to[i] = eight_load(type, from + i * npu_hw_type_size(type));
}

/* Pads the line with zeros. */
static void read_line(struct tile *tile, float *to, const struct view *view,
                      const struct npu_patch *patch)
{
    npu_patch_read_as(view->span, patch, view->type, to, NPU_HW_F32, tile->staging);
    for (size_t i = patch->length; i % 8; i++)
        to[i] = 0;
}

/* Four of the keys that are seen, or their values. Beyond the last, a line repeats it. */
static inline void read_keys(struct tile *tile, const struct view *view, unsigned int first,
                             const float *lines[4])
{
    size_t length = view->patch.length, bytes = length * view->patch.element_size;
    bool plain = length % 8 == 0 && npu_patch_is_dense(&view->patch);

    for (unsigned int i = 0; i < 4; i++) {
        uint32_t key = tile->first_key + tile->seen[NPU_MIN(first + i, tile->seen_count - 1)];
        uint64_t offset = view->patch.offset + key * view->patch.line_stride, contiguous;
        const uint8_t *from = npu_span_at(view->span, offset, &contiguous);

        lines[i] = tile->lines[i];
        if (!plain || contiguous < bytes) {
            struct npu_patch patch = view->patch;

            patch.offset = offset;
            read_line(tile, tile->lines[i], view, &patch);
            continue;
        }
        for (size_t done = 0; done < bytes; done += 64)
            __builtin_prefetch(
                (const void *)((uintptr_t)from + KEYS_AHEAD * view->patch.line_stride + done));
        if (view->type == NPU_HW_F16)
            widen(tile->lines[i], NPU_HW_F16, from, length);
        else if (view->type == NPU_HW_BF16)
            widen(tile->lines[i], NPU_HW_BF16, from, length);
        else
            lines[i] = (const float *)from;
    }
}

static float hidden_by(const struct tile *tile)
{
    return tile->plan->arrays[NPU_ATTEND_MASK].type == NPU_HW_BOOL ? 0 : -INFINITY;
}

static void find_seen_keys(struct tile *tile)
{
    size_t count = NPU_MIN(tile->packet->keys - tile->first_key, NPU_ATTEND_SPLIT);
    bool masked = npu_attend_has(tile->packet, NPU_ATTEND_MASK);
    uint32_t is_seen[NPU_ATTEND_SPLIT] = {0};
    unsigned int seen_count = 0;

    if (masked) {
        struct view mask = view_of(tile, NPU_ATTEND_MASK, count);
        float hidden = hidden_by(tile);

        mask.patch.offset += tile->first_key * mask.patch.stride;
        for (unsigned int row = 0; row < tile->plan->rows; row++) {
            struct npu_patch patch = row_of(tile, &mask, row);

            read_line(tile, tile->masks[row], &mask, &patch);
            for (size_t key = 0; key < count; key++)
                is_seen[key] |= tile->masks[row][key] != hidden;
        }
    }
    for (size_t key = 0; key < count; key++) {
        tile->seen[seen_count] = key;
        seen_count += is_seen[key] | !masked;
    }
    tile->seen_count = seen_count;
}

static void score_keys(struct tile *tile)
{
    struct view query = view_of(tile, NPU_ATTEND_QUERY, tile->packet->depth);
    struct view key = view_of(tile, NPU_ATTEND_KEY, tile->packet->depth);
    unsigned int rows = tile->plan->rows;
    size_t depth = padded(tile->packet->depth);
    float scale = tile->packet->scale;

    for (unsigned int row = 0; row < rows; row++) {
        struct npu_patch patch = row_of(tile, &query, row);

        read_line(tile, tile->queries[row], &query, &patch);
    }
    for (unsigned int first = 0; first < tile->seen_count; first += 4) {
        const float *lines[4];

        read_keys(tile, &key, first, lines);
        for (unsigned int row = 0; row < rows; row++) {
            eight sums[4] = {0};

            for (size_t k = 0; k < depth; k += 8) {
                for (int i = 0; i < 4; i++)
                    sums[i] = eight_muladd(*(const eight *)&tile->queries[row][k],
                                           *(const eight *)&lines[i][k], sums[i]);
            }
            *(four *)&tile->scores[row][first] =
                eight_fold(sums[0], sums[1], sums[2], sums[3]) * scale;
        }
    }
}

static inline struct attend_part *part_of(const struct tile *tile, size_t index)
{
    return (struct attend_part *)(tile->parts + index * tile->plan->part_size);
}

static void apply_mask(struct tile *tile, unsigned int row)
{
    float *restrict scores = tile->scores[row];
    const float *mask = tile->masks[row];
    size_t count = tile->seen_count;

    if (hidden_by(tile) == 0) {
        for (size_t i = 0; i < count; i++)
            scores[i] = mask[tile->seen[i]] != 0 ? scores[i] : -INFINITY;
    } else {
        for (size_t i = 0; i < count; i++)
            scores[i] += mask[tile->seen[i]];
    }
}

/* Turns a row's scores into weights, which are padded with zeros. */
static void weigh(struct tile *tile, unsigned int row)
{
    struct attend_part *part = part_of(tile, row);
    float *scores = tile->scores[row], top = -INFINITY;
    size_t count = padded(tile->seen_count);
    eight tops = eight_of(-INFINITY), totals = {0};

    for (size_t i = tile->seen_count; i < count; i++)
        scores[i] = -INFINITY;
    for (size_t i = 0; i < count; i += 8) {
        eight next = *(const eight *)&scores[i];
        eight_ints greater = next > tops;

        tops = (eight)(((eight_ints)next & greater) | ((eight_ints)tops & ~greater));
    }
    for (int i = 0; i < 8; i++)
        top = NPU_MAX(tops[i], top);
    for (size_t i = 0; i < count; i++)
        scores[i] -= attend_base(top);
    attend_exponentiate(tile->job, scores, count);
    for (size_t i = 0; i < count; i += 8)
        totals += *(const eight *)&scores[i];
    part->top = top;
    part->total = eight_fold(totals, totals, totals, totals)[0];
    memset(part->values, 0, padded(tile->packet->width) * sizeof(float));
}

static void add_values(struct tile *tile)
{
    struct view value = view_of(tile, NPU_ATTEND_VALUE, tile->packet->width);
    unsigned int rows = tile->plan->rows;
    size_t width = padded(tile->packet->width);

    for (unsigned int first = 0; first < tile->seen_count; first += 4) {
        const float *lines[4];

        read_keys(tile, &value, first, lines);
        /* A weight of 0 would not cancel an infinite value. */
        for (unsigned int i = tile->seen_count - first; i < 4; i++)
            lines[i] = memset(tile->lines[i], 0, width * sizeof(float));
        for (unsigned int row = 0; row < rows; row++) {
            float *values = part_of(tile, row)->values;
            eight weights[4];

            for (int i = 0; i < 4; i++)
                weights[i] = eight_of(tile->scores[row][first + i]);
            for (size_t k = 0; k < width; k += 8) {
                eight total = *(eight *)&values[k];

                for (int i = 0; i < 4; i++)
                    total = eight_muladd(weights[i], *(const eight *)&lines[i][k], total);
                *(eight *)&values[k] = total;
            }
        }
    }
}

static void store_row(struct tile *tile, enum npu_attend_slot slot, unsigned int row,
                      const float *values, size_t count)
{
    struct view view = view_of(tile, slot, count);
    struct npu_patch patch = row_of(tile, &view, row);

    npu_patch_write_as(view.span, &patch, view.type, values, NPU_HW_F32, tile->staging);
}

/* tile->parts are those of the unit's first split. */
static void merge(struct tile *tile, unsigned int row)
{
    size_t rows = tile->plan->rows, splits = tile->plan->splits, width = tile->packet->width;
    float *restrict out = memset(tile->lines[0], 0, width * sizeof(float));
    float top = -INFINITY, total = 0;

    for (size_t split = 0; split < splits; split++)
        top = NPU_MAX(part_of(tile, split * rows + row)->top, top);
    top = attend_base(top);
    for (size_t split = 0; split < splits; split++) {
        const struct attend_part *part = part_of(tile, split * rows + row);
        float factor = expf(part->top - top);

        total += factor * part->total;
        for (size_t i = 0; i < width; i++)
            out[i] += factor * part->values[i];
    }
    total = total == 0 ? 1 : total;
    for (size_t i = 0; i < width; i++)
        out[i] /= total;
    store_row(tile, NPU_ATTEND_OUT, row, out, width);
    if (npu_attend_has(tile->packet, NPU_ATTEND_LOGSUMEXP))
        store_row(tile, NPU_ATTEND_LOGSUMEXP, row, &(float){top + logf(total)}, 1);
}

static void attend_to_split(struct tile *tile)
{
    find_seen_keys(tile);
    score_keys(tile);
    for (unsigned int row = 0; row < tile->plan->rows; row++) {
        if (npu_attend_has(tile->packet, NPU_ATTEND_MASK))
            apply_mask(tile, row);
        weigh(tile, row);
    }
    add_values(tile);
}

void NPU_SIMD_NAME(npu_attend)(struct npu_job *job, struct attend_range range, void *scratch)
{
    const struct attend_plan *plan = (const void *)job->state;
    size_t split_size = plan->rows * plan->part_size;
    uint8_t *workspace = job->workspace;
    struct tile *tile = scratch;

    tile->job = job;
    tile->packet = (const void *)job->packet;
    tile->plan = plan;
    for (uint64_t item = range.first; item < range.end; item++) {
        if (plan->merging) {
            tile->unit = item / plan->rows;
            tile->parts = workspace + tile->unit * plan->splits * split_size;
            merge(tile, item % plan->rows);
            continue;
        }
        tile->unit = item / plan->splits;
        tile->first_key = item % plan->splits * NPU_ATTEND_SPLIT;
        tile->parts = plan->splits > 1 ? workspace + item * split_size : (uint8_t *)tile->own_parts;
        attend_to_split(tile);
        for (unsigned int row = 0; plan->splits == 1 && row < plan->rows; row++)
            merge(tile, row);
    }
}
