// SPDX-License-Identifier: MIT
/* Faults that an ordinary user can cause, and that stay within that user's context. */
#include "client.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "npu_regs.h"

/* Checks what a fault looks like, and that a reset brings the context back with its memory. */
static struct drm_npu_context_info expect_fault(struct queue *queue, uint32_t reason)
{
    struct client *client = queue->client;
    struct client bystander = client_open(0, !client->mode);
    uint32_t resets = device_usage(client->fd).resets;

    EXPECT(client->mode == FENCED ? EIO : ECANCELED, queue_finish(queue));
    EXPECT(DRM_NPU_STATE_FAULTED, client->status->state);
    EXPECT(DRM_NPU_CAUSE_FAULT, client->status->cause);
    struct drm_npu_context_info info = client_info(client);
    struct buffer kept = buffer_create(client, DEVICE, PAGE);

    EXPECT(reason, info.reason);
    EXPECT(queue->id, info.queue);
    if (client->mode == FENCED) {
        EXPECT(ECANCELED, NPU(client->fd, SUBMIT, submit, .queue = queue->id));
        EXPECT(ECANCELED, NPU(client->fd, QUEUE_CREATE, queue_create, 0));
    }
    client_check_works(&bystander);

    pattern_write(kept.words, PAGE, 1);
    OK(NPU(client->fd, CONTEXT_RESET, context_reset, 0));
    EXPECT(DRM_NPU_STATE_OK, client->status->state);
    EXPECT(ENOENT, NPU(client->fd, QUEUE_DESTROY, queue_destroy, .id = queue->id));
    struct queue fresh = queue_create(client, DRM_NPU_PRIORITY_NORMAL);
    struct buffer copy = buffer_create(client, HOST, PAGE);

    queue_copy(&fresh, copy.address, kept.address, PAGE);
    OK(queue_finish(&fresh));
    pattern_check(copy.words, PAGE, 1);
    EXPECT(resets, device_usage(client->fd).resets);
    return info;
}

TEST_MODES(the_report_names_the_address_and_the_packet)
{
    struct client client = client_open(0, _i);
    struct queue queue = queue_create(&client, DRM_NPU_PRIORITY_NORMAL);
    struct buffer buffer = buffer_create(&client, DEVICE, PAGE);
    struct npu_packet_dma_fill fills[] = {fill_packet(buffer.address, 1, 8),
                                          fill_packet(UNBOUND + 24, 2, 8),
                                          fill_packet(buffer.address, 3, 8)};

    fills[1].header.tag = 1234;
    OK(queue_push(&queue, fills, sizeof(fills)));
    struct drm_npu_context_info info = expect_fault(&queue, NPU_FAULT_UNMAPPED);

    EXPECT(UNBOUND + 24, info.address);
    EXPECT(queue.packets.address + sizeof(fills[0]), info.packet_address);
    EXPECT(_i == DIRECT ? sizeof(fills[0]) : 0, info.ring_position);
    EXPECT(sizeof(fills[1]), info.packet_bytes);
    ck_assert_mem_eq(info.packet, &fills[1], sizeof(fills[1]));
    EXPECT(1, buffer.words[0]);
}

TEST_MODES(a_write_to_a_read_only_binding)
{
    struct client client = client_open(0, _i);
    struct queue queue = queue_create(&client, DRM_NPU_PRIORITY_NORMAL);
    struct buffer buffer = buffer_create(&client, HOST, 2 * PAGE);

    OK(client_bind(&client, buffer.handle, UNBOUND, PAGE, DRM_NPU_BIND_READ_ONLY));
    pattern_write(buffer.words, PAGE, 1);
    queue_copy(&queue, buffer.address + PAGE, UNBOUND, PAGE);
    queue_fill(&queue, UNBOUND, 0, PAGE);
    EXPECT(UNBOUND, expect_fault(&queue, NPU_FAULT_READ_ONLY).address);
    pattern_check(buffer.words, PAGE, 1);
    pattern_check(buffer.words + PAGE / 8, PAGE, 1);
}

TEST_MODES(a_bad_packet)
{
    struct client client = client_open(0, _i);
    struct queue queue = queue_create(&client, DRM_NPU_PRIORITY_NORMAL);
    struct npu_packet_header header = {.type = 0xff, .size = sizeof(header)};

    OK(queue_push(&queue, &header, sizeof(header)));
    expect_fault(&queue, NPU_FAULT_BAD_PACKET);
}

TEST(a_bad_tail)
{
    struct client client = client_open(0, DIRECT);
    struct queue queue = queue_create(&client, DRM_NPU_PRIORITY_NORMAL);

    queue.control->tail = queue.tail = 1ULL << 40;
    *queue.doorbell = NPU_DOORBELL_WORK;
    expect_fault(&queue, NPU_FAULT_BAD_RING);
}

/* That is where the driver's own address space has all of device memory. */
TEST(a_job_cannot_use_the_drivers_addresses)
{
    struct client client = client_open(0, FENCED);
    struct queue queue = queue_create(&client, DRM_NPU_PRIORITY_NORMAL);

    queue_fill(&queue, 1ULL << 46, 1, PAGE);
    EXPECT(1ULL << 46, expect_fault(&queue, NPU_FAULT_UNMAPPED).address);
}

