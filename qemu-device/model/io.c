// SPDX-License-Identifier: MIT
/* Decodes the firmware's accesses to its windows and registers. Returning false traps the core. */
#include "device.h"

static struct npu_context *selected_context(struct npu_model *model)
{
    return model->context_id < NPU_HW_CONTEXTS ? model->contexts[model->context_id] : NULL;
}

/* The size of what a register accesses at NPU_IO_ADDRESS, or 0 if it is no such register. */
static unsigned int memory_size(enum npu_io reg)
{
    if (reg == NPU_IO_WORD32)
        return 4;
    if (reg == NPU_IO_WORD64)
        return 8;
    if (reg >= NPU_IO_SEMAPHORE && reg <= NPU_IO_WATCH_SEMAPHORE)
        return sizeof(struct npu_semaphore);
    return 0;
}

static bool load_memory(struct npu_queue *queue, enum npu_io reg, uint64_t address, uint64_t *value)
{
    if (address % memory_size(reg))
        return false;

    /* Waiting on a semaphore writes to it, so one that is read-only faults at once. */
    void *at = npu_queue_access(queue, address, reg == NPU_IO_SEMAPHORE);

    if (!at)
        *value = 0;
    else if (reg == NPU_IO_WORD32)
        *value = __atomic_load_n((uint32_t *)at, __ATOMIC_SEQ_CST);
    else
        *value = __atomic_load_n((uint64_t *)at, __ATOMIC_SEQ_CST);
    return true;
}

/*
 * Adds to a semaphore or raises it, and returns its new value. Adding is a loop too, because GCC 12
 * can compile __atomic_add_fetch() here so that it returns twice the old value.
 */
static uint64_t combine(enum npu_io reg, uint64_t *word, uint64_t operand)
{
    uint64_t old = __atomic_load_n(word, __ATOMIC_SEQ_CST);
    uint64_t value;

    do {
        if (reg == NPU_IO_SEMAPHORE_ADD)
            value = old + operand;
        else
            value = old > operand ? old : operand;
    } while (
        !__atomic_compare_exchange_n(word, &old, value, true, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST));
    return value;
}

static bool store_memory(struct npu_queue *queue, enum npu_io reg, uint64_t address, uint64_t value)
{
    if (address % memory_size(reg))
        return false;
    if (reg == NPU_IO_WATCH_SEMAPHORE) {
        npu_watch_semaphore(queue, address, value);
        return true;
    }

    void *at = npu_queue_access(queue, address, true);

    if (!at)
        return true;
    if (reg == NPU_IO_WORD32)
        __atomic_store_n((uint32_t *)at, value, __ATOMIC_SEQ_CST);
    else if (reg == NPU_IO_SEMAPHORE_ADD || reg == NPU_IO_SEMAPHORE_MAX)
        value = combine(reg, at, value);
    else
        __atomic_store_n((uint64_t *)at, value, __ATOMIC_SEQ_CST);
    if (reg >= NPU_IO_SEMAPHORE)
        npu_semaphore_notify(queue->model, at, value);
    npu_bus_wrote(&queue->model->bus, at, memory_size(reg));
    return true;
}

static bool load_queue(struct npu_queue *queue, enum npu_io reg, uint64_t *value)
{
    switch (reg) {
    case NPU_IO_FETCH:
        if (queue->phase != NPU_PHASE_EMPTY)
            return false;
        *value = 0;
        if (npu_queue_fetch(queue))
            memcpy(value, &queue->packet.header, sizeof(*value));
        return true;
    case NPU_IO_DISPATCH:
        if (queue->phase != NPU_PHASE_FETCHED)
            return false;
        *value = npu_job_dispatch(queue);
        return true;
    case NPU_IO_JOB_STATE:
        if (queue->phase != NPU_PHASE_ON_ENGINE)
            return false;
        *value = npu_job_collect(queue);
        return true;
    case NPU_IO_JOB_ENGINE:
        *value = queue->engine;
        return true;
    case NPU_IO_JOB_TILES:
        *value = npu_task_status(&queue->task).executing;
        return true;
    case NPU_IO_DEPTH:
        *value = queue->depth;
        return true;
    case NPU_IO_REMAINING:
        *value = npu_queue_remaining(queue);
        return queue->phase != NPU_PHASE_EMPTY;
    case NPU_IO_HEAD:
        *value = queue->frames[0].position;
        return true;
    case NPU_IO_PACKET_ADDRESS:
        *value = npu_queue_packet_address(queue);
        return true;
    case NPU_IO_PACKET_BYTES:
        *value = queue->packet_bytes;
        return true;
    case NPU_IO_FAULT:
        *value = queue->fault.reason;
        return true;
    case NPU_IO_FAULT_ADDRESS:
        *value = queue->fault.address;
        return true;
    case NPU_IO_WORD32:
    case NPU_IO_WORD64:
    case NPU_IO_SEMAPHORE:
        return load_memory(queue, reg, queue->model->address, value);
    default:
        return false;
    }
}

