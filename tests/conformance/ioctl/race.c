// SPDX-License-Identifier: MIT
/* Teardown that races with use. */
#include "client.h"

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

static void expect_all_returned(int fd, const struct drm_npu_usage *before)
{
    EVENTUALLY(device_usage(fd).memory_free == before->memory_free);
    EXPECT(before->contexts, device_usage(fd).contexts);
    EXPECT(before->queues, device_usage(fd).queues);
    EXPECT(before->resets, device_usage(fd).resets);
}

struct victim {
    uint32_t mode;
    bool busy;
};

static void work_until_killed(void *argument)
{
    volatile struct victim *victim = argument;
    struct client client = client_open(0, victim->mode);
    struct queue busy = queue_create(&client, DRM_NPU_PRIORITY_NORMAL);
    struct queue blocked = queue_create(&client, DRM_NPU_PRIORITY_NORMAL);
    struct buffer buffer = buffer_create(&client, DEVICE, 8 * MIB);

    for (int i = 0; i < 200; i++)
        queue_delay(&blocked, NPU_DELAY_MAX);
    queue_keep_busy(&busy, &buffer);
    victim->busy = true;
    queue_finish(&busy);
}

TEST_MODES(a_process_is_killed_with_work_in_flight)
{
    struct client survivor = client_open(0, _i);
    struct drm_npu_usage before = device_usage(survivor.fd);
    volatile struct victim *victim =
        mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

    for (int round = 0; round < 3; round++) {
        *victim = (struct victim){.mode = _i};
        pid_t child = child_start(work_until_killed, (void *)victim);

        EVENTUALLY(victim->busy);
        child_kill(child);
        expect_all_returned(survivor.fd, &before);

        /* This is the memory that the victim's work was filling. */
        struct buffer reused = buffer_create(&survivor, DEVICE, 8 * MIB);

        client_check_works(&survivor);
        ck_assert(all_words_are(reused.words, reused.size, 0));
        buffer_destroy(&survivor, &reused);
    }
}

enum {
    FREE,
    UNBIND,
    REBIND,
    DESTROY_QUEUE,
    SUBMIT,
    CLOSE,
    ROLES
};

struct race {
    struct client client;
    struct queue queue;
    struct buffer buffer;
    pthread_barrier_t start;
    int next_role;
    int results[ROLES];
};

static void *run_role(void *argument)
{
    struct race *race = argument;
    int role = __atomic_fetch_add(&race->next_role, 1, __ATOMIC_RELAXED);
    const struct buffer *buffer = &race->buffer;
    int *result = &race->results[role];
    int fd = race->client.fd;

    pthread_barrier_wait(&race->start);
    if (role == FREE)
        *result = handle_close(fd, buffer->handle);
    else if (role == UNBIND)
        *result = client_unbind(&race->client, buffer->address, buffer->size);
    else if (role == REBIND)
        *result = client_bind(&race->client, buffer->handle, UNBOUND, buffer->size, 0);
    else if (role == DESTROY_QUEUE)
        *result = NPU(fd, QUEUE_DESTROY, queue_destroy, .id = race->queue.id);
    else if (role == SUBMIT)
        *result = NPU(fd, SUBMIT, submit, .queue = race->queue.id);
    else
        *result = close(fd) ? errno : 0;
    return NULL;
}

TEST_FULL(free_unbind_and_close_race, 2, 180)
{
    int watcher = device_open(0);
    struct drm_npu_usage before = device_usage(watcher);

    for (int round = 0; round < 24; round++) {
        struct race race = {.client = client_open(0, _i)};
        pthread_t threads[ROLES];

        race.queue = queue_create(&race.client, DRM_NPU_PRIORITY_NORMAL);
        race.buffer = buffer_create(&race.client, round % 2, 2 * MIB);
        queue_keep_busy(&race.queue, &race.buffer);

        /* With no mapping left, the last ioctl to return is what closes the file. */
        OK(munmap((void *)race.buffer.words, race.buffer.size));
        OK(munmap((void *)race.queue.packets.words, race.queue.packets.size));
        OK(munmap((void *)race.client.status, PAGE));
        if (race.queue.doorbell)
            OK(munmap((void *)race.queue.doorbell, PAGE));

        OK(pthread_barrier_init(&race.start, NULL, ROLES));
        for (int i = 0; i < ROLES; i++)
            OK(pthread_create(&threads[i], NULL, run_role, &race));
        for (int i = 0; i < ROLES; i++)
            OK(pthread_join(threads[i], NULL));
        for (int i = 0; i < ROLES; i++) {
            int result = race.results[i];

            ck_assert_msg(!result || result == EBADF || result == ENOENT ||
                              (i == SUBMIT && (result == ECANCELED || result == EOPNOTSUPP)),
                          "role %d: error %d", i, result);
        }
        expect_all_returned(watcher, &before);
    }
}
