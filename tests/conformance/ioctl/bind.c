// SPDX-License-Identifier: MIT
/* Address spaces. */
#include "client.h"

#include <sys/mman.h>

TEST(bad_arguments)
{
    struct client client = client_open(0, DIRECT);
    struct buffer buffer = buffer_create(&client, DEVICE, 2 * PAGE);
    const struct drm_npu_vm_bind good = {.handle = buffer.handle, .address = UNBOUND, .size = PAGE};
    struct drm_npu_vm_bind bind;

#define REFUSED(error, change)                                                                     \
    bind = good;                                                                                   \
    bind.change;                                                                                   \
    EXPECT(error, call(client.fd, DRM_IOCTL_NPU_VM_BIND, &bind))

    REFUSED(EINVAL, op = 2);
    REFUSED(EINVAL, op = DRM_NPU_BIND_UNMAP);
    REFUSED(EINVAL, flags = 2);
    REFUSED(EINVAL, pad = 1);
    REFUSED(ENOENT, handle = 99);
    REFUSED(EINVAL, size = 0);
    REFUSED(EINVAL, size = 8);
    REFUSED(EINVAL, size = 3 * PAGE);
    REFUSED(EINVAL, size = (1ULL << 32) + PAGE);
    REFUSED(EINVAL, size = -PAGE);
    REFUSED(EINVAL, offset = 8);
    REFUSED(EINVAL, offset = 2 * PAGE);
    REFUSED(EINVAL, offset = 1ULL << 32);
    REFUSED(EINVAL, offset = -PAGE);
    REFUSED(EINVAL, address = 0);
    REFUSED(EINVAL, address = UNBOUND + 8);
    REFUSED(EINVAL, address = 1ULL << 48);
    REFUSED(EINVAL, address = -PAGE);
    REFUSED(EEXIST, address = buffer.address + PAGE);
    EXPECT(EEXIST, client_bind(&client, buffer.handle, buffer.address - PAGE, 2 * PAGE, 0));
    EXPECT(EINVAL, client_unbind(&client, buffer.address, PAGE));
    EXPECT(EINVAL, client_unbind(&client, buffer.address + PAGE, 2 * PAGE));
    EXPECT(EINVAL, client_unbind(&client, buffer.address, -PAGE));
    OK(client_unbind(&client, UNBOUND, PAGE));
}

TEST_MODES(parts_of_an_object_bind_anywhere)
{
    /* Small pages, huge pages at an odd offset, across tables, and the ends of the space. */
    static const struct {
        uint64_t address, offset, size;
    } parts[] = {
        {PAGE, 7 * PAGE, PAGE},
        {(1ULL << 39) - 2 * MIB - PAGE, 3 * PAGE, 4 * MIB + 2 * PAGE},
        {(1ULL << 48) - 2 * MIB, 2 * MIB, 2 * MIB},
    };
    struct client client = client_open(0, _i);
    struct queue queue = queue_create(&client, DRM_NPU_PRIORITY_NORMAL);

    for (uint32_t placement = DEVICE; placement <= HOST; placement++) {
        struct buffer buffer = buffer_create(&client, placement, 5 * MIB);

        for (size_t i = 0; i < COUNT(parts); i++) {
            volatile uint64_t *part = buffer.words + parts[i].offset / 8;

            OK(NPU(client.fd, VM_BIND, vm_bind, .handle = buffer.handle, .offset = parts[i].offset,
                   .address = parts[i].address, .size = parts[i].size));
            queue_fill(&queue, parts[i].address, i + 1, parts[i].size);
            OK(queue_finish(&queue));
            ck_assert(all_words_are(part, parts[i].size, i + 1));
            ck_assert(part[-1] != i + 1 && part[parts[i].size / 8] != i + 1);
            OK(client_unbind(&client, parts[i].address, parts[i].size));
        }
    }
}

