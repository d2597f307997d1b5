/* SPDX-License-Identifier: MIT */
/*
 * The kernel of attention for many queries, and of its backward pass.
 *
 * Whatever belongs to a bundle is kept transposed, with its queries side by side in each line. A
 * softmax then runs down the lines, and every product finds its b packed already. Keys and values
 * are always the product's a, which needs no packing.
 */
#include <math.h>

#include "common/fp.h"
#include "common/patch.h"
#include "cube/attend.h"
#include "cube/cube.h"
#include "vector/kernels.h"

#define LANES     NPU_ATTEND_BUNDLE
#define KEY_BLOCK 96 /* these keys stay in the level 1 cache for all of a tile's bundles */
#define MOST_SIZE NPU_ATTEND_MANY_MAX_WIDTH

_Static_assert(LANES == CUBE_COLUMN_STEP, "a bundle's lines are multiplied where they lie");
_Static_assert(KEY_BLOCK <= MOST_SIZE && MOST_SIZE <= CUBE_DENSE_DEPTH, "blocks fit");

typedef float line[LANES];

/* Lanes beyond the last query repeat it, so that they raise no flag that it does not. */
struct bundle {
    _Alignas(64) line query[MOST_SIZE]; /* scaled */
    line grad_out[MOST_SIZE];
    line result[MOST_SIZE]; /* the output, or the query's gradient */
    line top;               /* the largest score */
    line total;             /* of exp(score - top) */
    line dot;               /* of the same times the weight's gradient */
    line *scores, *grads;   /* a line for each key */
    uint32_t head, first, count;
    uint32_t keys; /* that any of its queries sees */
};

/* A tile's scratch memory. */
struct tile {
    struct bundle bundles[ATTEND_MOST_BUNDLES];
    line scores[2][ATTEND_MOST_LINES];
    line mask[KEY_BLOCK], narrow[MOST_SIZE];
    float block[KEY_BLOCK * MOST_SIZE], staging[KEY_BLOCK * MOST_SIZE];

    struct npu_job *job;
    const struct npu_packet_attend *packet;
    const struct attend_plan *plan;
    uint64_t unit;
    unsigned int bundle_count;
};

_Static_assert(sizeof(struct tile) <= NPU_TILE_SCRATCH_SIZE, "a tile fits in scratch");

/* Some keys, and their rows in the key or the value. */
struct block {
    uint32_t first, count;
    struct cube_matrix rows;
};

static const struct npu_span *span_of(const struct tile *tile, enum npu_attend_slot slot)
{
    return &tile->job->spans[tile->plan->arrays[slot].span];
}

/* A bundle's part of an operand, from one place in its last dimension on. */
static struct npu_patch patch_of(const struct tile *tile, const struct bundle *bundle,
                                 enum npu_attend_slot slot, int64_t first, size_t lines)
{
    const int64_t *stride = tile->packet->operands[slot].stride;
    int64_t size = tile->plan->arrays[slot].element_size;
    int64_t start = bundle->head * stride[2] + bundle->first * stride[3] + first * stride[4];

    return (struct npu_patch){attend_origin(tile->job, slot, tile->unit) + start * size,
                              stride[4] * size,
                              stride[3] * size,
                              lines,
                              bundle->count,
                              size};
}

static void read_lines(struct tile *tile, const struct bundle *bundle, enum npu_attend_slot slot,
                       uint32_t first, size_t lines, line *to)
{
    struct npu_patch patch = patch_of(tile, bundle, slot, first, lines);
    size_t count = bundle->count;
    float *dense = (float *)(count == LANES ? to : tile->narrow);

    npu_patch_read_as(span_of(tile, slot), &patch, tile->plan->arrays[slot].type, dense, NPU_HW_F32,
                      tile->staging);
    for (size_t i = 0; count < LANES && i < lines; i++) {
        for (size_t lane = 0; lane < LANES; lane++)
            to[i][lane] = dense[i * count + count - 1];
        memcpy(to[i], dense + i * count, count * sizeof(float));
    }
}