TEST_MODES(a_fault_stops_the_contexts_other_queues)
{
    struct client client = client_open(0, _i);
    struct queue innocent = queue_create(&client, DRM_NPU_PRIORITY_NORMAL);
    struct queue guilty = queue_create(&client, DRM_NPU_PRIORITY_NORMAL);

    queue_delay(&innocent, NPU_DELAY_MAX);
    queue_fill(&guilty, UNBOUND, 0, 8);
    EXPECT(_i == FENCED ? EIO : ECANCELED, queue_finish(&innocent));
    expect_fault(&guilty, NPU_FAULT_UNMAPPED);
}

/* Either version of the packet may run, or a mixture may fault; nothing else is touched. */
TEST_MODES(a_packet_changes_after_submission)
{
    struct client client = client_open(0, _i);
    struct buffer buffer = buffer_create(&client, HOST, 2 * PAGE);
    struct npu_packet_dma_fill good = fill_packet(buffer.address, 1, PAGE);
    struct npu_packet_dma_fill bad = fill_packet(UNBOUND, 1, PAGE);
    struct npu_packet_dma_fill batch[128];

    bad.header.size = NPU_PACKET_MAX_SIZE - 8;
    for (size_t i = 0; i < COUNT(batch); i++)
        batch[i] = good;
    for (int round = 0; round < 10; round++) {
        struct queue queue = queue_create(&client, DRM_NPU_PRIORITY_NORMAL);
        volatile struct npu_packet_dma_fill *packets = (volatile void *)queue.packets.words;

        OK(queue_push(&queue, batch, sizeof(batch)));
        for (size_t i = 0; i < 40 * COUNT(batch); i++)
            packets[i % COUNT(batch)] = i / COUNT(batch) % 2 ? good : bad;
        if (queue_finish(&queue))
            EXPECT(DRM_NPU_STATE_FAULTED, client.status->state);
        ck_assert(all_words_are(buffer.words + PAGE / 8, PAGE, 0));
        OK(NPU(client.fd, CONTEXT_RESET, context_reset, 0));
    }
    client_check_works(&client);
}

TEST_LOOP(an_injected_fault_strikes_after_n_packets, 4)
{
    bool hang = _i / 2;
    struct client client = client_open(0, _i % 2);
    struct queue queue = queue_create(&client, DRM_NPU_PRIORITY_NORMAL);
    struct buffer buffer = buffer_create(&client, HOST, PAGE);
    struct npu_packet_dma_fill fills[10];

    for (size_t i = 0; i < COUNT(fills); i++)
        fills[i] = fill_packet(buffer.address, i + 1, 8);
    OK(client_inject(&client, hang ? DRM_NPU_INJECT_ENGINE_HANG : DRM_NPU_INJECT_MEMORY_ERROR, 5,
                     0));
    OK(queue_push(&queue, fills, sizeof(fills)));
    expect_fault(&queue, hang ? NPU_FAULT_ENGINE_HANG : NPU_FAULT_MEMORY_ERROR);
    /* In fenced mode the driver's own CALL is one of the five. */
    EXPECT(client.mode == FENCED ? 4 : 5, buffer.words[0]);
}

TEST_MODES(slowness_is_injected_and_cleared)
{
    struct client client = client_open(0, _i);
    struct queue queue = queue_create(&client, DRM_NPU_PRIORITY_NORMAL);
    struct buffer buffer = buffer_create(&client, HOST, PAGE);
    int64_t start = now();

    OK(client_inject(&client, DRM_NPU_INJECT_SLOW, 0, 100000));
    queue_fill(&queue, buffer.address, 1, 8);
    queue_fill(&queue, buffer.address, 2, 8);
    OK(queue_finish(&queue));
    ck_assert_int_ge(now() - start, 200 * MS);
    EXPECT(2, buffer.words[0]);

    OK(client_inject(&client, DRM_NPU_INJECT_SLOW, 0, DRM_NPU_INJECT_MAX_SLOW_US));
    OK(client_inject(&client, DRM_NPU_INJECT_CLEAR, 0, 0));
    start = now();
    client_check_works(&client);
    ck_assert_int_lt(now() - start, 1000LL * DRM_NPU_INJECT_MAX_SLOW_US);
}

TEST(injection_beyond_the_context_needs_root)
{
    struct client client = client_open(0, DIRECT);
    int fd = client.fd;

    for (uint32_t kind = DRM_NPU_INJECT_FIRMWARE_CRASH; kind <= DRM_NPU_INJECT_DEVICE_GONE; kind++)
        EXPECT(EPERM, client_inject(&client, kind, 0, 0));
    EXPECT(EPERM, NPU(fd, INJECT, inject, DRM_NPU_INJECT_SLOW, .scope = DRM_NPU_SCOPE_DEVICE));
    EXPECT(EPERM, NPU(fd, INJECT, inject, DRM_NPU_INJECT_SLOW, .scope = DRM_NPU_SCOPE_CLIENT));
    EXPECT(EINVAL, NPU(fd, INJECT, inject, DRM_NPU_INJECT_SLOW, .scope = 3));
    EXPECT(EINVAL, NPU(fd, INJECT, inject, DRM_NPU_INJECT_SLOW, .client = 1));
    EXPECT(EINVAL, client_inject(&client, DRM_NPU_INJECT_DEVICE_GONE + 1, 0, 0));
    EXPECT(EINVAL, client_inject(&client, DRM_NPU_INJECT_ENGINE_HANG, 0, 1));
    EXPECT(EINVAL, client_inject(&client, DRM_NPU_INJECT_SLOW, 0, DRM_NPU_INJECT_MAX_SLOW_US + 1));
    client_check_works(&client);
}
