/* SPDX-License-Identifier: MIT */
/*
 * POOL. Every mode works out a result from a box of the operand that it reads. The maxima of f32
 * are found for a run of neighbouring results at once.
 */
#include "index/pooling.h"

#include "common/fp.h"
#include "index/index.h"

#define TILE_WORK   (128 << 10) /* elements read */
#define RESULT_WORK 8
#define SPATIAL     3
#define FIRST       (NPU_POOL_DIMS - SPATIAL)

struct pool {
    struct index_operand source, result, positions;
    struct npu_index_shape walk;       /* the results' shape, in the order of their visit */
    unsigned int order[NPU_POOL_DIMS]; /* the dimension that each of those is */
    uint64_t total, tile_results;
};

/* The source's elements along one dimension: from first, below end, step apart. */
struct window {
    int64_t first, end, step;
    int64_t weight; /* its factor of an average's divisor */
};

static bool check_windows(struct npu_job *job, const struct npu_packet_pool *packet)
{
    for (int d = 0; d < SPATIAL; d++) {
        const struct npu_pool_window *window = &packet->windows[d];
        uint32_t all = window->kernel | window->stride | window->padding | window->dilation;
        bool valid = window->kernel && window->stride && all < NPU_POOL_MAX_SIZE &&
                     (packet->mode == NPU_POOL_MAX ? window->dilation : window->dilation == 1);

        if (packet->image_shape.size[FIRST + d] > NPU_POOL_MAX_SIZE)
            return npu_job_reject(job, &packet->image_shape.size[FIRST + d]);
        if (packet->pooled_shape.size[FIRST + d] > NPU_POOL_MAX_SIZE)
            return npu_job_reject(job, &packet->pooled_shape.size[FIRST + d]);
        NPU_REJECT_IF(job, packet->flags & NPU_POOL_ADAPTIVE ? all : !valid, window);
    }
    return npu_pool_volume(packet) <= NPU_POOL_MAX_WINDOW || npu_job_reject(job, packet->windows);
}

static bool check_shapes(struct npu_job *job, const struct npu_packet_pool *packet,
                         uint64_t *out_results)
{
    uint64_t image, pooled;

    if (!npu_index_check_shape(job, &packet->image_shape, &image) ||
        !npu_index_check_shape(job, &packet->pooled_shape, &pooled))
        return false;
    NPU_REJECT_IF(job, packet->image_shape.ndim != NPU_POOL_DIMS, &packet->image_shape.ndim);
    NPU_REJECT_IF(job, packet->pooled_shape.ndim != NPU_POOL_DIMS, &packet->pooled_shape.ndim);
    for (int d = 0; d < FIRST; d++) {
        if (packet->pooled_shape.size[d] != packet->image_shape.size[d])
            return npu_job_reject(job, &packet->pooled_shape.size[d]);
    }
    *out_results = packet->mode == NPU_POOL_SPREAD ? image : pooled;
    return true;
}

static bool pool_prepare(struct npu_job *job)
{
    const struct npu_packet_pool *packet = (const void *)job->packet;
    struct pool *state = (void *)job->state;

    if (!npu_job_expect_size(job, sizeof(*packet)))
        return false;
    NPU_REJECT_IF(job, packet->mode >= NPU_POOL_MODES, &packet->mode);
    if (packet->flags & ~(NPU_POOL_ADAPTIVE | NPU_POOL_COUNT_PADDING))
        return npu_job_reject(job, &packet->flags);
    if (packet->pooled.type != packet->image.type ||
        (packet->mode == NPU_POOL_SPREAD && !npu_hw_type_is_float(packet->pooled.type)))
        return npu_job_reject(job, &packet->pooled.type);
    if (packet->positions.address &&
        (packet->mode != NPU_POOL_MAX || packet->positions.type != NPU_HW_I64))
        return npu_job_reject(job, &packet->positions.type);

    bool spread = packet->mode == NPU_POOL_SPREAD;

    if (!check_shapes(job, packet, &state->total) || !check_windows(job, packet) ||
        !npu_index_declare(job, &packet->image, &packet->image_shape, NULL,
                           spread ? INDEX_WRITE : INDEX_READ,
                           spread ? &state->result : &state->source) ||
        !npu_index_declare(job, &packet->pooled, &packet->pooled_shape, NULL,
                           spread ? INDEX_READ : INDEX_WRITE,
                           spread ? &state->source : &state->result) ||
        !npu_index_declare(job, &packet->positions, &packet->pooled_shape, NULL,
                           INDEX_WRITE | INDEX_OPTIONAL, &state->positions))
        return false;

    static const unsigned int orders[2][NPU_POOL_DIMS] = {{0, 1, 2, 3, 4}, {0, 2, 3, 4, 1}};
    const struct npu_index_shape *results = spread ? &packet->image_shape : &packet->pooled_shape;
    bool channels_last = state->source.stride[1] == 1 && results->size[1] > 1;

    for (int i = 0; i < NPU_POOL_DIMS; i++) {
        state->order[i] = orders[channels_last][i];
        state->walk.size[i] = results->size[state->order[i]];
    }

    uint64_t volume = npu_pool_volume(packet) * (spread ? 4 : 1) + RESULT_WORK;

    state->tile_results = npu_divide_up(TILE_WORK, volume);
    job->tiles = npu_divide_up(state->total, state->tile_results);
    job->cost = npu_min(state->total, 1ULL << 32) * volume * 2;
    return true;
}

