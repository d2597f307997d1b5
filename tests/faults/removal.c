// SPDX-License-Identifier: MIT
/* The device, or the driver, goes away and comes back. */
#include "admin.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "npu_regs.h"

enum removal {
    UNBIND,
    UNBIND_WITH_DEAD_FIRMWARE,
    FIRMWARE_NEVER_RESTARTS,
    FALLS_OFF_THE_BUS,
    UNPLUG,
    SURPRISE_UNPLUG,
    REMOVALS,
};

/*
 * Whatever the device, pciehp takes its reset_lock and pci_rescan_remove_lock in both orders.
 * lockdep would report that and turn itself off for good, so it looks away while a slot changes.
 */
static void prove_locking(bool on)
{
    static const char path[] = "/proc/sys/kernel/prove_locking";

    if (access(path, F_OK) == 0)
        OK(write_text(path, on ? "1" : "0"));
}

static void remove_device(enum removal how)
{
    prove_locking(how < UNPLUG);
    switch (how) {
    case UNBIND_WITH_DEAD_FIRMWARE:
        OK(write_text(debugfs(0, "inject"), "firmware-lockup"));
        driver_unbind(0);
        break;
    case FIRMWARE_NEVER_RESTARTS:
        OK(write_text(PARAMETERS "crash_boots", "3"));
        OK(write_text(debugfs(0, "inject"), "firmware-crash"));
        break;
    case FALLS_OFF_THE_BUS:
        OK(write_text(debugfs(0, "inject"), "device-gone after=20"));
        break;
    case UNPLUG:
        OK(run("npu-vm-ctl", "unplug", "0", NULL));
        break;
    case SURPRISE_UNPLUG:
        OK(run("npu-vm-ctl", "unplug", "0", "surprise", NULL));
        break;
    default:
        driver_unbind(0);
    }
    EVENTUALLY(device_minor(0) < 0);
    prove_locking(true);
}

static void restore_device(enum removal how)
{
    prove_locking(how < FALLS_OFF_THE_BUS);
    if (how == FIRMWARE_NEVER_RESTARTS || how == FALLS_OFF_THE_BUS)
        ck_assert_str_eq(read_text(sysfs(0, "state")), "gone");
    if (how == FIRMWARE_NEVER_RESTARTS)
        driver_unbind(0);
    if (how == FALLS_OFF_THE_BUS)
        OK(run("npu-vm-ctl", "unplug", "0", "surprise", NULL));

    if (how < FALLS_OFF_THE_BUS) {
        OK(driver_bind(0));
    } else {
        EVENTUALLY(access(sysfs(0, "config"), F_OK) != 0);
        OK(run("npu-vm-ctl", "plug", "0", NULL));
    }
    device_await(0);
    prove_locking(true);
}

static void expect_gone(struct workload *workload)
{
    const struct client *client = &workload->client;

    EXPECT(DRM_NPU_STATE_GONE, client->status->state);
    EXPECT(ENODEV, NPU(client->fd, QUERY, query, 0));
    EXPECT(ENODEV, NPU(client->fd, BO_CREATE, bo_create, .size = PAGE));
    EXPECT(ENODEV, NPU(client->fd, CONTEXT_RESET, context_reset, 0));
    EXPECT(ENODEV, NPU(client->fd, WAIT, wait, .address = workload->host.address, .value = 1));
    pattern_check(workload->host.words, workload->host.size, 2);
    EVENTUALLY(all_words_are(workload->device.words, workload->device.size, 0));
}

TEST_FULL(with_files_open_and_memory_mapped, REMOVALS, 120)
{
    struct counters before = counters_read(0);
    struct client elsewhere = client_open(1, FENCED);
    struct workload workloads[2];

    for (uint32_t mode = FENCED; mode <= DIRECT; mode++)
        workload_start(&workloads[mode], 0, mode);
    remove_device(_i);
    for (uint32_t mode = FENCED; mode <= DIRECT; mode++) {
        int result = workload_join(&workloads[mode]);

        /* A heartbeat may find the firmware dead first, and then the waiter hears of a reset. */
        if ((_i != FIRMWARE_NEVER_RESTARTS && _i != UNBIND_WITH_DEAD_FIRMWARE) ||
            result != ECANCELED)
            EXPECT(ENODEV, result);
        expect_gone(&workloads[mode]);
    }
    client_check_works(&elsewhere);

    /* The old files and mappings must not reach the device's next users. */
    restore_device(_i);
    struct client next = client_open(0, DIRECT);
    struct buffer fresh = buffer_create(&next, DEVICE, 16 * MIB);

    for (uint32_t mode = FENCED; mode <= DIRECT; mode++)
        pattern_write(workloads[mode].device.words, workloads[mode].device.size, 3);
    *workloads[DIRECT].busy.doorbell = NPU_DOORBELL_WORK;
    ck_assert(all_words_are(fresh.words, fresh.size, 0));
    pattern_write(fresh.words, MIB, 4);
    for (uint32_t mode = FENCED; mode <= DIRECT; mode++)
        workload_close(&workloads[mode]);
    pattern_check(fresh.words, MIB, 4);
    client_check_works(&next);
    buffer_destroy(&next, &fresh);
    client_close(&next);
    counters_expect(0, &before);
}