static void write_lines(struct tile *tile, const struct bundle *bundle, enum npu_attend_slot slot,
                        uint32_t first, size_t lines, line *from)
{
    struct npu_patch patch = patch_of(tile, bundle, slot, first, lines);
    size_t count = bundle->count;
    float *dense = (float *)(count == LANES ? from : tile->narrow);

    if (!npu_attend_has(tile->packet, slot))
        return;
    for (size_t i = 0; count < LANES && i < lines; i++)
        memcpy(dense + i * count, from[i], count * sizeof(float));
    npu_patch_write_as(span_of(tile, slot), &patch, tile->plan->arrays[slot].type, dense,
                       NPU_HW_F32, tile->staging);
}

/* Finds a block's rows of the key or the value: where they lie, or in a copy. */
static void find_rows(struct tile *tile, struct block *block, enum npu_attend_slot slot)
{
    const struct npu_array *array = &tile->plan->arrays[slot];
    const int64_t *stride = tile->packet->operands[slot].stride;
    int64_t size = array->element_size;
    size_t length = slot == NPU_ATTEND_KEY ? tile->packet->depth : tile->packet->width;
    struct npu_patch patch = {attend_origin(tile->job, slot, tile->unit) +
                                  block->first * stride[3] * size,
                              stride[3] * size,
                              stride[4] * size,
                              block->count,
                              length,
                              size};
    bool plain = array->type == NPU_HW_F32 && stride[4] == 1 && stride[3] > 0;

    block->rows.data = plain ? npu_patch_pointer(span_of(tile, slot), &patch) : NULL;
    block->rows.pitch = stride[3];
    if (block->rows.data)
        return;
    npu_patch_read_as(span_of(tile, slot), &patch, array->type, tile->block, NPU_HW_F32,
                      tile->staging);
    block->rows = (struct cube_matrix){tile->block, length};
}

/* A line for each key of the block: its row times the given lines. */
static void multiply_rows(line *to, const struct block *block, line *lines, unsigned int length)
{
    NPU_SIMD_NAME(npu_cube_f32_dense)
    (&(struct cube_dense){.a = block->rows,
                          .a_step = 1,
                          .b = {lines, LANES},
                          .sums = {to, LANES},
                          .rows = block->count,
                          .columns = LANES,
                          .depth = length});
}

/* Adds the block's rows to the result, each weighted by its key's line. */
static void add_rows(struct bundle *bundle, const struct block *block, line *weights,
                     unsigned int length)
{
    NPU_SIMD_NAME(npu_cube_f32_dense)
    (&(struct cube_dense){.a = {block->rows.data, 1},
                          .a_step = block->rows.pitch,
                          .b = {weights, LANES},
                          .sums = {bundle->result, LANES},
                          .rows = length,
                          .columns = LANES,
                          .depth = block->count,
                          .adding = block->first > 0});
}

static void scale_lines(line *restrict lines, size_t count, const float *restrict factors)
{
    for (size_t i = 0; i < count; i++) {
        for (size_t lane = 0; lane < LANES; lane++)
            lines[i][lane] *= factors[lane];
    }
}

static void fill(float *to, float value)
{
    for (size_t lane = 0; lane < LANES; lane++)
        to[lane] = value;
}

static void apply_mask(struct tile *tile, const struct bundle *bundle, const struct block *block)
{
    float *restrict scores = (float *)(bundle->scores + block->first);
    const float *restrict mask = (const float *)tile->mask;
    size_t count = (size_t)block->count * LANES;

    read_lines(tile, bundle, NPU_ATTEND_MASK, block->first, block->count, tile->mask);
    if (tile->plan->arrays[NPU_ATTEND_MASK].type == NPU_HW_BOOL) {
        for (size_t i = 0; i < count; i++)
            scores[i] = mask[i] != 0 ? scores[i] : -INFINITY;
    } else {
        for (size_t i = 0; i < count; i++)
            scores[i] += mask[i];
    }
}

