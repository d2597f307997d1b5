// SPDX-License-Identifier: MIT
/* Answers the host's requests. */
#include "firmware.h"

static enum npu_reply_status
serve_context(struct context *context, const struct npu_request *request, struct npu_reply *reply)
{
    unsigned int id = request->queue.id;

    io_write(NPU_IO_CONTEXT, context->id);
    switch (request->command) {
    case NPU_CMD_CONTEXT_DESTROY:
        context_destroy(context);
        break;
    case NPU_CMD_CONTEXT_STOP:
        log_line("context %lu: stopped by the host", (uint64_t)context->id);
        context_stop(context);
        break;
    case NPU_CMD_CONTEXT_QUERY:
        for (unsigned int i = 0; i < NPU_ENGINE_COUNT; i++)
            *npu_reply_engine_ns(reply, i) = io_read_at(NPU_IO_ENGINE_TIME, i);
        reply->fp_flags = io_read(NPU_IO_FP_FLAGS);
        break;
    case NPU_CMD_QUEUE_CREATE:
        return queue_create(context, request);
    case NPU_CMD_QUEUE_DESTROY:
        if (id >= NPU_HW_QUEUES || queues[id].state == QUEUE_FREE || queues[id].context != context)
            return NPU_REPLY_INVALID;
        queue_destroy(&queues[id]);
        break;
    default:
        io_write_at(NPU_IO_INVALIDATE, request->range.start, request->range.size);
        break;
    }
    return NPU_REPLY_OK;
}

static enum npu_reply_status serve_pause(struct npu_reply *reply)
{
    frontend_pause(true);

    const struct queue *busy = queue_find_half_done();

    if (!busy)
        return NPU_REPLY_OK;
    reply->busy_context = busy->context->id;
    return NPU_REPLY_BUSY;
}

static enum npu_reply_status serve(const struct npu_request *request, struct npu_reply *reply)
{
    struct context *context = context_find(request->context);

    switch (request->command) {
    case NPU_CMD_PING:
        return NPU_REPLY_OK;
    case NPU_CMD_PAUSE:
        return serve_pause(reply);
    case NPU_CMD_RESUME:
        frontend_pause(false);
        return NPU_REPLY_OK;
    case NPU_CMD_CONTEXT_CREATE:
        return context_create(request);
    case NPU_CMD_CONTEXT_DESTROY:
    case NPU_CMD_CONTEXT_STOP:
    case NPU_CMD_CONTEXT_QUERY:
    case NPU_CMD_QUEUE_CREATE:
    case NPU_CMD_QUEUE_DESTROY:
    case NPU_CMD_INVALIDATE:
        return context ? serve_context(context, request, reply) : NPU_REPLY_INVALID;
    default:
        return NPU_REPLY_UNKNOWN;
    }
}

void mailbox_serve(void)
{
    struct npu_request request;
    struct npu_reply reply = {0};

    copy_words(&request, &SHARED->request, sizeof(request));
    if (request.sequence == SHARED->reply.sequence)
        return;

    enum npu_reply_status status = serve(&request, &reply);

    if (status != NPU_REPLY_OK && status != NPU_REPLY_BUSY)
        log_line("command %lu for context %lu: error %lu", (uint64_t)request.command,
                 (uint64_t)request.context, (uint64_t)status);
    fault_flush();
    copy_words(SHARED->reply.words, reply.words, sizeof(reply.words));
    SHARED->reply.status = status;
    SHARED->reply.sequence = request.sequence;
    io_write(NPU_IO_INTERRUPT, NPU_IRQ_MAILBOX);
}
