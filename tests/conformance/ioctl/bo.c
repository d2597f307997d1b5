// SPDX-License-Identifier: MIT
/* Buffer objects, and mapping them. Loops run over device and host placement. */
#include "client.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#define TEST_PLACEMENTS(name) TEST_LOOP(name, 2)

TEST_PLACEMENTS(bad_arguments)
{
    static const uint64_t sizes[] = {0, 1, PAGE + 1, 1ULL << 48, 1ULL << 63, -PAGE, UINT64_MAX};
    int fd = device_open(0);

    for (size_t i = 0; i < COUNT(sizes); i++)
        EXPECT(EINVAL, NPU(fd, BO_CREATE, bo_create, .size = sizes[i], .placement = _i));
    EXPECT(EINVAL, NPU(fd, BO_CREATE, bo_create, .size = PAGE, .placement = _i, .flags = 1));
    EXPECT(EINVAL, NPU(fd, BO_CREATE, bo_create, .size = PAGE, .placement = _i, .pad = 1));
    EXPECT(EINVAL, NPU(fd, BO_CREATE, bo_create, .size = PAGE, .placement = _i + 2));
    /* Cut to 32 bits, these would be one page. */
    EXPECT(_i == HOST ? EDQUOT : ENOSPC,
           NPU(fd, BO_CREATE, bo_create, .size = (1ULL << 32) + PAGE, .placement = _i));
    EXPECT(ENOENT, NPU(fd, BO_INFO, bo_info, .handle = 1));
    EXPECT(EINVAL, NPU(fd, BO_INFO, bo_info, .handle = 1, .pad = 1));
    EXPECT(0, device_usage(fd).file_memory + device_usage(fd).file_pinned);
}

TEST_PLACEMENTS(info_matches_creation)
{
    int fd = device_open(0);
    struct drm_npu_bo_create create = {.size = 3 * PAGE, .placement = _i};

    OK(call(fd, DRM_IOCTL_NPU_BO_CREATE, &create));
    struct drm_npu_bo_info info = {.handle = create.handle};

    OK(call(fd, DRM_IOCTL_NPU_BO_INFO, &info));
    EXPECT(create.size, info.size);
    EXPECT(create.mmap_offset, info.mmap_offset);
    EXPECT(_i, info.placement);
    OK(handle_close(fd, create.handle));
    EXPECT(EINVAL, handle_close(fd, create.handle));
}

TEST_PLACEMENTS(new_memory_is_zero)
{
    struct client client = client_open(0, DIRECT);

    for (int i = 0; i < 8; i++) {
        struct buffer buffer = buffer_create(&client, _i, i % 4 == 3 ? 2 * MIB + PAGE : 5 * PAGE);

        ck_assert(all_words_are(buffer.words, buffer.size, 0));
        pattern_write(buffer.words, buffer.size, i);
        buffer_destroy(&client, &buffer);
    }
}

TEST_MODES(running_out_of_device_memory_is_survivable)
{
    struct client client = client_open(0, _i);
    uint64_t free_before = device_usage(client.fd).memory_free;
    struct drm_npu_bo_create all = {.size = free_before};

    EXPECT(ENOSPC, NPU(client.fd, BO_CREATE, bo_create, .size = free_before + PAGE));
    OK(call(client.fd, DRM_IOCTL_NPU_BO_CREATE, &all));
    EXPECT(0, device_usage(client.fd).memory_free);
    EXPECT(ENOSPC, NPU(client.fd, BO_CREATE, bo_create, .size = PAGE));
    EXPECT(ENOSPC, client_bind(&client, all.handle, UNBOUND, PAGE, 0));
    EXPECT(ENOSPC, NPU(device_open(0), CONTEXT_CREATE, context_create, .mode = _i));
    OK(handle_close(client.fd, all.handle));
    EXPECT(free_before, device_usage(client.fd).memory_free);
    client_check_works(&client);
}

