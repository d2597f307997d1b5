/* SPDX-License-Identifier: MIT */
/*
 * SORT. The first phase sorts runs of a row in scratch memory. If a row has several, they go to the
 * packet's spare memory, and each later phase merges them in pairs. Only the first keep items of a
 * run or a merge are carried on, which makes top-k linear.
 *
 * The guest can write to spare memory, so items that come from there are only ever compared and
 * stored: they steer no address.
 */
#include "index/index.h"

#define FEW           48 /* insertion beats radix passes up to here */
#define NEGATIVE_ZERO (1ULL << 63)

/* The rank gives the value back, except for the sign of a zero, which rides on the position. */
struct item {
    uint64_t rank;
    uint64_t position;
};

struct sort {
    struct index_operand in, out, positions;
    const struct npu_span *spare;
    uint64_t flip; /* turns ranks round for a descending sort */
    uint64_t rows, length, keep;
    uint64_t tile_rows;
    uint64_t runs, slot; /* in a row, and the items that each has room for */
    uint64_t width;      /* runs in each list that this phase makes */
    bool upper;          /* which half of the spare memory they go to */
};

static bool declare_spare(struct npu_job *job, const struct npu_packet_sort *packet,
                          struct sort *state)
{
    uint64_t size = npu_sort_spare_size(state->rows, state->length, state->keep);

    if (packet->spare % sizeof(struct item) || packet->spare + size < size)
        return npu_job_reject(job, &packet->spare);
    state->spare = size ? &job->spans[npu_job_add_span(job, packet->spare, size, true)] : NULL;
    return true;
}

static bool sort_prepare(struct npu_job *job)
{
    const struct npu_packet_sort *packet = (const void *)job->packet;
    struct sort *state = (void *)job->state;
    uint64_t total;

    if (!npu_job_expect_size(job, sizeof(*packet)) ||
        !npu_index_check_shape(job, &packet->shape, &total))
        return false;

    struct npu_index_shape kept = packet->shape;

    state->length = kept.size[kept.ndim - 1];
    state->rows = total / state->length;
    state->keep = kept.size[kept.ndim - 1] = packet->keep;
    NPU_REJECT_IF(job, !packet->keep || packet->keep > state->length, &packet->keep);
    NPU_REJECT_IF(job, packet->flags & ~NPU_SORT_DESCENDING, &packet->flags);
    NPU_REJECT_IF(job, packet->reserved, &packet->reserved);
    if (!npu_index_declare(job, &packet->in, &packet->shape, NULL, INDEX_READ, &state->in) ||
        !npu_index_declare(job, &packet->out, &kept, NULL, INDEX_WRITE | INDEX_OPTIONAL,
                           &state->out) ||
        !npu_index_declare(job, &packet->positions, &kept, NULL, INDEX_WRITE | INDEX_OPTIONAL,
                           &state->positions) ||
        !declare_spare(job, packet, state))
        return false;
    NPU_REJECT_IF(job, state->out.span && state->out.type != state->in.type, &packet->out.type);
    if (state->positions.span && state->positions.type != NPU_HW_I64)
        return npu_job_reject(job, &packet->positions.type);

    state->flip = packet->flags & NPU_SORT_DESCENDING ? UINT64_MAX : 0;
    state->runs = npu_divide_up(state->length, NPU_SORT_RUN);
    state->slot = npu_min(state->keep, NPU_SORT_RUN);
    state->tile_rows = npu_divide_up(NPU_SORT_RUN / 2, state->length + 8);
    state->width = 1;
    state->upper = false;
    job->tiles = npu_divide_up(state->rows, state->tile_rows) * state->runs;
    job->cost = total * (state->keep <= FEW ? 4 : 20) + state->rows * 100;
    return true;
}

/* Leaves the least keep items, in order, at the front. */
static void insertion_sort(struct item *items, size_t count, size_t keep)
{
    for (size_t i = 1; i < count; i++) {
        struct item item = items[i];
        size_t hole = i < keep ? i : keep - 1;

        if (i >= keep && item.rank >= items[hole].rank)
            continue;
        for (; hole && items[hole - 1].rank > item.rank; hole--)
            items[hole] = items[hole - 1];
        items[hole] = item;
    }
}

