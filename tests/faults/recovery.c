// SPDX-License-Identifier: MIT
/* Faults that the device survives, and how much each one costs. */
#include "admin.h"

#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../../qemu-device/vm/guest/kernel_log.h"

static const struct disruption {
    uint32_t cause;
    const char *(*path)(int device, const char *name); /* or NULL for a PCIe error */
    const char *name;
    const char *contents;
} disruptions[] = {
    {DRM_NPU_CAUSE_FIRMWARE_CRASH, debugfs, "inject", "firmware-crash"},
    {DRM_NPU_CAUSE_FIRMWARE_CRASH, debugfs, "inject", "firmware-crash after=20"},
    {DRM_NPU_CAUSE_FIRMWARE_HANG, debugfs, "inject", "firmware-lockup"},
    {DRM_NPU_CAUSE_REQUESTED, debugfs, "reset", "1"},
    {DRM_NPU_CAUSE_REQUESTED, sysfs, "reset", "1"},
    {DRM_NPU_CAUSE_BUS_ERROR, NULL, "nonfatal", NULL},
    {DRM_NPU_CAUSE_BUS_ERROR, NULL, "fatal", NULL},
};

TEST_LOOP(a_device_reset_tells_everyone_and_keeps_memory, COUNT(disruptions))
{
    const struct disruption *disruption = &disruptions[_i];
    struct counters before = counters_read(0);
    uint64_t resets = read_number(sysfs(0, "reset_count"));
    struct client elsewhere = client_open(1, DIRECT);
    struct workload workloads[2];

    for (uint32_t mode = FENCED; mode <= DIRECT; mode++)
        workload_start(&workloads[mode], 0, mode);
    if (disruption->path)
        OK(write_text(disruption->path(0, disruption->name), disruption->contents));
    else
        OK(run("npu-vm-ctl", "aer", "0", disruption->name, NULL));

    for (uint32_t mode = FENCED; mode <= DIRECT; mode++) {
        struct workload *workload = &workloads[mode];

        EXPECT(ECANCELED, workload_join(workload));
        EXPECT(ECANCELED, queue_finish(&workload->busy));
        EXPECT(DRM_NPU_STATE_DEVICE_RESET, workload->client.status->state);
        EXPECT(disruption->cause, client_info(&workload->client).cause);
        OK(NPU(workload->client.fd, CONTEXT_RESET, context_reset, 0));
        pattern_check(workload->device.words, workload->device.size, 1);
        client_check_works(&workload->client);
        workload_close(workload);
    }
    EXPECT(resets + 1, read_number(sysfs(0, "reset_count")));
    client_check_works(&elsewhere);
    counters_expect(0, &before);
}

TEST(a_correctable_error_costs_nothing)
{
    struct client client = client_open(0, DIRECT);
    int log = kernel_log_open();

    OK(run("npu-vm-ctl", "aer", "0", "correctable", NULL));
    EVENTUALLY(kernel_log_count(log, "BadTLP"));
    client_check_works(&client);
    EXPECT(DRM_NPU_STATE_OK, client.status->state);
}

TEST_LOOP(a_job_that_times_out_costs_only_its_queue, 2)
{
    struct client client = client_open(0, FENCED);
    struct queue guilty = queue_with_timeout(&client, 0, "1000");
    struct queue innocent = queue_create(&client, DRM_NPU_PRIORITY_NORMAL);
    struct buffer buffer = buffer_create(&client, DEVICE, 4 * MIB);
    uint32_t resets = device_usage(client.fd).resets;

    queue_delay(&innocent, 1500 * MS);
    if (_i)
        queue_keep_busy(&guilty, &buffer);
    else
        queue_delay(&guilty, NPU_DELAY_MAX);
    EXPECT(ETIMEDOUT, queue_finish(&guilty));
    struct drm_npu_context_info info = client_info(&client);

    EXPECT(DRM_NPU_STATE_QUEUE_LOST, info.state);
    EXPECT(DRM_NPU_CAUSE_JOB_TIMEOUT, info.cause);
    EXPECT(guilty.id, info.queue);
    EXPECT(guilty.packets.address, info.packet_address);
    EXPECT(ECANCELED, NPU(client.fd, SUBMIT, submit, .queue = guilty.id));
    OK(queue_finish(&innocent));
    queue_destroy(&guilty);
    client_check_works(&client);
    EXPECT(resets, device_usage(client.fd).resets);
}

