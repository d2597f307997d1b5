/* SPDX-License-Identifier: MIT */
/* The random engine: makes blocks of elements in row-major order, then scatters them. */
#include "common/convert.h"
#include "common/fp.h"
#include "common/grid.h"
#include "common/patch.h"
#include "npu_packet_random.h"
#include "random/philox.h"

#define BLOCK_WORDS 2048
#define TILE_WORDS  (16 * BLOCK_WORDS)

/* The walk's second operand is the row-major position, which keeps the dimensions in order. */
enum {
    OUTPUT,
    POSITION,
    OPERANDS,
};

struct random {
    struct npu_array output;
    unsigned int state_span;
    unsigned int words; /* for each element */
    uint64_t count;
    double parameters[2];
    struct npu_uniform range;
    struct npu_axes walk;
};

struct buffers {
    uint32_t words[BLOCK_WORDS + NPU_PHILOX_BATCH];
    uint64_t elements[BLOCK_WORDS];
    uint64_t work[2 * BLOCK_WORDS];
};

_Static_assert(sizeof(struct random) <= NPU_JOB_STATE_SIZE, "too large for a job");

static bool check_fields(struct npu_job *job, const struct npu_packet_random *packet)
{
    size_t unused;

    NPU_REJECT_IF(job, packet->header.type != NPU_PACKET_RANDOM, &packet->header.type);
    if (!npu_job_expect_size(job, sizeof(*packet)))
        return false;
    if (packet->distribution >= NPU_RANDOM_DISTRIBUTION_COUNT)
        return npu_job_reject(job, &packet->distribution);
    if (packet->type >= NPU_HW_TYPE_COUNT ||
        (packet->distribution <= NPU_RANDOM_NORMAL && !npu_hw_type_is_float(packet->type)) ||
        (packet->distribution == NPU_RANDOM_MASK && packet->type != NPU_HW_U8))
        return npu_job_reject(job, &packet->type);
    if (packet->distribution >= NPU_RANDOM_BERNOULLI &&
        (packet->parameters[0] > 1ULL << 32 || packet->parameters[1]))
        return npu_job_reject(job, packet->parameters);
    NPU_REJECT_IF(job, packet->ndim > NPU_HW_MAX_DIMS, &packet->ndim);
    unused = (NPU_HW_MAX_DIMS - packet->ndim) * sizeof(uint64_t);
    return npu_job_expect_zero(job, packet->reserved, sizeof(packet->reserved)) &&
           npu_job_expect_zero(job, packet->shape + packet->ndim, unused) &&
           npu_job_expect_zero(job, packet->strides + packet->ndim, unused);
}

/* The nearest value of a float type that is below bound, or else that is at least bound. */
static double nearest_inside(double bound, unsigned int type, bool below)
{
    uint64_t bits = 0, sign = 1ULL << (8 * npu_hw_type_size(type) - 1);
    double value;

    npu_convert(&bits, type, &bound, NPU_HW_F64, 1);
    npu_convert(&value, NPU_HW_F64, &bits, type, 1);
    if (below == (value < bound))
        return value;
    if (!(bits & ~sign))
        bits = below ? sign + 1 : 1;
    else
        bits += below == !!(bits & sign) ? 1 : -1;
    npu_convert(&value, NPU_HW_F64, &bits, type, 1);
    return value;
}

static struct npu_uniform make_range(double low, double high, unsigned int type)
{
    struct npu_uniform range = {low, high, nearest_inside(low, type, false),
                                nearest_inside(high, type, true)};

    if (range.bottom > range.top)
        range.bottom = range.top = low;
    return range;
}

static unsigned int words_for(const struct npu_packet_random *packet)
{
    if (packet->distribution <= NPU_RANDOM_NORMAL)
        return packet->type == NPU_HW_F64 ? 2 : 1;
    if (packet->distribution == NPU_RANDOM_INTEGER)
        return 2;
    return packet->distribution == NPU_RANDOM_MASK ? 8 : 1;
}

static bool random_prepare(struct npu_job *job)
{
    const struct npu_packet_random *packet = (const void *)job->packet;
    struct random *state = (struct random *)job->state;
    struct npu_array generator;
    int64_t position = 1;

    if (!check_fields(job, packet))
        return false;
    NPU_REJECT_IF(job, !npu_shape_count(packet->ndim, packet->shape, &state->count), packet->shape);
    if (!npu_job_add_array(job, &packet->address, packet->type, packet->ndim, packet->shape,
                           packet->strides, true, &state->output))
        return false;
    if (packet->state) {
        if (!npu_job_add_array(job, &packet->state, NPU_HW_I64, 1, &(const uint64_t){2},
                               &(const int64_t){1}, false, &generator))
            return false;
        state->state_span = generator.span;
    }
    if (!state->count)
        return true;

    npu_axes_init(&state->walk, OPERANDS);
    for (unsigned int d = packet->ndim; d--;) {
        if (packet->shape[d] > 1) {
            int64_t *strides = npu_axes_add(&state->walk, packet->shape[d]);

            strides[OUTPUT] = packet->strides[d] * state->output.element_size;
            strides[POSITION] = position;
            position *= (int64_t)packet->shape[d];
        }
    }
    npu_axes_simplify(&state->walk, POSITION);
    npu_axes_cut(&state->walk, 1);

    memcpy(state->parameters, packet->parameters, sizeof(state->parameters));
    if (packet->distribution == NPU_RANDOM_UNIFORM) {
        npu_fp_clear();
        state->range = make_range(state->parameters[0], state->parameters[1], packet->type);
    }
    state->words = words_for(packet);
    job->tiles = npu_divide_up(state->count * state->words, TILE_WORDS);
    job->cost = state->count * state->words * (packet->distribution == NPU_RANDOM_NORMAL ? 3 : 1);
    return true;
}

