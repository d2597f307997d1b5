// SPDX-License-Identifier: MIT
/* The drm back end's queues and fences. */
#include <linux/sync_file.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "kmd/drm_device.h"
#include "npu_regs.h"

struct drm_queue {
    struct npu_drm *drm;
    uint32_t id;
    volatile uint32_t *doorbell; /* direct mode */
    uint32_t timeline;           /* fenced mode: a syncobj with a point for each job */
    uint64_t last_point;
    const struct npu_queue_control *control;
};

static struct drm_queue *queue_of(struct npu_kmd_queue *queue)
{
    return (struct drm_queue *)queue;
}

static npu_status set_up(struct drm_queue *queue, const struct npu_kmd_queue_setup *setup)
{
    struct drm_npu_queue_create arguments = {
        .priority = (uint32_t)(DRM_NPU_PRIORITY_NORMAL - setup->priority)};
    int fd = queue->drm->fd;

    if (!queue->drm->fenced) {
        arguments.ring = (uintptr_t)setup->ring;
        arguments.ring_size = setup->ring_size;
        arguments.control = (uintptr_t)setup->control;
    }

    int error = drmIoctl(fd, DRM_IOCTL_NPU_QUEUE_CREATE, &arguments);

    if (error && errno == EACCES && arguments.priority == DRM_NPU_PRIORITY_HIGH) {
        npu_log(NPU_LOG_INFO, "a high priority needs CAP_SYS_NICE in fenced mode; using normal");
        arguments.priority = DRM_NPU_PRIORITY_NORMAL;
        error = drmIoctl(fd, DRM_IOCTL_NPU_QUEUE_CREATE, &arguments);
    }
    if (error)
        return npu_fail_errno("cannot create a queue on %s", queue->drm->base.properties.node);
    queue->id = arguments.id;
    if (queue->drm->fenced)
        return drmSyncobjCreate(fd, 0, &queue->timeline) ? npu_fail_errno("cannot create a syncobj")
                                                         : NPU_OK;

    void *doorbell = mmap(NULL, NPU_DOORBELL_STRIDE, PROT_READ | PROT_WRITE, MAP_SHARED, fd,
                          (off_t)arguments.doorbell_offset);

    if (doorbell == MAP_FAILED)
        return npu_fail_errno("cannot map a doorbell");
    queue->doorbell = doorbell;
    return NPU_OK;
}

npu_status npu_drm_queue_create(struct npu_kmd *kmd, const struct npu_kmd_queue_setup *setup,
                                struct npu_kmd_queue **out_queue)
{
    struct drm_queue *queue = malloc(sizeof(*queue));

    NPU_TRY_ALLOC(queue);
    *queue = (struct drm_queue){.drm = npu_drm_of(kmd), .control = setup->control};

    npu_status status = set_up(queue, setup);

    if (status == NPU_OK)
        *out_queue = (struct npu_kmd_queue *)queue;
    else
        npu_drm_queue_destroy((struct npu_kmd_queue *)queue);
    return status;
}

void npu_drm_queue_destroy(struct npu_kmd_queue *base)
{
    struct drm_queue *queue = queue_of(base);
    struct drm_npu_queue_destroy arguments = {.id = queue->id};
    int fd = queue->drm->fd;

    /* A job moves the head just before it ends. Its fence must not say that it was cancelled. */
    if (queue->last_point &&
        __atomic_load_n(&queue->control->head.value, __ATOMIC_ACQUIRE) >= queue->last_point)
        drmSyncobjTimelineWait(fd, &queue->timeline, &queue->last_point, 1,
                               (int64_t)npu_deadline(1000 * NPU_MS), 0, NULL);
    if (queue->doorbell)
        munmap((void *)queue->doorbell, NPU_DOORBELL_STRIDE);
    if (queue->timeline)
        drmSyncobjDestroy(fd, queue->timeline);
    if (queue->id)
        drmIoctl(fd, DRM_IOCTL_NPU_QUEUE_DESTROY, &arguments);
    free(queue);
}

void npu_drm_queue_kick(struct npu_kmd_queue *queue)
{
    atomic_thread_fence(memory_order_release);
    *queue_of(queue)->doorbell = NPU_DOORBELL_WORK;
}

static npu_status submit(const struct drm_queue *queue, const void *packets, size_t size,
                         const struct drm_npu_sync *sync)
{
    struct drm_npu_submit arguments = {.queue = queue->id,
                                       .address = (uintptr_t)packets,
                                       .size = (uint32_t)size,
                                       .syncs = (uintptr_t)sync,
                                       .sync_count = 1,
                                       .sync_stride = sizeof(*sync)};

    if (drmIoctl(queue->drm->fd, DRM_IOCTL_NPU_SUBMIT, &arguments))
        return npu_fail_errno("cannot submit to %s", queue->drm->base.properties.node);
    return NPU_OK;
}

