// SPDX-License-Identifier: MIT
/* Queues in both modes, doorbells, and waiting on semaphores. */
#include "client.h"

#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <unistd.h>

#include "npu_regs.h"

TEST_MODES(work_runs_in_order_round_the_ring)
{
    struct client client = client_open(0, _i);
    struct queue queue = queue_create(&client, DRM_NPU_PRIORITY_NORMAL);
    struct buffer buffer = buffer_create(&client, HOST, 2 * PAGE);

    buffer.words[0] = 42;
    for (uint64_t i = 1; i < buffer.size / 8; i++)
        queue_copy(&queue, buffer.address + 8 * i, buffer.address + 8 * (i - 1), 8);
    OK(queue_finish(&queue));
    ck_assert(all_words_are(buffer.words, buffer.size, 42));
}

TEST_MODES(bad_arguments)
{
    struct client client = client_open(0, _i);
    struct drm_npu_queue_create good = {0};
    struct drm_npu_queue_create create;

    if (_i == DIRECT)
        good = (struct drm_npu_queue_create){.ring = UNBOUND, .ring_size = PAGE, .control = PAGE};

#define REFUSED(change)                                                                            \
    create = good;                                                                                 \
    create.change;                                                                                 \
    EXPECT(EINVAL, call(client.fd, DRM_IOCTL_NPU_QUEUE_CREATE, &create))

    REFUSED(priority = 3);
    REFUSED(flags = 1);
    REFUSED(pad = 1);
    REFUSED(ring = UNBOUND + 8);
    REFUSED(ring = -PAGE);
    REFUSED(ring_size = 3 * PAGE);
    REFUSED(ring_size = PAGE / 2);
    REFUSED(ring_size = 1ULL << 32);
    REFUSED(control = PAGE + 64);
    REFUSED(control = 1ULL << 48);
    EXPECT(ENOENT, NPU(client.fd, QUEUE_DESTROY, queue_destroy, .id = 0));
    EXPECT(ENOENT, NPU(client.fd, QUEUE_DESTROY, queue_destroy, .id = 1));
    EXPECT(EINVAL, NPU(client.fd, QUEUE_DESTROY, queue_destroy, .id = 1, .pad = 1));
    EXPECT(0, device_usage(client.fd).file_queues);
}

TEST(only_fenced_high_priority_needs_privilege)
{
    struct client fenced = client_open(0, FENCED);
    struct client direct = client_open(0, DIRECT);

    EXPECT(EACCES, NPU(fenced.fd, QUEUE_CREATE, queue_create, .priority = DRM_NPU_PRIORITY_HIGH));
    queue_create(&fenced, DRM_NPU_PRIORITY_LOW);
    queue_create(&direct, DRM_NPU_PRIORITY_HIGH);
}

TEST_FULL(a_file_gets_its_limit_of_queues_and_no_more, 2, 240)
{
    struct client client = client_open(0, _i);
    struct buffer memory = buffer_create(&client, HOST, 2 * PAGE);
    uint32_t limit = device_info(client.fd).max_queues;
    struct drm_npu_queue_create create = {0};
    uint32_t count = 0;
    int error;

    if (_i == DIRECT)
        create = (struct drm_npu_queue_create){
            .ring = memory.address, .ring_size = PAGE, .control = memory.address + PAGE};
    while (!(error = call(client.fd, DRM_IOCTL_NPU_QUEUE_CREATE, &create)))
        count++;
    EXPECT(EDQUOT, error);
    EXPECT(limit, count);
    OK(NPU(client.fd, QUEUE_DESTROY, queue_destroy, .id = 1));
    client_check_works(&client);
}

TEST_MODES(destroying_a_queue_aborts_only_its_work)
{
    struct client client = client_open(0, _i);
    struct queue busy = queue_create(&client, DRM_NPU_PRIORITY_NORMAL);
    struct buffer buffer = buffer_create(&client, HOST, 4 * MIB);

    queue_keep_busy(&busy, &buffer);
    OK(NPU(client.fd, QUEUE_DESTROY, queue_destroy, .id = busy.id));
    pattern_write(buffer.words, buffer.size, 1);
    if (_i == FENCED)
        EXPECT(ECANCELED, queue_finish(&busy));
    EXPECT(ENOENT, NPU(client.fd, QUEUE_DESTROY, queue_destroy, .id = busy.id));
    client_check_works(&client);
    pattern_check(buffer.words, buffer.size, 1);
    EXPECT(DRM_NPU_STATE_OK, client.status->state);
}