TEST(fragmented_device_memory_is_usable)
{
    struct client client = client_open(0, DIRECT);
    struct buffer host = buffer_create(&client, HOST, 32 * PAGE);
    struct queue queue = queue_create(&client, DRM_NPU_PRIORITY_NORMAL);
    struct drm_npu_bo_create pages[128];

    for (size_t i = 0; i < COUNT(pages); i++) {
        pages[i] = (struct drm_npu_bo_create){.size = PAGE};
        OK(call(client.fd, DRM_IOCTL_NPU_BO_CREATE, &pages[i]));
    }
    OK(NPU(client.fd, BO_CREATE, bo_create, .size = device_usage(client.fd).memory_free));
    for (size_t i = 0; i < COUNT(pages); i += 2)
        OK(handle_close(client.fd, pages[i].handle));

    struct buffer scattered = buffer_create(&client, DEVICE, host.size);

    pattern_write(scattered.words, host.size, 3);
    queue_copy(&queue, host.address, scattered.address, host.size);
    OK(queue_finish(&queue));
    pattern_check(host.words, host.size, 3);
}

TEST_PLACEMENTS(bad_mappings)
{
    struct client client = client_open(0, DIRECT);
    struct buffer buffer = buffer_create(&client, _i, 2 * PAGE);
    off_t offset = (off_t)buffer.mmap_offset;

    ck_assert(mmap(NULL, 3 * PAGE, PROT_READ, MAP_SHARED, client.fd, offset) == MAP_FAILED);
    EXPECT(EINVAL, errno);
    ck_assert(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, client.fd, offset) == MAP_FAILED);
    EXPECT(EINVAL, errno);
    ck_assert(mmap(NULL, PAGE, PROT_READ, MAP_SHARED, device_open(0), offset) == MAP_FAILED);
    EXPECT(EACCES, errno);
    ck_assert(mremap((void *)buffer.words, 2 * PAGE, 4 * PAGE, MREMAP_MAYMOVE) == MAP_FAILED);
}

static void rewrite_pattern(void *argument)
{
    struct buffer *buffer = argument;

    pattern_check(buffer->words, buffer->size, 1);
    pattern_write(buffer->words, buffer->size, 2);
}

TEST_PLACEMENTS(a_forked_mapping_stays_shared)
{
    struct client client = client_open(0, DIRECT);
    struct buffer buffer = buffer_create(&client, _i, 4 * PAGE);

    pattern_write(buffer.words, buffer.size, 1);
    child_join(child_start(rewrite_pattern, &buffer));
    pattern_check(buffer.words, buffer.size, 2);
}

TEST_PLACEMENTS(a_split_or_moved_mapping_shows_the_same_pages)
{
    struct client client = client_open(0, DIRECT);
    struct buffer buffer = buffer_create(&client, _i, 4 * PAGE);
    uint64_t *second = map_shared(client.fd, buffer.mmap_offset, buffer.size);
    void *elsewhere = mmap(NULL, PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    pattern_write(buffer.words, buffer.size, 1);
    OK(munmap(second, PAGE));
    OK(mprotect(second + 2 * PAGE / 8, PAGE, PROT_READ));
    uint64_t *moved =
        mremap(second + 3 * PAGE / 8, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, elsewhere);

    ck_assert(moved != MAP_FAILED);
    ck_assert_mem_eq(second + PAGE / 8, (void *)(buffer.words + PAGE / 8), 2 * PAGE);
    ck_assert_mem_eq(moved, (void *)(buffer.words + 3 * PAGE / 8), PAGE);
}

TEST_PLACEMENTS(a_mapping_keeps_its_object_and_its_charge)
{
    struct client client = client_open(0, DIRECT);
    struct drm_npu_usage before = device_usage(client.fd);
    struct buffer buffer = buffer_create(&client, _i, 4 * PAGE);

    OK(client_unbind(&client, buffer.address, buffer.size));
    OK(handle_close(client.fd, buffer.handle));
    pattern_write(buffer.words, buffer.size, 1);
    pattern_check(buffer.words, buffer.size, 1);
    struct drm_npu_usage held = device_usage(client.fd);

    EXPECT(before.file_memory + buffer.size, held.file_memory + held.file_pinned);
    OK(munmap((void *)buffer.words, buffer.size));
    EXPECT(before.file_memory, device_usage(client.fd).file_memory);
    EXPECT(0, device_usage(client.fd).file_pinned);
}

static uint64_t huge_shmem_bytes(void)
{
    return proc_value("/proc/meminfo", "ShmemHugePages");
}

/* Copies are far faster from them, since the device translates a run at a time. */
TEST(large_host_objects_get_huge_pages)
{
    uint64_t before = huge_shmem_bytes();

    OK(NPU(device_open(0), BO_CREATE, bo_create, .size = 64 * MIB, .placement = HOST));
    ck_assert_uint_ge(huge_shmem_bytes(), before + 32 * MIB);
}

static int register_memory(int fd, const void *pointer, uint64_t size, uint32_t flags,
                           uint32_t *out_handle)
{
    struct drm_npu_bo_userptr userptr = {(uintptr_t)pointer, size, flags, 0};
    int error = call(fd, DRM_IOCTL_NPU_BO_USERPTR, &userptr);

    *out_handle = userptr.handle;
    return error;
}

static uint64_t *anonymous(uint64_t size)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    ck_assert(memory != MAP_FAILED);
    return memory;
}

