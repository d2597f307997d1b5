// SPDX-License-Identifier: MIT
/*
 * Replaying a graph.
 *
 * Its packets lie in pinned memory, followed by a script. The script has one chained CALL for each
 * stretch of engine packets, which the device then runs without its firmware, and a copy of each
 * launch that needs the firmware. A replay puts the script in the ring or, if it is long, calls it.
 * A replay at other addresses puts a corrected copy of each launch in the ring.
 */
#include "runtime/graph.h"

#include "runtime/countdown.h"
#include "runtime/pool.h"
#include "runtime/submit.h"

#define INLINE_SIZE 1024

static struct npu_class graph_class = NPU_CLASS(npu_graph);

static pthread_mutex_t ending_lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, npu_graph) ending;

npu_status npu_graph_create(struct npu_device *device, npu_pool *pool, npu_graph **out_graph)
{
    NPU_TRY(npu_pool_attach_graph(device, &pool));

    npu_graph *graph = npu_object_create(&graph_class);

    if (!graph) {
        npu_pool_detach_graph(pool);
        return npu_fail_no_memory();
    }
    graph->device = device;
    graph->pool = pool;
    graph->references = 1;
    pthread_mutex_init(&graph->lock, NULL);
    *out_graph = graph;
    return NPU_OK;
}

static void release(npu_graph *graph)
{
    for (size_t i = 0; i < graph->hook_count; i++)
        graph->hooks[i].release(graph->hooks[i].user);
    if (graph->region)
        npu_region_destroy(graph->region);
    npu_pool_detach_graph(graph->pool);
    free(graph->nodes);
    free(graph->packets);
    free(graph->hooks);
    free(graph->dependencies);
    free(graph->steps);
    free(graph->buffers);
    free(graph->relocations);
    free(graph->usage.points);
    pthread_mutex_destroy(&graph->lock);
    npu_object_recycle(&graph_class, &graph->object);
}

static npu_graph *take_finished(void)
{
    npu_graph *graph;

    NPU_GUARD(&ending_lock);
    LIST_FOREACH (graph, &ending, link) {
        if (npu_usage_is_over(&graph->usage)) {
            LIST_REMOVE(graph, link);
            break;
        }
    }
    return graph;
}

void npu_collect(void)
{
    for (npu_graph *graph; (graph = take_finished());)
        release(graph);
}

void npu_graph_put(npu_graph *graph)
{
    if (--graph->references)
        return;
    npu_usage_seal(&graph->usage);
    pthread_mutex_lock(&ending_lock);
    LIST_INSERT_HEAD(&ending, graph, link);
    pthread_mutex_unlock(&ending_lock);
    npu_collect();
}

static struct npu_packet_call call_of(const npu_graph *graph, size_t offset, size_t size,
                                      uint32_t flags)
{
    struct npu_packet_call call = {NPU_HEADER(NPU_PACKET_CALL, npu_packet_call),
                                   (uintptr_t)graph->region->base + offset, (uint32_t)size, flags};

    call.header.tag = npu_tag("npu_graph_launch", NULL);
    return call;
}

/* Adds packets at *end. Where the script cannot be called, each step must fit in the ring. */
static void add_to_script(npu_graph *graph, size_t *end, const void *packets, size_t size)
{
    struct npu_graph_node *step = graph->step_count ? &graph->steps[graph->step_count - 1] : NULL;

    if (!step || step->function ||
        (!npu_settings.submit->nests_calls && step->size + size > NPU_LAUNCH_MAX_SIZE)) {
        step = &graph->steps[graph->step_count++];
        step->offset = *end;
    }
    memcpy(graph->region->base + *end, packets, size);
    step->size += size;
    *end += size;
}

static bool is_chainable(const struct npu_graph_node *node)
{
    return !node->function && !(node->engines & NPU_NODE_FIRMWARE);
}

npu_status npu_graph_assemble(npu_graph *graph)
{
    const struct npu_graph_node *nodes = graph->nodes;
    size_t end = graph->packets_size, script_size = 0;

    if (!graph->node_count)
        return NPU_OK;
    for (size_t i = 0; i < graph->node_count; i++)
        script_size +=
            nodes[i].engines & NPU_NODE_FIRMWARE ? nodes[i].size : sizeof(struct npu_packet_call);
    graph->steps = calloc(graph->node_count, sizeof(*graph->steps));
    NPU_TRY_ALLOC(graph->steps);
    NPU_TRY(npu_region_create(graph->device, NPU_KMD_HOST, NPU_REGION_INTERNAL, end + script_size,
                              &graph->region));
    memcpy(graph->region->base, graph->packets, graph->packets_size);

    for (size_t i = 0; i < graph->node_count;) {
        const struct npu_graph_node *node = &nodes[i++];
        size_t size = node->size;

        if (node->function) {
            graph->steps[graph->step_count++] = *node;
        } else if (!is_chainable(node)) {
            add_to_script(graph, &end, graph->packets + node->offset, size);
        } else {
            while (i < graph->node_count && is_chainable(&nodes[i]))
                size += nodes[i++].size;

            const struct npu_packet_call call = call_of(graph, node->offset, size, NPU_CALL_CHAIN);

            add_to_script(graph, &end, &call, sizeof(call));
        }
    }
    return NPU_OK;
}