static void expect_unmapped(void *address)
{
    EXPECT(-1, msync(address, PAGE, MS_ASYNC));
    EXPECT(ENOMEM, errno);
}

TEST(a_doorbell_is_one_page_for_one_process)
{
    struct client client = client_open(0, DIRECT);
    struct queue queue = queue_create(&client, DRM_NPU_PRIORITY_NORMAL);
    off_t offset = (off_t)queue.doorbell_offset;

    ck_assert(mmap(NULL, 2 * PAGE, PROT_WRITE, MAP_SHARED, client.fd, offset) == MAP_FAILED);
    ck_assert(mmap(NULL, PAGE, PROT_WRITE, MAP_PRIVATE, client.fd, offset) == MAP_FAILED);
    ck_assert(mmap(NULL, PAGE, PROT_WRITE, MAP_SHARED, device_open(0), offset) == MAP_FAILED);
    EXPECT(-1, madvise((void *)queue.doorbell, PAGE, MADV_DOFORK));
    child_join(child_start(expect_unmapped, (void *)queue.doorbell));
}

TEST(a_destroyed_queues_doorbell_rings_nothing)
{
    struct client client = client_open(0, DIRECT);
    struct queue old = queue_create(&client, DRM_NPU_PRIORITY_NORMAL);
    struct buffer buffer = buffer_create(&client, HOST, PAGE);

    *old.doorbell = NPU_DOORBELL_WORK;
    OK(NPU(client.fd, QUEUE_DESTROY, queue_destroy, .id = old.id));

    /* The next queue takes the same hardware queue, and is given the old page to ring. */
    struct queue next = queue_create(&client, DRM_NPU_PRIORITY_NORMAL);
    volatile uint32_t *own = next.doorbell;

    nap(100 * MS);
    next.doorbell = old.doorbell;
    queue_fill(&next, buffer.address, 1, 8);
    nap(100 * MS);
    EXPECT(0, buffer.words[0]);
    *own = NPU_DOORBELL_WORK;
    OK(queue_finish(&next));
    EXPECT(1, buffer.words[0]);
}

TEST_MODES(bad_waits)
{
    struct client client = client_open(0, _i);
    uint64_t address = buffer_create(&client, HOST, PAGE).address;
    int fd = client.fd;

    EXPECT(EINVAL, NPU(fd, WAIT, wait, .address = address + 8));
    EXPECT(EINVAL, NPU(fd, WAIT, wait, .address = -32));
    EXPECT(EINVAL, NPU(fd, WAIT, wait, .address = address, .flags = 1));
    EXPECT(EINVAL, NPU(fd, WAIT, wait, .address = address, .deadline_ns = -1));
    EXPECT(EFAULT, NPU(fd, WAIT, wait, .address = address + PAGE));
    EXPECT(EINVAL, NPU(fd, WAKE, wake, .flags = 0));
    EXPECT(EINVAL, NPU(fd, WAKE, wake, .flags = 4));
    EXPECT(EINVAL, NPU(fd, WAKE, wake, .flags = DRM_NPU_WAKE_HOST, .pad = 1));
}

static void on_alarm(int number)
{
    (void)number;
}

