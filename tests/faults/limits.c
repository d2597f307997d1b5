// SPDX-License-Identifier: MIT
/* What one user may take. */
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

static struct client open_as_another_user(uint32_t mode)
{
    OK(setreuid(4321, -1));
    struct client client = client_open(0, mode);

    OK(setreuid(0, -1));
    return client;
}

TEST(device_memory_with_its_page_tables)
{
    struct client client = open_with_limit("file_memory_limit", MIB, FENCED);
    struct client other = open_as_another_user(FENCED);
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

static int take_device_memory(int fd)
{
    return NPU(fd, BO_CREATE, bo_create, .size = MIB);
}

static int take_host_memory(int fd)
{
    return NPU(fd, BO_CREATE, bo_create, .size = MIB, .placement = HOST);
}

static int take_queue(int fd)
{
    return NPU(fd, QUEUE_CREATE, queue_create, 0);
}

/* Each limit has room for one call of its function, and not for two. */
static const struct {
    const char *name;
    uint64_t value;
    int (*take)(int fd);
    bool spans_devices;
} limits[] = {
    {"file_memory_limit", 3 * MIB / 2, take_device_memory, false},
    {"file_pinned_limit", 3 * MIB / 2, take_host_memory, true},
    {"file_queue_limit", 1, take_queue, false},
};

TEST_LOOP(all_files_of_a_user_share_the_limit, COUNT(limits))
{
    uint64_t usual = read_number(sysfs(0, limits[_i].name));

    for (int device = 0; device < 2; device++)
        OK(write_text(sysfs(device, limits[_i].name), text("%lu", limits[_i].value)));
    struct client first = client_open(0, FENCED), second = client_open(0, FENCED);
    struct client elsewhere = client_open(1, FENCED), other = open_as_another_user(FENCED);

    for (int device = 0; device < 2; device++)
        OK(write_text(sysfs(device, limits[_i].name), text("%lu", usual)));

    OK(limits[_i].take(first.fd));
    EXPECT(EDQUOT, limits[_i].take(second.fd));
    EXPECT(limits[_i].spans_devices ? EDQUOT : 0, limits[_i].take(elsewhere.fd));
    OK(limits[_i].take(other.fd));
    client_close(&first);
    OK(limits[_i].take(second.fd));
}

TEST(an_exported_object_counts_after_its_file_is_closed)
{
    int first = device_open(0);
    struct drm_npu_bo_create bo = {.size = 2 * MIB, .placement = HOST};

    OK(call(first, DRM_IOCTL_NPU_BO_CREATE, &bo));
    int dmabuf = handle_export(first, bo.handle);

    OK(close(first));
    /* The user is already past this limit. */
    struct client second = open_with_limit("file_pinned_limit", MIB, FENCED);

    EXPECT(EDQUOT, take_host_memory(second.fd));
    OK(close(dmabuf));
    OK(take_host_memory(second.fd));
}

TEST(every_hardware_queue)
{
    struct client client = open_with_limit("file_queue_limit", NPU_HW_QUEUES, DIRECT);
    struct client other = open_as_another_user(FENCED);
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
