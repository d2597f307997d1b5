// SPDX-License-Identifier: MIT
/* Suspend to RAM. It needs a guest whose root is in memory, so it is a program of its own. */
#include "admin.h"

#include <string.h>

#define LINKS 24

static void suspend(void)
{
    uint64_t before = read_number("/sys/power/suspend_stats/success");

    OK(write_text("/sys/power/mem_sleep", "deep"));
    OK(write_text("/sys/power/state", "mem"));
    EXPECT(before + 1, read_number("/sys/power/suspend_stats/success"));
}

/* Copies a block along a buffer, slowly enough to be caught half way. */
struct relay {
    struct client client;
    struct queue queue;
    struct buffer buffer;
};

static void relay_start(struct relay *relay, uint32_t mode)
{
    relay->client = client_open(0, mode);
    relay->queue = queue_create(&relay->client, DRM_NPU_PRIORITY_NORMAL);
    relay->buffer = buffer_create(&relay->client, DEVICE, (LINKS + 1) * PAGE);
    pattern_write(relay->buffer.words, PAGE, mode);
    for (uint64_t i = 0; i < LINKS; i++) {
        uint64_t from = relay->buffer.address + i * PAGE;

        /* Each step destroys its source, so one that ran twice would show. */
        queue_copy(&relay->queue, from + PAGE, from, PAGE);
        queue_fill(&relay->queue, from, 0, PAGE);
        queue_delay(&relay->queue, 100 * MS);
    }
}

TEST_FULL(memory_and_work_in_flight_survive, 1, 180)
{
    struct client peer = client_open(1, DIRECT);
    struct queue waiting = queue_create(&peer, DRM_NPU_PRIORITY_NORMAL);
    struct relay relays[2];

    for (uint32_t mode = FENCED; mode <= DIRECT; mode++)
        relay_start(&relays[mode], mode);
    struct relay *direct = &relays[DIRECT];
    struct buffer semaphore = buffer_create(&direct->client, DEVICE, PAGE);
    struct buffer imported =
        buffer_import(&peer, handle_export(direct->client.fd, semaphore.handle));

    queue_semaphore(&waiting, NPU_PACKET_WAIT, imported.address, 1);
    suspend();
    suspend();
    queue_semaphore(&direct->queue, NPU_PACKET_SIGNAL, semaphore.address, 1);

    for (uint32_t mode = FENCED; mode <= DIRECT; mode++) {
        OK(queue_finish(&relays[mode].queue));
        ck_assert(all_words_are(relays[mode].buffer.words, LINKS * PAGE, 0));
        pattern_check(relays[mode].buffer.words + LINKS * PAGE / 8, PAGE, mode);
        client_check_works(&relays[mode].client);
    }
    OK(queue_finish(&waiting));
    EXPECT(0, device_usage(peer.fd).resets + device_usage(direct->client.fd).resets);
}

TEST_FULL(a_spoilt_control_block_costs_only_its_context, 1, 120)
{
    struct client guilty = client_open(0, DIRECT);
    struct client bystander = client_open(0, DIRECT);
    struct queue queue = queue_create(&guilty, DRM_NPU_PRIORITY_NORMAL);
    uint32_t resets = device_usage(bystander.fd).resets;

    queue.control->head.value = 4;
    suspend();
    client_check_works(&bystander);
    EXPECT(DRM_NPU_STATE_FAULTED, client_info(&guilty).state);
    EXPECT(NPU_FAULT_BAD_RING, client_info(&guilty).reason);
    EXPECT(resets, device_usage(bystander.fd).resets);
}

TEST_FULL(it_disarms_a_contexts_faults, 1, 120)
{
    struct client client = client_open(0, FENCED);

    OK(client_inject(&client, DRM_NPU_INJECT_MEMORY_ERROR, 0, 0));
    suspend();
    client_check_works(&client);
    EVENTUALLY(device_is_asleep(0));
}

TEST_FULL(from_runtime_suspend, 1, 120)
{
    struct client client = client_open(0, FENCED);
    struct buffer buffer = buffer_create(&client, DEVICE, MIB);

    pattern_write(buffer.words, MIB, 1);
    EVENTUALLY(device_is_asleep(0));
    suspend();
    pattern_check(buffer.words, MIB, 1);
    client_check_works(&client);
}

TEST_FULL(a_called_buffer_that_does_not_end_prevents_it, 1, 120)
{
    struct client client = client_open(1, DIRECT);
    struct client other = client_open(0, FENCED);
    struct queue queue = queue_create(&client, DRM_NPU_PRIORITY_NORMAL);
    struct buffer buffer = buffer_create(&client, HOST, 2 * PAGE);
    struct npu_packet_word poll = {HEADER(NPU_PACKET_POLL, poll), buffer.address + PAGE, .value = 2,
                                   .width = 8};
    struct npu_packet_dma_fill begun = fill_packet(buffer.address + PAGE, 1, 8);
    struct npu_packet_call call = {HEADER(NPU_PACKET_CALL, call), buffer.address,
                                   .size = sizeof(begun) + sizeof(poll)};

    memcpy((void *)buffer.words, &begun, sizeof(begun));
    memcpy((char *)buffer.words + sizeof(begun), &poll, sizeof(poll));
    OK(queue_push(&queue, &call, sizeof(call)));
    EVENTUALLY(buffer.words[PAGE / 8] == 1);
    EXPECT(EBUSY, write_text("/sys/power/state", "mem"));
    buffer.words[PAGE / 8] = 2;
    OK(queue_finish(&queue));
    client_check_works(&other);
}