/* Returns whichever of the two buffers holds the result. */
static struct item *radix_sort(struct item *items, struct item *other, size_t count)
{
    uint64_t varying = 0;

    for (size_t i = 1; i < count; i++)
        varying |= items[i].rank ^ items[0].rank;
    for (unsigned int shift = 0; shift < 64; shift += 8) {
        uint32_t next[256] = {0};
        struct item *sorted = other;

        if (!(varying >> shift & 255))
            continue;
        for (size_t i = 0; i < count; i++)
            next[items[i].rank >> shift & 255]++;
        for (uint32_t digit = 0, start = 0; digit < 256; digit++) {
            uint32_t size = next[digit];

            next[digit] = start;
            start += size;
        }
        for (size_t i = 0; i < count; i++)
            sorted[next[items[i].rank >> shift & 255]++] = items[i];
        other = items;
        items = sorted;
    }
    return items;
}

static uint64_t value_of(const struct sort *state, struct item item)
{
    uint64_t rank = item.rank ^ state->flip, sign = index_sign_bit(state->in.type);

    if (!npu_hw_type_is_float(state->in.type))
        return rank ^ sign;
    if (item.position & NEGATIVE_ZERO)
        return sign;
    return rank >= sign ? rank - sign : (sign - rank) | sign;
}

static void store_results(const struct npu_job *job, uint64_t row, uint64_t first,
                          const struct item *items, size_t count)
{
    const struct npu_packet_sort *packet = (const void *)job->packet;
    const struct sort *state = (const void *)job->state;
    const struct index_operand *out = &state->out, *positions = &state->positions;
    unsigned int ndim = packet->shape.ndim, last = ndim - 1;
    uint64_t at[NPU_HW_MAX_DIMS];

    npu_index_locate(&packet->shape, last, row, at);
    at[last] = first;

    int64_t out_at = index_offset(out, ndim, at), positions_at = index_offset(positions, ndim, at);

    for (size_t i = 0; i < count && out->span; i++, out_at += out->stride[last])
        index_set(out, out_at, value_of(state, items[i]));
    for (size_t i = 0; i < count && positions->span; i++, positions_at += positions->stride[last])
        index_set(positions, positions_at, items[i].position & ~NEGATIVE_ZERO);
}

/* Where, in one half of the spare memory, the list that starts with a run lies; in bytes. */
static uint64_t list_offset(const struct sort *state, bool upper, uint64_t row, uint64_t run)
{
    return ((upper * state->rows + row) * state->runs + run) * state->slot * sizeof(struct item);
}

static uint64_t list_length(const struct sort *state, uint64_t run, uint64_t width)
{
    if (run >= state->runs)
        return 0;
    return npu_min(npu_min(state->length - run * NPU_SORT_RUN, width * NPU_SORT_RUN), state->keep);
}

static void sort_run_of_row(const struct npu_job *job, uint64_t row, uint64_t run,
                            struct item *items)
{
    const struct npu_packet_sort *packet = (const void *)job->packet;
    const struct sort *state = (const void *)job->state;
    unsigned int ndim = packet->shape.ndim, type = state->in.type;
    uint64_t first = run * NPU_SORT_RUN, count = npu_min(state->length - first, NPU_SORT_RUN);
    uint64_t keep = npu_min(state->keep, count), at[NPU_HW_MAX_DIMS];
    uint64_t *bits = (uint64_t *)(items + NPU_SORT_RUN);

    npu_index_locate(&packet->shape, ndim - 1, row, at);
    at[ndim - 1] = first;
    npu_index_load(&state->in, index_offset(&state->in, ndim, at), state->in.stride[ndim - 1],
                   count, bits);
    for (size_t i = 0; i < count; i++) {
        items[i].rank = index_rank(type, bits[i]) ^ state->flip;
        items[i].position = (first + i) | (bits[i] == index_sign_bit(type) ? NEGATIVE_ZERO : 0);
    }

