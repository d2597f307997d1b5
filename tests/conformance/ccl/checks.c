// SPDX-License-Identifier: MIT
/* Each collective against a model of where its elements come from. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "job.h"

#define SUM       (-1)
#define NOBODY    (-2) /* as a source: the stretch stays UNTOUCHED */
#define GUARD     16
#define UNTOUCHED 0xa5a5a5a5U
/* The host makes and checks this many elements at a time, which stay in its cache. */
#define CHUNK (1UL << 18)

static const char *const names[COLLECTIVES] = {
    "all_reduce", "reduce",  "broadcast",    "all_gather",       "reduce_scatter", "all_to_all",
    "gather",     "scatter", "all_gather_v", "reduce_scatter_v", "all_to_all_v",   "ring",
};

/* A stretch of the receive buffer, which is to hold a stretch of one rank's send buffer or the SUM.
 */
struct stretch {
    size_t at;
    size_t count;
    int source;
    size_t from;
};

struct model {
    size_t count;
    int root;
    size_t send_size, receive_size;
    size_t send_at, receive_at; /* in the one buffer, if in place */
    size_t counts[2][MAX_RANKS], offsets[2][MAX_RANKS];
    struct stretch stretches[MAX_RANKS];
    int stretch_count;
};

/* Writes the elements of a stretch that fall in the chunk, which starts at element first. */
static void draw(uint32_t *chunk, size_t first, size_t count, const struct stretch *stretch,
                 int ranks)
{
    size_t start = MAX(stretch->at, first), end = MIN(stretch->at + stretch->count, first + count);
    uint32_t value = 0, step = 0;

    /* The patterns are linear in the index, and so is their sum. */
    for (int rank = 0; rank < MAX_RANKS; rank++) {
        if (stretch->source == SUM ? rank < ranks : rank == stretch->source) {
            value += pattern(rank, stretch->from + start - stretch->at);
            step += pattern(rank, 1) - pattern(rank, 0);
        }
    }
    if (stretch->source == NOBODY)
        value = UNTOUCHED;
    for (size_t i = start; i < end; i++, value += step)
        chunk[i - first] = value;
}

static void upload_pattern(struct rank *rank, uint32_t *device, int owner, size_t count)
{
    uint32_t *chunk = malloc(CHUNK * sizeof(*chunk));

    REQUIRE(chunk, "no memory");
    for (size_t first = 0; first < count; first += CHUNK) {
        size_t now = MIN(CHUNK, count - first);

        draw(chunk, first, now, &(struct stretch){0, count, owner, 0}, 0);
        OK(npu_copy_async(rank->stream, device + first, chunk, now * sizeof(*chunk)));
    }
    free(chunk);
}

uint32_t *device_pattern(struct rank *rank, int owner, size_t count)
{
    void *device;

    OK(npu_memory_alloc(rank->device, (count + 1) * sizeof(uint32_t), &device));
    upload_pattern(rank, device, owner, count);
    OK(npu_stream_synchronize(rank->stream));
    return device;
}

/* The first stretch is the whole buffer, and each of the others lies over those before it. */
static void require_stretches(npu_stream *stream, const uint32_t *device,
                              const struct stretch *stretches, int stretch_count, int ranks,
                              const char *what)
{
    uint32_t *found = malloc(2 * CHUNK * sizeof(*found)), *wanted = found + CHUNK;
    size_t count = stretches[0].count;

    REQUIRE(found, "no memory");
    for (size_t first = 0; first < count; first += CHUNK) {
        size_t now = MIN(CHUNK, count - first), i = 0;

        OK(npu_copy_async(stream, found, device + first, now * sizeof(*found)));
        for (int s = 0; s < stretch_count; s++)
            draw(wanted, first, now, &stretches[s], ranks);
        OK(npu_stream_synchronize(stream));
        if (memcmp(found, wanted, now * sizeof(*found)) == 0)
            continue;
        while (found[i] == wanted[i])
            i++;
        rank_fail(__FILE__, __LINE__, "%s: element %zu of %zu is %#x, not %#x", what, first + i,
                  count, found[i], wanted[i]);
    }
    free(found);
}

static void require_stretch(const uint32_t *device, struct stretch stretch, int ranks)
{
    npu_pointer_info info = NPU_POINTER_INFO_INIT;
    npu_stream *stream;

    /* A stream of its own, so that it waits for no collective that is still pending. */
    OK(npu_memory_query(device, &info));
    OK(npu_stream_get_default(info.device, &stream));
    require_stretches(stream, device, &stretch, 1, ranks, "a buffer");
}

void require_pattern(const uint32_t *device, int owner, size_t count)
{
    require_stretch(device, (struct stretch){0, count, owner, 0}, 0);
}