static npu_status run_step(const npu_graph *graph, const struct npu_graph_node *step,
                           npu_stream *stream)
{
    if (step->function)
        return npu_stream_queue_callback(stream, step->function, step->user, step->is_programs);

    bool is_inline = step->size <= INLINE_SIZE || !npu_settings.submit->nests_calls;

    NPU_RING_GUARD(stream, is_inline ? step->size : sizeof(struct npu_packet_call));
    if (stream->capture)
        return npu_fail(NPU_ERROR_INVALID_STATE, "a capture began on the stream during a replay");
    if (npu_unlikely(npu_settings.stress))
        NPU_TRY(npu_ring_perturb(stream));
    if (is_inline)
        return npu_ring_append(stream, graph->region->base + step->offset, step->size);

    const struct npu_packet_call call = call_of(graph, step->offset, step->size, 0);

    return npu_ring_append(stream, &call, sizeof(call));
}

/* With bases, it uses up the node's relocations, of which *next is the first. */
static npu_status launch_node(const npu_graph *graph, const struct npu_graph_node *node,
                              npu_stream *stream, void *const *bases, size_t *next)
{
    void *space;

    NPU_TRY(npu_launch_reserve(stream, node->name, node->size, &space));
    stream->launch.note = node->note;
    memcpy(space, graph->packets + node->offset, node->size);
    for (; bases && *next < graph->relocation_count; ++*next) {
        const struct npu_relocation *entry = &graph->relocations[*next];

        if (entry->offset >= node->offset + node->size)
            break;
        ((uint64_t *)space)[(entry->offset - node->offset) / sizeof(uint64_t)] +=
            (uintptr_t)bases[entry->buffer] - (uintptr_t)graph->buffers[entry->buffer].base;
    }
    return npu_launch_commit(stream, node->size, &node->cost);
}

static npu_status run_node(const npu_graph *graph, const struct npu_graph_node *node,
                           npu_stream *stream, void *const *bases, size_t *next)
{
    if (node->function)
        return npu_stream_queue_callback(stream, node->function, node->user, node->is_programs);

    const char *label = npu_trace_set_label(node->label);
    npu_status status = launch_node(graph, node, stream, bases, next);

    npu_trace_set_label(label);
    return status;
}

static void put_captured(void *graph)
{
    npu_graph_put(graph);
}

/* Keeps the graph, its pool and its hooks for as long as the stream or its capture needs them. */
static npu_status note_use(npu_graph *graph, npu_stream *stream)
{
    if (stream->capture) {
        NPU_TRY(npu_capture_on_release(stream, put_captured, graph));
        graph->references++;
        return NPU_OK;
    }

    NPU_GUARD(&graph->lock);
    return npu_usage_add(&graph->usage, stream);
}

/* After each part of a replay, so that the graph's own callbacks hear of a failure too. */
static npu_status pass_on_dependencies(const npu_graph *graph, npu_stream *stream)
{
    for (size_t i = 0; i < graph->dependency_count; i++)
        NPU_TRY(npu_stream_depend(stream, graph->dependencies[i]));
    return NPU_OK;
}

static size_t count_launches(const npu_graph *graph)
{
    size_t count = 0;

    for (size_t i = 0; i < graph->node_count; i++)
        count += !graph->nodes[i].function;
    return count;
}

npu_status npu_graph_launch(npu_graph *graph, npu_stream *stream)
{
    NPU_API_ENTER();
    NPU_REQUIRE_OBJECT(graph, &graph_class);
    NPU_REQUIRE_STREAM(stream);
    NPU_REQUIRE(graph->device == stream->device, "graph is on device %d, and stream on device %d",
                graph->device->ordinal, stream->device->ordinal);
    NPU_TRY(note_use(graph, stream));

    /* Whoever watches the launches is to see each of them. */
    bool watched = stream->capture || npu_trace_kinds & NPU_TRACE_DEVICE ||
                   npu_settings.launch_blocking || checker_on || npu_countdowns;

    for (size_t i = 0; i < (watched ? graph->node_count : graph->step_count); i++) {
        NPU_TRY(watched ? run_node(graph, &graph->nodes[i], stream, NULL, NULL)
                        : run_step(graph, &graph->steps[i], stream));
        NPU_TRY(pass_on_dependencies(graph, stream));
    }
    if (npu_unlikely(npu_tally) && !watched)
        npu_tally_steps(stream->device, NPU_STEP_LAUNCH, count_launches(graph));
    return NPU_OK;
}