TEST_LOOP(a_wait_ends_by_value_epoch_deadline_or_signal, 2)
{
    struct client client = client_open(0, DIRECT);
    struct buffer buffer = buffer_create(&client, _i, 2 * PAGE);
    uint64_t address = buffer.address + PAGE + 64;
    int64_t deadline = now() + 30 * MS;

    buffer.words[(PAGE + 64) / 8] = 1ULL << 40;
    OK(NPU(client.fd, WAIT, wait, .address = address, .value = 1ULL << 40));
    OK(NPU(client.fd, WAIT, wait, .address = address, .value = UINT64_MAX, .epoch = 1));
    EXPECT(ETIME, NPU(client.fd, WAIT, wait, .address = address, .value = (1ULL << 40) + 1));
    EXPECT(ETIME, NPU(client.fd, WAIT, wait, address, UINT64_MAX, .deadline_ns = deadline));
    ck_assert_int_ge(now(), deadline);

    struct timeval period = {.tv_usec = 20000};

    OK(sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_alarm}, NULL));
    OK(setitimer(ITIMER_REAL, &(struct itimerval){period, period}, NULL));
    int error = NPU(client.fd, WAIT, wait, address, UINT64_MAX, .deadline_ns = INT64_MAX);

    OK(setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL));
    EXPECT(EINTR, error);
}

/* Each wait that missed its interrupt would take a heartbeat, 250 ms, and together far longer. */
#define ROUNDS       100
#define ROUNDS_LIMIT (ROUNDS * 150 * MS * slowness())

TEST_LOOP(a_peers_signal_wakes_a_waiter, 2)
{
    struct client waiter = client_open(0, DIRECT);
    struct client peer = client_open(1, DIRECT);
    struct buffer semaphore = buffer_create(&waiter, _i, PAGE);
    struct buffer imported = buffer_import(&peer, handle_export(waiter.fd, semaphore.handle));
    struct queue queue = queue_create(&peer, DRM_NPU_PRIORITY_NORMAL);
    int64_t start = now();

    for (uint64_t i = 1; i <= ROUNDS; i++) {
        queue_delay(&queue, MS);
        queue_semaphore(&queue, NPU_PACKET_SIGNAL, imported.address, i);
        OK(semaphore_wait(i % 2 ? &waiter : &peer, semaphore.words,
                          i % 2 ? semaphore.address : imported.address, i, PATIENCE));
    }
    ck_assert_int_lt(now() - start, ROUNDS_LIMIT);
}

struct sleeper {
    struct client client;
    struct buffer semaphore;
    int result;
};

static void *sleep_until_one(void *argument)
{
    struct sleeper *sleeper = argument;

    sleeper->result = semaphore_wait(&sleeper->client, sleeper->semaphore.words,
                                     sleeper->semaphore.address, 1, PATIENCE);
    return NULL;
}

TEST(the_cpu_wakes_threads_and_devices)
{
    struct sleeper sleeper = {.client = client_open(0, DIRECT)};
    struct queue queue = queue_create(&sleeper.client, DRM_NPU_PRIORITY_NORMAL);
    pthread_t thread;

    sleeper.semaphore = buffer_create(&sleeper.client, HOST, PAGE);
    volatile struct npu_semaphore *semaphore = (volatile void *)sleeper.semaphore.words;

    queue_semaphore(&queue, NPU_PACKET_WAIT, sleeper.semaphore.address, 1);
    OK(pthread_create(&thread, NULL, sleep_until_one, &sleeper));
    EVENTUALLY((semaphore->sleepers & NPU_SLEEPER_BITS) == NPU_SLEEPER_BITS);
    nap(20 * MS);
    semaphore->value = 1;
    semaphore->sleepers = 0;
    semaphore->epoch++;
    OK(NPU(device_open(1), WAKE, wake, .flags = DRM_NPU_WAKE_HOST | DRM_NPU_WAKE_DEVICE));
    OK(pthread_join(thread, NULL));
    OK(sleeper.result);
    OK(queue_finish(&queue));
}

TEST(a_context_reset_wakes_its_waiters)
{
    struct sleeper sleeper = {.client = client_open(0, DIRECT)};
    pthread_t thread;

    sleeper.semaphore = buffer_create(&sleeper.client, HOST, PAGE);
    OK(pthread_create(&thread, NULL, sleep_until_one, &sleeper));
    do {
        nap(20 * MS);
        OK(NPU(sleeper.client.fd, CONTEXT_RESET, context_reset, 0));
    } while (pthread_tryjoin_np(thread, NULL));
    EXPECT(ECANCELED, sleeper.result);
}
