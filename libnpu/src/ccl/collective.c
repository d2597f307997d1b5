// SPDX-License-Identifier: MIT
/*
 * Each collective, from steps within a host and flows between hosts. Data is reduced before it
 * leaves a host, and crosses to each other host once.
 */
#include <string.h>
#include <sys/param.h>

#include "algorithm.h"

#define STREAMING_SIZE (8UL << 20)
#define MAX_FLOWS      (2 * NPU_CCL_MAX_RANKS)

static struct ccl_flow make_flow(const struct ccl_builder *builder, int peer,
                                 enum ccl_direction direction, const uint8_t *buffer,
                                 struct ccl_part part)
{
    return (struct ccl_flow){.peer = peer,
                             .direction = direction,
                             .buffer = (uint8_t *)buffer + part.offset * builder->element,
                             .size = part.count * builder->element,
                             .signature = builder->signature};
}

/*
 * Among the ranks that have this rank's index on their hosts, with a slice of buffer for each host.
 * Reducing, each gets everyone's data for its own slice; otherwise it hands its slice to everyone.
 */
static void trade_slices(struct ccl_builder *builder, uint8_t *buffer,
                         const struct ccl_part *slices, bool reducing)
{
    npu_ccl_comm *comm = builder->comm;
    struct ccl_flow flows[MAX_FLOWS];
    size_t count = 0;

    for (int host = 0; host < comm->host_count; host++) {
        int peer = comm->hosts[host].ranks[comm->local];

        if (host == comm->host)
            continue;
        flows[count++] =
            make_flow(builder, peer, CCL_OUT, buffer, slices[reducing ? host : comm->host]);
        flows[count] =
            make_flow(builder, peer, CCL_IN, buffer, slices[reducing ? comm->host : host]);
        flows[count++].accumulate = reducing;
    }
    ccl_exchange(builder, CCL_TRAFFIC_COLLECTIVE, flows, count);
}

/* Nobody passes until all ranks have come, with the same signature. */
static void agree(struct ccl_builder *builder)
{
    static const struct ccl_part empty[NPU_CCL_MAX_RANKS];

    ccl_local_barrier(builder);
    if (builder->comm->host_count == 1)
        return;
    if (builder->comm->local == 0)
        trade_slices(builder, NULL, empty, false);
    ccl_local_barrier(builder);
}

static void agree_on_parts(struct ccl_builder *builder, const struct ccl_part *parts)
{
    uint64_t signature = builder->signature;

    agree(builder);
    for (int rank = 0; rank < builder->comm->rank_count; rank++) {
        builder->signature = ccl_signature(CCL_PART, 0, 0, rank, parts[rank].count);
        agree(builder);
    }
    builder->signature = signature;
}

/*
 * An average is divided as the host's sum is formed if that is the only sum, or if the type has too
 * little range to hold one. Otherwise it is divided at the end.
 */
static int early_divisor(const struct ccl_builder *builder)
{
    bool early = builder->comm->host_count == 1 || builder->dtype == NPU_F16 ||
                 builder->dtype == NPU_F8E4M3 || builder->dtype == NPU_F8E5M2;

    return builder->op == NPU_CCL_AVG && early ? builder->comm->rank_count : 1;
}

static void finish_average(struct ccl_builder *builder, uint8_t *data, size_t count)
{
    struct ccl_reduction division = {
        builder->dtype, builder->op, builder->comm->rank_count, 1, {data}, data, NULL};

    if (builder->op == NPU_CCL_AVG && early_divisor(builder) == 1)
        ccl_emit_reduce(&builder->packets, &division, count);
}

/* As many ranks as the smallest host has each take a part across the network. */
static void all_reduce_across(struct ccl_builder *builder, const struct ccl_call *call)
{
    npu_ccl_comm *comm = builder->comm;
    struct ccl_part parts[NPU_CCL_MAX_LOCAL_RANKS] = {0}, slices[NPU_CCL_MAX_RANKS];
    int carriers = NPU_CCL_MAX_LOCAL_RANKS;

    for (int host = 0; host < comm->host_count; host++)
        carriers = MIN(carriers, comm->hosts[host].rank_count);
    ccl_divide(parts, carriers, call->count, builder->element);

    uint8_t *mine = call->receive + parts[comm->local].offset * builder->element;

    ccl_local_reduce_scatter(builder, call->send, mine, parts, early_divisor(builder));
    if (comm->local < carriers) {
        ccl_divide(slices, comm->host_count, parts[comm->local].count, builder->element);
        trade_slices(builder, mine, slices, true);
        finish_average(builder, mine + slices[comm->host].offset * builder->element,
                       slices[comm->host].count);
        trade_slices(builder, mine, slices, false);
    }
    ccl_local_all_gather(builder, mine, call->receive, parts);
}

