// SPDX-License-Identifier: MIT
/* Sharing objects between files and devices. Loops run over device and host placement. */
#include "client.h"

#include <sys/mman.h>
#include <unistd.h>

static uint32_t placement_of(const struct client *client, uint32_t handle)
{
    struct drm_npu_bo_info info = {.handle = handle};

    OK(call(client->fd, DRM_IOCTL_NPU_BO_INFO, &info));
    return info.placement;
}

TEST_LOOP(another_file_or_device_reads_and_writes, 4)
{
    uint32_t placement = _i % 2;
    bool remote = _i / 2;
    struct client exporter = client_open(0, FENCED);
    struct client importer = client_open(remote, DIRECT);
    struct buffer shared = buffer_create(&exporter, placement, 2 * MIB + 3 * PAGE);
    struct buffer imported = buffer_import(&importer, handle_export(exporter.fd, shared.handle));
    struct buffer local = buffer_create(&importer, DEVICE, shared.size);
    struct queue queue = queue_create(&importer, DRM_NPU_PRIORITY_NORMAL);
    uint32_t foreign = placement == DEVICE ? DRM_NPU_PLACEMENT_PEER : DRM_NPU_PLACEMENT_IMPORTED;

    EXPECT(remote ? foreign : placement, placement_of(&importer, imported.handle));
    EXPECT(remote ? 0 : shared.mmap_offset, imported.mmap_offset);
    pattern_write(shared.words, shared.size, 1);
    queue_copy(&queue, local.address, imported.address, shared.size);
    queue_fill(&queue, imported.address, 2, shared.size);
    OK(queue_finish(&queue));
    pattern_check(local.words, shared.size, 1);
    ck_assert(all_words_are(shared.words, shared.size, 2));
}

TEST_LOOP(a_dmabuf_can_be_mapped, 2)
{
    struct client client = client_open(0, DIRECT);
    struct buffer buffer = buffer_create(&client, _i, 4 * PAGE);
    int dmabuf = handle_export(client.fd, buffer.handle);

    pattern_write(buffer.words, buffer.size, 1);
    ck_assert_mem_eq(map_shared(dmabuf, PAGE, 3 * PAGE), (void *)(buffer.words + PAGE / 8),
                     3 * PAGE);
    ck_assert(mmap(NULL, 4 * PAGE, PROT_READ, MAP_SHARED, dmabuf, PAGE) == MAP_FAILED);
    ck_assert(mmap(NULL, PAGE, PROT_WRITE, MAP_PRIVATE, dmabuf, 0) == MAP_FAILED);
}

TEST_LOOP(importing_twice_gives_one_handle, 2)
{
    struct client exporter = client_open(0, DIRECT);
    struct buffer buffer = buffer_create(&exporter, _i, PAGE);
    int dmabuf = handle_export(exporter.fd, buffer.handle);
    int other = device_open(1);
    uint32_t first;
    uint32_t second;

    OK(handle_import(other, dmabuf, &first));
    OK(handle_import(other, handle_export(exporter.fd, buffer.handle), &second));
    EXPECT(first, second);
    OK(handle_import(exporter.fd, handle_export(other, first), &second));
    EXPECT(buffer.handle, second);
    OK(handle_close(other, first));
    EXPECT(EINVAL, handle_close(other, first));
    EXPECT(EINVAL, handle_import(other, other, &first));
}

TEST_LOOP(an_import_outlives_its_exporter, 2)
{
    int watcher = device_open(0);
    uint64_t free_before = device_usage(watcher).memory_free;
    struct client exporter = client_open(0, DIRECT);
    struct client importer = client_open(1, DIRECT);
    struct buffer shared = buffer_create(&exporter, _i, 8 * PAGE);
    int dmabuf = handle_export(exporter.fd, shared.handle);

    pattern_write(shared.words, shared.size, 1);
    OK(munmap((void *)shared.words, shared.size));
    client_close(&exporter);
    struct buffer imported = buffer_import(&importer, dmabuf);
    struct buffer result = buffer_create(&importer, HOST, shared.size);
    struct queue queue = queue_create(&importer, DRM_NPU_PRIORITY_NORMAL);

    OK(close(dmabuf));
    queue_copy(&queue, result.address, imported.address, shared.size);
    OK(queue_finish(&queue));
    pattern_check(result.words, shared.size, 1);
    buffer_destroy(&importer, &imported);
    EVENTUALLY(device_usage(watcher).memory_free == free_before);
}

/* More than a scatterlist entry is given, and more than a signed 32-bit length holds. */
TEST(a_peer_reaches_the_end_of_a_large_object)
{
    struct client exporter = client_open(0, DIRECT);
    struct client importer = client_open(1, DIRECT);
    struct buffer shared = buffer_create(&exporter, DEVICE, 3072 * MIB);
    struct buffer imported = buffer_import(&importer, handle_export(exporter.fd, shared.handle));
    struct queue queue = queue_create(&importer, DRM_NPU_PRIORITY_NORMAL);

    for (uint64_t offset = 1024 * MIB - 8; offset < shared.size; offset += 1024 * MIB) {
        queue_fill(&queue, imported.address + offset, offset, 8);
        OK(queue_finish(&queue));
        EXPECT(offset, shared.words[offset / 8]);
    }
}