TEST(later_jobs_do_not_put_off_a_time_out)
{
    struct client client = client_open(0, FENCED);
    struct queue queue = queue_with_timeout(&client, 0, "1000");
    struct npu_packet_header nop = {.type = NPU_PACKET_NOP, .size = sizeof(nop)};
    int jobs = 0;

    queue_delay(&queue, NPU_DELAY_MAX);
    for (; jobs < 50 && queue_push(&queue, &nop, sizeof(nop)) == 0; jobs++)
        nap(300 * MS);
    ck_assert_int_lt(jobs, 50);
    EXPECT(DRM_NPU_CAUSE_JOB_TIMEOUT, client_info(&client).cause);
}

/* On the debug kernel, a time-out handler that outlives its ring is a report. */
TEST(a_queue_is_destroyed_as_its_job_times_out)
{
    struct counters before = counters_read(0);
    struct client client = client_open(0, FENCED);
    uint32_t resets = device_usage(client.fd).resets;

    for (int round = 0; round < 40; round++) {
        struct queue queue = queue_with_timeout(&client, 0, "8");

        queue_delay(&queue, NPU_DELAY_MAX);
        int fence = syncobj_to_sync_file(client.fd, queue.syncobj);

        nap(round * MS / 2);
        queue_destroy(&queue);
        int result = sync_file_result(fence);

        ck_assert_msg(result == ECANCELED || result == ETIMEDOUT, "the job gave %d", result);
        OK(close(fence));
    }
    EXPECT(resets, device_usage(client.fd).resets);
    client_close(&client);
    counters_expect(0, &before);
}

TEST_MODES(lost_interrupts_only_delay_things)
{
    struct client client = client_open(0, _i);
    struct queue queue = queue_create(&client, DRM_NPU_PRIORITY_NORMAL);
    uint32_t resets = device_usage(client.fd).resets;

    OK(client_inject(&client, DRM_NPU_INJECT_LOST_INTERRUPT, 0, UINT32_MAX));
    queue_delay(&queue, 20 * MS);
    OK(queue_finish(&queue));
    client_check_works(&client);
    queue_fill(&queue, UNBOUND, 0, 8);
    ck_assert_int_ne(queue_finish(&queue), 0);
    EXPECT(DRM_NPU_STATE_FAULTED, client.status->state);
    EXPECT(resets, device_usage(client.fd).resets);
    OK(write_text(debugfs(0, "inject"), "clear"));
}

TEST_LOOP(a_bystander_keeps_its_results, 2)
{
    struct client guilty = client_open(0, FENCED);
    struct client bystander = client_open(0, DIRECT);
    struct queue hit = queue_create(&guilty, DRM_NPU_PRIORITY_NORMAL);
    struct queue chain = queue_create(&bystander, DRM_NPU_PRIORITY_NORMAL);
    struct buffer target = buffer_create(&guilty, DEVICE, 4 * MIB);
    struct buffer links = buffer_create(&bystander, DEVICE, 33 * MIB);

    pattern_write(links.words, MIB, 1);
    OK(write_text(debugfs(0, "inject"), text("%s client=%lu", _i ? "engine-hang" : "memory-error",
                                             fdinfo_value(guilty.fd, "drm-client-id"))));
    for (uint64_t i = 0; i < 32; i++) {
        queue_copy(&chain, links.address + (i + 1) * MIB, links.address + i * MIB, MIB);
        if (i == 8)
            queue_fill(&hit, target.address, 1, target.size);
    }
    EXPECT(EIO, queue_finish(&hit));
    EXPECT(_i ? NPU_FAULT_ENGINE_HANG : NPU_FAULT_MEMORY_ERROR, client_info(&guilty).reason);
    OK(queue_finish(&chain));
    pattern_check(links.words + 32 * MIB / 8, MIB, 1);
    EXPECT(DRM_NPU_STATE_OK, bystander.status->state);
}

TEST(more_faults_at_once_than_the_event_ring_holds)
{
    static struct client clients[80];
    static struct queue queues[COUNT(clients)];

    for (size_t i = 0; i < COUNT(clients); i++) {
        clients[i] = client_open(0, DIRECT);
        queues[i] = queue_create(&clients[i], DRM_NPU_PRIORITY_NORMAL);
    }
    OK(write_text(debugfs(0, "inject"), "lost-interrupt arg=64"));
    for (size_t i = 0; i < COUNT(clients); i++)
        queue_fill(&queues[i], UNBOUND + 8 * i, 0, 8);
    for (size_t i = 0; i < COUNT(clients); i++) {
        EXPECT(ECANCELED, queue_finish(&queues[i]));
        EXPECT(UNBOUND + 8 * i, client_info(&clients[i]).address);
    }
    OK(write_text(debugfs(0, "inject"), "clear"));
}

