/* SPDX-License-Identifier: MIT */
/*
 * GATHER and SCATTER.
 *
 * A tile is a box of positions. Two positions of a scatter can meet in the table only if they agree
 * along every dimension that the table has a stride in. Boxes that differ along such a dimension
 * run side by side; the others run in row-major order, a phase each. So no atomics are needed, and
 * sums are repeatable.
 *
 * Sums and products of a half type are kept in f32. For each window of the table, such a scatter
 * goes over the positions twice: once to combine them in the accumulator, and once to store.
 */
#include "index/accumulator.h"

#define TILE_ELEMENTS     (16 << 10)
#define TILE_ROW_ELEMENTS (128 << 10) /* where an index stands for a whole row */
#define TILE_CLEARED      (1 << 20)

enum {
    DENSE,
    TABLE,
    KEYS
};

enum pass {
    PASS_DIRECT, /* the only one of a job that needs no accumulator */
    PASS_CLEAR,
    PASS_COMBINE,
    PASS_STORE,
};

struct indexed {
    struct npu_index_shape shape;
    struct index_operand operands[KEYS + NPU_INDEX_MAX_KEYS];
    bool by_rows; /* no index changes along the last dimension */
    uint64_t box[NPU_HW_MAX_DIMS];
    struct npu_index_shape parallel, serial; /* counts of boxes */
    uint64_t tiles, phase, phases;
    enum pass pass;
    int64_t window_first, window_size, table_size; /* in elements */
};

static bool check_keys(struct npu_job *job, const struct npu_packet_indexed *packet,
                       struct indexed *state, struct index_extra *extra)
{
    for (unsigned int i = 0; i < packet->key_count; i++) {
        const struct npu_index_key *key = &packet->keys[i];

        if (key->indices.type != NPU_HW_I32 && key->indices.type != NPU_HW_I64)
            return npu_job_reject(job, &key->indices.type);
        NPU_REJECT_IF(job, key->extent > NPU_EXTENT_LIMIT, &key->extent);
        NPU_REJECT_IF(job, key->flags & ~NPU_KEY_WRAP, &key->flags);
        NPU_REJECT_IF(job, key->reserved, &key->reserved);
        extra->size[extra->count] = key->extent;
        extra->stride[extra->count++] = key->stride;
        if (!npu_index_declare(job, &key->indices, &packet->shape, NULL, INDEX_READ,
                               &state->operands[KEYS + i]))
            return false;
    }
    return true;
}

static void divide(struct npu_job *job, struct indexed *state, unsigned int key_count, bool scatter)
{
    unsigned int last = state->shape.ndim - 1;

    state->by_rows = state->shape.size[last] > 1;
    for (unsigned int i = 0; i < key_count; i++)
        state->by_rows &= !state->operands[KEYS + i].stride[last];

    bool long_rows = state->by_rows && state->shape.size[last] >= 16 &&
                     state->operands[DENSE].stride[last] == 1 &&
                     state->operands[TABLE].stride[last] == 1;
    uint64_t room = long_rows ? TILE_ROW_ELEMENTS : TILE_ELEMENTS;

    job->cost = long_rows ? job->cost / 2 : job->cost * 3;
    state->tiles = state->phases = 1;
    state->phase = 0;
    state->parallel.ndim = state->serial.ndim = state->shape.ndim;
    for (unsigned int d = state->shape.ndim; d--;) {
        bool serial = scatter && !state->operands[TABLE].stride[d];
        uint64_t boxes = npu_divide_up(state->shape.size[d], room);

        state->box[d] = npu_divide_up(state->shape.size[d], boxes);
        boxes = npu_divide_up(state->shape.size[d], state->box[d]);
        room = boxes > 1 ? 1 : room / state->box[d];
        state->parallel.size[d] = serial ? 1 : boxes;
        state->serial.size[d] = serial ? boxes : 1;
        *(serial ? &state->phases : &state->tiles) *= boxes;
    }
}

