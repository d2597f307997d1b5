/* SPDX-License-Identifier: MIT */
/* Shorthand for the tests that drive the model through its queues. */
#ifndef NPU_TESTS_PACKETS_H
#define NPU_TESTS_PACKETS_H

#include <string.h>
#include <unistd.h>

#include "harness.h"
#include "npu_packet_dma.h"
#include "rig.h"

#define COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define VA(pointer)  ((uint64_t)(uintptr_t)(pointer))
#define PEEK(lvalue) __atomic_load_n(&(lvalue), __ATOMIC_SEQ_CST)

#define PACKET(shape, kind, ...)                                                                   \
    ((struct npu_packet_##shape){                                                                  \
        .header = {NPU_PACKET_##kind, 0, sizeof(struct npu_packet_##shape), __LINE__},             \
        __VA_ARGS__})

#define WRITE(to, what) PACKET(word, WRITE, .address = VA(to), .value = (what), .width = 8)
#define STAMP(to)       PACKET(report, TIMESTAMP, .address = VA(to))
#define SEMAPHORE(kind, at, how, what)                                                             \
    PACKET(semaphore, kind, .address = VA(at), .value = (what), .mode = (how))
#define CALL(buffer, bytes, how)                                                                   \
    PACKET(call, CALL, .address = VA(buffer), .size = (bytes), .flags = (how))
#define FILL(at, byte, bytes)                                                                      \
    PACKET(dma_fill, DMA_FILL, .to = VA(at), .pattern = (byte) * (UINT64_MAX / 255),               \
           .size = (bytes))

#define PUT(queue, packet) rig_put(queue, &(packet), sizeof(packet))
/* Appends to a buffer of packets. */
#define EMIT(at, packet) ((at) = (uint8_t *)mempcpy(at, &(packet), sizeof(packet)))

static inline void run(struct rig_queue *queue)
{
    rig_kick(queue);
    RIG_AWAIT(rig_is_idle(queue));
}

static inline struct npu_fault_event next_fault(struct rig *rig)
{
    struct npu_fault_event event;

    RIG_AWAIT(rig_event(rig, &event));
    return event;
}

static inline struct npu_fault_event expect_fault(struct rig_queue *queue,
                                                  enum npu_fault_reason reason, uint64_t address)
{
    rig_kick(queue);

    struct npu_fault_event event = next_fault(queue->rig);

    ck_assert_uint_eq(event.reason, reason);
    ck_assert_uint_eq(event.address, address);
    ck_assert_uint_eq(event.context, queue->request.context);
    ck_assert_uint_eq(event.cookie, 1000 + event.context);
    ck_assert_uint_eq(event.queue, queue->request.queue.id);
    return event;
}

/* Lets the firmware get as far as it can, to show that something does not happen. */
static inline void settle(struct rig *rig)
{
    for (int i = 0; i < 3; i++) {
        ck_assert_uint_eq(rig_command(rig, NPU_CMD_PING, 0), NPU_REPLY_OK);
        usleep(1000);
    }
}

/* A booted device with context 1, its queue 1, and a page of its memory. */
struct bench {
    struct rig *rig;
    struct rig_queue queue;
    uint64_t *words;
};

static inline struct bench bench_create(unsigned int threads)
{
    struct rig *rig = rig_boot(threads);

    rig_context(rig, 1);
    return (struct bench){rig, rig_queue(rig, 1, 1), rig_buffer(rig, 1, NPU_PAGE_SIZE)};
}

#endif
