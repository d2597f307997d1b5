// SPDX-License-Identifier: MIT
/* The collectives' entry points, and the checks of their arguments. */
#include <npu/tensor.h>
#include <stdlib.h>

#include "group.h"

#define invalid(call, format, ...) npu_invalid("%s: " format, call_name(call), ##__VA_ARGS__)

/* The caller's arrays for one buffer with unequal parts. */
struct layout {
    const size_t *counts;
    const size_t *offsets;
};

/* What a call touches of a buffer. */
struct extent {
    const uint8_t *base;
    const struct ccl_part *parts;
    int part_count;
};

static const char *call_name(const struct ccl_call *call)
{
    if (call->kind == CCL_MESSAGE)
        return call->direction == CCL_OUT ? "send" : "receive";
    return ccl_kinds[call->kind].name;
}

static npu_status check_basics(const struct ccl_call *call)
{
    npu_ccl_comm *comm = call->comm;
    bool bitwise = call->op >= NPU_CCL_BAND;

    NPU_TRY(ccl_comm_check(comm));
    NPU_TRY(npu_check_stream(call->stream, call_name(call)));
    NPU_TRY(ccl_comm_report(comm));
    if (npu_stream_device(call->stream) != comm->device)
        return invalid(call, "stream is on device %d, but comm is on device %d",
                       npu_stream_device(call->stream), comm->device);
    if (!npu_dtype_size(call->dtype))
        return invalid(call, "dtype is %d, which is no type", call->dtype);
    if ((unsigned int)call->op > NPU_CCL_BXOR)
        return invalid(call, "op is %d, which is no operation", call->op);
    if (bitwise ? npu_hw_type_is_float(call->dtype)
                : call->op == NPU_CCL_AVG && call->dtype == NPU_BOOL)
        return invalid(call, "op %s does not fit dtype %s", ccl_op_name(call->op),
                       npu_dtype_name(call->dtype));
    if (call->root < 0 || call->root >= comm->rank_count)
        return invalid(call, "%s is %d, not 0 to %d", call->kind == CCL_MESSAGE ? "peer" : "root",
                       call->root, comm->rank_count - 1);
    if (call->count > NPU_CCL_MAX_COUNT)
        return npu_fail(NPU_ERROR_LIMIT, "%s: count is %zu, above 2^40 - 1", call_name(call),
                        call->count);
    return NPU_OK;
}

static npu_status read_layouts(struct ccl_call *call, const struct layout *layouts, int count)
{
    int ranks = call->comm->rank_count;

    call->parts = calloc((size_t)count * ranks, sizeof(*call->parts));
    if (!call->parts)
        return npu_fail(NPU_ERROR_OUT_OF_MEMORY, "%s: no memory", call_name(call));
    for (int i = 0; i < count; i++) {
        size_t packed = 0;

        if (!layouts[i].counts)
            return invalid(call, "an array of counts is NULL");
        for (int rank = 0; rank < ranks; rank++) {
            struct ccl_part part = {layouts[i].offsets ? layouts[i].offsets[rank] : packed,
                                    layouts[i].counts[rank]};

            if (part.count > NPU_CCL_MAX_COUNT || (part.count && part.offset > NPU_CCL_MAX_COUNT))
                return npu_fail(NPU_ERROR_LIMIT,
                                "%s: rank %d's count, %zu, or offset, %zu, is above 2^40 - 1",
                                call_name(call), rank, part.count, part.offset);
            call->parts[i * ranks + rank] = part;
            packed += part.count;
        }
    }
    return NPU_OK;
}

static npu_status check_extent(const struct ccl_call *call, const struct extent *extent,
                               const char *argument)
{
    size_t element = npu_hw_type_size(call->dtype);

    for (const struct ccl_part *part = extent->parts; part < extent->parts + extent->part_count;
         part++) {
        if (!part->count)
            continue;
        if (!extent->base)
            return invalid(call, "%s is NULL", argument);
        if ((uintptr_t)extent->base & (element - 1))
            return invalid(call, "%s is not aligned to %s", argument, npu_dtype_name(call->dtype));
        NPU_TRY(npu_check_range(call->stream, extent->base + part->offset * element,
                                part->count * element, call_name(call), argument));
    }
    return NPU_OK;
}

static uintptr_t start_of(const struct ccl_call *call, const struct extent *extent, int index)
{
    return (uintptr_t)extent->base + extent->parts[index].offset * npu_hw_type_size(call->dtype);
}

static bool overlap(const struct ccl_call *call, const struct extent *a, int i,
                    const struct extent *b, int j)
{
    size_t element = npu_hw_type_size(call->dtype);

    return a->parts[i].count && b->parts[j].count &&
           start_of(call, a, i) < start_of(call, b, j) + b->parts[j].count * element &&
           start_of(call, b, j) < start_of(call, a, i) + a->parts[i].count * element;
}