void require_sum(const uint32_t *device, int ranks, size_t count)
{
    require_stretch(device, (struct stretch){0, count, SUM, 0}, ranks);
}

static void want(struct model *model, size_t at, size_t count, int source, size_t from)
{
    model->stretches[model->stretch_count++] = (struct stretch){at, count, source, from};
}

/* Unequal parts, some empty, in reverse order and with gaps. Returns the buffer's size. */
static size_t lay_out(size_t *counts, size_t *offsets, int ranks, size_t count, int salt, int slope)
{
    size_t size = 0;

    for (int rank = ranks - 1; rank >= 0; rank--) {
        counts[rank] = count * ((salt + slope * rank) % 4) * 2 / 3;
        offsets[rank] = size + 3;
        size = offsets[rank] + counts[rank];
    }
    return size;
}

static void model_unequal(struct model *m, enum collective collective, int self, int ranks,
                          bool in_place)
{
    size_t size = lay_out(m->counts[0], m->offsets[0], ranks, m->count, 3, 1);
    /* In place, a pair must swap equal counts. */
    int slope = in_place ? 1 : 2;

    if (collective == ALL_GATHER_V) {
        m->send_size = m->counts[0][self];
        m->send_at = m->offsets[0][self];
        m->receive_size = size;
        for (int rank = 0; rank < ranks; rank++)
            want(m, m->offsets[0][rank], m->counts[0][rank], rank, 0);
    } else if (collective == REDUCE_SCATTER_V) {
        m->send_size = size;
        m->receive_size = m->counts[0][self];
        m->receive_at = m->offsets[0][self];
        want(m, 0, m->receive_size, SUM, m->receive_at);
    } else {
        m->send_size = lay_out(m->counts[0], m->offsets[0], ranks, m->count, 1 + self, slope);
        m->receive_size =
            lay_out(m->counts[1], m->offsets[1], ranks, m->count, 1 + slope * self, 1);
        for (int rank = 0; rank < ranks; rank++) {
            size_t counts[MAX_RANKS] = {0}, offsets[MAX_RANKS] = {0};

            lay_out(counts, offsets, ranks, m->count, 1 + rank, slope);
            want(m, m->offsets[1][rank], counts[self], rank, offsets[self]);
        }
    }
}

static void model_equal(struct model *m, enum collective collective, int self, int ranks)
{
    size_t n = m->count;

    m->send_size = m->receive_size = n;
    switch (collective) {
    case ALL_REDUCE:
    case REDUCE:
        if (collective == ALL_REDUCE || self == m->root)
            want(m, 0, n, SUM, 0);
        break;
    case BROADCAST:
        want(m, 0, n, m->root, 0);
        break;
    case RING:
        want(m, 0, n, (self + ranks - 1) % ranks, 0);
        break;
    case REDUCE_SCATTER:
    case SCATTER:
        m->send_size = n * ranks;
        m->receive_at = n * self;
        want(m, 0, n, collective == SCATTER ? m->root : SUM, n * self);
        break;
    default:
        m->receive_size = n * ranks;
        if (collective == ALL_TO_ALL)
            m->send_size = n * ranks;
        else
            m->send_at = n * self;
        for (int rank = 0; rank < ranks && (collective != GATHER || self == m->root); rank++)
            want(m, n * rank, n, rank, collective == ALL_TO_ALL ? n * self : 0);
    }
}

static npu_status call(struct rank *rank, enum collective collective, const struct model *m,
                       uint32_t *send, uint32_t *receive)
{
    npu_stream *stream = rank->stream;
    npu_ccl_comm *comm = rank->comm;
    npu_ccl_transfer ring[] = {
        {send, m->count, NPU_I32, (rank->rank + 1) % rank->count, true},
        {receive, m->count, NPU_I32, (rank->rank + rank->count - 1) % rank->count, false},
    };

    switch (collective) {
    case ALL_REDUCE:
        return npu_ccl_all_reduce(stream, comm, send, receive, m->count, NPU_I32, NPU_CCL_SUM);
    case REDUCE:
        return npu_ccl_reduce(stream, comm, send, receive, m->count, NPU_I32, NPU_CCL_SUM, m->root);
    case BROADCAST:
        return npu_ccl_broadcast(stream, comm, send, receive, m->count, NPU_I32, m->root);
    case ALL_GATHER:
        return npu_ccl_all_gather(stream, comm, send, receive, m->count, NPU_I32);
    case REDUCE_SCATTER:
        return npu_ccl_reduce_scatter(stream, comm, send, receive, m->count, NPU_I32, NPU_CCL_SUM);
    case ALL_TO_ALL:
        return npu_ccl_all_to_all(stream, comm, send, receive, m->count, NPU_I32);
    case GATHER:
        return npu_ccl_gather(stream, comm, send, receive, m->count, NPU_I32, m->root);
    case SCATTER:
        return npu_ccl_scatter(stream, comm, send, receive, m->count, NPU_I32, m->root);
    case ALL_GATHER_V:
        return npu_ccl_all_gather_v(stream, comm, send, receive, m->counts[0], m->offsets[0],
                                    NPU_I32);
    case REDUCE_SCATTER_V:
        return npu_ccl_reduce_scatter_v(stream, comm, send, receive, m->counts[0], m->offsets[0],
                                        NPU_I32, NPU_CCL_SUM);
    case ALL_TO_ALL_V:
        return npu_ccl_all_to_all_v(stream, comm, send, m->counts[0], m->offsets[0], receive,
                                    m->counts[1], m->offsets[1], NPU_I32);
    default:
        return npu_ccl_batch(stream, comm, ring, 2);
    }
}

