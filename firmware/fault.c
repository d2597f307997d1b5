// SPDX-License-Identifier: MIT
/* Stops a faulting context and tells the host. */
#include "firmware.h"

/* Contexts whose reports have not yet fitted into the event ring. */
static struct fifo unreported;

void fault_flush(void)
{
    uint32_t write = SHARED->event_write;

    while (unreported.first && write - SHARED->event_read < NPU_EVENT_SLOTS) {
        const struct context *context = fifo_pop(&unreported);

        copy_words(&SHARED->events[write % NPU_EVENT_SLOTS], &context->fault,
                   sizeof(context->fault));
        SHARED->event_write = ++write;
        io_write(NPU_IO_INTERRUPT, NPU_IRQ_EVENT);
    }
}

void fault_forget(struct context *context)
{
    fifo_remove(&unreported, &context->link);
}

/* The queue must be the selected one. */
void fault_raise(struct queue *queue, enum npu_fault_reason reason, uint64_t address)
{
    struct context *context = queue->context;
    struct npu_fault_event *fault = &context->fault;
    uint64_t bytes = io_read(NPU_IO_PACKET_BYTES);

    *fault = (struct npu_fault_event){
        .cookie = context->cookie,
        .context = context->id,
        .queue = queue->id,
        .reason = reason,
        .address = address,
        .ring_position = io_read(NPU_IO_HEAD),
        .packet_address = io_read(NPU_IO_PACKET_ADDRESS),
        .packet_bytes = bytes < sizeof(fault->packet) ? bytes : sizeof(fault->packet),
    };
    copy_words(fault->packet, PACKET(void), fault->packet_bytes);
    log_line("context %lu queue %lu: fault %lu, address 0x%lx, packet at 0x%lx",
             (uint64_t)context->id, (uint64_t)queue->id, (uint64_t)reason, address,
             fault->packet_address);
    context_stop(context);
    fifo_append(&unreported, &context->link);
    fault_flush();
}

/* Raises the fault that the hardware holds for the selected queue. Returns false if it has none. */
bool fault_check(struct queue *queue)
{
    enum npu_fault_reason reason = io_read(NPU_IO_FAULT);

    if (reason != NPU_FAULT_NONE)
        fault_raise(queue, reason, io_read(NPU_IO_FAULT_ADDRESS));
    return reason != NPU_FAULT_NONE;
}
