// SPDX-License-Identifier: MIT
/*
 * Collectives within a host, in rounds: stage into one region, pass a barrier, read the peers'. The
 * next round stages into the other region, which everyone finished reading before that barrier.
 * Reductions always combine the ranks in their order, so every algorithm gives the same bits.
 */
#include <sys/param.h>

#include "algorithm.h"

/* Up to here, one barrier less is worth every rank's reducing all of the data. */
#define ONE_SHOT_SIZE (64UL << 10)
/* What a rank stages for one peer in a round. Small enough to be read back from the cache. */
#define CELL_SIZE  (512UL << 10)
#define CACHE_LINE 64

static void barrier_on(struct ccl_builder *builder, enum ccl_barrier_set set)
{
    npu_ccl_comm *comm = builder->comm;

    for (int local = 0; local < comm->local_count; local++)
        if (local != comm->local)
            ccl_emit_post(&builder->packets, &comm->controls[local]->barriers[comm->local][set],
                          builder->signature);
    for (int local = 0; local < comm->local_count; local++)
        if (local != comm->local)
            ccl_emit_take(&builder->packets, &ccl_comm_control(comm)->barriers[local][set],
                          builder->signature);
}

void ccl_local_barrier(struct ccl_builder *builder)
{
    barrier_on(builder, builder->parity ? CCL_BARRIER_ODD : CCL_BARRIER_EVEN);
    builder->parity ^= 1;
}

/* A replay cannot know the parity, so it is fenced off from what runs before and after it. */
void ccl_local_graph_barrier(struct ccl_builder *builder, enum ccl_barrier_set set)
{
    barrier_on(builder, set);
    builder->parity = 0;
}

/* The region that this rank fills before the next barrier. */
static uint8_t *outgoing(const struct ccl_builder *builder)
{
    return builder->comm->stagings[builder->comm->local] + builder->parity * CCL_REGION_SIZE;
}

/* The region that a rank filled before the last barrier. */
static uint8_t *incoming(const struct ccl_builder *builder, int local)
{
    return builder->comm->stagings[local] + !builder->parity * CCL_REGION_SIZE;
}

/* The piece of a part that a round moves, in bytes. */
static struct ccl_part piece(const struct ccl_builder *builder, struct ccl_part part, size_t cell,
                             size_t round)
{
    size_t size = part.count * builder->element, start = MIN(round * cell, size);

    return (struct ccl_part){part.offset * builder->element + start, MIN(cell, size - start)};
}

static size_t count_rounds(const struct ccl_builder *builder, const struct ccl_part *parts,
                           size_t cell)
{
    size_t longest = 1;

    for (int local = 0; local < builder->comm->local_count; local++)
        longest = MAX(longest, parts[local].count * builder->element);
    return howmany(longest, cell);
}

/* Gives each part that is not empty a cell of the region. Returns the cells' size. */
static size_t place_cells(const npu_ccl_comm *comm, const struct ccl_part *parts, size_t *offsets)
{
    size_t used = 0;

    for (int local = 0; local < comm->local_count; local++) {
        offsets[local] = used;
        used += parts[local].count != 0;
    }
    size_t cell = MIN(CELL_SIZE, CCL_REGION_SIZE / MAX(used, 1) & -(size_t)CACHE_LINE);

    for (int local = 0; local < comm->local_count; local++)
        offsets[local] *= cell;
    return cell;
}

void ccl_divide(struct ccl_part *parts, int part_count, size_t count, size_t element)
{
    size_t share = roundup(howmany(count, part_count), CACHE_LINE / element);

    for (int i = 0; i < part_count; i++) {
        size_t offset = MIN(i * share, count);

        parts[i] = (struct ccl_part){offset, MIN(share, count - offset)};
    }
}

static void stage_for_peers(struct ccl_builder *builder, const uint8_t *all,
                            const struct ccl_part *parts, const size_t *cells, size_t cell,
                            size_t round)
{
    for (int local = 0; local < builder->comm->local_count; local++) {
        struct ccl_part bytes = piece(builder, parts[local], cell, round);

        if (local != builder->comm->local)
            ccl_emit_copy(&builder->packets, outgoing(builder) + cells[local], all + bytes.offset,
                          bytes.count);
    }
}

/* Combines this rank's own data with what the peers staged at offset. result may be NULL. */
static void reduce_staged(struct ccl_builder *builder, void *to, void *result, const void *own,
                          size_t offset, size_t size, int divisor)
{
    npu_ccl_comm *comm = builder->comm;
    struct ccl_reduction reduction = {
        builder->dtype, builder->op, divisor, comm->local_count, {0}, to, result};

    for (int local = 0; local < comm->local_count; local++)
        reduction.inputs[local] = local == comm->local ? own : incoming(builder, local) + offset;
    if (comm->local_count == 1 && divisor == 1)
        ccl_emit_copy(&builder->packets, to, own, size);
    else
        ccl_emit_reduce(&builder->packets, &reduction, size / builder->element);
}

