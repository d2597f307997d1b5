// SPDX-License-Identifier: MIT
/* Runtime power management. */
#include "admin.h"

#include <float.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static void set_autosuspend(const char *milliseconds)
{
    OK(write_text(sysfs(0, "power/autosuspend_delay_ms"), milliseconds));
}

TEST(a_fenced_context_sleeps_between_jobs_and_forgets_nothing)
{
    struct client client = client_open(0, FENCED);
    struct queue queue = queue_create(&client, DRM_NPU_PRIORITY_NORMAL);
    struct buffer device = buffer_create(&client, DEVICE, MIB);
    struct buffer host = buffer_create(&client, HOST, MIB);
    struct npu_packet_report status = {HEADER(NPU_PACKET_STATUS, status), .address = host.address};
    struct npu_packet_dma_strided overflow = {
        .header = {.type = NPU_PACKET_DMA_STRIDED, .size = NPU_DMA_STRIDED_SIZE(0)},
        .to = device.address,
        .from = host.address,
        .to_type = NPU_HW_F32,
        .from_type = NPU_HW_F64,
    };

    *(volatile double *)host.words = DBL_MAX;
    OK(queue_push(&queue, &overflow, overflow.header.size));
    queue_fill(&queue, device.address, 7, MIB);
    OK(queue_finish(&queue));
    uint64_t dma_ns = fdinfo_value(client.fd, "drm-engine-dma");

    set_autosuspend("0");
    EVENTUALLY(device_is_asleep(0));
    ck_assert_str_eq(read_text(sysfs(0, "state")), "asleep");

    /* None of this needs the firmware. */
    ck_assert(all_words_are(device.words, MIB, 7));
    OK(client_bind(&client, device.handle, UNBOUND, MIB, 0));
    EXPECT(dma_ns, fdinfo_value(client.fd, "drm-engine-dma"));
    ck_assert(device_is_asleep(0));

    queue_copy(&queue, host.address, UNBOUND, MIB);
    OK(queue_push(&queue, &status, sizeof(status)));
    OK(queue_finish(&queue));
    set_autosuspend("2000");
    EXPECT(NPU_FP_OVERFLOW, host.words[0]);
    ck_assert(all_words_are(host.words + PAGE / 8, MIB - PAGE, 7));
    ck_assert_uint_gt(fdinfo_value(client.fd, "drm-engine-dma"), dma_ns);
}

TEST_MODES(work_keeps_the_device_awake)
{
    struct client client = client_open(0, _i);
    struct queue queue = queue_create(&client, DRM_NPU_PRIORITY_NORMAL);

    queue_delay(&queue, NPU_DELAY_MAX);
    set_autosuspend("0");
    nap(200 * MS);
    ck_assert(!device_is_asleep(0));
    queue_destroy(&queue);
    EVENTUALLY(device_is_asleep(0));
    set_autosuspend("2000");
}

TEST(an_armed_fault_keeps_the_device_awake_until_anyone_clears_it)
{
    struct client client = client_open(0, FENCED);

    OK(client_inject(&client, DRM_NPU_INJECT_MEMORY_ERROR, 0, 0));
    set_autosuspend("0");
    nap(200 * MS);
    ck_assert(!device_is_asleep(0));
    OK(write_text(debugfs(0, "inject"), "clear"));
    EVENTUALLY(device_is_asleep(0));
    set_autosuspend("2000");
    client_check_works(&client);
}

TEST(a_peer_uses_a_sleeping_devices_memory)
{
    struct client sleeper = client_open(0, FENCED);
    struct client peer = client_open(1, DIRECT);
    struct buffer shared = buffer_create(&sleeper, DEVICE, PAGE);
    struct buffer imported = buffer_import(&peer, handle_export(sleeper.fd, shared.handle));
    struct queue queue = queue_create(&peer, DRM_NPU_PRIORITY_NORMAL);

    set_autosuspend("0");
    EVENTUALLY(device_is_asleep(0));
    queue_delay(&queue, 50 * MS);
    queue_semaphore(&queue, NPU_PACKET_SIGNAL, imported.address, 5);
    OK(semaphore_wait(&sleeper, shared.words, shared.address, 5, PATIENCE));
    ck_assert(device_is_asleep(0));
    set_autosuspend("2000");
}

struct waiter {
    struct client client;
    struct buffer semaphore;
    int result;
};

static void *wait_for_one(void *argument)
{
    struct waiter *waiter = argument;

    waiter->result = semaphore_wait(&waiter->client, waiter->semaphore.words,
                                    waiter->semaphore.address, 1, 10 * PATIENCE);
    return NULL;
}

static struct buffer buffer_register(struct client *client, volatile void *page)
{
    struct drm_npu_bo_userptr userptr = {.pointer = (uintptr_t)page, .size = PAGE};
    uint64_t address = client_reserve(client, PAGE);