/* Whether part i of send and part j of receive are the same bytes, in a way that works. */
static bool is_in_place(const struct ccl_call *call, const struct extent *send, int i,
                        const struct extent *receive, int j)
{
    size_t sent = send->parts[i].count, received = receive->parts[j].count;
    uintptr_t from = start_of(call, send, i), to = start_of(call, receive, j);
    size_t own = call->comm->rank * call->count * npu_hw_type_size(call->dtype);

    if (sent != received)
        return !call->parts && (sent < received ? from == to + own : to == from + own);
    if (call->kind == CCL_ALL_GATHER_V || call->kind == CCL_REDUCE_SCATTER_V)
        return from == to && i + j == call->comm->rank;
    return from == to && i == j;
}

static npu_status check_buffers(const struct ccl_call *call, const struct extent *send,
                                const struct extent *receive)
{
    bool message = call->kind == CCL_MESSAGE;

    NPU_TRY(check_extent(call, send, message ? "buffer" : "send"));
    NPU_TRY(check_extent(call, receive, message ? "buffer" : "receive"));
    for (int j = 0; j < receive->part_count; j++) {
        for (int i = 0; i < send->part_count; i++)
            if (overlap(call, send, i, receive, j) && !is_in_place(call, send, i, receive, j))
                return invalid(call, "send and receive overlap, but the call is not in place");
        for (int i = 0; i < j; i++)
            if (overlap(call, receive, i, receive, j))
                return invalid(call, "the parts of ranks %d and %d overlap in receive", i, j);
    }
    return NPU_OK;
}

static npu_status check_equal_parts(const struct ccl_call *call)
{
    size_t ranks = call->comm->rank_count, is_root = call->root == call->comm->rank;
    /* How many times count each buffer holds on this rank. */
    const struct {
        size_t sent, received;
    } times[CCL_KINDS] = {
        [CCL_MESSAGE] = {call->direction == CCL_OUT, call->direction == CCL_IN},
        [CCL_ALL_REDUCE] = {1, 1},
        [CCL_REDUCE] = {1, is_root},
        [CCL_BROADCAST] = {is_root, 1},
        [CCL_ALL_GATHER] = {1, ranks},
        [CCL_REDUCE_SCATTER] = {ranks, 1},
        [CCL_ALL_TO_ALL] = {ranks, ranks},
        [CCL_GATHER] = {1, is_root * ranks},
        [CCL_SCATTER] = {is_root * ranks, 1},
    };
    size_t sent = times[call->kind].sent, received = times[call->kind].received;

    return check_buffers(
        call, &(struct extent){call->send, &(struct ccl_part){0, sent * call->count}, 1},
        &(struct extent){call->receive, &(struct ccl_part){0, received * call->count}, 1});
}

static npu_status check_unequal_parts(struct ccl_call *call, const struct layout *layouts)
{
    int rank = call->comm->rank, ranks = call->comm->rank_count;

    NPU_TRY(read_layouts(call, layouts, call->kind == CCL_ALL_TO_ALL_V ? 2 : 1));

    struct ccl_part own = {0, call->parts[rank].count};
    struct extent send = {call->send, call->parts, ranks};
    struct extent receive = {call->receive, call->parts, ranks};

    if (call->kind == CCL_ALL_GATHER_V) {
        send = (struct extent){call->send, &own, 1};
    } else if (call->kind == CCL_REDUCE_SCATTER_V) {
        receive = (struct extent){call->receive, &own, 1};
    } else {
        receive.parts += ranks;
        if (own.count != receive.parts[rank].count)
            return invalid(call, "rank %d sends itself %zu elements, but receives %zu", rank,
                           own.count, receive.parts[rank].count);
    }
    return check_buffers(call, &send, &receive);
}

static npu_status submit(struct ccl_call *call, const struct layout *layouts)
{
    npu_status status = check_basics(call);

    if (!status)
        status = layouts ? check_unequal_parts(call, layouts) : check_equal_parts(call);
    if (status)
        free(call->parts);
    else
        status = ccl_group_add_call(call);
    return ccl_group_note(status);
}

/* Takes the arguments that every collective has from the variables of those names. */
#define CALL(call_kind, ...)                                                                       \
    &(struct ccl_call)                                                                             \
    {                                                                                              \
        .kind = (call_kind), .stream = stream, .comm = comm, .send = send, .receive = receive,     \
        .dtype = dtype, __VA_ARGS__                                                                \
    }

npu_status npu_ccl_all_reduce(npu_stream *stream, npu_ccl_comm *comm, const void *send,
                              void *receive, size_t count, npu_dtype dtype, npu_ccl_op op)
{
    return submit(CALL(CCL_ALL_REDUCE, .count = count, .op = op), NULL);
}

npu_status npu_ccl_reduce(npu_stream *stream, npu_ccl_comm *comm, const void *send, void *receive,
                          size_t count, npu_dtype dtype, npu_ccl_op op, int root)
{
    return submit(CALL(CCL_REDUCE, .count = count, .op = op, .root = root), NULL);
}

npu_status npu_ccl_broadcast(npu_stream *stream, npu_ccl_comm *comm, const void *send,
                             void *receive, size_t count, npu_dtype dtype, int root)
{
    return submit(CALL(CCL_BROADCAST, .count = count, .root = root), NULL);
}

