// SPDX-License-Identifier: MIT
/* Other drivers' dma-bufs, whose device nodes are root's. */
#include "admin.h"

#include <fcntl.h>
#include <linux/dma-heap.h>
#include <linux/udmabuf.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#define SIZE (2 * MIB + 3 * PAGE)

static int from_udmabuf(void)
{
    int memfd = memfd_create("npu-test", MFD_ALLOW_SEALING | MFD_CLOEXEC);
    struct udmabuf_create create = {.memfd = memfd, .flags = UDMABUF_FLAGS_CLOEXEC, .size = SIZE};

    OK(ftruncate(memfd, SIZE));
    OK(fcntl(memfd, F_ADD_SEALS, F_SEAL_SHRINK));
    return ioctl(open("/dev/udmabuf", O_RDWR | O_CLOEXEC), UDMABUF_CREATE, &create);
}

static int from_system_heap(void)
{
    struct dma_heap_allocation_data allocation = {.len = SIZE, .fd_flags = O_RDWR | O_CLOEXEC};

    OK(call(open("/dev/dma_heap/system", O_RDONLY | O_CLOEXEC), DMA_HEAP_IOCTL_ALLOC, &allocation));
    return (int)allocation.fd;
}

TEST_LOOP(the_device_reads_and_writes_one, 4)
{
    int dmabuf = _i / 2 ? from_udmabuf() : from_system_heap();
    struct client client = client_open(0, _i % 2);
    struct queue queue = queue_create(&client, DRM_NPU_PRIORITY_NORMAL);
    struct buffer imported = buffer_import(&client, dmabuf);
    struct buffer copy = buffer_create(&client, DEVICE, SIZE);
    volatile uint64_t *words = map_shared(dmabuf, 0, SIZE);

    OK(close(dmabuf));
    pattern_write(words, SIZE, 1);
    queue_copy(&queue, copy.address, imported.address, SIZE);
    queue_fill(&queue, imported.address, 2, SIZE);
    OK(queue_finish(&queue));
    pattern_check(copy.words, SIZE, 1);
    ck_assert(all_words_are(words, SIZE, 2));
    EXPECT(EOPNOTSUPP, NPU(client.fd, WAIT, wait, .address = imported.address));
    buffer_destroy(&client, &imported);
}
