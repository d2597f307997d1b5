// SPDX-License-Identifier: MIT
/* Queries, contexts, and the rules that let the interface grow. */
#include "client.h"

#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>
#include <xf86drm.h>

#include "npu_mailbox.h"

TEST(libdrm_knows_the_driver)
{
    int fd = device_open(0);
    drmVersionPtr version = drmGetVersion(fd);
    uint64_t value;

    ck_assert_uint_ne(getuid(), 0);
    ck_assert_str_eq(version->name, "npu");
    EXPECT(1, version->version_major);
    drmFreeVersion(version);
    OK(drmGetCap(fd, DRM_CAP_SYNCOBJ_TIMELINE, &value));
    EXPECT(1, value);
}

TEST(devices_describe_themselves)
{
    struct drm_npu_device_info info = device_info(device_open(0));
    struct drm_npu_device_info other = device_info(device_open(1));

    ck_assert_str_eq(info.pci_address, device_pci_address(0));
    ck_assert_mem_ne(info.uuid, other.uuid, sizeof(info.uuid));
    ck_assert_str_ne(info.firmware_version, "");
    EXPECT(NPU_API_MAJOR, info.api_major);
    EXPECT(4096 * MIB, info.memory_size);
    EXPECT(info.memory_size, info.max_memory);
    EXPECT(PAGE, info.page_size);
    EXPECT(2 * MIB, info.huge_page_size);
    EXPECT(1ULL << 48, info.va_end);
    ck_assert_uint_ge(info.max_queues, 1024);
    ck_assert_uint_ge(info.threads, 1);
}

TEST(results_fit_older_and_newer_programs)
{
    int fd = device_open(0);
    struct drm_npu_query query = {.type = DRM_NPU_QUERY_DEVICE};
    struct drm_npu_device_info info = device_info(fd);
    uint64_t words[64];

    OK(call(fd, DRM_IOCTL_NPU_QUERY, &query));
    EXPECT(sizeof(info), query.size);

    memset(words, 0xff, sizeof(words));
    OK(NPU(fd, QUERY, query, .size = 16, .pointer = (uintptr_t)words));
    ck_assert_mem_eq(words, &info, 16);
    ck_assert(all_words_are(words + 2, sizeof(words) - 16, UINT64_MAX));

    OK(NPU(fd, QUERY, query, .size = sizeof(words), .pointer = (uintptr_t)words));
    ck_assert_mem_eq(words, &info, sizeof(info));
    ck_assert(all_words_are(words + sizeof(info) / 8, sizeof(words) - sizeof(info), 0));
}

TEST(unused_bytes_of_results_are_zero)
{
    struct client client = client_open(0, DIRECT);
    struct drm_npu_context_info expected = {.mode = DIRECT};
    struct drm_npu_context_info context;
    struct drm_npu_device_info device;

    memset(&context, 0xff, sizeof(context));
    OK(NPU(client.fd, QUERY, query, DRM_NPU_QUERY_CONTEXT, sizeof(context), (uintptr_t)&context));
    ck_assert_mem_eq(&context, &expected, sizeof(context));

    memset(&device, 0xff, sizeof(device));
    OK(NPU(client.fd, QUERY, query, DRM_NPU_QUERY_DEVICE, sizeof(device), (uintptr_t)&device));
    for (size_t i = strlen(device.firmware_version); i < sizeof(device.firmware_version); i++)
        OK(device.firmware_version[i]);
    ck_assert(all_words_are((const volatile uint64_t *)client.status, PAGE, 0));
}

TEST(unknown_fields_must_be_zero)
{
    int fd = device_open(0);
    struct {
        struct drm_npu_bo_create known;
        uint64_t future;
    } create = {{.size = PAGE}, 1};
    unsigned long request = DRM_IOWR(DRM_COMMAND_BASE + DRM_NPU_BO_CREATE, typeof(create));

    EXPECT(EINVAL, call(fd, request, &create));
    create.future = 0;
    OK(call(fd, request, &create));
    ck_assert_uint_ne(create.known.handle, 0);
}

TEST(bad_queries)
{
    int fd = device_open(0);
    char result[8];
    uint64_t pointer = (uintptr_t)result;

    EXPECT(EINVAL, NPU(fd, QUERY, query, .type = 3, .size = 8, .pointer = pointer));
    EXPECT(EINVAL, NPU(fd, QUERY, query, .size = UINT32_MAX, .pointer = pointer));
    EXPECT(EINVAL, NPU(fd, QUERY, query, .size = 0, .pointer = pointer));
    EXPECT(EFAULT, NPU(fd, QUERY, query, .size = 8, .pointer = 0));
    EXPECT(EFAULT, NPU(fd, QUERY, query, .size = 8, .pointer = UINT64_MAX - 4));
    EXPECT(EFAULT, call(fd, DRM_IOCTL_NPU_QUERY, NULL));
    EXPECT(EINVAL, call(fd, DRM_IO(DRM_COMMAND_BASE + DRM_NPU_INJECT + 1), NULL));
}