/* The image's elements that make up pooled element i. */
NPU_INLINE struct window forward_window(const struct npu_packet_pool *packet, int d, int64_t i)
{
    const struct npu_pool_window *given = &packet->windows[d];
    int64_t image = (int64_t)packet->image_shape.size[FIRST + d];
    int64_t pooled = (int64_t)packet->pooled_shape.size[FIRST + d];

    if (packet->flags & NPU_POOL_ADAPTIVE) {
        int64_t first = i * image / pooled, end = ((i + 1) * image + pooled - 1) / pooled;

        return (struct window){first, end, 1, end - first};
    }

    int64_t start = i * given->stride - given->padding, step = given->dilation;
    int64_t end = start + (given->kernel - 1) * step + 1;
    int64_t first = start >= 0 ? start : step == 1 ? 0 : start + (step - 1 - start) / step * step;
    struct window window = {first, NPU_MIN(end, image), step, NPU_MIN(end, image) - first};

    if (packet->flags & NPU_POOL_COUNT_PADDING)
        window.weight = NPU_MIN(end, image + given->padding) - start;
    return window;
}

/* The pooled elements that image element i is part of. */
static struct window backward_window(const struct npu_packet_pool *packet, int d, int64_t i)
{
    const struct npu_pool_window *given = &packet->windows[d];
    int64_t image = (int64_t)packet->image_shape.size[FIRST + d];
    int64_t pooled = (int64_t)packet->pooled_shape.size[FIRST + d];

    if (packet->flags & NPU_POOL_ADAPTIVE)
        return (struct window){i * pooled / image, ((i + 1) * pooled + image - 1) / image, 1, 0};

    int64_t padded = i + given->padding;
    int64_t first = padded < given->kernel ? 0 : (padded - given->kernel) / given->stride + 1;

    return (struct window){first, NPU_MIN(padded / given->stride + 1, pooled), 1, 0};
}

#define FOR_WINDOW(i, window) for (int64_t i = (window).first; i < (window).end; i += (window).step)

/* data is the source's memory if that is f32 and in one piece, for the sake of speed; or NULL. */
NPU_INLINE uint64_t read_source(const struct pool *state, const uint32_t *data, int64_t offset)
{
    return data ? data[offset] : index_get(&state->source, offset);
}

NPU_INLINE uint64_t find_maximum(const struct npu_packet_pool *packet, const struct pool *state,
                                 const uint32_t *data, int64_t plane, const struct window *box,
                                 int64_t *out_position)
{
    const int64_t *stride = &state->source.stride[FIRST];
    const uint64_t *size = &packet->image_shape.size[FIRST];
    unsigned int type = data ? NPU_HW_F32 : state->source.type;
    uint64_t best = index_sign_bit(type) | (npu_hw_type_is_float(type) ? index_infinity(type) : 0);
    uint64_t best_rank = 0;
    int64_t position = -1;

    FOR_WINDOW (z, box[0]) {
        FOR_WINDOW (y, box[1]) {
            int64_t row = plane + z * stride[0] + y * stride[1];
            int64_t row_position = (z * (int64_t)size[1] + y) * (int64_t)size[2];

            FOR_WINDOW (x, box[2]) {
                uint64_t bits = read_source(state, data, row + x * stride[2]);
                uint64_t rank = index_rank(type, bits);
                /* A mask, because which element wins is just what a branch cannot predict. */
                uint64_t wins =
                    -(uint64_t)((rank > best_rank) | index_is_nan(type, bits) | (position < 0));

                best ^= (best ^ bits) & wins;
                best_rank ^= (best_rank ^ rank) & wins;
                position ^= (position ^ (row_position + x)) & (int64_t)wins;
            }
        }
    }
    *out_position = position < 0 ? 0 : position;
    return best;
}

