// SPDX-License-Identifier: MIT
/* Launches: the way into a stream for operators, with tags, capture and tracing on the way. */
#include "runtime/checked.h"
#include "runtime/countdown.h"
#include "runtime/graph.h"
#include "runtime/submit.h"
#include "runtime/trace.h"
#include "runtime/worker.h"

_Static_assert(2 * NPU_TIMING_MAX_SIZE + sizeof(struct npu_packet_delay) +
                       2 * sizeof(struct npu_packet_semaphore) <=
                   NPU_RING_MARGIN,
               "a launch's time stamps, delay and job ends must fit in the margin");

/* Tags the packets, and returns a bit for each engine that they use. */
static unsigned int tag_packets(uint8_t *packets, size_t size, uint32_t tag)
{
    unsigned int engines = 0;

    for (size_t offset = 0; offset < size;) {
        struct npu_packet_header *header = (struct npu_packet_header *)(packets + offset);

        header->tag = tag;
        engines |= 1U << (header->type >> 4);
        /* The firmware refuses a size of 0, and this loop must end all the same. */
        offset += header->size ? header->size : size;
    }
    return engines;
}

static npu_status reserve_watched(npu_stream *stream, size_t size)
{
    struct npu_open_launch *launch = &stream->launch;
    unsigned int kinds = npu_trace_kinds;

    if (kinds & (NPU_TRACE_API | NPU_TRACE_DEVICE))
        launch->start_ns = npu_now();
    if (stream->capture)
        return npu_capture_reserve(stream, size, &launch->space);
    if (npu_settings.stress)
        NPU_TRY(npu_ring_perturb(stream));
    launch->space = npu_ring_space(stream);
    if (kinds & NPU_TRACE_DEVICE) {
        NPU_TRY(npu_timing_create(stream->device, &launch->timing));
        launch->space += npu_timing_write_start(launch->timing, launch->space);
    }
    return NPU_OK;
}

npu_status npu_launch_reserve(npu_stream *stream, const char *name, size_t size, void **out_space)
{
    if (npu_unlikely(size > NPU_LAUNCH_MAX_SIZE))
        return npu_fail(NPU_ERROR_LIMIT, "%s: a launch of %zu bytes is over the limit of %d", name,
                        size, NPU_LAUNCH_MAX_SIZE);
    if (npu_unlikely(npu_countdowns) && !stream->capture)
        NPU_TRY(npu_countdown_launch(stream->device, name));

    NPU_TRY(npu_ring_lock(stream, size));
    stream->launch = (struct npu_open_launch){.name = name, .space = npu_ring_space(stream)};

    npu_status status = npu_unlikely(stream->capture || npu_trace_kinds || npu_settings.stress)
                            ? reserve_watched(stream, size)
                            : NPU_OK;

    if (npu_likely(status == NPU_OK))
        *out_space = stream->launch.space;
    else
        pthread_mutex_unlock(&stream->lock);
    return status;
}

static struct checker_note check_launch(npu_stream *stream, const struct npu_graph_node *node)
{
    const struct npu_open_launch *launch = &stream->launch;
    const struct checker_launch checked = {node->name, node->label, launch->space, node->size,
                                           launch->note};

    if (stream->capture)
        return checker_launch(stream->captured_timeline, &checked, 0);
    return checker_launch(stream->timeline, &checked,
                          (size_t)(launch->space - npu_ring_space(stream)) + node->size);
}

static npu_status commit_watched(npu_stream *stream, struct npu_graph_node *node)
{
    const struct npu_open_launch launch = stream->launch;
    bool captured = stream->capture;
    npu_status status = NPU_OK;
    size_t size = node->size;
    struct npu_flip flip;
    bool flips = npu_countdowns && !captured && npu_countdown_result(stream, size, &flip);

    if (checker_on && size)
        node->note = check_launch(stream, node);
    if (captured) {
        npu_capture_commit(stream, node);
    } else if (size) {
        /* The packets that take the time at the start are as long as those at the end. */
        if (launch.timing)
            size += 2 * npu_timing_write_end(launch.timing, launch.space + size);
        status = npu_ring_commit(stream, size);
    }

    struct npu_point end = npu_stream_end(stream);

    pthread_mutex_unlock(&stream->lock);
    if (status != NPU_OK || !size) {
        npu_timing_cancel(launch.timing);
        return status;
    }
    if (launch.start_ns)
        npu_trace_launch(node, launch.start_ns, end, launch.timing);
    if (flips) {
        NPU_TRY(npu_flip_queue(stream, flip));
        end = npu_stream_end(stream);
    }
    /* What waits on memory may be waiting for this very thread to go on. */
    if (npu_settings.launch_blocking && !captured && !(node->engines & NPU_NODE_FIRMWARE) &&
        !npu_worker_stream()) {
        NPU_TRY(npu_point_wait(end, NPU_FOREVER));
        npu_point_observe(end);
    }
    return NPU_OK;
}

npu_status npu_launch_commit(npu_stream *stream, size_t size, const struct npu_cost *cost)
{
    const struct npu_open_launch *launch = &stream->launch;
    const char *label = npu_thread_marks.label;
    unsigned int engines = tag_packets(launch->space, size, npu_tag(launch->name, label));

    if (npu_unlikely(npu_tally) && size && !stream->capture)
        npu_tally_steps(stream->device, NPU_STEP_LAUNCH, 1);
    if (npu_unlikely(stream->capture || launch->start_ns || npu_settings.launch_blocking ||
                     checker_on || npu_countdowns || !size))
        return commit_watched(
            stream, &(struct npu_graph_node){.name = launch->name,
                                             .label = label,
                                             .size = size,
                                             .engines = engines,
                                             .cost = cost ? *cost : (struct npu_cost){0}});

    npu_status status = npu_ring_commit(stream, size);

    pthread_mutex_unlock(&stream->lock);
    return status;
}

npu_status npu_launch_noted(npu_stream *stream, const char *name, const void *packets, size_t size,
                            const struct npu_cost *cost, struct checker_note note)
{
    void *space;

    NPU_TRY(npu_launch_reserve(stream, name, size, &space));
    stream->launch.note = note;
    memcpy(space, packets, size);
    return npu_launch_commit(stream, size, cost);
}

npu_status npu_launch(npu_stream *stream, const char *name, const void *packets, size_t size,
                      const struct npu_cost *cost)
{
    return npu_launch_noted(stream, name, packets, size, cost, (struct checker_note){0});
}
