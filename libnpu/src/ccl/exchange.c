// SPDX-License-Identifier: MIT
/*
 * Several flows on one stream. Each round sends the next chunk of every outgoing pipe, then takes
 * the next of every incoming one. A send waits only for a chunk of an earlier round to be taken, so
 * ranks whose flows match cannot deadlock.
 */
#include <string.h>
#include <sys/param.h>

#include "algorithm.h"

/* An empty flow has one chunk too, which keeps its place in the order. */
static bool is_finished(const struct ccl_flow *flow)
{
    return flow->chunks && flow->chunks * CCL_SLOT_SIZE >= flow->size;
}

/*
 * Between hosts, a collective's steps use the slots in turn, so that a step does not wait for the
 * grant of the slot that the last one used. Each message starts afresh, since its sender and its
 * receiver may have grouped their calls differently.
 */
static int next_slot(struct ccl_builder *builder, const struct ccl_pipe *pipe,
                     const struct ccl_flow *flow)
{
    uint64_t *odd = &builder->odd_slots[flow->direction][flow->peer / 64];
    uint64_t bit = 1ULL << flow->peer % 64;

    _Static_assert(CCL_SLOTS == 2, "a bit picks the slot");
    if (!pipe->remote || ccl_signature_kind(flow->signature) == CCL_MESSAGE)
        return (int)(flow->chunks % CCL_SLOTS);
    *odd ^= bit;
    return !(*odd & bit);
}

static void emit_chunk(struct ccl_builder *builder, struct ccl_pipe *pipe, struct ccl_flow *flow)
{
    struct ccl_packet_list *packets = &builder->packets;
    size_t offset = flow->chunks * CCL_SLOT_SIZE, size = MIN(CCL_SLOT_SIZE, flow->size - offset);
    uint8_t *data = flow->buffer + offset;
    int slot = next_slot(builder, pipe, flow);
    uint64_t envelope = ccl_envelope(flow->tag, size);
    bool has_envelope = pipe->remote || flow->tag;

    flow->chunks++;
    if (flow->direction == CCL_OUT) {
        ccl_emit_expect(packets, &pipe->mine[slot], CCL_SIGNATURE_CREDIT, NULL);
        ccl_emit_copy(packets, pipe->slots[slot], data, size);
        if (has_envelope)
            ccl_emit_write(packets, &pipe->theirs[slot].envelope, envelope);
        ccl_emit_post(packets, &pipe->theirs[slot], flow->signature);
    } else {
        struct ccl_reduction sum = {builder->dtype, builder->op, 1, 2, {data, pipe->slots[slot]},
                                    data,           NULL};

        ccl_emit_expect(packets, &pipe->mine[slot], flow->signature,
                        has_envelope ? &envelope : NULL);
        if (flow->accumulate)
            ccl_emit_reduce(packets, &sum, size / builder->element);
        else
            ccl_emit_result(packets, data, pipe->slots[slot], size);
        ccl_emit_post(packets, &pipe->theirs[slot], CCL_SIGNATURE_CREDIT);
    }
    if (pipe->remote)
        ccl_emit_increment(packets, &ccl_comm_control(builder->comm)->proxy_kick);
}

/* Returns whether any flow was unfinished. */
static bool emit_half_round(struct ccl_builder *builder, enum ccl_traffic traffic,
                            enum ccl_direction direction, struct ccl_flow *flows, size_t count)
{
    bool served[NPU_CCL_MAX_RANKS], any = false;

    memset(served, 0, builder->comm->rank_count);
    for (struct ccl_flow *flow = flows; flow < flows + count && !builder->packets.status; flow++) {
        struct ccl_pipe *pipe;

        if (flow->direction != direction || is_finished(flow) || served[flow->peer])
            continue;
        any = served[flow->peer] = true;
        builder->packets.status =
            ccl_pipe_get(builder->comm, flow->peer, traffic, direction, &pipe);
        if (!builder->packets.status)
            emit_chunk(builder, pipe, flow);
    }
    return any;
}

void ccl_exchange(struct ccl_builder *builder, enum ccl_traffic traffic, struct ccl_flow *flows,
                  size_t count)
{
    for (bool busy = true; busy;) {
        busy = emit_half_round(builder, traffic, CCL_OUT, flows, count);
        busy |= emit_half_round(builder, traffic, CCL_IN, flows, count);
        for (; count && is_finished(flows); count--)
            flows++;
    }
}