void check_collective(struct rank *rank, enum collective collective, size_t total, bool in_place)
{
    bool whole = collective <= BROADCAST || collective == RING;
    struct model m = {.count = whole ? total : howmany(total, rank->count),
                      .root = (int)((total + collective) % rank->count)};
    uint32_t *memory;

    in_place &= collective != RING;
    if (collective >= ALL_GATHER_V && collective != RING)
        model_unequal(&m, collective, rank->rank, rank->count, in_place);
    else
        model_equal(&m, collective, rank->rank, rank->count);
    if (!in_place) {
        m.receive_at = 0;
        m.send_at = m.receive_size + GUARD;
    }
    size_t size = MAX(m.send_at + m.send_size, m.receive_at + m.receive_size) + 2 * (size_t)GUARD;

    OK(npu_pool_alloc(NULL, rank->stream, size * sizeof(*memory), (void **)&memory));
    OK(npu_fill_async(rank->stream, memory, UNTOUCHED, sizeof(*memory), size));
    upload_pattern(rank, memory + GUARD + m.send_at, rank->rank, m.send_size);
    OK(call(rank, collective, &m, memory + GUARD + m.send_at, memory + GUARD + m.receive_at));
    OK(npu_ccl_synchronize(rank->stream, rank->comm));

    struct stretch all[MAX_RANKS + 2] = {{0, size, NOBODY, 0},
                                         {GUARD + m.send_at, m.send_size, rank->rank, 0}};
    char what[100];

    for (int i = 0; i < m.stretch_count; i++) {
        all[2 + i] = m.stretches[i];
        all[2 + i].at += GUARD + m.receive_at;
    }
    sprintf(what, "%s of %zu, from element %zu to element %zu", names[collective], total,
            GUARD + m.send_at, GUARD + m.receive_at);
    require_stretches(rank->stream, memory, all, 2 + m.stretch_count, rank->count, what);
    OK(npu_pool_free(memory));
}

void check_all_collectives(struct rank *rank, size_t total, bool in_place)
{
    for (int collective = 0; collective < COLLECTIVES; collective++)
        check_collective(rank, collective, total, in_place);
}

void check_graph(struct rank *rank)
{
    enum {
        SMALL = 100,
        LARGE = 700001
    };
    int before = (rank->rank + rank->count - 1) % rank->count;
    uint32_t *send = device_pattern(rank, rank->rank, LARGE), *results[3];
    npu_graph *graph;

    for (int i = 0; i < 3; i++)
        results[i] = device_pattern(rank, 0, LARGE);
    OK(npu_graph_begin_capture(rank->stream, NULL));
    OK(call(rank, ALL_REDUCE, &(struct model){.count = SMALL}, send, results[0]));
    OK(call(rank, ALL_REDUCE, &(struct model){.count = LARGE}, send, results[1]));
    OK(call(rank, RING, &(struct model){.count = LARGE}, send, results[2]));
    OK(npu_graph_end_capture(rank->stream, &graph));
    require_pattern(results[0], 0, SMALL);
    for (int replay = 0; replay < 3; replay++) {
        for (int i = 0; i < 3; i++)
            OK(npu_fill_async(rank->stream, results[i], 0, sizeof(uint32_t), LARGE));
        /* An odd number of barriers, so that the replays start from either parity. */
        OK(npu_ccl_barrier(rank->stream, rank->comm));
        OK(npu_graph_launch(graph, rank->stream));
        OK(npu_ccl_synchronize(rank->stream, rank->comm));
        require_sum(results[0], rank->count, SMALL);
        require_sum(results[1], rank->count, LARGE);
        require_pattern(results[2], before, LARGE);
    }
    OK(npu_graph_destroy(graph));
    check_collective(rank, ALL_REDUCE, SMALL, false);
}