/* The first pass. A bundle's last query sees all of its keys. */
static void score(struct tile *tile, struct bundle *bundle, const struct block *block)
{
    uint32_t end = block->first + block->count,
             last_for_all = bundle->first + tile->packet->diagonal;
    line *scores = bundle->scores, top;

    multiply_rows(scores + block->first, block, bundle->query, tile->packet->depth);
    if (npu_attend_has(tile->packet, NPU_ATTEND_MASK))
        apply_mask(tile, bundle, block);
    for (uint32_t key = NPU_MAX(block->first, last_for_all + 1); key < end; key++) {
        for (int lane = 0, hidden = (int)(key - last_for_all); lane < LANES; lane++)
            scores[key][lane] = lane < hidden ? -INFINITY : scores[key][lane];
    }
    memcpy(top, bundle->top, sizeof(top));
    for (size_t key = block->first; key < end; key++) {
#pragma GCC unroll 4
        for (size_t lane = 0; lane < LANES; lane++)
            top[lane] = scores[key][lane] > top[lane] ? scores[key][lane] : top[lane];
    }
    memcpy(bundle->top, top, sizeof(top));
}

/* Adds up some lines, or their products with others. Short sums keep the error small. */
static inline void add_lines(float *restrict total, line *lines, line *factors, size_t count)
{
    line part = {0};

    for (size_t i = 0; i < count; i++) {
#pragma GCC unroll 4
        for (size_t lane = 0; lane < LANES; lane++)
            part[lane] += factors ? lines[i][lane] * factors[i][lane] : lines[i][lane];
    }
    for (size_t lane = 0; lane < LANES; lane++)
        total[lane] += part[lane];
}

/* Turns scores into weights that have yet to be divided by their total. */
static line *weigh(struct tile *tile, struct bundle *bundle, const struct block *block)
{
    line *scores = bundle->scores + block->first, base;

    for (size_t lane = 0; lane < LANES; lane++)
        base[lane] = attend_base(bundle->top[lane]);
    for (size_t key = 0; key < block->count; key++) {
        for (size_t lane = 0; lane < LANES; lane++)
            scores[key][lane] -= base[lane];
    }
    attend_exponentiate(tile->job, (float *)scores, (size_t)block->count * LANES);
    add_lines(bundle->total, scores, NULL, block->count);
    return scores;
}

static void add_values(struct tile *tile, struct bundle *bundle, const struct block *block)
{
    add_rows(bundle, block, weigh(tile, bundle, block), tile->packet->width);
}

static void find_grad_weights(struct tile *tile, struct bundle *bundle, const struct block *block)
{
    line *grads = bundle->grads + block->first;

    multiply_rows(grads, block, bundle->grad_out, tile->packet->width);
    add_lines(bundle->dot, weigh(tile, bundle, block), grads, block->count);
}

/* A query that sees nothing has weights of 0. */
static void find_factors(const struct bundle *bundle, float *factors)
{
    for (size_t lane = 0; lane < LANES; lane++)
        factors[lane] = bundle->total[lane] == 0 ? 1 : bundle->total[lane];
    /* Left to see both steps, GCC would divide by zero and then discard the result. */
    __asm__("" : : "r"(factors) : "memory");
    for (size_t lane = 0; lane < LANES; lane++)
        factors[lane] = 1 / factors[lane];
}

static void find_grad_scores(struct tile *tile, struct bundle *bundle, const struct block *block)
{
    line *restrict weights = bundle->scores + block->first;
    line *restrict grads = bundle->grads + block->first;
    line factors, mean;

    find_factors(bundle, factors);
    for (size_t lane = 0; lane < LANES; lane++)
        mean[lane] = bundle->dot[lane] * factors[lane];
    for (size_t key = 0; key < block->count; key++) {
        for (size_t lane = 0; lane < LANES; lane++) {
            weights[key][lane] *= factors[lane];
            grads[key][lane] = weights[key][lane] * (grads[key][lane] - mean[lane]);
        }
    }
    if (npu_attend_has(tile->packet, NPU_ATTEND_GRAD_QUERY))
        add_rows(bundle, block, grads, tile->packet->depth);
    write_lines(tile, bundle, NPU_ATTEND_WEIGHTS, block->first, block->count, weights);
    write_lines(tile, bundle, NPU_ATTEND_GRAD_SCORES, block->first, block->count, grads);
}