npu_status npu_graph_set_movable(npu_graph *graph, const npu_graph_buffer *buffers, size_t count)
{
    NPU_API_ENTER();
    NPU_REQUIRE_OBJECT(graph, &graph_class);
    NPU_REQUIRE(buffers || !count, "buffers is NULL");
    NPU_REQUIRE(!graph->buffers, "graph has its movable buffers already");

    graph->buffers = calloc(count ? count : 1, sizeof(*buffers));
    NPU_TRY_ALLOC(graph->buffers);
    for (graph->buffer_count = 0; graph->buffer_count < count; graph->buffer_count++)
        graph->buffers[graph->buffer_count] = buffers[graph->buffer_count];

    npu_status status = npu_graph_find_relocations(graph);

    if (status != NPU_OK) {
        free(graph->buffers);
        graph->buffers = NULL;
        graph->buffer_count = graph->relocation_count = 0;
    }
    return status;
}

npu_status npu_graph_launch_moved(npu_graph *graph, npu_stream *stream, void *const *bases,
                                  size_t count)
{
    bool moved = false, ordinary;

    NPU_API_ENTER();
    NPU_REQUIRE_OBJECT(graph, &graph_class);
    NPU_REQUIRE_STREAM(stream);
    NPU_REQUIRE(graph->device == stream->device, "graph is on device %d, and stream on device %d",
                graph->device->ordinal, stream->device->ordinal);
    NPU_REQUIRE(count == graph->buffer_count, "count is %zu, and the graph has %zu movable buffers",
                count, graph->buffer_count);
    NPU_REQUIRE(bases || !count, "bases is NULL");
    for (size_t i = 0; i < count; i++) {
        uintptr_t distance = (uintptr_t)bases[i] - (uintptr_t)graph->buffers[i].base;

        if (!distance || !graph->buffers[i].size)
            continue;
        NPU_REQUIRE(bases[i], "bases[%zu] is NULL", i);
        NPU_REQUIRE(distance % NPU_GRAPH_MOVE_ALIGNMENT == 0,
                    "bases[%zu] has not moved by a multiple of %d bytes", i,
                    NPU_GRAPH_MOVE_ALIGNMENT);
        NPU_TRY(npu_memory_resolve(graph->device, bases[i], graph->buffers[i].size, __func__,
                                   "a buffer", &ordinary));
        NPU_REQUIRE(!ordinary, "bases[%zu] is not memory that the device can address", i);
        moved = true;
    }
    if (!moved)
        return npu_graph_launch(graph, stream);

    NPU_TRY(note_use(graph, stream));
    for (size_t i = 0, next = 0; i < graph->node_count; i++)
        NPU_TRY(run_node(graph, &graph->nodes[i], stream, bases, &next));
    return NPU_OK;
}

npu_status npu_graph_destroy(npu_graph *graph)
{
    NPU_API_ENTER();
    NPU_REQUIRE_OBJECT(graph, &graph_class);
    NPU_REQUIRE(npu_object_kill(&graph->object), "graph has been destroyed");
    npu_graph_put(graph);
    return NPU_OK;
}

npu_status npu_graph_get_pool(const npu_graph *graph, npu_pool **out_pool)
{
    NPU_REQUIRE_OBJECT(graph, &graph_class);
    NPU_REQUIRE_POINTER(out_pool);
    *out_pool = graph->pool;
    return NPU_OK;
}

npu_status npu_graph_get_node_count(const npu_graph *graph, size_t *out_count)
{
    NPU_REQUIRE_OBJECT(graph, &graph_class);
    NPU_REQUIRE_POINTER(out_count);
    *out_count = graph->node_count;
    return NPU_OK;
}

npu_status npu_graph_get_node_name(const npu_graph *graph, size_t index, const char **out_name)
{
    NPU_REQUIRE_OBJECT(graph, &graph_class);
    NPU_REQUIRE_POINTER(out_name);
    NPU_REQUIRE(index < graph->node_count, "index is %zu, and the graph has %zu nodes", index,
                graph->node_count);
    *out_name = graph->nodes[index].name;
    return NPU_OK;
}
