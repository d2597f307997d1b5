// SPDX-License-Identifier: MIT
/* Queues, fences and semaphores. */
#include "client.h"

#include <linux/sync_file.h>
#include <poll.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "npu_regs.h"

#define RING_SIZE (4 * PAGE)

uint32_t syncobj_create(int fd)
{
    struct drm_syncobj_create create = {0};

    OK(call(fd, DRM_IOCTL_SYNCOBJ_CREATE, &create));
    return create.handle;
}

int syncobj_to_sync_file(int fd, uint32_t syncobj)
{
    struct drm_syncobj_handle export = {
        .handle = syncobj,
        .flags = DRM_SYNCOBJ_HANDLE_TO_FD_FLAGS_EXPORT_SYNC_FILE,
    };

    OK(call(fd, DRM_IOCTL_SYNCOBJ_HANDLE_TO_FD, &export));
    return export.fd;
}

int sync_file_result(int sync_file)
{
    struct sync_file_info info = {0};

    EXPECT(1, poll(&(struct pollfd){.fd = sync_file, .events = POLLIN}, 1, PATIENCE / MS));
    OK(call(sync_file, SYNC_IOC_FILE_INFO, &info));
    ck_assert_int_ne(info.status, 0);
    return info.status < 0 ? -info.status : 0;
}

int syncobj_result(int fd, uint32_t syncobj)
{
    int sync_file = syncobj_to_sync_file(fd, syncobj);
    int result = sync_file_result(sync_file);

    close(sync_file);
    return result;
}

int semaphore_wait(const struct client *client, volatile void *semaphore, uint64_t address,
                   uint64_t value, int64_t timeout)
{
    struct npu_semaphore *shared = (struct npu_semaphore *)semaphore;
    struct drm_npu_wait wait = {.address = address, .value = value, .deadline_ns = now() + timeout};
    int error = 0;

    while (!error && __atomic_load_n(&shared->value, __ATOMIC_SEQ_CST) < value) {
        wait.epoch = __atomic_load_n(&shared->epoch, __ATOMIC_SEQ_CST);
        uint64_t sleepers = __atomic_load_n(&shared->sleepers, __ATOMIC_SEQ_CST);

        if (__atomic_compare_exchange_n(&shared->sleepers, &sleepers,
                                        npu_sleepers_join(sleepers, value, NPU_SLEEPER_HOST), false,
                                        __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST))
            error = call(client->fd, DRM_IOCTL_NPU_WAIT, &wait);
    }
    return error;
}

struct queue queue_create(struct client *client, uint32_t priority)
{
    struct queue queue = {client, .packets = buffer_create(client, HOST, RING_SIZE + PAGE)};
    struct drm_npu_queue_create create = {.priority = priority};

    if (client->mode == DIRECT) {
        create.ring = queue.packets.address;
        create.ring_size = RING_SIZE;
        create.control = queue.packets.address + RING_SIZE;
    }
    OK(call(client->fd, DRM_IOCTL_NPU_QUEUE_CREATE, &create));
    queue.id = create.id;
    if (client->mode == DIRECT) {
        queue.control = (void *)(queue.packets.words + RING_SIZE / 8);
        queue.doorbell_offset = create.doorbell_offset;
        queue.doorbell = map_shared(client->fd, create.doorbell_offset, PAGE);
    } else {
        queue.syncobj = syncobj_create(client->fd);
    }
    return queue;
}

void queue_destroy(struct queue *queue)
{
    int fd = queue->client->fd;

    OK(NPU(fd, QUEUE_DESTROY, queue_destroy, .id = queue->id));
    if (queue->doorbell)
        OK(munmap((void *)queue->doorbell, PAGE));
    else
        OK(call(fd, DRM_IOCTL_SYNCOBJ_DESTROY,
                &(struct drm_syncobj_destroy){.handle = queue->syncobj}));
    buffer_destroy(queue->client, &queue->packets);
}

static int push_fenced(struct queue *queue, const void *packets, size_t size)
{
    struct drm_npu_sync signal = {.handle = queue->syncobj, .flags = DRM_NPU_SYNC_SIGNAL};

    if (queue->tail + size > RING_SIZE) {
        OK(queue_finish(queue));
        queue->tail = 0;
    }
    memcpy((char *)queue->packets.words + queue->tail, packets, size);
    queue->tail += size;
    return NPU(queue->client->fd, SUBMIT, submit, .queue = queue->id,
               .address = queue->packets.address + queue->tail - size, .size = size,
               .syncs = (uintptr_t)&signal, .sync_count = 1, .sync_stride = sizeof(signal));
}

int queue_push(struct queue *queue, const void *packets, size_t size)
{
    if (queue->client->mode == FENCED)
        return push_fenced(queue, packets, size);

    if (queue->tail + size - __atomic_load_n(&queue->control->head.value, __ATOMIC_SEQ_CST) >
        RING_SIZE)
        OK(queue_finish(queue));
    for (size_t i = 0; i < size; i += 8, queue->tail += 8)
        memcpy((char *)queue->packets.words + queue->tail % RING_SIZE, (const char *)packets + i,
               8);
    __atomic_store_n(&queue->control->tail, queue->tail, __ATOMIC_SEQ_CST);
    *queue->doorbell = NPU_DOORBELL_WORK;
    return 0;
}

int queue_finish(struct queue *queue)
{
    if (queue->client->mode == FENCED)
        return syncobj_result(queue->client->fd, queue->syncobj);

    return semaphore_wait(queue->client, &queue->control->head,
                          queue->packets.address + RING_SIZE +
                              offsetof(struct npu_queue_control, head),
                          queue->tail, PATIENCE);
}

void queue_copy(struct queue *queue, uint64_t to, uint64_t from, uint64_t size)
{
    struct npu_packet_dma_copy copy = {HEADER(NPU_PACKET_DMA_COPY, copy), to, from, size};

    OK(queue_push(queue, &copy, sizeof(copy)));
}

void queue_fill(struct queue *queue, uint64_t to, uint64_t pattern, uint64_t size)
{
    struct npu_packet_dma_fill fill = fill_packet(to, pattern, size);

    OK(queue_push(queue, &fill, sizeof(fill)));
}

void queue_delay(struct queue *queue, int64_t ns)
{
    struct npu_packet_delay delay = {HEADER(NPU_PACKET_DELAY, delay), ns};

    OK(queue_push(queue, &delay, sizeof(delay)));
}

void queue_semaphore(struct queue *queue, uint8_t type, uint64_t address, uint64_t value)
{
    struct npu_packet_semaphore packet = {HEADER(type, packet), .address = address, .value = value};

    OK(queue_push(queue, &packet, sizeof(packet)));
}

void queue_keep_busy(struct queue *queue, const struct buffer *buffer)
{
    struct buffer fills = buffer_create(queue->client, HOST, 16 * PAGE);
    struct npu_packet_call calls[256];

    for (size_t i = 0; i < fills.size / sizeof(struct npu_packet_dma_fill); i++)
        ((struct npu_packet_dma_fill *)fills.words)[i] =
            fill_packet(buffer->address, i + 1, buffer->size);
    for (size_t i = 0; i < COUNT(calls); i++)
        calls[i] = (struct npu_packet_call){HEADER(NPU_PACKET_CALL, calls[i]),
                                            .address = fills.address, .size = fills.size};
    OK(munmap((void *)fills.words, fills.size));
    buffer->words[0] = 0;
    OK(queue_push(queue, calls, sizeof(calls)));
    EVENTUALLY(buffer->words[0] != 0);
}