npu_status npu_drm_queue_submit(struct npu_kmd_queue *base, const void *packets, size_t size,
                                uint64_t point)
{
    struct drm_queue *queue = queue_of(base);

    NPU_TRY(submit(queue, packets, size,
                   &(struct drm_npu_sync){queue->timeline, DRM_NPU_SYNC_SIGNAL, point}));
    queue->last_point = point;
    return NPU_OK;
}

/* Destroys a syncobj that one call has used, and turns that call's result into a status. */
static npu_status finish_with(int fd, uint32_t syncobj, bool failed, const char *what)
{
    npu_status status = failed ? npu_fail_errno("cannot %s", what) : NPU_OK;

    if (syncobj)
        drmSyncobjDestroy(fd, syncobj);
    return status;
}

npu_status npu_drm_queue_wait_fence(struct npu_kmd_queue *base, int fence)
{
    const struct drm_queue *queue = queue_of(base);
    struct drm_npu_sync sync = {0};
    int fd = queue->drm->fd;
    bool failed = drmSyncobjCreate(fd, 0, &sync.handle) ||
                  drmSyncobjImportSyncFile(fd, sync.handle, fence) || submit(queue, NULL, 0, &sync);

    return finish_with(fd, sync.handle, failed, "queue a wait for a fence");
}

npu_status npu_drm_queue_get_fence(struct npu_kmd_queue *base, uint64_t point, int *out_fence)
{
    const struct drm_queue *queue = queue_of(base);
    int fd = queue->drm->fd;
    uint32_t syncobj = 0;
    bool failed = drmSyncobjCreate(fd, 0, &syncobj) ||
                  drmSyncobjTransfer(fd, syncobj, 0, queue->timeline, point, 0) ||
                  drmSyncobjExportSyncFile(fd, syncobj, out_fence);

    return finish_with(fd, syncobj, failed, "export a fence");
}

/* A point of a timeline wraps its job's fence, and does not show that fence's error itself. */
static npu_status check_parts(int fence, uint32_t count)
{
    NPU_AUTO_FREE struct sync_fence_info *parts = calloc(count + 1, sizeof(*parts));
    struct sync_file_info info = {.num_fences = count, .sync_fence_info = (uintptr_t)parts};

    NPU_TRY_ALLOC(parts);
    if (drmIoctl(fence, SYNC_IOC_FILE_INFO, &info))
        return npu_fail_errno("cannot look into a sync_file");
    for (uint32_t i = 0; i < count; i++)
        if (parts[i].status < 0)
            return npu_fail(NPU_ERROR_REMOTE, "the work behind the event failed: %s",
                            strerror(-parts[i].status));
    return NPU_OK;
}

npu_status npu_drm_fence_wait(int fence, uint64_t deadline)
{
    for (;;) {
        struct sync_file_info info = {0};

        if (drmIoctl(fence, SYNC_IOC_FILE_INFO, &info))
            return npu_invalid("fd %d is not a sync_file", fence);
        if (info.status)
            return check_parts(fence, info.num_fences);

        uint64_t now = npu_now();

        if (now >= deadline)
            return NPU_ERROR_TIMEOUT;
        NPU_TRY(npu_check_interrupt());
        poll(&(struct pollfd){.fd = fence, .events = POLLIN}, 1,
             (int)(npu_min(deadline - now, NPU_NAP_NS) / NPU_MS + 1));
    }
}

npu_status npu_drm_syncobj_create(struct npu_kmd *kmd, int *out_syncobj_fd)
{
    int fd = npu_drm_of(kmd)->fd;
    uint32_t syncobj = 0;
    bool failed = drmSyncobjCreate(fd, DRM_SYNCOBJ_CREATE_SIGNALED, &syncobj) ||
                  drmSyncobjHandleToFD(fd, syncobj, out_syncobj_fd);

    return finish_with(fd, syncobj, failed, "create a syncobj");
}

npu_status npu_drm_syncobj_set(struct npu_kmd *kmd, int syncobj_fd, int fence)
{
    int fd = npu_drm_of(kmd)->fd;
    uint32_t syncobj = 0;
    bool failed = drmSyncobjFDToHandle(fd, syncobj_fd, &syncobj) ||
                  drmSyncobjImportSyncFile(fd, syncobj, fence);

    return finish_with(fd, syncobj, failed, "put a fence in a syncobj");
}

npu_status npu_drm_syncobj_get(struct npu_kmd *kmd, int syncobj_fd, int *out_fence)
{
    int fd = npu_drm_of(kmd)->fd;
    uint32_t syncobj = 0;
    bool failed = drmSyncobjFDToHandle(fd, syncobj_fd, &syncobj) ||
                  drmSyncobjExportSyncFile(fd, syncobj, out_fence);

    return finish_with(fd, syncobj, failed, "take the fence from a syncobj");
}
