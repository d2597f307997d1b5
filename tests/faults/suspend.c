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

/* Calls a buffer that sets a word to 1 and waits until it is 2. Returns the word's address. */
static uint64_t call_and_block(struct queue *queue)
{
    struct buffer buffer = buffer_create(queue->client, HOST, 2 * PAGE);
    struct npu_packet_word poll = {HEADER(NPU_PACKET_POLL, poll), buffer.address + PAGE, .value = 2,
                                   .width = 8};
    struct npu_packet_dma_fill begun = fill_packet(buffer.address + PAGE, 1, 8);
    struct npu_packet_call call = {HEADER(NPU_PACKET_CALL, call), buffer.address,
                                   .size = sizeof(begun) + sizeof(poll)};

    memcpy((void *)buffer.words, &begun, sizeof(begun));
    memcpy((char *)buffer.words + sizeof(begun), &poll, sizeof(poll));
    OK(queue_push(queue, &call, sizeof(call)));
    EVENTUALLY(buffer.words[PAGE / 8] == 1);
    return buffer.address + PAGE;
}

TEST_FULL(a_called_buffer_may_wait_for_another_queue, 1, 120)
{
    struct client client = client_open(0, DIRECT);
    struct queue blocked = queue_create(&client, DRM_NPU_PRIORITY_NORMAL);
    struct queue helper = queue_create(&client, DRM_NPU_PRIORITY_NORMAL);
    uint64_t word = call_and_block(&blocked);

    queue_delay(&helper, 1000 * MS);
    queue_fill(&helper, word, 2, 8);
    suspend();
    OK(queue_finish(&blocked));
    EXPECT(DRM_NPU_STATE_OK, client.status->state);
}

TEST_FULL(a_packet_that_does_not_end_costs_only_its_context, 1, 120)
{
    struct client bystander = client_open(0, DIRECT);
    struct client guilty[] = {client_open(0, FENCED), client_open(0, DIRECT)};
    struct queue waiting = queue_create(&bystander, DRM_NPU_PRIORITY_NORMAL);
    struct queue signalling = queue_create(&bystander, DRM_NPU_PRIORITY_NORMAL);
    struct buffer semaphore = buffer_create(&bystander, HOST, PAGE);
    uint32_t resets = device_usage(bystander.fd).resets;
    struct queue queues[COUNT(guilty)];

    for (uint32_t mode = FENCED; mode <= DIRECT; mode++)
        queues[mode] = queue_create(&guilty[mode], DRM_NPU_PRIORITY_NORMAL);
    queue_semaphore(&waiting, NPU_PACKET_WAIT, semaphore.address, 1);
    queue_delay(&queues[FENCED], NPU_DELAY_MAX);
    call_and_block(&queues[DIRECT]);
    /* The job has had a later one's time to begin. */
    client_check_works(&guilty[FENCED]);
    suspend();

    for (uint32_t mode = FENCED; mode <= DIRECT; mode++) {
        EXPECT(ECANCELED, queue_finish(&queues[mode]));
        EXPECT(DRM_NPU_STATE_DEVICE_RESET, guilty[mode].status->state);
        EXPECT(DRM_NPU_CAUSE_SUSPEND, client_info(&guilty[mode]).cause);
        OK(NPU(guilty[mode].fd, CONTEXT_RESET, context_reset, 0));
        client_check_works(&guilty[mode]);
    }
    queue_semaphore(&signalling, NPU_PACKET_SIGNAL, semaphore.address, 1);
    OK(queue_finish(&waiting));
    EXPECT(resets, device_usage(bystander.fd).resets);
}

TEST_FULL(jobs_that_were_starved_or_held_up_survive, 1, 120)
{
    struct client bystander = client_open(0, FENCED);
    struct client guilty = client_open(0, FENCED);
    struct queue starved = queue_create(&bystander, DRM_NPU_PRIORITY_LOW);
    struct queue held = queue_with_timeout(&bystander, 0, "6000");
    struct queue hog = queue_create(&guilty, DRM_NPU_PRIORITY_NORMAL);
    struct buffer scratch = buffer_create(&guilty, DEVICE, 16 * MIB);
    struct buffer result = buffer_create(&bystander, DEVICE, 4 * MIB);

    queue_keep_busy(&hog, &scratch);
    queue_fill(&starved, result.address, 7, result.size);
    /* The first ends during the long pause, which holds the second up for more than 6 s. */
    queue_delay(&held, 3500 * MS);
    queue_delay(&held, 1000 * MS);
    suspend();

    EXPECT(ECANCELED, queue_finish(&hog));
    OK(queue_finish(&held));
    OK(queue_finish(&starved));
    ck_assert(all_words_are(result.words, result.size, 7));
    EXPECT(DRM_NPU_STATE_OK, bystander.status->state);
}