void ccl_local_reduce_scatter(struct ccl_builder *builder, const uint8_t *all, uint8_t *mine,
                              const struct ccl_part *parts, int divisor)
{
    int self = builder->comm->local;
    size_t cells[NPU_CCL_MAX_LOCAL_RANKS];
    size_t cell = place_cells(builder->comm, parts, cells);
    size_t rounds = count_rounds(builder, parts, cell);

    for (size_t round = 0; round < rounds; round++) {
        struct ccl_part own = piece(builder, parts[self], cell, round);

        stage_for_peers(builder, all, parts, cells, cell, round);
        ccl_local_barrier(builder);
        if (own.count)
            reduce_staged(builder, mine + round * cell, NULL, all + own.offset, cells[self],
                          own.count, divisor);
    }
}

void ccl_local_all_gather(struct ccl_builder *builder, const uint8_t *mine, uint8_t *all,
                          const struct ccl_part *parts)
{
    npu_ccl_comm *comm = builder->comm;
    size_t rounds = count_rounds(builder, parts, CELL_SIZE);

    for (size_t round = 0; round < rounds; round++) {
        const uint8_t *own = mine + round * CELL_SIZE;

        if (comm->local_count > 1)
            ccl_emit_copy(&builder->packets, outgoing(builder), own,
                          piece(builder, parts[comm->local], CELL_SIZE, round).count);
        ccl_local_barrier(builder);
        for (int local = 0; local < comm->local_count; local++) {
            struct ccl_part bytes = piece(builder, parts[local], CELL_SIZE, round);

            ccl_emit_result(&builder->packets, all + bytes.offset,
                            local == comm->local ? own : incoming(builder, local), bytes.count);
        }
    }
}

/*
 * A reduce-scatter, with the all-gather one round behind it. A rank stages nothing for itself, so
 * its own cell is free to carry what it reduced in the round before.
 */
static void all_reduce_pipelined(struct ccl_builder *builder, const uint8_t *send, uint8_t *receive,
                                 const struct ccl_part *parts, int divisor)
{
    npu_ccl_comm *comm = builder->comm;
    size_t cells[NPU_CCL_MAX_LOCAL_RANKS];
    size_t cell = place_cells(comm, parts, cells), rounds = count_rounds(builder, parts, cell);
    int self = comm->local;

    for (size_t round = 0; round <= rounds; round++) {
        struct ccl_part own = piece(builder, parts[self], cell, round);

        stage_for_peers(builder, send, parts, cells, cell, round);
        ccl_local_barrier(builder);
        for (int local = 0; round && local < comm->local_count; local++) {
            struct ccl_part bytes = piece(builder, parts[local], cell, round - 1);

            if (local != self)
                ccl_emit_result(&builder->packets, receive + bytes.offset,
                                incoming(builder, local) + cells[local], bytes.count);
        }
        reduce_staged(builder, outgoing(builder) + cells[self], receive + own.offset,
                      send + own.offset, cells[self], own.count, divisor);
    }
}

/*
 * The same for two ranks, arranged so that each cache line of staging changes cores just twice. A
 * rank writes its sum over the data that the other staged. Two rounds after it staged that data,
 * the other rank copies the sum out and puts new data in its place, in one pass.
 */
static void all_reduce_pair(struct ccl_builder *builder, const uint8_t *send, uint8_t *receive,
                            const struct ccl_part *parts, int divisor)
{
    size_t rounds = count_rounds(builder, parts, CELL_SIZE);
    int self = builder->comm->local;
    struct ccl_part returned = {0};

    for (size_t round = 0; round <= rounds; round++) {
        struct ccl_part own = piece(builder, parts[self], CELL_SIZE, round);
        struct ccl_part staged = piece(builder, parts[!self], CELL_SIZE, round);

        ccl_emit_relay(&builder->packets, receive + returned.offset, returned.count,
                       outgoing(builder), send + staged.offset, staged.count);
        ccl_local_barrier(builder);
        reduce_staged(builder, incoming(builder, !self), receive + own.offset, send + own.offset, 0,
                      own.count, divisor);
        if (round)
            returned = piece(builder, parts[!self], CELL_SIZE, round - 1);
    }
    ccl_emit_result(&builder->packets, receive + returned.offset, outgoing(builder),
                    returned.count);
}

void ccl_local_all_reduce(struct ccl_builder *builder, const uint8_t *send, uint8_t *receive,
                          size_t count, int divisor)
{
    size_t size = count * builder->element;
    int ranks = builder->comm->local_count;

    if (ranks > 1 && size > ONE_SHOT_SIZE) {
        struct ccl_part parts[NPU_CCL_MAX_LOCAL_RANKS] = {0};

        ccl_divide(parts, ranks, count, builder->element);
        if (ranks == 2)
            all_reduce_pair(builder, send, receive, parts, divisor);
        else
            all_reduce_pipelined(builder, send, receive, parts, divisor);
        return;
    }
    if (ranks > 1) {
        ccl_emit_copy(&builder->packets, outgoing(builder), send, size);
        ccl_local_barrier(builder);
    }
    reduce_staged(builder, receive, NULL, send, 0, size, divisor);
}