static void plan_accumulator(struct npu_job *job, struct indexed *state, unsigned int how)
{
    const struct index_operand *table = &state->operands[TABLE];
    bool can_meet = false;

    for (unsigned int d = 0; d < state->shape.ndim; d++)
        can_meet |= state->shape.size[d] > 1 && !table->stride[d];
    if (!can_meet || !table->span->size || (how != NPU_COMBINE_ADD && how != NPU_COMBINE_MUL) ||
        (table->type != NPU_HW_F16 && table->type != NPU_HW_BF16))
        return;

    state->pass = PASS_CLEAR;
    state->table_size = (int64_t)(table->span->size / table->size);
    state->window_first = 0;
    state->window_size = (int64_t)npu_min(state->table_size, ACCUMULATOR_WINDOW);
    job->workspace_size = state->window_size * ACCUMULATOR_ELEMENT_SIZE;
    job->tiles = npu_divide_up(state->window_size, TILE_CLEARED);
    job->cost = job->cost * 3 + state->table_size / 16;
}

static bool indexed_prepare(struct npu_job *job)
{
    const struct npu_packet_indexed *packet = (const void *)job->packet;
    struct indexed *state = (void *)job->state;
    bool scatter = packet->header.type == NPU_PACKET_SCATTER;
    struct index_extra extra = {0};

    NPU_REJECT_IF(job, packet->header.size < sizeof(*packet), &packet->header.size);
    NPU_REJECT_IF(job, packet->key_count > NPU_INDEX_MAX_KEYS, &packet->key_count);
    if (packet->combine > (scatter ? NPU_COMBINE_MAX : NPU_COMBINE_SET))
        return npu_job_reject(job, &packet->combine);
    NPU_REJECT_IF(job, packet->table.type != packet->dense.type, &packet->table.type);
    if (!npu_job_expect_size(job, sizeof(*packet) + packet->key_count * sizeof(packet->keys[0])) ||
        !npu_index_check_shape(job, &packet->shape, &job->cost) ||
        !check_keys(job, packet, state, &extra) ||
        !npu_index_declare(job, &packet->dense, &packet->shape, NULL,
                           scatter ? INDEX_READ : INDEX_WRITE, &state->operands[DENSE]) ||
        !npu_index_declare(job, &packet->table, &packet->shape, &extra,
                           scatter ? INDEX_WRITE : INDEX_READ, &state->operands[TABLE]))
        return false;

    state->shape = packet->shape;
    npu_index_simplify(&state->shape, state->operands, KEYS + packet->key_count);
    divide(job, state, packet->key_count, scatter);
    job->tiles = state->tiles;
    state->pass = PASS_DIRECT;
    plan_accumulator(job, state, packet->combine);
    return true;
}

/* Adds each key's part to the table's offsets for count positions along the last dimension. */
static bool follow_keys(struct npu_job *job, const uint64_t *at, size_t count, int64_t *offsets)
{
    const struct npu_packet_indexed *packet = (const void *)job->packet;
    const struct indexed *state = (const void *)job->state;
    unsigned int ndim = state->shape.ndim;
    uint64_t bits[INDEX_CHUNK];

    for (unsigned int k = 0; k < packet->key_count; k++) {
        const struct index_operand *indices = &state->operands[KEYS + k];
        uint64_t extent = packet->keys[k].extent;
        uint64_t wrap = packet->keys[k].flags & NPU_KEY_WRAP ? extent : 0;
        int64_t stride = packet->keys[k].stride;
        bool narrow = indices->type == NPU_HW_I32;

        npu_index_load(indices, index_offset(indices, ndim, at), indices->stride[ndim - 1], count,
                       bits);
        for (size_t i = 0; i < count; i++) {
            int64_t given = narrow ? (int32_t)bits[i] : (int64_t)bits[i];
            uint64_t index = (uint64_t)given + (given < 0 ? wrap : 0);

            if (index >= extent)
                return npu_job_fault(job, NPU_FAULT_INDEX, given);
            offsets[i] += (int64_t)index * stride;
        }
    }
    return true;
}

static uint64_t combine(unsigned int how, unsigned int type, uint64_t old, uint64_t new)
{
    if (how == NPU_COMBINE_MIN || how == NPU_COMBINE_MAX) {
        if (index_is_nan(type, old) || index_is_nan(type, new))
            return index_is_nan(type, old) ? old : new;
        return (index_rank(type, new) < index_rank(type, old)) == (how == NPU_COMBINE_MIN) ? new
                                                                                           : old;
    }
    if (npu_hw_type_is_float(type)) {
        double a = index_to_real(type, old), b = index_to_real(type, new);

        return index_from_real(type, how == NPU_COMBINE_ADD ? a + b : a * b);
    }
    return index_from_integer(type, (int64_t)(how == NPU_COMBINE_ADD ? old + new : old *new));
}