TEST_MODES(user_pointers_stay_pinned)
{
    struct client client = client_open(0, _i);
    struct queue queue = queue_create(&client, DRM_NPU_PRIORITY_NORMAL);
    uint64_t size = 3 * MIB;
    uint64_t *memory = anonymous(2 * size);
    struct buffer device = buffer_create(&client, DEVICE, size);
    uint32_t handle;

    OK(register_memory(client.fd, memory, 2 * size, 0, &handle));
    OK(client_bind(&client, handle, (uintptr_t)memory, 2 * size, 0));
    pattern_write(memory, size, 5);
    queue_copy(&queue, (uintptr_t)memory + size, (uintptr_t)memory, size);
    OK(queue_finish(&queue));
    pattern_check(memory + size / 8, size, 5);

    OK(munmap(memory, 2 * size));
    queue_copy(&queue, device.address, (uintptr_t)memory, size);
    OK(queue_finish(&queue));
    pattern_check(device.words, size, 5);
}

TEST(bad_user_pointers)
{
    struct client client = client_open(0, DIRECT);
    struct buffer host = buffer_create(&client, HOST, PAGE);
    uint64_t *memory = anonymous(3 * PAGE);
    int fd = client.fd;
    uint32_t handle;

    EXPECT(EINVAL, register_memory(fd, memory, 0, 0, &handle));
    EXPECT(EINVAL, register_memory(fd, memory, 8, 0, &handle));
    EXPECT(EINVAL, register_memory(fd, memory, -PAGE, 0, &handle));
    EXPECT(EINVAL, register_memory(fd, memory + 1, PAGE, 0, &handle));
    EXPECT(EINVAL, register_memory(fd, memory, PAGE, 2, &handle));
    EXPECT(EINVAL, NPU(fd, BO_USERPTR, bo_userptr, .pointer = -PAGE, .size = 2 * PAGE));
    EXPECT(EFAULT, NPU(fd, BO_USERPTR, bo_userptr, .pointer = 0xffff888000000000, .size = PAGE));
    EXPECT(EFAULT, register_memory(fd, NULL, PAGE, 0, &handle));
    EXPECT(EFAULT, register_memory(fd, (void *)host.words, PAGE, 0, &handle));
    OK(munmap(memory + 2 * PAGE / 8, PAGE));
    EXPECT(EFAULT, register_memory(fd, memory, 3 * PAGE, 0, &handle));
    EXPECT(PAGE, device_usage(fd).file_pinned);

    OK(mprotect(memory, PAGE, PROT_READ));
    EXPECT(EFAULT, register_memory(fd, memory, PAGE, 0, &handle));
    OK(register_memory(fd, memory, PAGE, DRM_NPU_BO_READ_ONLY, &handle));
    EXPECT(EACCES, client_bind(&client, handle, UNBOUND, PAGE, 0));
    OK(client_bind(&client, handle, UNBOUND, PAGE, DRM_NPU_BIND_READ_ONLY));
    EXPECT(EOPNOTSUPP,
           call(fd, DRM_IOCTL_PRIME_HANDLE_TO_FD, &(struct drm_prime_handle){.handle = handle}));
}

TEST(user_pointers_count_against_the_lock_limit)
{
    int fds[] = {device_open(0), device_open(1)};
    uint64_t *memory = anonymous(8 * PAGE);
    uint32_t first;
    uint32_t second;

    OK(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){8 * PAGE, 8 * PAGE}));
    OK(register_memory(fds[0], memory, 5 * PAGE, 0, &first));
    EXPECT(ENOMEM, register_memory(fds[1], memory, 4 * PAGE, 0, &second));
    OK(handle_close(fds[0], first));
    OK(register_memory(fds[1], memory, 8 * PAGE, 0, &second));
}
