// SPDX-License-Identifier: MIT
/*
 * Captures. The order in which the host makes its calls respects every dependency between streams,
 * so one list in that order is the whole graph. Forks and joins are followed only to check that the
 * stream which began the capture has waited for all of it.
 */
#include <stdio.h>

#include "runtime/graph.h"
#include "runtime/pool.h"

#define MAX_MEMBERS 64
#define MAX_BYTES   (1U << 30)

struct member {
    npu_stream *stream;
    uint64_t covers;  /* the members whose latest work lies before this one's end */
    size_t last_node; /* the graph's node count after its latest work */
};

struct npu_capture {
    LIST_ENTRY(npu_capture) link;
    uint64_t id;
    npu_graph *graph;
    struct member members[MAX_MEMBERS]; /* the first began it */
    size_t member_count;
    bool ended;
    char spoiler[128]; /* what was wrongly tried during it, or "" */
};

/* One for all captures: they are rare, and streams join them from any thread. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, npu_capture) captures;
static uint64_t last_id;

static struct npu_capture *find_capture(uint64_t id)
{
    struct npu_capture *capture = LIST_FIRST(&captures);

    while (capture && capture->id != id)
        capture = LIST_NEXT(capture, link);
    return capture;
}

bool npu_capture_is_active(uint64_t id)
{
    NPU_GUARD(&lock);
    return find_capture(id) != NULL;
}

static struct member *member_of(const npu_stream *stream)
{
    struct member *member = stream->capture->members;

    while (member->stream != stream)
        member++;
    return member;
}

static void enrol(struct npu_capture *capture, npu_stream *stream)
{
    capture->members[capture->member_count] =
        (struct member){.stream = stream, .covers = 1ULL << capture->member_count};
    capture->member_count++;
    if (checker_on)
        checker_begin_capture(&stream->captured_timeline, stream->timeline, capture->id);
    stream->capture = capture;
    stream->capture_pool = capture->graph->pool;
}

static npu_status spoil(struct npu_capture *capture, const char *what)
{
    if (capture && !capture->spoiler[0])
        snprintf(capture->spoiler, sizeof(capture->spoiler), "%s", what);
    return npu_fail(NPU_ERROR_INVALID_STATE, "%s is not allowed while the stream is being captured",
                    what);
}

npu_status npu_capture_refuse(npu_stream *stream, const char *what)
{
    NPU_GUARD(&lock);
    return spoil(stream->capture, what);
}

static npu_status make_room(struct npu_capture *capture, size_t size)
{
    npu_graph *graph = capture->graph;

    if (capture->ended)
        return npu_fail(NPU_ERROR_INVALID_STATE, "the stream's capture is ending");
    if (graph->packets_size + size > MAX_BYTES)
        return npu_fail(NPU_ERROR_LIMIT, "a graph may hold at most %u bytes of packets", MAX_BYTES);
    NPU_TRY_GROW(graph->nodes, graph->node_capacity, graph->node_count);
    NPU_TRY_GROW(graph->packets, graph->packets_capacity, graph->packets_size + size);
    return NPU_OK;
}

static void add_node(npu_stream *stream, const struct npu_graph_node *node)
{
    struct npu_capture *capture = stream->capture;
    struct member *member = member_of(stream);
    npu_graph *graph = capture->graph;

    graph->nodes[graph->node_count] = *node;
    graph->nodes[graph->node_count++].offset = graph->packets_size;
    graph->packets_size += node->size;
    member->last_node = graph->node_count;
    for (size_t i = 0; i < capture->member_count; i++)
        if (&capture->members[i] != member)
            capture->members[i].covers &= ~(1ULL << (member - capture->members));
}

npu_status npu_capture_reserve(npu_stream *stream, size_t size, uint8_t **out_space)
{
    const npu_graph *graph = stream->capture->graph;

    pthread_mutex_lock(&lock);
    npu_status status = make_room(stream->capture, size);

    if (status == NPU_OK)
        *out_space = graph->packets + graph->packets_size;
    else
        pthread_mutex_unlock(&lock);
    return status;
}

void npu_capture_commit(npu_stream *stream, const struct npu_graph_node *node)
{
    if (node->size)
        add_node(stream, node);
    pthread_mutex_unlock(&lock);
}

npu_status npu_capture_add_callback(npu_stream *stream, npu_host_fn function, void *user,
                                    bool is_programs)
{
    NPU_GUARD(&lock);
    NPU_TRY(make_room(stream->capture, 0));
    add_node(stream, &(struct npu_graph_node){.name = "npu_stream_add_callback",
                                              .function = function,
                                              .user = user,
                                              .is_programs = is_programs});
    return NPU_OK;
}

npu_status npu_capture_on_release(npu_stream *stream, void (*release)(void *user), void *user)
{
    NPU_GUARD(&lock);
    if (!stream->capture || stream->capture->ended)
        return npu_fail(NPU_ERROR_INVALID_STATE, "the stream is not being captured");

    npu_graph *graph = stream->capture->graph;

    NPU_TRY_GROW(graph->hooks, graph->hook_capacity, graph->hook_count);
    graph->hooks[graph->hook_count++] = (struct npu_graph_hook){release, user};
    return NPU_OK;
}

npu_status npu_capture_add_dependency(npu_stream *stream, struct npu_dependency *dependency)
{
    NPU_GUARD(&lock);
    if (!stream->capture || stream->capture->ended)
        return npu_fail(NPU_ERROR_INVALID_STATE, "the stream is not being captured");

    npu_graph *graph = stream->capture->graph;

    for (size_t i = 0; i < graph->dependency_count; i++)
        if (graph->dependencies[i] == dependency)
            return NPU_OK;
    NPU_TRY_GROW(graph->dependencies, graph->dependency_capacity, graph->dependency_count);
    graph->dependencies[graph->dependency_count++] = dependency;
    return NPU_OK;
}

void npu_capture_record(npu_stream *stream, struct npu_capture_mark *out_mark)
{
    NPU_GUARD(&lock);
    *out_mark = (struct npu_capture_mark){.capture_id = stream->capture->id,
                                          .covers = member_of(stream)->covers,
                                          .node_count = stream->capture->graph->node_count};
    if (checker_on)
        out_mark->moment = checker_end_of(stream->captured_timeline);
}

npu_status npu_capture_wait(npu_stream *stream, const struct npu_capture_mark *mark)
{
    NPU_GUARD(&lock);
    struct npu_capture *capture = find_capture(mark->capture_id);

    if (!capture) /* it has ended, and the event stands for no work */
        return NPU_OK;
    if (stream->capture && stream->capture != capture)
        return spoil(stream->capture, "waiting for an event of another capture");
    if (stream->device != capture->graph->device)
        return spoil(capture, "a wait by a stream of another device");
    if (!stream->capture && capture->member_count == MAX_MEMBERS)
        return npu_fail(NPU_ERROR_LIMIT, "a capture may span at most %d streams", MAX_MEMBERS);
    if (!stream->capture)
        enrol(capture, stream);

    struct member *member = member_of(stream);

    for (size_t i = 0; i < capture->member_count; i++)
        if (mark->covers >> i & 1 && capture->members[i].last_node <= mark->node_count)
            member->covers |= 1ULL << i;
    if (checker_on)
        checker_wait(stream->captured_timeline, 0, mark->moment);
    return NPU_OK;
}

