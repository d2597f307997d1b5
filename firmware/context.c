// SPDX-License-Identifier: MIT
/* The lives of contexts and queues. */
#include "firmware.h"

static struct context contexts[NPU_HW_CONTEXTS];
struct queue queues[NPU_HW_QUEUES];

struct context *context_find(unsigned int id)
{
    return id < NPU_HW_CONTEXTS && contexts[id].exists ? &contexts[id] : NULL;
}

enum npu_reply_status context_create(const struct npu_request *request)
{
    unsigned int id = request->context;
    uint64_t root = request->create.root;

    if (id >= NPU_HW_CONTEXTS || contexts[id].exists || root % NPU_PAGE_SIZE)
        return NPU_REPLY_INVALID;
    io_write(NPU_IO_CONTEXT, id);
    if (!io_read_at(NPU_IO_CONTEXT_CREATE, root))
        return NPU_REPLY_NO_MEMORY;
    io_write(NPU_IO_FP_FLAGS, request->create.fp_flags);

    struct context *context = &contexts[id];

    context->exists = true;
    context->stopped = false;
    context->id = id;
    context->cookie = request->create.cookie;
    return NPU_REPLY_OK;
}

static void queue_stop(struct queue *queue)
{
    io_write(NPU_IO_QUEUE, queue->id);
    io_write(NPU_IO_ABORT, 0);
    if (queue->state == QUEUE_WAITING)
        runlist_remove(queue);
    else if (queue->state == QUEUE_RUNNING)
        engine_release(queue);
    queue->state = QUEUE_STOPPED;
}

void context_stop(struct context *context)
{
    context->stopped = true;
    for (struct queue *queue = context->queues; queue; queue = queue->sibling)
        queue_stop(queue);
}

void context_destroy(struct context *context)
{
    while (context->queues)
        queue_destroy(context->queues);
    /* Fenced queues cannot outlive the address space of their rings. */
    for (unsigned int i = 0; context->id == 0 && i < NPU_HW_QUEUES; i++)
        if (queues[i].state != QUEUE_FREE && queues[i].fenced)
            queue_destroy(&queues[i]);
    fault_forget(context);
    io_write(NPU_IO_CONTEXT, context->id);
    io_write(NPU_IO_CONTEXT_DESTROY, 0);
    context->exists = false;
}

enum npu_reply_status queue_create(struct context *context, const struct npu_request *request)
{
    unsigned int id = request->queue.id;
    bool fenced = request->queue.flags & NPU_QUEUE_FENCED;

    if (id >= NPU_HW_QUEUES || queues[id].state != QUEUE_FREE ||
        request->queue.level >= NPU_HW_PRIORITY_COUNT ||
        request->queue.rank >= NPU_HW_PRIORITY_COUNT || request->queue.flags & ~NPU_QUEUE_FENCED)
        return NPU_REPLY_INVALID;

    io_write(NPU_IO_CONTEXT, context->id);
    io_write(NPU_IO_QUEUE, id);
    io_write(NPU_IO_RING_CONTEXT, fenced ? 0 : context->id);
    io_write(NPU_IO_RING, request->queue.ring);
    io_write(NPU_IO_RING_SIZE, request->queue.ring_size);

    enum npu_reply_status status = io_read_at(NPU_IO_QUEUE_CREATE, request->queue.control);

    if (status != NPU_REPLY_OK)
        return status;
    queues[id] = (struct queue){
        .context = context,
        .sibling = context->queues,
        .shares = context->shares[request->queue.level],
        .id = id,
        .state = context->stopped ? QUEUE_STOPPED : QUEUE_ASLEEP,
        .runlist = FRONT_END,
        .level = request->queue.level,
        .rank = request->queue.rank,
        .fenced = fenced,
    };
    context->queues = &queues[id];
    frontend_notice(&queues[id]);
    return NPU_REPLY_OK;
}

void queue_destroy(struct queue *queue)
{
    struct queue **at = &queue->context->queues;

    while (*at != queue)
        at = &(*at)->sibling;
    *at = queue->sibling;
    queue_stop(queue);
    io_write(NPU_IO_QUEUE_DESTROY, 0);
    queue->state = QUEUE_FREE;
}

/* A queue that could not start again from its head, or NULL. The highest: it may starve others. */
const struct queue *queue_find_half_done(void)
{
    const struct queue *found = NULL;

    for (const struct queue *queue = queues; queue < queues + NPU_HW_QUEUES; queue++) {
        if (queue->state == QUEUE_FREE || queue->state == QUEUE_STOPPED)
            continue;
        io_write(NPU_IO_QUEUE, queue->id);
        if ((io_read(NPU_IO_DEPTH) || queue->runlist != FRONT_END) &&
            (!found || queue->level > found->level))
            found = queue;
    }
    return found;
}