    OK(call(client->fd, DRM_IOCTL_NPU_BO_USERPTR, &userptr));
    OK(client_bind(client, userptr.handle, address, PAGE, 0));
    return (struct buffer){userptr.handle, address, PAGE, .words = page};
}

enum signaller {
    PEER_ON_DEVICE_MEMORY,
    PEER_ON_HOST_MEMORY,
    PEER_ON_USER_POINTER,
    CPU,
    SIGNALLERS
};

/* No heartbeat makes up for a missed wake: the peer's does not reach a private semaphore. */
TEST_LOOP(another_device_wakes_a_sleeping_devices_waiter, SIGNALLERS)
{
    struct waiter waiter = {.client = client_open(0, FENCED)};
    struct client peer = client_open(1, DIRECT);
    struct queue queue = queue_create(&peer, DRM_NPU_PRIORITY_NORMAL);
    void *page = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    pthread_t thread;

    if (_i == PEER_ON_USER_POINTER)
        waiter.semaphore = buffer_register(&waiter.client, page);
    else
        waiter.semaphore =
            buffer_create(&waiter.client, _i == PEER_ON_DEVICE_MEMORY ? DEVICE : HOST, PAGE);
    volatile struct npu_semaphore *semaphore = (volatile void *)waiter.semaphore.words;

    set_autosuspend("0");
    EVENTUALLY(device_is_asleep(0));
    OK(pthread_create(&thread, NULL, wait_for_one, &waiter));
    EVENTUALLY(semaphore->sleepers);
    nap(20 * MS);

    if (_i == CPU) {
        semaphore->value = 1;
        OK(NPU(peer.fd, WAKE, wake, .flags = DRM_NPU_WAKE_HOST));
    } else {
        /* The peer comes to reach it only after the wait has begun. */
        struct buffer theirs =
            _i == PEER_ON_USER_POINTER
                ? buffer_register(&peer, page)
                : buffer_import(&peer, handle_export(waiter.client.fd, waiter.semaphore.handle));

        queue_delay(&queue, 20 * MS);
        queue_semaphore(&queue, NPU_PACKET_SIGNAL, theirs.address, 1);
    }
    EVENTUALLY(pthread_tryjoin_np(thread, NULL) == 0);
    OK(waiter.result);
    ck_assert(device_is_asleep(0));
    set_autosuspend("2000");
}

static void submit_and_abort(void *argument)
{
    struct client client = client_open(0, *(uint32_t *)argument);
    struct buffer buffer = buffer_create(&client, DEVICE, PAGE);

    for (uint64_t round = 1; round <= 45; round++) {
        struct queue queue = queue_create(&client, DRM_NPU_PRIORITY_NORMAL);

        nap((int64_t)(round % 5) * MS);
        queue_fill(&queue, buffer.address, round, 8);
        OK(queue_finish(&queue));
        EXPECT(round, buffer.words[0]);
        if (round % 3 == 0) {
            queue_delay(&queue, NPU_DELAY_MAX);
        } else if (round % 3 == 1) {
            queue_fill(&queue, UNBOUND, 0, 8);
            ck_assert_int_ne(queue_finish(&queue), 0);
        }
        queue_destroy(&queue);
        if (round % 3 == 1)
            OK(NPU(client.fd, CONTEXT_RESET, context_reset, 0));
        nap((int64_t)(round % 7) * 3 * MS);
    }
}

TEST_FULL(autosuspend_at_once_during_submit_and_abort, 1, 180)
{
    struct counters before = counters_read(0);
    uint64_t resets = read_number(sysfs(0, "reset_count"));
    uint32_t modes[] = {FENCED, FENCED, DIRECT};
    pid_t children[COUNT(modes)];

    ck_assert_ptr_nonnull(strstr(before.text, "pm_usage 0"));
    set_autosuspend("0");
    for (size_t i = 0; i < COUNT(modes); i++)
        children[i] = child_start(submit_and_abort, &modes[i]);
    for (size_t i = 0; i < COUNT(modes); i++)
        child_join(children[i]);
    counters_expect(0, &before);
    EVENTUALLY(device_is_asleep(0));
    set_autosuspend("2000");
    EXPECT(resets, read_number(sysfs(0, "reset_count")));
}

TEST(the_firmware_dies_on_waking)
{
    struct client client = client_open(0, FENCED);

    set_autosuspend("0");
    EVENTUALLY(device_is_asleep(0));
    OK(write_text(PARAMETERS "crash_boots", "1"));
    EXPECT(ECANCELED, NPU(client.fd, QUEUE_CREATE, queue_create, 0));
    set_autosuspend("2000");
    EXPECT(DRM_NPU_CAUSE_FIRMWARE_CRASH, client.status->cause);
    OK(NPU(client.fd, CONTEXT_RESET, context_reset, 0));
    client_check_works(&client);
}