static bool store_queue(struct npu_queue *queue, enum npu_io reg, uint64_t value)
{
    struct npu_model *model = queue->model;

    switch (reg) {
    case NPU_IO_RETIRE:
        if (queue->phase != NPU_PHASE_FETCHED || value % 8 || value > npu_queue_remaining(queue))
            return false;
        npu_queue_retire(queue, value);
        return true;
    case NPU_IO_CALL:
        if (queue->phase != NPU_PHASE_FETCHED || queue->depth == NPU_CALL_DEPTH ||
            (model->address | value) % 8)
            return false;
        npu_queue_call(queue, model->address, value, value >> 32 & NPU_CALL_CHAIN);
        return true;
    case NPU_IO_JOB_START:
        if (queue->phase != NPU_PHASE_PREPARED || model->engines[queue->engine])
            return false;
        npu_job_start(queue);
        return true;
    case NPU_IO_JOB_PREEMPT:
        if (queue->phase != NPU_PHASE_ON_ENGINE)
            return false;
        npu_job_preempt(queue);
        return true;
    case NPU_IO_ABORT:
        npu_job_abort(queue);
        npu_watch_cancel(queue);
        return true;
    case NPU_IO_QUEUE_DESTROY:
        npu_queue_destroy(queue);
        return true;
    case NPU_IO_WATCH_TIME:
        npu_watch_time(queue, value);
        return true;
    default:
        return memory_size(reg) && store_memory(queue, reg, model->address, value);
    }
}

static bool is_context_register(enum npu_io reg)
{
    return (reg >= NPU_IO_CONTEXT_CREATE && reg <= NPU_IO_TLB_MISSES) || reg == NPU_IO_QUEUE_CREATE;
}

static bool load_context(struct npu_model *model, enum npu_io reg, uint64_t *value)
{
    struct npu_context *context = selected_context(model);

    if (!context) {
        if (reg != NPU_IO_CONTEXT_CREATE || model->context_id >= NPU_HW_CONTEXTS)
            return false;
        *value = npu_context_create(model, model->context_id, model->address);
        return true;
    }
    switch (reg) {
    case NPU_IO_ENGINE_TIME:
        if (model->address >= NPU_ENGINE_COUNT)
            return false;
        *value = context->engine_ns[model->address];
        return true;
    case NPU_IO_FP_FLAGS:
        *value = context->fp_flags;
        return true;
    case NPU_IO_TLB_HITS:
        *value = context->mmu.hits;
        return true;
    case NPU_IO_TLB_MISSES:
        *value = context->mmu.misses;
        return true;
    case NPU_IO_QUEUE_CREATE:
        if (model->queue_id >= NPU_HW_QUEUES || model->queue)
            return false;
        *value = npu_queue_create(model, context);
        return true;
    default:
        return false;
    }
}

static bool store_context(struct npu_model *model, enum npu_io reg, uint64_t value)
{
    struct npu_context *context = selected_context(model);

    if (!context)
        return false;
    switch (reg) {
    case NPU_IO_CONTEXT_DESTROY:
        if (context->users)
            return false;
        npu_context_destroy(model, context);
        return true;
    case NPU_IO_INVALIDATE:
        npu_jobs_invalidate(model, context, model->address, value);
        return true;
    case NPU_IO_FP_FLAGS:
        context->fp_flags = value;
        return true;
    default:
        return false;
    }
}

static bool load_register(struct npu_model *model, enum npu_io reg, uint64_t *value)
{
    switch (reg) {
    case NPU_IO_NEXT:
        *value = npu_core_next(model);
        return true;
    case NPU_IO_TIME:
        *value = npu_clock(model);
        return true;
    default:
        if (is_context_register(reg))
            return load_context(model, reg, value);
        return model->queue && load_queue(model->queue, reg, value);
    }
}

static bool store_register(struct npu_model *model, enum npu_io reg, uint64_t value)
{
    switch (reg) {
    case NPU_IO_QUEUE:
        model->queue_id = value;
        model->queue = value < NPU_HW_QUEUES ? model->queues[value] : NULL;
        return true;
    case NPU_IO_ADDRESS:
        model->address = value;
        return true;
    case NPU_IO_CONTEXT:
        model->context_id = value;
        return true;
    case NPU_IO_RING_CONTEXT:
        model->ring_context = value;
        return true;
    case NPU_IO_RING:
        model->ring = value;
        return true;
    case NPU_IO_RING_SIZE:
        model->ring_size = value;
        return true;
    case NPU_IO_TIMER:
        model->timer = value;
        return true;
    case NPU_IO_READY:
        npu_device_set_state(model, NPU_CORE_READY);
        return true;
    case NPU_IO_INTERRUPT:
        if (value >= NPU_IRQ_COUNT)
            return false;
        npu_device_interrupt(model, value);
        return true;
    default:
        if (is_context_register(reg))
            return store_context(model, reg, value);
        return model->queue && store_queue(model->queue, reg, value);
    }
}

static bool is_register(uint64_t address, unsigned int size)
{
    return address - NPU_CORE_IO <= 8ULL * NPU_IO_ABORT && size == 8 && address % 8 == 0;
}

bool npu_io_load(void *opaque, uint64_t address, unsigned int size, uint64_t *value)
{
    struct npu_model *model = opaque;
    uint64_t offset = address - NPU_CORE_PACKET;

    if (is_register(address, size))
        return load_register(model, (address - NPU_CORE_IO) / 8, value);
    if (offset >= NPU_PACKET_MAX_SIZE)
        return npu_shared_read(model, address - NPU_CORE_SHARED, size, value);
    if (!model->queue || offset & (size - 1))
        return false;
    /* The core drops the bytes beyond size. */
    memcpy(value, &model->queue->packet.bytes[offset & ~7ULL], sizeof(*value));
    *value >>= offset % 8 * 8;
    return true;
}

bool npu_io_store(void *opaque, uint64_t address, unsigned int size, uint64_t value)
{
    struct npu_model *model = opaque;

    if (is_register(address, size))
        return store_register(model, (address - NPU_CORE_IO) / 8, value);
    return npu_shared_write(model, address - NPU_CORE_SHARED, size, value);
}