static npu_status begin(npu_stream *stream, npu_graph *graph)
{
    NPU_GUARD(&stream->lock);
    NPU_GUARD(&lock);
    if (stream->capture)
        return npu_fail(NPU_ERROR_INVALID_STATE,
                        "npu_graph_begin_capture: stream is being captured already");

    struct npu_capture *capture = calloc(1, sizeof(*capture));

    NPU_TRY_ALLOC(capture);
    capture->id = ++last_id;
    capture->graph = graph;
    LIST_INSERT_HEAD(&captures, capture, link);
    enrol(capture, stream);
    return NPU_OK;
}

npu_status npu_graph_begin_capture(npu_stream *stream, npu_pool *pool)
{
    npu_graph *graph;

    NPU_API_ENTER();
    NPU_REQUIRE_STREAM(stream);
    if (pool) {
        NPU_REQUIRE_OBJECT(pool, &npu_pool_class);
        NPU_REQUIRE(pool->id, "pool is the default pool, whose blocks any stream may take");
        NPU_REQUIRE(pool->heap->device == stream->device, "pool is on another device than stream");
    }
    NPU_TRY(npu_graph_create(stream->device, pool, &graph));

    npu_status status = begin(stream, graph);

    if (status != NPU_OK)
        npu_graph_put(graph);
    return status;
}

/* After this, no stream joins the capture and none adds to it. */
static npu_status close_capture(npu_stream *stream, struct npu_capture **out_capture)
{
    NPU_GUARD(&lock);
    struct npu_capture *capture = stream->capture;

    if (!capture || capture->ended || capture->members[0].stream != stream)
        return npu_fail(NPU_ERROR_INVALID_STATE,
                        "npu_graph_end_capture: no capture was begun on stream");
    LIST_REMOVE(capture, link);
    capture->ended = true;
    *out_capture = capture;
    return NPU_OK;
}

static npu_status finish(const struct npu_capture *capture)
{
    if (capture->spoiler[0])
        return npu_fail(NPU_ERROR_INVALID_STATE, "npu_graph_end_capture: %s spoiled the capture",
                        capture->spoiler);
    for (size_t i = 0; i < capture->member_count; i++)
        if (capture->members[i].last_node && !(capture->members[0].covers >> i & 1))
            return npu_fail(NPU_ERROR_INVALID_STATE,
                            "npu_graph_end_capture: a stream joined the capture, and its work was "
                            "not waited for");
    return npu_graph_assemble(capture->graph);
}

npu_status npu_graph_end_capture(npu_stream *stream, npu_graph **out_graph)
{
    NPU_AUTO_FREE struct npu_capture *capture = NULL;

    NPU_API_ENTER();
    NPU_REQUIRE_STREAM(stream);
    NPU_REQUIRE_POINTER(out_graph);
    NPU_TRY(close_capture(stream, &capture));
    for (size_t i = 0; i < capture->member_count; i++) {
        npu_stream *member = capture->members[i].stream;

        NPU_GUARD(&member->lock);
        NPU_GUARD(&lock);
        member->capture = NULL;
        member->capture_pool = NULL;
        if (checker_on)
            checker_end_capture(member->captured_timeline);
    }

    npu_status status = finish(capture);

    if (status == NPU_OK)
        *out_graph = capture->graph;
    else
        npu_graph_put(capture->graph);
    return status;
}

npu_status npu_graph_get_capture_id(npu_stream *stream, uint64_t *out_id)
{
    NPU_REQUIRE_STREAM(stream);
    NPU_REQUIRE_POINTER(out_id);
    *out_id = 0;
    if (stream->capture) {
        NPU_GUARD(&lock);
        *out_id = stream->capture ? stream->capture->id : 0;
    }
    return NPU_OK;
}
