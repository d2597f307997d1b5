// SPDX-License-Identifier: MIT
/* What the driver tells an administrator: core dumps, tracepoints and sysfs. */
#include "admin.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mount.h>
#include <unistd.h>

#include <drm/npu_coredump.h>

#include "npu_mailbox.h"
#include "npu_regs.h"

#define TRACING "/sys/kernel/tracing/"

struct dump {
    struct drm_npu_coredump header;
    char log[NPU_LOG_SIZE + 1];
};

static const char *dump_path(void)
{
    return sysfs(0, "devcoredump/data");
}

static void discard_dump(void)
{
    /* One may still be on its way from the test before. */
    nap(200 * MS);
    if (access(dump_path(), F_OK) == 0)
        OK(write_text(dump_path(), "1"));
    EVENTUALLY(access(dump_path(), F_OK) != 0);
}

static bool read_dump(struct dump *dump, uint32_t cause)
{
    int fd = open(dump_path(), O_RDONLY | O_CLOEXEC);
    size_t size = 0;
    ssize_t part;

    memset(dump, 0, sizeof(*dump));
    while (fd >= 0 && (part = read(fd, (char *)dump + size, sizeof(*dump) - size)) > 0)
        size += part;
    if (fd >= 0)
        close(fd);
    if (dump->header.fault.cause != cause)
        return false;

    EXPECT(DRM_NPU_COREDUMP_MAGIC, dump->header.magic);
    EXPECT(DRM_NPU_COREDUMP_VERSION, dump->header.version);
    EXPECT(size, dump->header.header_size + dump->header.log_size);
    EXPECT(dump->header.log_size, strlen(dump->log));
    EXPECT(NPU_HW_MAGIC, dump->header.reg_id >> 32);
    ck_assert_uint_gt(dump->header.log_size, 0);
    ck_assert_str_eq(dump->header.pci_address, device_pci_address(0));
    return true;
}

TEST(a_fault_leaves_a_dump_and_a_crash_replaces_it)
{
    static struct dump dump;
    struct client client = client_open(0, DIRECT);
    struct queue queue = queue_create(&client, DRM_NPU_PRIORITY_NORMAL);
    struct npu_packet_dma_fill fill = fill_packet(UNBOUND, 77, 8);

    discard_dump();
    OK(queue_push(&queue, &fill, sizeof(fill)));
    EVENTUALLY(read_dump(&dump, DRM_NPU_CAUSE_FAULT));
    EXPECT(getpid(), dump.header.pid);
    EXPECT(NPU_CORE_READY, dump.header.reg_state);
    EXPECT(UNBOUND, dump.header.fault.address);
    ck_assert_mem_eq(dump.header.fault.packet, &fill, sizeof(fill));

    OK(write_text(debugfs(0, "inject"), "firmware-crash"));
    EVENTUALLY(read_dump(&dump, DRM_NPU_CAUSE_FIRMWARE_CRASH));
    EXPECT(NPU_CORE_CRASHED, dump.header.reg_state);
    ck_assert_uint_ne(dump.header.reg_crash_pc, 0);
}

TEST(tracepoints_follow_a_job)
{
    static const char *const events[] = {
        "npu_context_state", "npu_bo_create", "npu_vm_bind",    "npu_queue_start", "npu_job_submit",
        "npu_job_run",       "npu_job_done",  "npu_queue_stop", "npu_bo_free",
    };

    if (access(TRACING "events", F_OK))
        OK(mount("tracefs", TRACING, "tracefs", 0, NULL));
    OK(write_text(TRACING "trace", "\n"));
    OK(write_text(TRACING "events/npu/enable", "1"));
    struct client client = client_open(0, FENCED);

    client_check_works(&client);
    OK(write_text(TRACING "events/npu/enable", "0"));
    const char *trace = read_text(TRACING "trace");

    for (size_t i = 0; i < COUNT(events); i++) {
        trace = strstr(trace, events[i]);
        ck_assert_msg(trace, "no %s in its place", events[i]);
    }
}

TEST(sysfs_agrees_with_the_ioctls)
{
    struct client client = client_open(0, DIRECT);
    struct drm_npu_device_info info = device_info(client.fd);

    queue_create(&client, DRM_NPU_PRIORITY_NORMAL);
    client_check_works(&client);
    struct drm_npu_usage usage = device_usage(client.fd);

    ck_assert_str_eq(read_text(sysfs(0, "state")), "running");
    ck_assert_str_eq(read_text(sysfs(0, "firmware_version")), info.firmware_version);
    ck_assert_mem_eq(read_text(sysfs(0, "uuid")), text("%02x%02x", info.uuid[0], info.uuid[1]), 4);
    EXPECT(info.memory_size, read_number(sysfs(0, "memory_total")));
    EXPECT(info.memory_size - usage.memory_free, read_number(sysfs(0, "memory_used")));
    EXPECT(usage.busy_ns, read_number(sysfs(0, "busy_time_ns")));
}
