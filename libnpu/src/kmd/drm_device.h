/* SPDX-License-Identifier: MIT */
/* The back end for the kernel driver: one open /dev/accel node, with one context, for each device.
 */
#ifndef NPU_DRM_DEVICE_H
#define NPU_DRM_DEVICE_H

#include <pthread.h>

#include <drm/npu_accel.h>
#include <xf86drm.h>

#include "kmd/kmd.h"

struct npu_drm {
    struct npu_kmd base;
    int fd;
    bool fenced;

    /* Importing an object that the file has already gives the same handle, so they are counted. */
    pthread_mutex_t handles_lock;
    uint32_t *handle_users; /* by handle; the kernel keeps those small */
    size_t handle_capacity;
};

static inline struct npu_drm *npu_drm_of(struct npu_kmd *kmd)
{
    return (struct npu_drm *)kmd;
}

/* drm_discover.c */

npu_status npu_drm_enumerate(int *out_count);
const char *npu_drm_node(int index);
npu_status npu_drm_list_processes(struct npu_kmd *kmd, npu_process_fn visit, void *user);
/* The drm-client-id of a process's context on the device. */
npu_status npu_drm_find_client(const struct npu_kmd *kmd, int pid, uint64_t *out_client);

/* drm_memory.c */

struct drm_memory {
    struct npu_kmd_memory base;
    uint32_t handle; /* in the owner's file, or 0 */
};

npu_status npu_drm_memory_create(struct npu_kmd_memory *range, int fd);
void npu_drm_memory_destroy(struct npu_kmd_memory *memory);
npu_status npu_drm_memory_bind(struct npu_kmd *kmd, struct npu_kmd_memory *memory);
void npu_drm_memory_unbind(struct npu_kmd *kmd, struct npu_kmd_memory *memory);
npu_status npu_drm_memory_export(struct npu_kmd_memory *memory, int *out_fd);

/* drm_queue.c */

npu_status npu_drm_queue_create(struct npu_kmd *kmd, const struct npu_kmd_queue_setup *setup,
                                struct npu_kmd_queue **out_queue);
void npu_drm_queue_destroy(struct npu_kmd_queue *queue);
void npu_drm_queue_kick(struct npu_kmd_queue *queue);
npu_status npu_drm_queue_submit(struct npu_kmd_queue *queue, const void *packets, size_t size,
                                uint64_t point);
npu_status npu_drm_queue_wait_fence(struct npu_kmd_queue *queue, int fence);
npu_status npu_drm_queue_get_fence(struct npu_kmd_queue *queue, uint64_t point, int *out_fence);
npu_status npu_drm_fence_wait(int fence, uint64_t deadline);
npu_status npu_drm_syncobj_create(struct npu_kmd *kmd, int *out_syncobj);
npu_status npu_drm_syncobj_set(struct npu_kmd *kmd, int syncobj, int fence);
npu_status npu_drm_syncobj_get(struct npu_kmd *kmd, int syncobj, int *out_fence);

#endif