/* The index of the rank that deals with root on a host's behalf: on its own host, root itself. */
static int delegate(const npu_ccl_comm *comm, int host, int root)
{
    return comm->peers[root].local % comm->hosts[host].rank_count;
}

/* Between root and the delegates of the other hosts. */
static void trade_with_root(struct ccl_builder *builder, int root, const uint8_t *buffer,
                            size_t count, bool to_root)
{
    npu_ccl_comm *comm = builder->comm;
    struct ccl_flow flows[NPU_CCL_MAX_RANKS];
    struct ccl_part whole = {0, count};
    size_t used = 0;

    for (int host = 0; comm->rank == root && host < comm->host_count; host++) {
        if (host == comm->host)
            continue;
        flows[used] = make_flow(builder, comm->hosts[host].ranks[delegate(comm, host, root)],
                                to_root ? CCL_IN : CCL_OUT, buffer, whole);
        flows[used++].accumulate = to_root;
    }
    if (comm->rank != root && comm->local == delegate(comm, comm->host, root))
        flows[used++] = make_flow(builder, root, to_root ? CCL_OUT : CCL_IN, buffer, whole);
    ccl_exchange(builder, CCL_TRAFFIC_COLLECTIVE, flows, used);
}

static void reduce(struct ccl_builder *builder, const uint8_t *send, uint8_t *receive, size_t count,
                   int root)
{
    npu_ccl_comm *comm = builder->comm;
    size_t step = comm->host_count > 1 ? CCL_SCRATCH_SIZE / builder->element : count, done = 0;
    struct ccl_part parts[NPU_CCL_MAX_LOCAL_RANKS] = {0};

    do {
        size_t now = MIN(step, count - done);
        uint8_t *sum = comm->rank == root ? receive + done * builder->element
                                          : comm->stagings[comm->local] + ccl_scratch_offset(comm);

        parts[delegate(comm, comm->host, root)] = (struct ccl_part){done, now};
        ccl_local_reduce_scatter(builder, send, sum, parts, early_divisor(builder));
        trade_with_root(builder, root, sum, now, true);
        if (comm->rank == root && comm->host_count > 1)
            finish_average(builder, sum, now);
        done += now;
    } while (done < count);
}

static void broadcast(struct ccl_builder *builder, const uint8_t *send, uint8_t *receive,
                      size_t count, int root)
{
    npu_ccl_comm *comm = builder->comm;
    struct ccl_part parts[NPU_CCL_MAX_LOCAL_RANKS] = {0};
    const uint8_t *source = comm->rank == root ? send : receive;

    parts[delegate(comm, comm->host, root)].count = count;
    trade_with_root(builder, root, source, count, false);
    ccl_local_all_gather(builder, source, receive, parts);
}

static struct ccl_part part_of(const struct ccl_call *call, int rank, bool received)
{
    if (!call->parts)
        return (struct ccl_part){rank * call->count, call->count};
    return call->parts[received ? call->comm->rank_count + rank : rank];
}

/* All-gather and reduce-scatter. On one host, ranks and indices on the host are the same. */
static void move_parts(struct ccl_builder *builder, const struct ccl_call *call)
{
    npu_ccl_comm *comm = builder->comm;
    bool reduces = ccl_kinds[call->kind].reduces;
    struct ccl_part parts[NPU_CCL_MAX_LOCAL_RANKS] = {0};

    for (int rank = 0; rank < comm->rank_count; rank++) {
        struct ccl_part part = part_of(call, rank, false);
        size_t offset = part.offset * builder->element;

        if (comm->host_count == 1)
            parts[rank] = part;
        else if (reduces)
            reduce(builder, call->send + offset, call->receive, part.count, rank);
        else
            broadcast(builder, call->send, call->receive + offset, part.count, rank);
    }
    if (comm->host_count == 1 && reduces)
        ccl_local_reduce_scatter(builder, call->send, call->receive, parts, early_divisor(builder));
    else if (comm->host_count == 1)
        ccl_local_all_gather(builder, call->send, call->receive, parts);
}

