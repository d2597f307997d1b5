// SPDX-License-Identifier: MIT
/* What one file may take. */
#include "admin.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "npu_regs.h"

static struct client open_with_limit(const char *name, uint64_t limit, uint32_t mode)
{
    uint64_t usual = read_number(sysfs(0, name));

    OK(write_text(sysfs(0, name), text("%lu", limit)));
    struct client client = client_open(0, mode);

    OK(write_text(sysfs(0, name), text("%lu", usual)));
    return client;
}

TEST(device_memory_with_its_page_tables)
{
    struct client client = open_with_limit("file_memory_limit", MIB, FENCED);
    struct client other = client_open(0, FENCED);
    struct drm_npu_bo_create bo = {.size = MIB / 2};
    uint64_t address = 1ULL << 30;
    int error;

    EXPECT(MIB, device_info(client.fd).max_memory);
    OK(call(client.fd, DRM_IOCTL_NPU_BO_CREATE, &bo));
    EXPECT(EDQUOT, NPU(client.fd, BO_CREATE, bo_create, .size = MIB / 2));
    while (!(error = client_bind(&client, bo.handle, address, PAGE, 0)))
        address += 1ULL << 30;
    EXPECT(EDQUOT, error);
    ck_assert_uint_le(device_usage(client.fd).file_memory, MIB);
    EXPECT(EDQUOT, NPU(client.fd, QUEUE_CREATE, queue_create, 0));
    OK(NPU(other.fd, BO_CREATE, bo_create, .size = 2 * MIB));
    OK(client_unbind(&client, PAGE, address));
    client_check_works(&client);
}

TEST(pinned_memory_of_both_kinds)
{
    struct client client = open_with_limit("file_pinned_limit", 4 * PAGE, DIRECT);
    void *memory = mmap(NULL, 2 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct buffer host = buffer_create(&client, HOST, 3 * PAGE);

    EXPECT(EDQUOT, NPU(client.fd, BO_USERPTR, bo_userptr, (uintptr_t)memory, .size = 2 * PAGE));
    OK(NPU(client.fd, BO_USERPTR, bo_userptr, (uintptr_t)memory, .size = PAGE));
    EXPECT(EDQUOT, NPU(client.fd, BO_CREATE, bo_create, .size = PAGE, .placement = HOST));
    buffer_destroy(&client, &host);
    OK(NPU(client.fd, BO_CREATE, bo_create, .size = 3 * PAGE, .placement = HOST));
}

TEST(every_hardware_queue)
{
    struct client client = open_with_limit("file_queue_limit", NPU_HW_QUEUES, DIRECT);
    struct client other = client_open(0, FENCED);
    struct buffer memory = buffer_create(&client, HOST, PAGE);

    for (int i = 0; i < NPU_HW_QUEUES; i++)
        OK(NPU(client.fd, QUEUE_CREATE, queue_create, .ring = memory.address, .ring_size = PAGE,
               .control = memory.address));
    EXPECT(ENOSPC, NPU(other.fd, QUEUE_CREATE, queue_create, 0));
    OK(NPU(client.fd, QUEUE_DESTROY, queue_destroy, .id = NPU_HW_QUEUES));
    client_check_works(&other);
}

TEST(every_hardware_context)
{
    int last = -1;

    OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){2UL * NPU_HW_CONTEXTS, 2UL * NPU_HW_CONTEXTS}));
    for (int i = 1; i < NPU_HW_CONTEXTS; i++) {
        last = device_open(0);
        OK(NPU(last, CONTEXT_CREATE, context_create, 0));
    }
    EXPECT(ENOSPC, NPU(device_open(0), CONTEXT_CREATE, context_create, 0));
    OK(close(last));
    struct client client = client_open(0, DIRECT);

    client_check_works(&client);
}

TEST(bad_settings)
{
    EXPECT(ERANGE, write_text(sysfs(0, "file_queue_limit"), "0"));
    EXPECT(ERANGE, write_text(sysfs(0, "file_queue_limit"), "4097"));
    EXPECT(ERANGE, write_text(sysfs(0, "job_timeout_ms"), "0"));
    EXPECT(ERANGE, write_text(sysfs(0, "file_memory_limit"), "18446744073709551615"));
    EXPECT(EINVAL, write_text(sysfs(0, "file_pinned_limit"), "-1"));
    EXPECT(EINVAL, write_text(sysfs(0, "file_pinned_limit"), "lots"));
}