TEST_LOOP(a_dmabuf_outlives_its_device, 2)
{
    struct client exporter = client_open(0, DIRECT);
    struct client importer = client_open(1, DIRECT);
    struct buffer shared = buffer_create(&exporter, _i, PAGE);
    int dmabuf = handle_export(exporter.fd, shared.handle);
    struct buffer imported = buffer_import(&importer, dmabuf);
    struct queue queue = queue_create(&importer, DRM_NPU_PRIORITY_NORMAL);
    uint32_t handle;

    queue_fill(&queue, imported.address, 1, PAGE);
    OK(queue_finish(&queue));
    OK(munmap((void *)shared.words, PAGE));
    client_close(&exporter);
    driver_unbind(0);
    OK(driver_bind(0));

    /* Host memory goes on working. Device memory is somebody else's now. */
    volatile uint64_t *words = map_shared(dmabuf, 0, PAGE);

    queue_fill(&queue, imported.address, 2, PAGE);
    EXPECT(_i == HOST ? 0 : ECANCELED, queue_finish(&queue));
    ck_assert(all_words_are(words, PAGE, _i == HOST ? 2 : 0));
    EXPECT(_i == HOST ? 0 : ENODEV, client_bind(&importer, imported.handle, UNBOUND, PAGE, 0));
    EXPECT(_i == HOST ? 0 : ENODEV, handle_import(device_open(0), dmabuf, &handle));
    buffer_destroy(&importer, &imported);
}

TEST_LOOP(an_import_outlives_the_importing_device, 2)
{
    struct counters before = counters_read(1);
    struct client exporter = client_open(1, DIRECT);
    struct client importer = client_open(0, DIRECT);
    struct buffer shared = buffer_create(&exporter, _i, PAGE);
    int dmabuf = handle_export(exporter.fd, shared.handle);

    buffer_import(&importer, dmabuf);
    OK(close(dmabuf));
    buffer_destroy(&exporter, &shared);
    client_close(&exporter);
    driver_unbind(0);
    client_close(&importer);
    OK(driver_bind(0));
    counters_expect(1, &before);
}

static void *use_until_gone(void *argument)
{
    int fd = *(int *)argument;
    int error;

    do {
        struct drm_npu_bo_create bo = {.size = 16 * PAGE, .placement = now() / 1024 % 2};
        struct drm_npu_queue_create queue = {0};

        error = call(fd, DRM_IOCTL_NPU_BO_CREATE, &bo);
        NPU(fd, VM_BIND, vm_bind, .handle = bo.handle, .address = PAGE, .size = bo.size);
        call(fd, DRM_IOCTL_NPU_QUEUE_CREATE, &queue);
        NPU(fd, SUBMIT, submit, .queue = queue.id);
        NPU(fd, WAIT, wait, .address = PAGE, .value = 1);
        NPU(fd, QUEUE_DESTROY, queue_destroy, .id = queue.id);
        NPU(fd, VM_BIND, vm_bind, DRM_NPU_BIND_UNMAP, .address = PAGE, .size = bo.size);
        handle_close(fd, bo.handle);
    } while (!error);
    EXPECT(ENODEV, error);
    return NULL;
}

TEST(unbinding_races_with_ioctls)
{
    struct counters before = counters_read(0);

    for (int round = 0; round < 6; round++) {
        struct client client = client_open(0, FENCED);
        pthread_t threads[3];

        for (size_t i = 0; i < COUNT(threads); i++)
            OK(pthread_create(&threads[i], NULL, use_until_gone, &client.fd));
        nap((30 + 7 * round) * MS);
        driver_unbind(0);
        for (size_t i = 0; i < COUNT(threads); i++)
            OK(pthread_join(threads[i], NULL));
        client_close(&client);
        OK(driver_bind(0));
    }
    counters_expect(0, &before);
}

static int unload(void)
{
    return syscall(SYS_delete_module, "npu", O_NONBLOCK) ? errno : 0;
}

TEST_FULL(the_module_unloads_once_nothing_refers_to_it, 1, 120)
{
    struct client client = client_open(0, FENCED);
    struct queue queue = queue_create(&client, DRM_NPU_PRIORITY_NORMAL);
    struct buffer buffer = buffer_create(&client, DEVICE, PAGE);
    int dmabuf = handle_export(client.fd, buffer.handle);

    queue_delay(&queue, NPU_DELAY_MAX);
    int fence = syncobj_to_sync_file(client.fd, queue.syncobj);

    EXPECT(EWOULDBLOCK, unload());
    queue_destroy(&queue);
    buffer_destroy(&client, &buffer);
    client_close(&client);
    EXPECT(EWOULDBLOCK, unload());
    OK(close(dmabuf));
    nap(100 * MS);
    EXPECT(EWOULDBLOCK, unload());
    OK(close(fence));
    EVENTUALLY(unload() == 0);
    EXPECT(-1, device_minor(0));

    OK(run("/sbin/modprobe", "npu", NULL));
    device_await(0);
    device_await(1);
    client = client_open(0, FENCED);
    client_check_works(&client);
}
