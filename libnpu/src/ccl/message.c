// SPDX-License-Identifier: MIT
/*
 * Sends and receives. In a group, each pipe's messages run on a stream of the pipe's own, so that
 * none waits behind a peer that it has nothing to do with. A graph replays as one line, so under
 * capture they are interleaved instead.
 */
#include <stdlib.h>

#include "algorithm.h"
#include "checked.h"

static bool is_to_self(const struct ccl_call *call)
{
    return call->kind == CCL_MESSAGE && call->root == call->comm->rank;
}

static uint64_t message_signature(const struct ccl_call *call)
{
    return ccl_signature(CCL_MESSAGE, call->dtype, 0, 0, call->count) |
           (call->tag ? CCL_SIGNATURE_TAGGED : 0);
}

static struct ccl_description describe(const struct ccl_call *call)
{
    return ccl_signature_describe(message_signature(call), call->tag);
}

static bool share_pipe(const struct ccl_call *a, const struct ccl_call *b)
{
    return b->kind == CCL_MESSAGE && a->comm == b->comm && a->root == b->root &&
           a->direction == b->direction;
}

/* A rank's nth send to itself goes with its nth receive from itself. */
static const struct ccl_call *counterpart(const struct ccl_call *calls, size_t count,
                                          const struct ccl_call *call)
{
    struct ccl_call opposite = *call;
    size_t earlier = 0;

    opposite.direction = !call->direction;
    for (const struct ccl_call *each = calls; each < call; each++)
        earlier += share_pipe(call, each);
    for (const struct ccl_call *each = calls; each < calls + count; each++)
        if (share_pipe(&opposite, each) && !earlier--)
            return each;
    return NULL;
}

npu_status ccl_messages_check(const struct ccl_call *calls, size_t count)
{
    for (const struct ccl_call *call = calls; call < calls + count; call++) {
        if (!is_to_self(call))
            continue;
        const struct ccl_call *other = counterpart(calls, count, call);

        if (!other || other->stream != call->stream)
            return npu_invalid("peer is this rank, %d: such a send and its receive must be in one "
                               "group, on one stream",
                               call->root);
        if (message_signature(call) != message_signature(other) || call->tag != other->tag)
            return npu_fail(NPU_ERROR_MISMATCH, "rank %d disagrees with itself: %s against %s",
                            call->root, describe(call).text, describe(other).text);
    }
    return NPU_OK;
}

static struct ccl_flow message_flow(const struct ccl_call *call)
{
    bool out = call->direction == CCL_OUT;

    ccl_record(call->comm, message_signature(call), out ? call->root : ~call->root, call->tag);
    return (struct ccl_flow){.peer = call->root,
                             .direction = call->direction,
                             .buffer = out ? (uint8_t *)call->send : call->receive,
                             .size = call->count * npu_hw_type_size(call->dtype),
                             .signature = message_signature(call),
                             .tag = call->tag};
}

/* Called with the pipe's lock held. */
static npu_status fork_side_stream(struct ccl_pipe *pipe, const struct ccl_call *call)
{
    if (!pipe->fork)
        NPU_TRY(npu_event_create(0, &pipe->fork));
    if (!pipe->side_stream)
        NPU_TRY(npu_stream_create(call->comm->device, NPU_PRIORITY_NORMAL, &pipe->side_stream));
    NPU_TRY(npu_event_record(pipe->fork, call->stream));
    return npu_stream_wait_event(pipe->side_stream, pipe->fork);
}

static npu_status launch_flows(const struct ccl_call *first, struct ccl_flow *flows, size_t count,
                               bool aside)
{
    struct ccl_builder builder = {.comm = first->comm};
    struct ccl_pipe *pipe;

    NPU_TRY(ccl_pipe_get(first->comm, first->root, CCL_TRAFFIC_USER, first->direction, &pipe));
    ccl_packets_init(&builder.packets);
    ccl_exchange(&builder, CCL_TRAFFIC_USER, flows, count);

    NPU_AUTO_FREE struct checker_link *links =
        first->comm->member ? ccl_checked_links(&builder, flows, count) : NULL;

    NPU_GUARD(&pipe->order.lock);
    if (aside && !builder.packets.status)
        builder.packets.status = fork_side_stream(pipe, first);
    return ccl_packets_launch(&builder.packets, first->comm,
                              aside ? pipe->side_stream : first->stream, &pipe->order,
                              first->direction == CCL_OUT ? "send" : "receive");
}

