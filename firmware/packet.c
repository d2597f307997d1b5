// SPDX-License-Identifier: MIT
/* Checks a packet's header and runs it. The fetch unit has made sure that its size is possible. */
#include "firmware.h"

#define HEADER_TYPE(header)  ((uint8_t)(header))
#define HEADER_FLAGS(header) ((uint8_t)((header) >> 8))
#define HEADER_SIZE(header)  ((uint16_t)((header) >> 16))

/* A poll looks again after as long as it has waited so far, within these bounds. */
#define POLL_MIN_NS 20000
#define POLL_MAX_NS 1000000

/* field lies in the packet window. */
static enum outcome reject(struct queue *queue, const volatile void *field)
{
    fault_raise(queue, NPU_FAULT_BAD_PACKET, (uintptr_t)field - NPU_CORE_PACKET);
    return OUTCOME_FAULT;
}

/* Moves past the packet, unless one of its accesses has faulted. */
static enum outcome finish(struct queue *queue, uint64_t skip)
{
    if (fault_check(queue))
        return OUTCOME_FAULT;
    io_write(NPU_IO_RETIRE, skip);
    return OUTCOME_NEXT;
}

static enum outcome block(struct queue *queue, enum npu_io watch, uint64_t until)
{
    if (fault_check(queue))
        return OUTCOME_FAULT;
    io_write(watch, until);
    return OUTCOME_BLOCKED;
}

static enum outcome run_nop(struct queue *queue)
{
    return finish(queue, 0);
}

static enum outcome run_call(struct queue *queue)
{
    const volatile struct npu_packet_call *packet = PACKET(struct npu_packet_call);
    uint64_t address = packet->address;
    uint64_t size = packet->size;
    uint64_t flags = packet->flags;

    if (address % 8 || address + size < address)
        return reject(queue, &packet->address);
    if (size % 8)
        return reject(queue, &packet->size);
    if (flags & ~NPU_CALL_CHAIN)
        return reject(queue, &packet->flags);
    if (io_read(NPU_IO_DEPTH) == NPU_CALL_DEPTH)
        return reject(queue, &packet->header.type);
    io_write_at(NPU_IO_CALL, address, size | flags << 32);
    return OUTCOME_NEXT;
}

/* Checks what WRITE, POLL and SKIP share. Returns the field that is wrong, or NULL. */
static const volatile void *check_word(const volatile struct npu_packet_word *packet)
{
    unsigned int type = packet->header.type;
    unsigned int width = packet->width;

    if (width != 4 && width != 8)
        return &packet->width;
    if (packet->address % width)
        return &packet->address;
    if (width == 4 && packet->value >> 32)
        return &packet->value;
    if (packet->compare >= (type == NPU_PACKET_WRITE ? 1 : NPU_HW_COMPARE_COUNT))
        return &packet->compare;
    if (packet->reserved)
        return &packet->reserved;
    if (packet->skip % 8 ||
        packet->skip > (type == NPU_PACKET_SKIP ? io_read(NPU_IO_REMAINING) : 0))
        return &packet->skip;
    return NULL;
}

static bool compare(enum npu_hw_compare how, uint64_t word, uint64_t value)
{
    switch (how) {
    case NPU_HW_COMPARE_EQ:
        return word == value;
    case NPU_HW_COMPARE_NE:
        return word != value;
    case NPU_HW_COMPARE_GE:
        return word >= value;
    default:
        return word & value;
    }
}

static enum outcome poll_later(struct queue *queue)
{
    uint64_t now = io_read(NPU_IO_TIME);

    if (!queue->since)
        queue->since = now;

    uint64_t pause = now - queue->since + POLL_MIN_NS;

    return block(queue, NPU_IO_WATCH_TIME, now + (pause < POLL_MAX_NS ? pause : POLL_MAX_NS));
}

static enum outcome run_word(struct queue *queue)
{
    const volatile struct npu_packet_word *packet = PACKET(struct npu_packet_word);
    const volatile void *wrong = check_word(packet);
    enum npu_io word = packet->width == 4 ? NPU_IO_WORD32 : NPU_IO_WORD64;

    if (wrong)
        return reject(queue, wrong);
    if (packet->header.type == NPU_PACKET_WRITE) {
        io_write_at(word, packet->address, packet->value);
        return finish(queue, 0);
    }
    if (compare(packet->compare, io_read_at(word, packet->address), packet->value))
        return finish(queue, packet->skip);
    return packet->header.type == NPU_PACKET_POLL ? poll_later(queue) : finish(queue, 0);
}

static enum outcome run_semaphore(struct queue *queue)
{
    static const uint8_t signals[] = {
        [NPU_SIGNAL_SET] = NPU_IO_SEMAPHORE,
        [NPU_SIGNAL_ADD] = NPU_IO_SEMAPHORE_ADD,
        [NPU_SIGNAL_MAX] = NPU_IO_SEMAPHORE_MAX,
    };
    const volatile struct npu_packet_semaphore *packet = PACKET(struct npu_packet_semaphore);
    bool wait = packet->header.type == NPU_PACKET_WAIT;
    uint64_t address = packet->address;
    uint64_t value = packet->value;
    uint32_t mode = packet->mode;

