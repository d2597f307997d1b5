// SPDX-License-Identifier: MIT
/* Fenced submission. */
#include "client.h"

#include <linux/sync_file.h>
#include <sys/mman.h>
#include <unistd.h>
#include <xf86drm.h>

static int submit(const struct queue *queue, uint64_t address, uint32_t size,
                  const struct drm_npu_sync *syncs, uint32_t count)
{
    return NPU(queue->client->fd, SUBMIT, submit, .queue = queue->id, .address = address,
               .size = size, .syncs = (uintptr_t)syncs, .sync_count = count,
               .sync_stride = sizeof(*syncs));
}

static int wait_point(int fd, uint32_t syncobj, uint64_t point, int64_t timeout)
{
    return -drmSyncobjTimelineWait(fd, &syncobj, &point, 1, now() + timeout, 0, NULL);
}

TEST(bad_arguments)
{
    struct client client = client_open(0, FENCED);
    struct queue queue = queue_create(&client, DRM_NPU_PRIORITY_NORMAL);
    struct {
        struct drm_npu_sync sync;
        uint64_t future;
    } element = {{.handle = queue.syncobj, .flags = DRM_NPU_SYNC_SIGNAL}, 1};
    const struct drm_npu_submit good = {.queue = queue.id,
                                        .syncs = (uintptr_t)&element,
                                        .sync_count = 1,
                                        .sync_stride = sizeof(element.sync)};
    struct drm_npu_submit args;

#define ANSWERS(error, change)                                                                     \
    args = good;                                                                                   \
    args.change;                                                                                   \
    EXPECT(error, call(client.fd, DRM_IOCTL_NPU_SUBMIT, &args))

    ANSWERS(ENOENT, queue = 0);
    ANSWERS(ENOENT, queue = queue.id + 1);
    ANSWERS(EINVAL, flags = 2);
    ANSWERS(EINVAL, pad = 1);
    ANSWERS(EINVAL, address = UNBOUND);
    ANSWERS(EINVAL, size = 8);
    ANSWERS(EINVAL, sync_count = DRM_NPU_MAX_SYNCS + 1);
    ANSWERS(EINVAL, sync_count = UINT32_MAX);
    ANSWERS(EINVAL, sync_stride = 0);
    ANSWERS(EINVAL, sync_stride = UINT32_MAX);
    ANSWERS(EINVAL, sync_stride = sizeof(element));
    ANSWERS(EFAULT, syncs = 8);
    EXPECT(EINVAL, submit(&queue, UNBOUND + 4, 8, NULL, 0));
    EXPECT(EINVAL, submit(&queue, UNBOUND, 12, NULL, 0));
    EXPECT(EINVAL, submit(&queue, -8, 16, NULL, 0));
    EXPECT(ENOENT, submit(&queue, 0, 0, &(struct drm_npu_sync){.handle = 99}, 1));
    EXPECT(ENOENT, submit(&queue, 0, 0, &(struct drm_npu_sync){99, DRM_NPU_SYNC_SIGNAL, 0}, 1));
    EXPECT(EINVAL, submit(&queue, 0, 0, &(struct drm_npu_sync){queue.syncobj, 2, 0}, 1));
    /* None of those has left a fence to wait for. */
    EXPECT(EINVAL, submit(&queue, 0, 0, &(struct drm_npu_sync){.handle = queue.syncobj}, 1));

    element.future = 0;
    ANSWERS(0, sync_stride = sizeof(element));
    OK(queue_finish(&queue));
}

TEST(a_direct_context_yields_no_fence)
{
    struct client client = client_open(0, DIRECT);
    struct queue queue = queue_create(&client, DRM_NPU_PRIORITY_NORMAL);

    EXPECT(EOPNOTSUPP, submit(&queue, 0, 0, NULL, 0));
}

TEST(waits_on_memory_are_refused)
{
    struct client client = client_open(0, FENCED);
    struct queue queue = queue_create(&client, DRM_NPU_PRIORITY_NORMAL);

    queue_semaphore(&queue, NPU_PACKET_WAIT, buffer_create(&client, HOST, PAGE).address, 1);
    EXPECT(EIO, queue_finish(&queue));
    EXPECT(NPU_FAULT_FORBIDDEN, client_info(&client).reason);
}

TEST(timeline_points_have_64_bits)
{
    struct client client = client_open(0, FENCED);
    struct queue slow = queue_create(&client, DRM_NPU_PRIORITY_NORMAL);
    struct queue follower = queue_create(&client, DRM_NPU_PRIORITY_NORMAL);
    uint32_t timeline = syncobj_create(client.fd);
    uint32_t done = syncobj_create(client.fd);
    uint64_t high = (1ULL << 32) + 1;

    OK(submit(&slow, 0, 0, &(struct drm_npu_sync){timeline, DRM_NPU_SYNC_SIGNAL, 1}, 1));
    queue_delay(&slow, NPU_DELAY_MAX);
    OK(submit(&slow, 0, 0, &(struct drm_npu_sync){timeline, DRM_NPU_SYNC_SIGNAL, high}, 1));
    OK(submit(&follower, 0, 0,
              (struct drm_npu_sync[]){{timeline, 0, high}, {done, DRM_NPU_SYNC_SIGNAL, 7}}, 2));

    OK(wait_point(client.fd, timeline, 1, PATIENCE));
    EXPECT(ETIME, wait_point(client.fd, done, 7, 100 * MS));
    queue_destroy(&slow);
    OK(wait_point(client.fd, done, 7, PATIENCE));
}

