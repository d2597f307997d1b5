// SPDX-License-Identifier: MIT
/* Contexts, queues and the fetch unit. No pointer to a ring is kept: each access asks the TLB. */
#include <stdlib.h>

#include "device.h"

bool npu_context_create(struct npu_model *model, unsigned int id, uint64_t root)
{
    struct npu_context *context = calloc(1, sizeof(*context));

    if (!context)
        return false;
    context->id = id;
    context->mmu.bus = &model->bus;
    context->mmu.root = root;
    model->contexts[id] = context;
    return true;
}

void npu_context_destroy(struct npu_model *model, struct npu_context *context)
{
    if (context->id)
        npu_inject_clear(model, context->id);
    npu_mmu_invalidate(&context->mmu, 0, UINT64_MAX);
    model->contexts[context->id] = NULL;
    free(context);
}

void npu_queue_fail(struct npu_queue *queue, enum npu_fault_reason reason, uint64_t address)
{
    if (!queue->fault.reason)
        queue->fault = (struct npu_fault){reason, address};
}

static void *access_in(struct npu_queue *queue, struct npu_context *context, uint64_t address,
                       bool write)
{
    if (queue->fault.reason)
        return NULL;
    return npu_mmu_lookup(&context->mmu, address, write, &queue->fault);
}

void *npu_queue_access(struct npu_queue *queue, uint64_t address, bool write)
{
    return access_in(queue, queue->context, address, write);
}

static struct npu_queue_control *control_block(struct npu_queue *queue)
{
    return access_in(queue, queue->ring_context, queue->control, true);
}

/* Takes its arguments from the firmware's operand registers. */
enum npu_reply_status npu_queue_create(struct npu_model *model, struct npu_context *context)
{
    struct npu_context *ring_context =
        model->ring_context < NPU_HW_CONTEXTS ? model->contexts[model->ring_context] : NULL;
    uint64_t size = model->ring_size;

    if (!ring_context || model->address % sizeof(struct npu_queue_control) ||
        model->ring % NPU_PAGE_SIZE || size < NPU_RING_MIN_SIZE || size > NPU_RING_MAX_SIZE ||
        size & (size - 1))
        return NPU_REPLY_INVALID;

    struct npu_fault fault;
    struct npu_queue_control *control =
        npu_mmu_lookup(&ring_context->mmu, model->address, true, &fault);

    if (!control)
        return NPU_REPLY_INVALID;

    uint64_t head = __atomic_load_n(&control->head.value, __ATOMIC_ACQUIRE);

    if (head % 8)
        return NPU_REPLY_INVALID;

    struct npu_queue *queue = aligned_alloc(_Alignof(struct npu_queue), sizeof(*queue));

    if (!queue)
        return NPU_REPLY_NO_MEMORY;
    /* Firmware can read all of the packet buffer, so it must not hold the host's old data. */
    memset(queue, 0, offsetof(struct npu_queue, job.state));
    queue->model = model;
    queue->context = context;
    queue->id = model->queue_id;
    queue->ring_context = ring_context;
    queue->control = model->address;
    queue->ring = model->ring;
    queue->ring_size = size;
    queue->frames[0] = (struct npu_frame){.position = head, .end = head};
    context->users++;
    ring_context->users++;
    model->queues[queue->id] = queue;
    model->queue = queue;
    npu_queue_ask_for_doorbell(queue);
    return NPU_REPLY_OK;
}

void npu_queue_destroy(struct npu_queue *queue)
{
    struct npu_model *model = queue->model;

    npu_job_abort(queue);
    npu_watch_cancel(queue);
    queue->context->users--;
    queue->ring_context->users--;
    model->queues[queue->id] = NULL;
    if (model->queue == queue)
        model->queue = NULL;
    free(queue->runs.runs);
    free(queue);
}

/* Whether the tail has moved. A control block that has vanished counts, to have it reported. */
bool npu_queue_has_packets(struct npu_queue *queue)
{
    struct npu_queue_control *control = control_block(queue);

    return !control ||
           __atomic_load_n(&control->tail, __ATOMIC_SEQ_CST) != queue->frames[0].position;
}

void npu_queue_ask_for_doorbell(struct npu_queue *queue)
{
    struct npu_queue_control *control = control_block(queue);

    if (!control)
        return;
    __atomic_store_n(&control->watch, NPU_WATCH_OFF, __ATOMIC_SEQ_CST);
    npu_bus_wrote(&queue->model->bus, &control->watch, sizeof(control->watch));
}

/* Returns false if the ring is empty, or after a fault. */
static bool read_tail(struct npu_queue *queue)
{
    struct npu_queue_control *control = control_block(queue);
    struct npu_frame *ring = &queue->frames[0];

    if (!control)
        return false;

    uint64_t tail = __atomic_load_n(&control->tail, __ATOMIC_ACQUIRE);

    if (tail == ring->position) {
        npu_watch_tail(queue);
        return false;
    }
    if (tail % 8 || tail - ring->position > queue->ring_size) {
        npu_queue_fail(queue, NPU_FAULT_BAD_RING, tail);
        return false;
    }
    ring->end = tail;
    return true;
}