/* How many results from the one at `at` on have its box, moved along the walk's last dimension. */
static uint64_t run_length(const struct npu_packet_pool *packet, const struct pool *state,
                           const uint64_t *at, const struct window *box)
{
    const struct npu_pool_window *given = &packet->windows[SPATIAL - 1];
    const uint64_t *size = &packet->image_shape.size[FIRST];
    unsigned int last = state->order[NPU_POOL_DIMS - 1];
    uint64_t rest = packet->pooled_shape.size[last] - at[last];
    int64_t span = ((int64_t)given->kernel - 1) * given->dilation + 1;

    for (int d = 0; d < SPATIAL; d++) {
        if (box[d].first >= box[d].end)
            return 1;
    }
    if (size[0] * size[1] > INT32_MAX / size[2])
        return 1;
    if (last < FIRST)
        return rest;
    if (packet->flags & NPU_POOL_ADAPTIVE || box[2].end - box[2].first != span)
        return 1;
    return npu_min(rest, (size[2] - box[2].end) / given->stride + 1);
}

/* Stores the maxima of such a run, and their positions. */
static void store_maxima(const struct npu_packet_pool *packet, const struct pool *state,
                         const float *plane, const uint64_t *at, const struct window *box,
                         size_t count)
{
    const int64_t *stride = &state->source.stride[FIRST];
    const int64_t height = (int64_t)packet->image_shape.size[FIRST + 1];
    const int64_t width = (int64_t)packet->image_shape.size[FIRST + 2];
    unsigned int last = state->order[NPU_POOL_DIMS - 1];
    int64_t shift = last < FIRST ? 0 : packet->windows[SPATIAL - 1].stride;
    int64_t step = last < FIRST ? state->source.stride[last] : shift * stride[2];
    float best[INDEX_CHUNK];
    int32_t winners[INDEX_CHUNK];
    uint64_t bits[INDEX_CHUNK];

    for (size_t i = 0; i < count; i++) {
        best[i] = -__builtin_inff();
        winners[i] = (int32_t)((box[0].first * height + box[1].first) * width + box[2].first);
    }
    FOR_WINDOW (z, box[0]) {
        FOR_WINDOW (y, box[1]) {
            FOR_WINDOW (x, box[2]) {
                NPU_SIMD_PICK(npu_pool_offer)
                (best, winners, plane + z * stride[0] + y * stride[1] + x * stride[2], step,
                 (int32_t)((z * height + y) * width + x), count);
            }
        }
    }
    for (size_t i = 0; i < count; i++)
        bits[i] = ((const uint32_t *)best)[i];
    npu_index_store(&state->result, index_offset(&state->result, NPU_POOL_DIMS, at),
                    state->result.stride[last], count, bits);
    if (!state->positions.span)
        return;
    for (size_t i = 0; i < count; i++)
        bits[i] = winners[i] + (int64_t)i * shift;
    npu_index_store(&state->positions, index_offset(&state->positions, NPU_POOL_DIMS, at),
                    state->positions.stride[last], count, bits);
}

static double divisor_of(const struct npu_packet_pool *packet, int64_t z, int64_t y, int64_t x)
{
    return packet->divisor ? (double)packet->divisor : (double)z * (double)y * (double)x;
}

static uint64_t average_integers(const struct pool *state, int64_t plane, const struct window *box,
                                 int64_t divisor)
{
    const int64_t *stride = &state->source.stride[FIRST];
    uint64_t total = 0;

    FOR_WINDOW (z, box[0]) {
        FOR_WINDOW (y, box[1]) {
            FOR_WINDOW (x, box[2]) {
                int64_t offset = plane + z * stride[0] + y * stride[1] + x * stride[2];

                total += index_to_integer(state->source.type, index_get(&state->source, offset));
            }
        }
    }
    for (int d = 0, given = divisor != 0; d < SPATIAL && !given; d++) {
        if (__builtin_mul_overflow(d ? divisor : 1, box[d].weight, &divisor))
            return 0;
    }
    if (state->source.type == NPU_HW_U64 && divisor > 0)
        return total / divisor;
    return index_from_integer(state->source.type,
                              divisor == -1 ? (int64_t)-total : (int64_t)total / divisor);
}