TEST(the_firmware_dies_during_recovery)
{
    struct client client = client_open(0, DIRECT);

    OK(write_text(PARAMETERS "crash_boots", "2"));
    OK(client_inject(&client, DRM_NPU_INJECT_FIRMWARE_CRASH, 0, 0));
    EVENTUALLY(client.status->state == DRM_NPU_STATE_DEVICE_RESET);
    OK(NPU(client.fd, CONTEXT_RESET, context_reset, 0));
    EXPECT(0, read_number(PARAMETERS "crash_boots"));
    client_check_works(&client);
}

/* Each request in turn is the last that the firmware sees. */
TEST_MODES(the_firmware_dies_in_any_request)
{
    struct counters before = counters_read(0);

    for (int requests = 0; requests < 6; requests++) {
        uint64_t resets = read_number(sysfs(0, "reset_count"));
        struct drm_npu_bo_create bo = {.size = PAGE};
        int fd = device_open(0);

        OK(write_text(debugfs(0, "inject"), text("firmware-crash requests=%d", requests)));
        OK(NPU(fd, CONTEXT_CREATE, context_create, .mode = _i));
        OK(call(fd, DRM_IOCTL_NPU_BO_CREATE, &bo));
        OK(NPU(fd, VM_BIND, vm_bind, .handle = bo.handle, .address = PAGE, .size = PAGE));
        int error = _i == FENCED ? NPU(fd, QUEUE_CREATE, queue_create, 0)
                                 : NPU(fd, QUEUE_CREATE, queue_create, .ring = PAGE,
                                       .ring_size = PAGE, .control = PAGE);

        if (error)
            EXPECT(ECANCELED, error);
        else
            OK(NPU(fd, QUEUE_DESTROY, queue_destroy, .id = 1));
        OK(NPU(fd, VM_BIND, vm_bind, DRM_NPU_BIND_UNMAP, .address = PAGE, .size = PAGE));
        OK(close(fd));
        EVENTUALLY(read_number(sysfs(0, "reset_count")) == resets + 1);
    }
    counters_expect(0, &before);
}

static void touch_until_killed(void *argument)
{
    struct buffer *buffer = argument;

    for (;;)
        (void)buffer->words[0];
}

TEST(a_function_reset_under_a_busy_mapping)
{
    struct client client = client_open(0, DIRECT);
    struct buffer buffer = buffer_create(&client, DEVICE, PAGE);
    pid_t child = child_start(touch_until_killed, &buffer);

    pattern_write(buffer.words, PAGE, 1);
    for (int i = 0; i < 3; i++)
        OK(write_text(sysfs(0, "reset"), "1"));
    child_kill(child);
    pattern_check(buffer.words, PAGE, 1);
}

/*
 * A heartbeat that waits for dead firmware holds the error's handler up, and the function reset
 * queues behind that. Resets that overlap count as one, which shows that a round was in time.
 */
TEST(a_function_reset_during_recovery_from_a_bus_error)
{
    struct client client = client_open(0, DIRECT);
    struct buffer buffer = buffer_create(&client, DEVICE, PAGE);
    uint32_t resets;

    pattern_write(buffer.words, PAGE, 1);
    do {
        resets = device_usage(client.fd).resets;
        OK(write_text(debugfs(0, "inject"), "firmware-lockup"));
        nap(300 * MS);
        OK(run("npu-vm-ctl", "aer", "0", "fatal", NULL));
        nap(300 * MS);
        OK(write_text(sysfs(0, "reset"), "1"));
        OK(NPU(client.fd, CONTEXT_RESET, context_reset, 0));
        pattern_check(buffer.words, PAGE, 1);
        client_check_works(&client);
    } while (device_usage(client.fd).resets != resets + 2);
}

TEST(injection_text_is_checked)
{
    static const char *const bad[] = {
        "\n",
        "crash",
        "slow arg",
        "slow arg=-1",
        "slow arg=10000001",
        "slow speed=1",
        "slow requests=1",
        "slow after=18446744073709551616",
        "engine-hang arg=1",
        "\xef\xbb\xbfslow",
    };

    for (size_t i = 0; i < COUNT(bad); i++)
        EXPECT(EINVAL, write_text(debugfs(0, "inject"), bad[i]));
    EXPECT(EINVAL, write_text(debugfs(0, "inject"), text("slow%200s", "")));
    EXPECT(ENOENT, write_text(debugfs(0, "inject"), "slow client=99999999"));

    struct client client = client_open(0, DIRECT);
    int64_t start = now();

    OK(write_text(debugfs(0, "inject"), " Slow,ARG=100000\r\n"));
    client_check_works(&client);
    OK(write_text(debugfs(0, "inject"), "clear\n"));
    ck_assert_int_ge(now() - start, 200 * MS);
}
