/* SPDX-License-Identifier: MIT */
/*
 * The kernel-mode driver as the runtime sees it: one table of operations, which the drm back end
 * turns into ioctls and the sim back end carries out on a model in this process.
 *
 * Devices stay open until the process ends. Calls are thread-safe, except that the runtime
 * serialises those on one memory object, and those that submit to one queue.
 */
#ifndef NPU_KMD_H
#define NPU_KMD_H

#include <stdatomic.h>

#include <npu/device.h>
#include <npu/inject.h>

#include "base/support.h"
#include "npu_packet.h"

struct npu_kmd {
    npu_device_properties properties;
    uint32_t max_queues;
    uint64_t spin_ns; /* about what a sleep and a wake cost, and so how long to poll first */
    const _Atomic uint32_t *trouble; /* not 0 once get_failure() has something to tell */
};

enum npu_kmd_memory_kind {
    NPU_KMD_DEVICE,
    NPU_KMD_HOST, /* the CPU reaches it at the same address */
    NPU_KMD_HOST_SHAREABLE,
    NPU_KMD_USER, /* pages that are at the address already */
    NPU_KMD_USER_READ_ONLY,
};

/*
 * Whole pages, with the one address that they have on every device. Device memory that is not
 * imported may be created with none, and may change it while it is bound nowhere.
 */
struct npu_kmd_memory {
    struct npu_kmd *owner;
    enum npu_kmd_memory_kind kind;
    uint8_t *address;
    size_t size;
    bool is_guarded; /* NPU_KMD_HOST only: the device still reaches it after an mprotect() */
};

struct npu_kmd_queue_setup {
    int priority; /* NPU_PRIORITY_* */
    /* In bound host memory. A fenced queue's ring is the kernel's, and it uses neither. */
    struct npu_queue_control *control;
    void *ring;
    size_t ring_size;
};

struct npu_kmd_queue;

struct npu_kmd_usage {
    uint64_t memory_free;
    uint64_t time_ns;
    uint64_t busy_ns;
};

struct npu_kmd_failure {
    npu_status status;
    const char *cause;            /* for people; NULL if reason tells it */
    enum npu_fault_reason reason; /* of a fault */
    uint64_t address;
    uint32_t tag; /* of the packet at fault, or 0 */
};

struct npu_kmd_ops {
    /* Opens nothing and starts no thread. The numbering holds until the next call. */
    npu_status (*enumerate)(int *out_count);
    /* Fills in the properties and max_queues as open() would, and leaves nothing open. */
    npu_status (*describe)(int index, struct npu_kmd *out_kmd);
    npu_status (*open)(int index, npu_submit_mode mode, struct npu_kmd **out_kmd);

    /* With everyone, busy_ns covers other processes even where that takes time to find out. */
    npu_status (*get_usage)(struct npu_kmd *kmd, bool everyone, struct npu_kmd_usage *out_usage);
    npu_status (*list_processes)(struct npu_kmd *kmd, npu_process_fn visit, void *user);
    npu_status (*inject)(struct npu_kmd *kmd, const npu_injection *injection);
    void (*get_failure)(struct npu_kmd *kmd, struct npu_kmd_failure *out_failure);
    /* Aborts all work and clears the trouble. Memory stays bound. No queue may exist. */
    npu_status (*reset)(struct npu_kmd *kmd);

    /* Of the back end's struct, which the runtime allocates and zeroes, and begins as
     * npu_kmd_memory. */
    size_t memory_struct_size;
    /*
     * Backs the range with zeroed memory, or with fd unless that is -1. fd stays the caller's.
     * memory_destroy() follows even after a failure.
     */
    npu_status (*memory_create)(struct npu_kmd_memory *memory, int fd);
    /* It is bound nowhere. What the CPU had mapped of it is the caller's to remove. */
    void (*memory_destroy)(struct npu_kmd_memory *memory);
    npu_status (*memory_bind)(struct npu_kmd *kmd, struct npu_kmd_memory *memory);
    void (*memory_unbind)(struct npu_kmd *kmd, struct npu_kmd_memory *memory);
    npu_status (*memory_export)(struct npu_kmd_memory *memory, int *out_fd);

    npu_status (*queue_create)(struct npu_kmd *kmd, const struct npu_kmd_queue_setup *setup,
                               struct npu_kmd_queue **out_queue);
    /* Aborts its work. */
    void (*queue_destroy)(struct npu_kmd_queue *queue);
    /* Direct mode: rings the doorbell, after all earlier stores. */
    void (*queue_kick)(struct npu_kmd_queue *queue);

    /* The sleep and the wake in the protocol of struct npu_semaphore. A sleep may end early. */
    npu_status (*sleep)(struct npu_kmd *kmd, struct npu_semaphore *semaphore, uint64_t value,
                        uint32_t epoch, uint64_t deadline);
    void (*wake)(struct npu_kmd *kmd, struct npu_semaphore *semaphore, unsigned int sleepers);

    /* Fenced mode only. A fence is a sync_file, and each job has a point that rises. */
    npu_status (*queue_submit)(struct npu_kmd_queue *queue, const void *packets, size_t size,
                               uint64_t point);
    npu_status (*queue_wait_fence)(struct npu_kmd_queue *queue, int fence);
    npu_status (*queue_get_fence)(struct npu_kmd_queue *queue, uint64_t point, int *out_fence);
    /* NPU_OK, NPU_ERROR_TIMEOUT with no message, an interruption, or the fence's own error. */
    npu_status (*fence_wait)(int fence, uint64_t deadline);
    /* A syncobj is passed as its descriptor. A new one starts with a fence that has signalled. */
    npu_status (*syncobj_create)(struct npu_kmd *kmd, int *out_syncobj);
    npu_status (*syncobj_set)(struct npu_kmd *kmd, int syncobj, int fence);
    npu_status (*syncobj_get)(struct npu_kmd *kmd, int syncobj, int *out_fence);
};

/* The back end that NPU_BACKEND names or that fits this machine, and how many devices it has. */
npu_status npu_kmd_select(const struct npu_kmd_ops **out_ops, int *out_count);

/* For the back ends themselves. */
extern const struct npu_kmd_ops npu_drm_ops;
extern const struct npu_kmd_ops npu_sim_ops;

#endif