/* All-to-all, gather and scatter: each part goes straight to the rank that wants it. */
static void deliver_parts(struct ccl_builder *builder, const struct ccl_call *call)
{
    npu_ccl_comm *comm = builder->comm;
    bool gather = call->kind == CCL_GATHER, scatter = call->kind == CCL_SCATTER;
    bool is_root = comm->rank == call->root;
    struct ccl_flow flows[MAX_FLOWS];
    size_t count = 0;

    for (int step = 0; step < comm->rank_count; step++) {
        int peer = (comm->rank + step) % comm->rank_count;
        bool sends = gather ? peer == call->root : !scatter || is_root;
        bool receives = scatter ? peer == call->root : !gather || is_root;
        struct ccl_part sent = part_of(call, gather ? 0 : peer, false);
        struct ccl_part received = part_of(call, scatter ? 0 : peer, true);
        struct ccl_flow out = make_flow(builder, peer, CCL_OUT, call->send, sent);
        struct ccl_flow in = make_flow(builder, peer, CCL_IN, call->receive, received);

        if (peer == comm->rank) {
            if (sends)
                ccl_emit_result(&builder->packets, in.buffer, out.buffer, out.size);
            continue;
        }
        /* Unequal counts are checked pair by pair. */
        out.signature |= sent.count;
        in.signature |= received.count;
        if (sends)
            flows[count++] = out;
        if (receives)
            flows[count++] = in;
    }
    ccl_exchange(builder, CCL_TRAFFIC_COLLECTIVE, flows, count);
}

static void build(struct ccl_builder *builder, const struct ccl_call *call)
{
    bool across = builder->comm->host_count > 1;

    switch (call->kind) {
    case CCL_BARRIER:
        agree(builder);
        return;
    case CCL_ALL_TO_ALL:
    case CCL_ALL_TO_ALL_V:
    case CCL_GATHER:
    case CCL_SCATTER:
        agree(builder);
        deliver_parts(builder, call);
        return;
    default:
        break;
    }
    /* On one host, the first barrier of the steps below is the agreement. */
    if (call->parts)
        agree_on_parts(builder, call->parts);
    else if (across)
        agree(builder);

    if (call->kind == CCL_ALL_REDUCE && across)
        all_reduce_across(builder, call);
    else if (call->kind == CCL_ALL_REDUCE)
        ccl_local_all_reduce(builder, call->send, call->receive, call->count,
                             early_divisor(builder));
    else if (call->kind == CCL_REDUCE)
        reduce(builder, call->send, call->receive, call->count, call->root);
    else if (call->kind == CCL_BROADCAST)
        broadcast(builder, call->send, call->receive, call->count, call->root);
    else
        move_parts(builder, call);
}

/* In elements; near enough to tell whether the result fits in the cache. */
static size_t result_count(const struct ccl_call *call)
{
    size_t total = 0;

    if (call->kind <= CCL_BROADCAST || call->kind == CCL_SCATTER)
        return call->count;
    for (int rank = 0; rank < call->comm->rank_count; rank++)
        total += part_of(call, rank, call->kind == CCL_ALL_TO_ALL_V).count;
    return total;
}

void ccl_record(npu_ccl_comm *comm, uint64_t signature, int peer, int tag)
{
    struct ccl_record *record = &comm->history[comm->calls++ % CCL_HISTORY];

    atomic_store_explicit(&record->signature, signature, memory_order_relaxed);
    atomic_store_explicit(&record->peer, peer, memory_order_relaxed);
    atomic_store_explicit(&record->tag, tag, memory_order_relaxed);
}

npu_status ccl_collective_launch(const struct ccl_call *call)
{
    npu_ccl_comm *comm = call->comm;
    bool captured = npu_stream_is_captured(call->stream);
    struct ccl_builder builder;

    NPU_TRY(npu_inject_collective(comm->device, comm->rank, comm->collectives++,
                                  ccl_kinds[call->kind].name));
    builder.comm = comm;
    builder.signature = ccl_signature(call->kind, call->dtype, call->op, call->root, call->count);
    builder.dtype = call->dtype;
    builder.op = call->op;
    builder.element = npu_hw_type_size(call->dtype);
    memset(builder.odd_slots, 0, sizeof(builder.odd_slots));
    ccl_packets_init(&builder.packets);
    builder.packets.streaming = result_count(call) * builder.element >= STREAMING_SIZE;
    ccl_record(comm, builder.signature, 0, 0);

    NPU_GUARD(&comm->order.lock);
    builder.parity = comm->parity;
    if (captured)
        ccl_local_graph_barrier(&builder, CCL_BARRIER_GRAPH_ENTRY);
    build(&builder, call);
    if (captured)
        ccl_local_graph_barrier(&builder, CCL_BARRIER_GRAPH_EXIT);
    NPU_TRY(ccl_packets_launch(&builder.packets, comm, call->stream, &comm->order,
                               ccl_kinds[call->kind].name));
    if (!captured)
        comm->parity = builder.parity;
    return NPU_OK;
}