    if (keep <= FEW || (keep <= 4 * FEW && count >= 32 * keep))
        insertion_sort(items, count, keep);
    else
        items = radix_sort(items, items + NPU_SORT_RUN, count);

    if (state->runs == 1)
        store_results(job, row, 0, items, keep);
    else
        npu_span_write(state->spare, list_offset(state, false, row, run), items,
                       keep * sizeof(*items));
}

struct list {
    uint64_t offset, length;
};

static uint64_t rank_in(const struct sort *state, struct list list, uint64_t i)
{
    uint64_t rank;

    npu_span_read(state->spare, list.offset + i * sizeof(struct item), &rank, sizeof(rank));
    return rank;
}

/* How many of the merge's first count items come from a. */
static uint64_t split_merge(const struct sort *state, struct list a, struct list b, uint64_t count)
{
    uint64_t low = count > b.length ? count - b.length : 0, high = npu_min(count, a.length);

    while (low < high) {
        uint64_t middle = low + (high - low) / 2;

        if (rank_in(state, a, middle) <= rank_in(state, b, count - middle - 1))
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* Reads up to most items of a list from first on, and returns their end. */
static const struct item *read_list(const struct sort *state, struct list list, uint64_t first,
                                    uint64_t most, struct item *to)
{
    uint64_t count = npu_min(list.length - first, most);

    npu_span_read(state->spare, list.offset + first * sizeof(*to), to, count * sizeof(*to));
    return to + count;
}

static uint64_t pieces_in_list(const struct sort *state)
{
    return npu_divide_up(list_length(state, 0, state->width), NPU_SORT_RUN);
}

static void merge_piece(const struct npu_job *job, uint64_t tile, struct item *items)
{
    const struct sort *state = (const void *)job->state;
    uint64_t pieces = pieces_in_list(state), lists = npu_divide_up(state->runs, state->width);
    uint64_t row = tile / pieces / lists, run = tile / pieces % lists * state->width;
    uint64_t first = tile % pieces * NPU_SORT_RUN, length = list_length(state, run, state->width);
    uint64_t half = state->width / 2;

    if (first >= length)
        return;

    struct list a = {list_offset(state, !state->upper, row, run), list_length(state, run, half)};
    struct list b = {list_offset(state, !state->upper, row, run + half),
                     list_length(state, run + half, half)};
    uint64_t count = npu_min(length - first, NPU_SORT_RUN);
    uint64_t from_a = split_merge(state, a, b, first);
    const struct item *x = items + count, *y = x + count;
    const struct item *x_end = read_list(state, a, from_a, count, items + count);
    const struct item *y_end = read_list(state, b, first - from_a, count, items + 2 * count);

    for (size_t i = 0; i < count; i++) {
        bool take_x = y == y_end || (x < x_end && x->rank <= y->rank);

        items[i] = *(take_x ? x : y);
        x += take_x;
        y += !take_x;
    }

    if (lists == 1)
        store_results(job, row, first, items, count);
    else
        npu_span_write(state->spare,
                       list_offset(state, state->upper, row, run) + first * sizeof(*items), items,
                       count * sizeof(*items));
}

static void sort_run(struct npu_job *job, uint64_t tile, void *scratch)
{
    const struct sort *state = (const void *)job->state;
    uint64_t first_row = tile / state->runs * state->tile_rows;

    if (state->width > 1) {
        merge_piece(job, tile, scratch);
        return;
    }
    for (uint64_t row = first_row; row < npu_min(first_row + state->tile_rows, state->rows); row++)
        sort_run_of_row(job, row, tile % state->runs, scratch);
}

static bool sort_advance(struct npu_job *job)
{
    struct sort *state = (void *)job->state;

    if (state->width >= state->runs)
        return false;
    state->width *= 2;
    state->upper = !state->upper;
    job->tiles = state->rows * npu_divide_up(state->runs, state->width) * pieces_in_list(state);
    return true;
}

const struct npu_engine npu_index_sort = {sort_prepare, sort_run, sort_advance};