/* The high half of a product maps 64 bits onto the range, with a bias below range / 2^64. */
static void make_integers(uint64_t *out, const uint32_t *words, size_t count, uint64_t low,
                          uint64_t range)
{
    for (size_t i = 0; i < count; i++) {
        uint64_t bits = (uint64_t)words[2 * i + 1] << 32 | words[2 * i];

        out[i] = low + (range ? (uint64_t)((unsigned __int128)bits * range >> 64) : bits);
    }
}

/* The product gathers the low bit of each of eight bytes into its top byte. */
static void pack_bits(uint8_t *out, const uint64_t *truths, size_t count)
{
    for (size_t i = 0; i < count; i++)
        out[i] = truths[i] * 0x0102040810204080ULL >> 56;
}

/* Turns words into elements, and returns the type that they have. */
static unsigned int shape_words(const struct npu_job *job, struct buffers *buffers, size_t count)
{
    const struct npu_philox_kernels *kernels = NPU_SIMD_PICK(npu_philox_kernels);
    const struct npu_packet_random *packet = (const void *)job->packet;
    const struct random *state = (const struct random *)job->state;
    void *out = buffers->elements;

    switch (packet->distribution) {
    case NPU_RANDOM_UNIFORM:
        kernels->uniform(out, buffers->words, count, state->words == 2, &state->range);
        return NPU_HW_F64;
    case NPU_RANDOM_NORMAL:
        kernels->normal(out, buffers->words, count + count % 2, state->words == 2,
                        state->parameters[0], state->parameters[1], buffers->work);
        return state->words == 2 ? NPU_HW_F64 : NPU_HW_F32;
    case NPU_RANDOM_INTEGER:
        make_integers(out, buffers->words, count, packet->parameters[0], packet->parameters[1]);
        return NPU_HW_I64;
    case NPU_RANDOM_BERNOULLI:
        kernels->bernoulli(out, buffers->words, count, packet->parameters[0]);
        return NPU_HW_BOOL;
    default:
        kernels->bernoulli((uint8_t *)buffers->work, buffers->words, 8 * count,
                           packet->parameters[0]);
        pack_bits(out, buffers->work, count);
        return NPU_HW_U8;
    }
}

/* Writes the elements from a row-major position on: part of a line, or whole lines, at a time. */
static void scatter(const struct npu_job *job, uint64_t position, size_t count,
                    struct buffers *buffers, unsigned int type)
{
    const struct random *state = (const struct random *)job->state;
    const struct npu_axis *axis = state->walk.axis;
    const uint8_t *elements = (const uint8_t *)buffers->elements;

    while (count) {
        struct npu_patch patch = {.stride = axis[0].strides[OUTPUT],
                                  .lines = 1,
                                  .element_size = state->output.element_size};
        struct npu_cursor cursor;
        size_t written;

        npu_cursor_seek(&cursor, &state->walk, position);
        patch.offset = state->output.origin + cursor.offsets[OUTPUT];
        patch.length = NPU_MIN(count, axis[0].size - cursor.index[0]);
        if (patch.length == axis[0].size && state->walk.count > 1) {
            patch.lines = NPU_MIN(count / patch.length, axis[1].size - cursor.index[1]);
            patch.line_stride = axis[1].strides[OUTPUT];
        }
        npu_patch_write_as(&job->spans[state->output.span], &patch, state->output.type, elements,
                           type, buffers->work);

        written = patch.lines * patch.length;
        elements += written * npu_hw_type_size(type);
        position += written;
        count -= written;
    }
}

static void random_run(struct npu_job *job, uint64_t tile, void *scratch)
{
    const struct npu_packet_random *packet = (const void *)job->packet;
    const struct random *state = (const struct random *)job->state;
    uint64_t position = tile * (TILE_WORDS / state->words), added[2] = {0};
    uint64_t end = NPU_MIN(position + TILE_WORDS / state->words, state->count);
    uint64_t skipped = (uint64_t)packet->skip * NPU_RANDOM_SKIP_UNIT;
    struct buffers *buffers = scratch;

    if (packet->state)
        npu_span_read(&job->spans[state->state_span], 0, added, sizeof(added));

    for (size_t count; position < end; position += count) {
        unsigned int type;

        count = NPU_MIN(end - position, BLOCK_WORDS / state->words);
        NPU_SIMD_PICK(npu_philox_kernels)
            ->generate(buffers->words, (count + count % 2) * state->words, packet->seed + added[0],
                       packet->offset + added[1], (skipped + position) * state->words / 4);
        npu_fp_clear();
        type = shape_words(job, buffers, count);

        /* Only the cast to the output's type counts towards the flags. */
        npu_fp_clear();
        scatter(job, position, count, buffers, type);
        npu_job_raise(job, npu_fp_flags());
    }
}

const struct npu_engine npu_random_engine = {.prepare = random_prepare, .run = random_run};