/* Launches calls[0] with the later ones that can share its packet list, and marks them as taken. */
static npu_status start_from(const struct ccl_call *calls, size_t count, bool *taken,
                             struct ccl_flow *flows)
{
    bool captured = npu_stream_is_captured(calls->stream);
    size_t used = 0;

    for (size_t i = 0; i < count; i++) {
        const struct ccl_call *call = &calls[i];

        if (taken[i] || call->kind != CCL_MESSAGE || call->comm != calls->comm || is_to_self(call))
            continue;
        if (!captured && !share_pipe(calls, call))
            continue;
        if (call->stream != calls->stream)
            break;
        flows[used++] = message_flow(call);
        taken[i] = true;
    }
    return launch_flows(calls, flows, used, !captured);
}

static npu_status copy_to_self(const struct ccl_call *calls, size_t count,
                               const struct ccl_call *call)
{
    struct ccl_flow flow = message_flow(call);

    if (call->direction == CCL_IN)
        return NPU_OK;
    uint8_t *to = counterpart(calls, count, call)->receive;

    return to == flow.buffer ? NPU_OK : npu_copy_async(call->stream, to, flow.buffer, flow.size);
}

npu_status ccl_message_launch(const struct ccl_call *call)
{
    struct ccl_flow flow = message_flow(call);

    return launch_flows(call, &flow, 1, false);
}

npu_status ccl_messages_start(struct ccl_call *calls, size_t count)
{
    NPU_AUTO_FREE struct ccl_flow *flows = calloc(count, sizeof(*flows));
    NPU_AUTO_FREE bool *taken = calloc(count, sizeof(*taken));

    NPU_TRY_ALLOC(flows && taken);
    for (size_t i = 0; i < count; i++) {
        if (is_to_self(&calls[i]))
            NPU_TRY(copy_to_self(calls, count, &calls[i]));
        else if (calls[i].kind == CCL_MESSAGE && !taken[i])
            NPU_TRY(start_from(calls + i, count - i, taken + i, flows));
    }
    return NPU_OK;
}

npu_status ccl_messages_join(const struct ccl_call *calls, size_t count)
{
    for (const struct ccl_call *call = calls; call < calls + count; call++) {
        if (call->kind != CCL_MESSAGE || is_to_self(call) || npu_stream_is_captured(call->stream))
            continue;
        if (call > calls && share_pipe(call, call - 1) && call->stream == call[-1].stream)
            continue;
        struct ccl_pipe *pipe =
            call->comm->peers[call->root].pipes[CCL_TRAFFIC_USER][call->direction];

        NPU_TRY(npu_stream_wait_event(call->stream, pipe->order.last));
    }
    return NPU_OK;
}

/* The program does not learn the answer, so it orders nothing for the checker. */
static bool is_busy(const struct ccl_pipe *pipe)
{
    bool ignored = npu_checker_ignore_waits(true);
    npu_status status = npu_event_query(pipe->order.last);

    npu_checker_ignore_waits(ignored);
    return status == NPU_NOT_READY;
}

npu_status npu_ccl_probe_tagged(npu_ccl_comm *comm, int tag, int *out_peer)
{
    int other_peer = -1, other_tag = 0;

    NPU_TRY(npu_ccl_comm_query(comm));
    NPU_REQUIRE_POINTER(out_peer);
    /* Start at another peer after each call, so that a busy one cannot starve the rest. */
    for (uint64_t first = comm->calls, i = 0; i < (uint64_t)comm->rank_count; i++) {
        int peer = (int)((first + i) % comm->rank_count);
        struct ccl_pipe *pipe;

        if (peer == comm->rank)
            continue;
        NPU_TRY(ccl_pipe_get(comm, peer, CCL_TRAFFIC_USER, CCL_IN, &pipe));
        if (is_busy(pipe))
            continue;
        uint64_t signature = __atomic_load_n(&pipe->mine[0].semaphore.value, __ATOMIC_SEQ_CST);

        if (!signature)
            continue;
        NPU_TRY(ccl_comm_report(comm));
        other_peer = peer;
        other_tag = ccl_envelope_tag(pipe->mine[0].envelope, signature);
        if (other_tag == tag) {
            *out_peer = peer;
            return NPU_OK;
        }
    }
    if (other_peer < 0)
        return npu_fail(NPU_NOT_READY, "no rank has sent to rank %d", comm->rank);
    return npu_fail(NPU_NOT_READY,
                    "rank %d looks for tag %d, but rank %d's next message has tag %d", comm->rank,
                    tag, other_peer, other_tag);
}

npu_status npu_ccl_probe(npu_ccl_comm *comm, int *out_peer)
{
    return npu_ccl_probe_tagged(comm, 0, out_peer);
}