/* Takes each bundle through the keys that it sees. No bundle sees more than the last one. */
static void run_pass(struct tile *tile, enum npu_attend_slot slot,
                     void (*step)(struct tile *, struct bundle *, const struct block *))
{
    struct bundle *end = tile->bundles + tile->bundle_count;
    struct block block;

    for (block.first = 0; block.first < end[-1].keys; block.first += KEY_BLOCK) {
        block.count = NPU_MIN(end[-1].keys - block.first, KEY_BLOCK);
        find_rows(tile, &block, slot);
        for (struct bundle *bundle = tile->bundles; bundle < end; bundle++) {
            if (bundle->keys <= block.first)
                continue;
            block.count = NPU_MIN(bundle->keys - block.first, KEY_BLOCK);
            step(tile, bundle, &block);
        }
    }
}

static void start_bundle(struct tile *tile, unsigned int place, uint64_t index)
{
    const struct npu_packet_attend *packet = tile->packet;
    struct bundle *bundle = &tile->bundles[place];
    line scale;

    bundle->head = index % packet->heads;
    bundle->first = index / packet->heads * LANES;
    bundle->count = NPU_MIN(packet->queries - bundle->first, LANES);
    bundle->keys = NPU_MIN(bundle->first + bundle->count + packet->diagonal, packet->keys);
    bundle->scores = tile->scores[0] + (size_t)place * packet->keys;
    bundle->grads = tile->scores[1] + (size_t)place * packet->keys;
    fill(bundle->top, -INFINITY);
    fill(bundle->total, 0);
    fill(bundle->dot, 0);
    fill(scale, packet->scale);
    read_lines(tile, bundle, NPU_ATTEND_QUERY, 0, packet->depth, bundle->query);
    scale_lines(bundle->query, packet->depth, scale);
    if (packet->header.type == NPU_PACKET_ATTEND_BACKWARD)
        read_lines(tile, bundle, NPU_ATTEND_GRAD_OUT, 0, packet->width, bundle->grad_out);
}

static void finish_forward(struct tile *tile, struct bundle *bundle)
{
    line values;

    find_factors(bundle, values);
    scale_lines(bundle->result, tile->packet->width, values);
    write_lines(tile, bundle, NPU_ATTEND_OUT, 0, tile->packet->width, bundle->result);
    for (size_t lane = 0; lane < bundle->count; lane++)
        values[lane] = bundle->total[lane] == 0
                           ? 0
                           : attend_base(bundle->top[lane]) + logf(bundle->total[lane]);
    write_lines(tile, bundle, NPU_ATTEND_LOGSUMEXP, 0, 1, &values);
}

static void finish_backward(struct tile *tile, struct bundle *bundle)
{
    static line zeros[KEY_BLOCK];
    const struct npu_packet_attend *packet = tile->packet;
    line scale;

    if (npu_attend_has(packet, NPU_ATTEND_GRAD_QUERY)) {
        fill(scale, packet->scale);
        scale_lines(bundle->result, packet->depth, scale);
        write_lines(tile, bundle, NPU_ATTEND_GRAD_QUERY, 0, packet->depth, bundle->result);
    }
    for (uint32_t key = bundle->keys; key < packet->keys; key += KEY_BLOCK) {
        size_t count = NPU_MIN(packet->keys - key, KEY_BLOCK);

        write_lines(tile, bundle, NPU_ATTEND_WEIGHTS, key, count, zeros);
        write_lines(tile, bundle, NPU_ATTEND_GRAD_SCORES, key, count, zeros);
    }
}

void NPU_SIMD_NAME(npu_attend_bundles)(struct npu_job *job, struct attend_range range,
                                       void *scratch)
{
    struct tile *tile = scratch;
    unsigned int count = range.end - range.first;
    bool backward = job->packet->type == NPU_PACKET_ATTEND_BACKWARD;

    tile->job = job;
    tile->packet = (const void *)job->packet;
    tile->plan = (const void *)job->state;
    tile->unit = range.unit;
    tile->bundle_count = count;
    for (unsigned int i = 0; i < count; i++)
        start_bundle(tile, i, range.first + i);
    run_pass(tile, NPU_ATTEND_KEY, score);
    run_pass(tile, NPU_ATTEND_VALUE, backward ? find_grad_weights : add_values);
    if (backward)
        run_pass(tile, NPU_ATTEND_KEY, find_grad_scores);
    for (unsigned int i = 0; i < count; i++)
        (backward ? finish_backward : finish_forward)(tile, &tile->bundles[i]);
}