TEST(a_sync_file_orders_work_across_devices)
{
    struct client producer = client_open(0, FENCED);
    struct client consumer = client_open(1, FENCED);
    struct queue first = queue_create(&producer, DRM_NPU_PRIORITY_NORMAL);
    struct queue second = queue_create(&consumer, DRM_NPU_PRIORITY_NORMAL);
    struct buffer data = buffer_create(&producer, DEVICE, PAGE);
    struct buffer imported = buffer_import(&consumer, handle_export(producer.fd, data.handle));
    struct buffer result = buffer_create(&consumer, HOST, PAGE);
    struct drm_npu_sync wait = {.handle = syncobj_create(consumer.fd)};

    queue_delay(&first, 200 * MS);
    queue_fill(&first, data.address, 7, PAGE);
    OK(drmSyncobjImportSyncFile(consumer.fd, wait.handle,
                                syncobj_to_sync_file(producer.fd, first.syncobj)));
    OK(submit(&second, 0, 0, &wait, 1));
    queue_copy(&second, result.address, imported.address, PAGE);
    OK(queue_finish(&second));
    ck_assert(all_words_are(result.words, PAGE, 7));
}

TEST(a_chain_runs_engine_packets)
{
    struct client client = client_open(0, FENCED);
    struct queue queue = queue_create(&client, DRM_NPU_PRIORITY_NORMAL);
    struct buffer buffer = buffer_create(&client, HOST, PAGE);
    struct npu_packet_dma_fill *fills = (void *)queue.packets.words;

    for (uint64_t i = 0; i < 64; i++)
        fills[i] = fill_packet(buffer.address + 64 * i, 3, 64);
    OK(NPU(client.fd, SUBMIT, submit, queue.id, DRM_NPU_SUBMIT_CHAIN, queue.packets.address,
           .size = 64 * sizeof(*fills)));
    OK(submit(&queue, 0, 0, &(struct drm_npu_sync){queue.syncobj, DRM_NPU_SYNC_SIGNAL, 0}, 1));
    OK(queue_finish(&queue));
    ck_assert(all_words_are(buffer.words, PAGE, 3));
}

static void submit_until_stopped(void *argument)
{
    struct queue *queue = argument;
    int error;

    while (!(error = submit(queue, 0, 0, NULL, 0)))
        queue->packets.words[PAGE / 8]++;
    EXPECT(ECANCELED, error);
}

TEST_FULL(a_full_queue_makes_the_submitter_sleep, 1, 120)
{
    struct client client = client_open(0, FENCED);
    struct queue queue = queue_create(&client, DRM_NPU_PRIORITY_NORMAL);
    volatile uint64_t *submitted = &queue.packets.words[PAGE / 8];

    queue_delay(&queue, NPU_DELAY_MAX);
    pid_t child = child_start(submit_until_stopped, &queue);

    EVENTUALLY(*submitted >= DRM_NPU_MAX_PENDING_JOBS - 1);
    nap(100 * MS);
    EXPECT(DRM_NPU_MAX_PENDING_JOBS - 1, *submitted);
    OK(NPU(client.fd, QUEUE_DESTROY, queue_destroy, .id = queue.id));
    child_join(child);
}

TEST(fences_outlive_their_file)
{
    struct client blocker = client_open(1, FENCED);
    struct client client = client_open(0, FENCED);
    struct queue blocking = queue_create(&blocker, DRM_NPU_PRIORITY_NORMAL);
    struct queue queue = queue_create(&client, DRM_NPU_PRIORITY_NORMAL);
    struct drm_npu_sync syncs[] = {{.handle = syncobj_create(client.fd)},
                                   {.handle = queue.syncobj, .flags = DRM_NPU_SYNC_SIGNAL}};
    struct sync_fence_info fence;

    queue_delay(&queue, NPU_DELAY_MAX);
    int running = syncobj_to_sync_file(client.fd, queue.syncobj);

    queue_delay(&blocking, NPU_DELAY_MAX);
    OK(drmSyncobjImportSyncFile(client.fd, syncs[0].handle,
                                syncobj_to_sync_file(blocker.fd, blocking.syncobj)));
    OK(submit(&queue, 0, 0, syncs, 2));
    int waiting = syncobj_to_sync_file(client.fd, queue.syncobj);

    OK(munmap((void *)queue.packets.words, queue.packets.size));
    client_close(&client);
    EXPECT(ECANCELED, sync_file_result(running));
    queue_destroy(&blocking);
    EXPECT(ECANCELED, sync_file_result(waiting));

    /* Naming a fence looks at its scheduler, which has long been shut down. */
    nap(100 * MS);
    OK(call(running, SYNC_IOC_FILE_INFO,
            &(struct sync_file_info){.num_fences = 1, .sync_fence_info = (uintptr_t)&fence}));
    EXPECT(-ECANCELED, fence.status);
}