npu_status npu_ccl_barrier(npu_stream *stream, npu_ccl_comm *comm)
{
    return submit(&(struct ccl_call){.kind = CCL_BARRIER, .stream = stream, .comm = comm}, NULL);
}

npu_status npu_ccl_all_gather(npu_stream *stream, npu_ccl_comm *comm, const void *send,
                              void *receive, size_t count, npu_dtype dtype)
{
    return submit(CALL(CCL_ALL_GATHER, .count = count), NULL);
}

npu_status npu_ccl_reduce_scatter(npu_stream *stream, npu_ccl_comm *comm, const void *send,
                                  void *receive, size_t count, npu_dtype dtype, npu_ccl_op op)
{
    return submit(CALL(CCL_REDUCE_SCATTER, .count = count, .op = op), NULL);
}

npu_status npu_ccl_all_to_all(npu_stream *stream, npu_ccl_comm *comm, const void *send,
                              void *receive, size_t count, npu_dtype dtype)
{
    return submit(CALL(CCL_ALL_TO_ALL, .count = count), NULL);
}

npu_status npu_ccl_gather(npu_stream *stream, npu_ccl_comm *comm, const void *send, void *receive,
                          size_t count, npu_dtype dtype, int root)
{
    return submit(CALL(CCL_GATHER, .count = count, .root = root), NULL);
}

npu_status npu_ccl_scatter(npu_stream *stream, npu_ccl_comm *comm, const void *send, void *receive,
                           size_t count, npu_dtype dtype, int root)
{
    return submit(CALL(CCL_SCATTER, .count = count, .root = root), NULL);
}

npu_status npu_ccl_all_gather_v(npu_stream *stream, npu_ccl_comm *comm, const void *send,
                                void *receive, const size_t *counts, const size_t *offsets,
                                npu_dtype dtype)
{
    return submit(CALL(CCL_ALL_GATHER_V, .count = 0), &(struct layout){counts, offsets});
}

npu_status npu_ccl_reduce_scatter_v(npu_stream *stream, npu_ccl_comm *comm, const void *send,
                                    void *receive, const size_t *counts, const size_t *offsets,
                                    npu_dtype dtype, npu_ccl_op op)
{
    return submit(CALL(CCL_REDUCE_SCATTER_V, .op = op), &(struct layout){counts, offsets});
}

npu_status npu_ccl_all_to_all_v(npu_stream *stream, npu_ccl_comm *comm, const void *send,
                                const size_t *send_counts, const size_t *send_offsets,
                                void *receive, const size_t *receive_counts,
                                const size_t *receive_offsets, npu_dtype dtype)
{
    struct layout layouts[] = {{send_counts, send_offsets}, {receive_counts, receive_offsets}};

    return submit(CALL(CCL_ALL_TO_ALL_V, .count = 0), layouts);
}

npu_status npu_ccl_send_tagged(npu_stream *stream, npu_ccl_comm *comm, const void *buffer,
                               size_t count, npu_dtype dtype, int peer, int tag)
{
    const void *send = buffer;
    void *receive = NULL;

    return submit(CALL(CCL_MESSAGE, .count = count, .root = peer, .direction = CCL_OUT, .tag = tag),
                  NULL);
}

npu_status npu_ccl_receive_tagged(npu_stream *stream, npu_ccl_comm *comm, void *buffer,
                                  size_t count, npu_dtype dtype, int peer, int tag)
{
    const void *send = NULL;
    void *receive = buffer;

    return submit(CALL(CCL_MESSAGE, .count = count, .root = peer, .direction = CCL_IN, .tag = tag),
                  NULL);
}

npu_status npu_ccl_send(npu_stream *stream, npu_ccl_comm *comm, const void *buffer, size_t count,
                        npu_dtype dtype, int peer)
{
    return npu_ccl_send_tagged(stream, comm, buffer, count, dtype, peer, 0);
}

npu_status npu_ccl_receive(npu_stream *stream, npu_ccl_comm *comm, void *buffer, size_t count,
                           npu_dtype dtype, int peer)
{
    return npu_ccl_receive_tagged(stream, comm, buffer, count, dtype, peer, 0);
}

npu_status npu_ccl_batch(npu_stream *stream, npu_ccl_comm *comm, const npu_ccl_transfer *transfers,
                         size_t count)
{
    npu_status status = NPU_OK;

    if (count && !transfers)
        return ccl_group_note(npu_invalid("batch: transfers is NULL"));
    npu_ccl_group_start();
    for (size_t i = 0; i < count && !status; i++) {
        const npu_ccl_transfer *each = &transfers[i];

        if (each->send)
            status = npu_ccl_send(stream, comm, each->buffer, each->count, each->dtype, each->peer);
        else
            status =
                npu_ccl_receive(stream, comm, each->buffer, each->count, each->dtype, each->peer);
    }
    npu_status ended = npu_ccl_group_end();

    return status ? status : ended;
}