static uint64_t address_of(const struct npu_queue *queue, uint64_t offset)
{
    uint64_t position = queue->frames[queue->depth].position + offset;

    return queue->depth ? position : queue->ring + (position & (queue->ring_size - 1));
}

uint64_t npu_queue_packet_address(const struct npu_queue *queue)
{
    return address_of(queue, 0);
}

/* Copies the packet up to this size. A ring wraps only at a page's end, so it goes by pages. */
static bool copy_packet(struct npu_queue *queue, unsigned int size)
{
    struct npu_context *context = queue->depth ? queue->context : queue->ring_context;

    while (queue->packet_bytes < size) {
        uint64_t address = address_of(queue, queue->packet_bytes);
        const void *from = access_in(queue, context, address, false);
        unsigned int count = NPU_PAGE_SIZE - address % NPU_PAGE_SIZE;

        if (!from)
            return false;
        count = count < size - queue->packet_bytes ? count : size - queue->packet_bytes;
        memcpy(&queue->packet.bytes[queue->packet_bytes], from, count);
        queue->packet_bytes += count;
    }
    return true;
}

static bool reject_header(struct npu_queue *queue, size_t offset)
{
    npu_queue_fail(queue, NPU_FAULT_BAD_PACKET, offset);
    return false;
}

bool npu_queue_fetch(struct npu_queue *queue)
{
    const struct npu_packet_header *header = &queue->packet.header;
    struct npu_frame *frame = &queue->frames[queue->depth];
    struct npu_model *model = queue->model;

    if (queue->fault.reason)
        return false;
    npu_watch_cancel(queue);
    queue->packet_bytes = 0;
    if (frame->position == frame->end && !read_tail(queue))
        return false;
    if (!copy_packet(queue, sizeof(*header)))
        return false;
    if (header->size < sizeof(*header) || header->size > NPU_PACKET_MAX_SIZE || header->size % 8 ||
        header->size > frame->end - frame->position)
        return reject_header(queue, offsetof(struct npu_packet_header, size));
    if (!copy_packet(queue, header->size))
        return false;
    if (frame->chain && header->type < NPU_PACKET_ENGINE_TYPE(0, 0))
        return reject_header(queue, offsetof(struct npu_packet_header, type));
    if (frame->chain && header->flags & ~NPU_PACKET_INTERRUPT)
        return reject_header(queue, offsetof(struct npu_packet_header, flags));

    if (model->injecting)
        npu_inject_count(model, queue->context->id, false);
    /* The firmware runs on for a moment after it has been told to stop, and may ask again. */
    if (model->attention & NPU_ATTENTION_STOP)
        return false;
    queue->interrupt_due |= header->flags & NPU_PACKET_INTERRUPT;
    queue->phase = NPU_PHASE_FETCHED;
    return true;
}

uint64_t npu_queue_remaining(const struct npu_queue *queue)
{
    const struct npu_frame *frame = &queue->frames[queue->depth];

    return frame->end - frame->position - queue->packet.header.size;
}

static void publish_head(struct npu_queue *queue)
{
    struct npu_queue_control *control = control_block(queue);
    uint64_t head = queue->frames[0].position;

    if (!control)
        return;
    __atomic_store_n(&control->head.value, head, __ATOMIC_SEQ_CST);
    npu_semaphore_notify(queue->model, &control->head, head);
    npu_bus_wrote(&queue->model->bus, &control->head, sizeof(control->head));
    if (queue->interrupt_due)
        npu_device_interrupt(queue->model, NPU_IRQ_PROGRESS);
    queue->interrupt_due = false;
}

/* A frame stays at its CALL packet until the buffer ends, and then moves to its resume position. */
void npu_queue_retire(struct npu_queue *queue, uint64_t skip)
{
    struct npu_frame *frame = &queue->frames[queue->depth];

    queue->phase = NPU_PHASE_EMPTY;
    frame->position += queue->packet.header.size + skip;
    while (queue->depth && frame->position == frame->end) {
        frame = &queue->frames[--queue->depth];
        frame->position = frame->resume;
    }
    if (!queue->depth)
        publish_head(queue);
}

void npu_queue_call(struct npu_queue *queue, uint64_t address, uint32_t size, bool chain)
{
    struct npu_frame *caller = &queue->frames[queue->depth];

    if (!size) {
        npu_queue_retire(queue, 0);
        return;
    }
    caller->resume = caller->position + queue->packet.header.size;
    queue->frames[++queue->depth] =
        (struct npu_frame){.position = address, .end = address + size, .chain = chain};
    queue->phase = NPU_PHASE_EMPTY;
}