    if (address % sizeof(struct npu_semaphore))
        return reject(queue, &packet->address);
    if (mode > (wait ? NPU_WAIT_TAKE : NPU_SIGNAL_MAX))
        return reject(queue, &packet->mode);
    if (packet->reserved)
        return reject(queue, &packet->reserved);

    io_write(NPU_IO_ADDRESS, address);
    if (!wait)
        io_write(signals[mode], value);
    else if (io_read(NPU_IO_SEMAPHORE) < value)
        return block(queue, NPU_IO_WATCH_SEMAPHORE, value);
    else if (mode == NPU_WAIT_TAKE)
        io_write(NPU_IO_SEMAPHORE_ADD, -value);
    return finish(queue, 0);
}

static void store_status(const struct queue *queue, uint64_t address, bool clear)
{
    io_write(NPU_IO_CONTEXT, queue->context->id);
#define STORE(field, value)                                                                        \
    io_write_at(NPU_IO_WORD64, address + offsetof(struct npu_context_status, field), value)
    STORE(fp_flags, io_read(NPU_IO_FP_FLAGS));
    STORE(tlb_hits, io_read(NPU_IO_TLB_HITS));
    STORE(tlb_misses, io_read(NPU_IO_TLB_MISSES));
    STORE(reserved, 0);
#undef STORE
    if (clear)
        io_write(NPU_IO_FP_FLAGS, 0);
}

static enum outcome run_report(struct queue *queue)
{
    const volatile struct npu_packet_report *packet = PACKET(struct npu_packet_report);
    bool status = packet->header.type == NPU_PACKET_STATUS;
    uint64_t address = packet->address;

    if (address % 8)
        return reject(queue, &packet->address);
    if (packet->flags & ~(status ? NPU_STATUS_CLEAR : 0))
        return reject(queue, &packet->flags);
    if (packet->reserved)
        return reject(queue, &packet->reserved);

    if (status)
        store_status(queue, address, packet->flags & NPU_STATUS_CLEAR);
    else
        io_write_at(NPU_IO_WORD64, address, io_read(NPU_IO_TIME));
    return finish(queue, 0);
}

static enum outcome run_delay(struct queue *queue)
{
    const volatile struct npu_packet_delay *packet = PACKET(struct npu_packet_delay);
    uint64_t now = io_read(NPU_IO_TIME);

    if (packet->nanoseconds > NPU_DELAY_MAX)
        return reject(queue, &packet->nanoseconds);
    if (!queue->since)
        queue->since = now;

    uint64_t end = queue->since + packet->nanoseconds;

    return now < end ? block(queue, NPU_IO_WATCH_TIME, end) : finish(queue, 0);
}

static const struct control_packet {
    enum outcome (*run)(struct queue *queue);
    uint16_t size; /* 0 for any */
    bool waits_on_memory;
} control_packets[NPU_PACKET_ENGINE_TYPE(0, 0)] = {
    [NPU_PACKET_NOP] = {run_nop, 0, false},
    [NPU_PACKET_CALL] = {run_call, sizeof(struct npu_packet_call), false},
    [NPU_PACKET_SKIP] = {run_word, sizeof(struct npu_packet_word), false},
    [NPU_PACKET_SIGNAL] = {run_semaphore, sizeof(struct npu_packet_semaphore), false},
    [NPU_PACKET_WAIT] = {run_semaphore, sizeof(struct npu_packet_semaphore), true},
    [NPU_PACKET_WRITE] = {run_word, sizeof(struct npu_packet_word), false},
    [NPU_PACKET_POLL] = {run_word, sizeof(struct npu_packet_word), true},
    [NPU_PACKET_TIMESTAMP] = {run_report, sizeof(struct npu_packet_report), false},
    [NPU_PACKET_STATUS] = {run_report, sizeof(struct npu_packet_report), false},
    [NPU_PACKET_DELAY] = {run_delay, sizeof(struct npu_packet_delay), false},
};

static enum outcome run_control(struct queue *queue, uint64_t header)
{
    const struct control_packet *kind = &control_packets[HEADER_TYPE(header)];

    if (!kind->run)
        return reject(queue, &PACKET(struct npu_packet_header)->type);
    if (kind->size && kind->size != HEADER_SIZE(header))
        return reject(queue, &PACKET(struct npu_packet_header)->size);
    if (kind->waits_on_memory && queue->fenced) {
        fault_raise(queue, NPU_FAULT_FORBIDDEN, 0);
        return OUTCOME_FAULT;
    }
    return kind->run(queue);
}

static enum outcome run_engine(struct queue *queue)
{
    enum npu_job_state state = io_read(NPU_IO_DISPATCH);

    if (state == NPU_JOB_PAUSED)
        return OUTCOME_ENGINE;
    if (state == NPU_JOB_RETRY)
        return OUTCOME_BLOCKED;
    return finish(queue, 0);
}

enum outcome packet_run(struct queue *queue, uint64_t header)
{
    if (HEADER_FLAGS(header) & ~NPU_PACKET_INTERRUPT)
        return reject(queue, &PACKET(struct npu_packet_header)->flags);
    if (HEADER_TYPE(header) < NPU_PACKET_ENGINE_TYPE(0, 0))
        return run_control(queue, header);
    return run_engine(queue);
}