static void scatter_chunk(const struct index_operand *table, unsigned int how,
                          const int64_t *offsets, const uint64_t *bits, size_t count)
{
    if (how == NPU_COMBINE_SET) {
        for (size_t i = 0; i < count; i++)
            index_set(table, offsets[i], bits[i]);
    } else if (how == NPU_COMBINE_ADD && table->type == NPU_HW_F32) {
        for (size_t i = 0; i < count; i++)
            *(float *)index_at(table, offsets[i]) += (union index_pun){bits[i]}.f32;
    } else {
        for (size_t i = 0; i < count; i++) {
            void *to = index_at(table, offsets[i]);

            index_write(to, table->size,
                        combine(how, table->type, index_read(to, table->size), bits[i]));
        }
    }
}

/* Copies or adds a row whose elements are adjacent on both sides. */
static void move_row(const struct index_operand *to, int64_t to_offset,
                     const struct index_operand *from, int64_t from_offset, uint64_t count,
                     bool add)
{
    for (uint64_t done = 0, piece, other; done < count * to->size; done += piece) {
        void *target = npu_span_at(to->span, to_offset * to->size + done, &piece);
        const void *source = npu_span_at(from->span, from_offset * to->size + done, &other);

        piece = npu_min(npu_min(piece, other), count * to->size - done);
        if (!add) {
            memmove(target, source, piece);
            continue;
        }
        for (size_t i = 0; i < piece / sizeof(float); i++)
            ((float *)target)[i] += ((const float *)source)[i];
    }
}

static struct accumulator accumulator_of(const struct npu_job *job)
{
    const struct indexed *state = (const void *)job->state;

    return accumulator_in(job->workspace, &state->operands[TABLE], state->window_first,
                          state->window_size);
}

/* first is the chunk's offset in the dense operand. */
static void accumulate_chunk(const struct npu_job *job, const int64_t *offsets, int64_t first,
                             size_t count)
{
    const struct npu_packet_indexed *packet = (const void *)job->packet;
    const struct indexed *state = (const void *)job->state;
    const struct index_operand *dense = &state->operands[DENSE];
    struct accumulator window = accumulator_of(job);
    unsigned int last = state->shape.ndim - 1;
    bool adjacent = state->by_rows && window.table->stride[last] == 1;
    uint16_t halves[INDEX_CHUNK];

    if (state->pass == PASS_STORE) {
        npu_accumulator_store(&window, offsets, count, adjacent);
        return;
    }
    if (dense->stride[last] == 1) {
        npu_span_read(dense->span, first * sizeof(*halves), halves, count * sizeof(*halves));
    } else {
        for (size_t i = 0; i < count; i++)
            halves[i] = index_get(dense, first + (int64_t)i * dense->stride[last]);
    }
    npu_accumulator_combine(&window, packet->combine, offsets, halves, count, adjacent);
}

/* Grows the range of offsets from *low to *high by a dimension of count elements. */
static void extend(int64_t *low, int64_t *high, uint64_t count, int64_t stride)
{
    *(stride < 0 ? low : high) += (int64_t)(count - 1) * stride;
}

static bool row_meets_window(const struct npu_job *job, int64_t offset, uint64_t count)
{
    const struct indexed *state = (const void *)job->state;
    struct accumulator window = accumulator_of(job);
    int64_t low = offset, high = offset;

    extend(&low, &high, count, window.table->stride[state->shape.ndim - 1]);
    return accumulator_meets(&window, low, high);
}

/* Whether any indices in range could lead from the box into the window. */
static bool box_meets_window(const struct npu_job *job, const uint64_t *start, const uint64_t *end)
{
    const struct npu_packet_indexed *packet = (const void *)job->packet;
    const struct indexed *state = (const void *)job->state;
    struct accumulator window = accumulator_of(job);
    int64_t low = index_offset(window.table, state->shape.ndim, start), high = low;

    for (unsigned int d = 0; d < state->shape.ndim; d++)
        extend(&low, &high, end[d] - start[d], window.table->stride[d]);
    for (unsigned int k = 0; k < packet->key_count; k++)
        extend(&low, &high, packet->keys[k].extent, packet->keys[k].stride);
    return accumulator_meets(&window, low, high);
}