TEST(calls_that_need_a_context_say_so)
{
    int fd = device_open(0);

    EXPECT(ENXIO, NPU(fd, QUERY, query, .type = DRM_NPU_QUERY_CONTEXT));
    EXPECT(ENXIO, NPU(fd, CONTEXT_RESET, context_reset, 0));
    EXPECT(ENXIO, NPU(fd, VM_BIND, vm_bind, .address = PAGE, .size = PAGE));
    EXPECT(ENXIO, NPU(fd, QUEUE_CREATE, queue_create, 0));
    EXPECT(ENXIO, NPU(fd, QUEUE_DESTROY, queue_destroy, .id = 1));
    EXPECT(ENXIO, NPU(fd, SUBMIT, submit, .queue = 1));
    EXPECT(ENXIO, NPU(fd, WAIT, wait, .address = PAGE));
    EXPECT(ENXIO, NPU(fd, INJECT, inject, .kind = DRM_NPU_INJECT_SLOW));
}

TEST_MODES(a_file_has_one_context)
{
    int fd = device_open(0);

    EXPECT(EINVAL, NPU(fd, CONTEXT_CREATE, context_create, .mode = 2));
    EXPECT(EINVAL, NPU(fd, CONTEXT_CREATE, context_create, .mode = _i, .flags = 1));
    OK(NPU(fd, CONTEXT_CREATE, context_create, .mode = _i));
    EXPECT(EEXIST, NPU(fd, CONTEXT_CREATE, context_create, .mode = !_i));
    EXPECT(EINVAL, NPU(fd, CONTEXT_RESET, context_reset, .flags = 1));
    EXPECT(EINVAL, NPU(fd, CONTEXT_RESET, context_reset, .pad = 1));
}

TEST(the_status_page_is_read_only_and_private_to_its_file)
{
    struct client client = client_open(0, DIRECT);
    off_t offset = (off_t)client.status_offset;

    ck_assert(mmap(NULL, PAGE, PROT_WRITE, MAP_SHARED, client.fd, offset) == MAP_FAILED);
    EXPECT(EPERM, errno);
    EXPECT(-1, mprotect((void *)client.status, PAGE, PROT_READ | PROT_WRITE));
    ck_assert(mmap(NULL, PAGE, PROT_READ, MAP_SHARED, device_open(0), offset) == MAP_FAILED);
    EXPECT(EACCES, errno);
}

TEST_MODES(usage_and_fdinfo_follow_the_work)
{
    struct client client = client_open(0, _i);
    struct drm_npu_usage before = device_usage(client.fd);
    struct buffer buffer = buffer_create(&client, DEVICE, 16 * MIB);
    struct queue queue = queue_create(&client, DRM_NPU_PRIORITY_NORMAL);

    EXPECT(0, fdinfo_value(client.fd, "drm-engine-dma"));
    queue_fill(&queue, buffer.address, 1, buffer.size);
    OK(queue_finish(&queue));
    struct drm_npu_usage after = device_usage(client.fd);

    ck_assert_uint_gt(after.busy_ns, before.busy_ns);
    ck_assert_uint_gt(after.time_ns, before.time_ns);
    ck_assert_uint_ge(after.file_memory - before.file_memory, buffer.size);
    EXPECT(before.memory_free - after.memory_free, after.file_memory - before.file_memory);
    EXPECT(queue.packets.size, after.file_pinned);
    EXPECT(1, after.file_queues);

    uint64_t dma_ns = fdinfo_value(client.fd, "drm-engine-dma");

    ck_assert_uint_gt(dma_ns, 0);
    EXPECT(0, fdinfo_value(client.fd, "drm-engine-cube"));
    EXPECT(after.file_memory, fdinfo_value(client.fd, "drm-total-vram"));
    EXPECT(after.file_pinned, fdinfo_value(client.fd, "drm-resident-system"));
    EXPECT(0, fdinfo_value(client.fd, "drm-shared-vram"));
    handle_export(client.fd, buffer.handle);
    EXPECT(buffer.size, fdinfo_value(client.fd, "drm-shared-vram"));

    OK(NPU(client.fd, CONTEXT_RESET, context_reset, 0));
    EXPECT(dma_ns, fdinfo_value(client.fd, "drm-engine-dma"));
}