TEST_MODES(rebinding_an_address_leaves_no_stale_translation)
{
    struct client client = client_open(0, _i);
    struct queue queue = queue_create(&client, DRM_NPU_PRIORITY_NORMAL);
    struct buffer buffers[] = {buffer_create(&client, DEVICE, PAGE),
                               buffer_create(&client, HOST, PAGE)};

    for (uint64_t i = 1; i <= 20; i++) {
        OK(client_bind(&client, buffers[i % 2].handle, UNBOUND, PAGE, 0));
        queue_fill(&queue, UNBOUND, i, PAGE);
        OK(queue_finish(&queue));
        OK(client_unbind(&client, UNBOUND, PAGE));
        EXPECT(i, buffers[i % 2].words[0]);
        EXPECT(i - 1, buffers[!(i % 2)].words[0]);
    }
}

TEST(a_binding_keeps_its_object_and_one_unbind_frees_all)
{
    struct client client = client_open(0, DIRECT);
    struct queue queue = queue_create(&client, DRM_NPU_PRIORITY_NORMAL);
    struct buffer result = buffer_create(&client, HOST, PAGE);
    uint64_t free_before = device_usage(client.fd).memory_free;
    struct drm_npu_bo_create create = {.size = PAGE};

    OK(call(client.fd, DRM_IOCTL_NPU_BO_CREATE, &create));
    for (uint64_t i = 0; i < 16; i++)
        OK(client_bind(&client, create.handle, UNBOUND + (i << 30), PAGE, 0));
    OK(handle_close(client.fd, create.handle));
    queue_fill(&queue, UNBOUND, 9, PAGE);
    queue_copy(&queue, result.address, UNBOUND + (15ULL << 30), PAGE);
    OK(queue_finish(&queue));
    ck_assert(all_words_are(result.words, PAGE, 9));

    OK(client_unbind(&client, UNBOUND, (1ULL << 48) - UNBOUND));
    EXPECT(free_before, device_usage(client.fd).memory_free);
}

TEST_MODES(unbinding_stops_running_work_before_it_returns)
{
    struct client client = client_open(0, _i);
    struct queue queue = queue_create(&client, DRM_NPU_PRIORITY_NORMAL);
    struct buffer buffer = buffer_create(&client, HOST, 4 * MIB);

    queue_keep_busy(&queue, &buffer);
    OK(client_unbind(&client, buffer.address, buffer.size));
    pattern_write(buffer.words, buffer.size, 1);
    ck_assert_int_ne(queue_finish(&queue), 0);
    EXPECT(NPU_FAULT_UNMAPPED, client_info(&client).reason);
    pattern_check(buffer.words, buffer.size, 1);
}

TEST_MODES(one_process_cannot_reach_another)
{
    struct client owner = client_open(0, DIRECT);
    struct client other = client_open(0, _i);

    owner.next_address = UNBOUND;
    struct buffer secret = buffer_create(&owner, DEVICE, PAGE);

    pattern_write(secret.words, PAGE, 1);
    EXPECT(ENOENT, client_bind(&other, secret.handle, secret.address, PAGE, 0));
    struct queue queue = queue_create(&other, DRM_NPU_PRIORITY_NORMAL);
    struct buffer loot = buffer_create(&other, HOST, PAGE);

    queue_copy(&queue, loot.address, secret.address, PAGE);
    ck_assert_int_ne(queue_finish(&queue), 0);
    EXPECT(secret.address, client_info(&other).address);
    ck_assert(all_words_are(loot.words, PAGE, 0));
    client_check_works(&owner);
}

TEST_FULL(full_limit_of_bindings_is_shared_by_the_files_of_a_user, 1, 600)
{
    struct client first = client_open(0, DIRECT), second = client_open(0, DIRECT);
    struct buffer mine = buffer_create(&first, DEVICE, PAGE);
    struct buffer theirs = buffer_create(&second, DEVICE, PAGE);
    uint64_t count = 0;
    int error;

    /* A binding that fails does not count. */
    EXPECT(EEXIST, client_bind(&first, mine.handle, mine.address, PAGE, 0));
    while (!(error = client_bind(&first, mine.handle, UNBOUND + count * PAGE, PAGE, 0)))
        count++;
    EXPECT(EDQUOT, error);
    EXPECT(device_info(first.fd).max_mappings, count + 2);
    EXPECT(EDQUOT, client_bind(&second, theirs.handle, UNBOUND, PAGE, 0));
    OK(client_unbind(&first, UNBOUND, PAGE));
    OK(client_bind(&second, theirs.handle, UNBOUND, PAGE, 0));
}