NPU_INLINE uint64_t average(const struct npu_packet_pool *packet, const struct pool *state,
                            const uint32_t *data, int64_t plane, const struct window *box)
{
    const int64_t *stride = &state->source.stride[FIRST];
    unsigned int type = data ? NPU_HW_F32 : state->source.type;
    bool spread = packet->mode == NPU_POOL_SPREAD;
    double total = 0;

    for (int d = 0; d < SPATIAL; d++) {
        if (box[d].first >= box[d].end)
            return 0;
    }
    if (!npu_hw_type_is_float(type))
        return average_integers(state, plane, box, packet->divisor);

    FOR_WINDOW (z, box[0]) {
        FOR_WINDOW (y, box[1]) {
            FOR_WINDOW (x, box[2]) {
                int64_t offset = plane + z * stride[0] + y * stride[1] + x * stride[2];
                double value = index_to_real(type, read_source(state, data, offset));

                if (spread) {
                    value /= divisor_of(packet, forward_window(packet, 0, z).weight,
                                        forward_window(packet, 1, y).weight,
                                        forward_window(packet, 2, x).weight);
                }
                total += value;
            }
        }
    }
    if (!spread)
        total /= divisor_of(packet, box[0].weight, box[1].weight, box[2].weight);
    return index_from_real(type, total);
}

NPU_INLINE void store_result(const struct npu_packet_pool *packet, const struct pool *state,
                             const uint32_t *data, int64_t plane, const uint64_t *at,
                             const struct window *box)
{
    int64_t position = 0;
    uint64_t bits = packet->mode == NPU_POOL_MAX
                        ? find_maximum(packet, state, data, plane, box, &position)
                        : average(packet, state, data, plane, box);

    index_set(&state->result, index_offset(&state->result, NPU_POOL_DIMS, at), bits);
    if (state->positions.span)
        index_set(&state->positions, index_offset(&state->positions, NPU_POOL_DIMS, at), position);
}

NPU_INLINE void pool_results(const struct npu_job *job, uint64_t tile, const uint32_t *data)
{
    const struct npu_packet_pool *packet = (const void *)job->packet;
    const struct pool *state = (const void *)job->state;
    uint64_t first = tile * state->tile_results, walk[NPU_HW_MAX_DIMS], at[NPU_POOL_DIMS] = {0};
    struct window box[SPATIAL] = {0};
    int changed = 0;

    npu_index_locate(&state->walk, NPU_POOL_DIMS, first, walk);
    for (uint64_t left = npu_min(state->total - first, state->tile_results); left;) {
        for (int i = changed; i < NPU_POOL_DIMS; i++) {
            int d = (int)state->order[i] - FIRST;

            at[state->order[i]] = walk[i];
            if (d >= 0) {
                box[d] = packet->mode == NPU_POOL_SPREAD
                             ? backward_window(packet, d, (int64_t)walk[i])
                             : forward_window(packet, d, (int64_t)walk[i]);
            }
        }

        int64_t plane = index_offset(&state->source, FIRST, at);
        uint64_t count = 1;

        if (data && packet->mode == NPU_POOL_MAX)
            count = npu_min(run_length(packet, state, at, box), npu_min(left, INDEX_CHUNK));
        if (count > 1)
            store_maxima(packet, state, (const float *)data + plane, at, box, count);
        else
            store_result(packet, state, data, plane, at, box);
        left -= count;
        walk[NPU_POOL_DIMS - 1] += count - 1;
        for (changed = NPU_POOL_DIMS - 1; ++walk[changed] == state->walk.size[changed] && changed;)
            walk[changed--] = 0;
    }
}

static void pool_run(struct npu_job *job, uint64_t tile, void *scratch)
{
    const struct pool *state = (const void *)job->state;
    const void *data = state->source.span->data;

    (void)scratch;
    if (data && state->source.type == NPU_HW_F32)
        pool_results(job, tile, data);
    else
        pool_results(job, tile, NULL);
    if (((const struct npu_packet_pool *)job->packet)->mode == NPU_POOL_MAX)
        npu_fp_clear(); /* of comparisons with NaN */
}

const struct npu_engine npu_index_pool = {pool_prepare, pool_run, NULL};