/* Runs count positions along the last dimension, from at. */
static bool run_row(struct npu_job *job, uint64_t *at, uint64_t count)
{
    const struct npu_packet_indexed *packet = (const void *)job->packet;
    const struct indexed *state = (const void *)job->state;
    const struct index_operand *dense = &state->operands[DENSE], *table = &state->operands[TABLE];
    unsigned int ndim = state->shape.ndim, last = ndim - 1, how = packet->combine;
    int64_t dense_at = index_offset(dense, ndim, at), table_at = index_offset(table, ndim, at);
    bool scatter = packet->header.type == NPU_PACKET_SCATTER;
    uint64_t start = at[last];

    if (state->by_rows && !follow_keys(job, at, 1, &table_at))
        return false;
    if (state->by_rows && state->pass != PASS_DIRECT && !row_meets_window(job, table_at, count))
        return true;
    if (state->by_rows && dense->stride[last] == 1 && table->stride[last] == 1 &&
        (how == NPU_COMBINE_SET || (how == NPU_COMBINE_ADD && table->type == NPU_HW_F32))) {
        if (scatter)
            move_row(table, table_at, dense, dense_at, count, how == NPU_COMBINE_ADD);
        else
            move_row(dense, dense_at, table, table_at, count, false);
        return true;
    }

    for (int64_t done = 0; done < (int64_t)count; done += INDEX_CHUNK) {
        int64_t chunk = npu_min(count - done, INDEX_CHUNK), offsets[INDEX_CHUNK];
        int64_t first = dense_at + done * dense->stride[last];
        uint64_t bits[INDEX_CHUNK];

        for (int64_t i = 0; i < chunk; i++)
            offsets[i] = table_at + (done + i) * table->stride[last];
        at[last] = start + done;
        if (!state->by_rows && !follow_keys(job, at, chunk, offsets))
            return false;
        if (state->pass != PASS_DIRECT) {
            accumulate_chunk(job, offsets, first, chunk);
        } else if (scatter) {
            npu_index_load(dense, first, dense->stride[last], chunk, bits);
            scatter_chunk(table, how, offsets, bits, chunk);
        } else {
            for (int64_t i = 0; i < chunk; i++)
                bits[i] = index_get(table, offsets[i]);
            npu_index_store(dense, first, dense->stride[last], chunk, bits);
        }
    }
    at[last] = start;
    return true;
}

static void indexed_run(struct npu_job *job, uint64_t tile, void *scratch)
{
    const struct indexed *state = (const void *)job->state;
    uint64_t start[NPU_HW_MAX_DIMS], end[NPU_HW_MAX_DIMS], at[NPU_HW_MAX_DIMS];
    int last = (int)state->shape.ndim - 1;

    (void)scratch;
    if (state->pass == PASS_CLEAR) {
        memset(accumulator_of(job).held + tile * TILE_CLEARED, false,
               npu_min(state->window_size - tile * TILE_CLEARED, TILE_CLEARED));
        return;
    }
    npu_index_locate(&state->parallel, last + 1, tile, start);
    npu_index_locate(&state->serial, last + 1, state->phase, end);
    for (int d = 0; d <= last; d++) {
        at[d] = start[d] = (start[d] + end[d]) * state->box[d];
        end[d] = npu_min(start[d] + state->box[d], state->shape.size[d]);
    }
    if (state->pass != PASS_DIRECT && !box_meets_window(job, start, end))
        return;

    for (int d = 0; d >= 0 && run_row(job, at, end[last] - start[last]);) {
        for (d = last - 1; d >= 0 && ++at[d] == end[d]; d--)
            at[d] = start[d];
    }
}

static bool indexed_advance(struct npu_job *job)
{
    struct indexed *state = (void *)job->state;

    job->tiles = state->tiles;
    if (state->pass != PASS_CLEAR && ++state->phase < state->phases)
        return true;
    if (state->pass == PASS_DIRECT)
        return false;
    if (state->pass == PASS_STORE)
        state->window_first += state->window_size;
    state->phase = 0;
    state->pass = state->pass == PASS_COMBINE ? PASS_STORE : PASS_COMBINE;
    return state->window_first < state->table_size;
}

const struct npu_engine npu_index_indexed = {indexed_prepare, indexed_run, indexed_advance};
