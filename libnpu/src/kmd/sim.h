/* SPDX-License-Identifier: MIT */
/*
 * The in-process back end. It does for a model in this process what the kernel driver does for the
 * PCIe device: boots the firmware, talks through the mailbox and writes page tables. A bus address
 * is simply a pointer. The process is the device's only client, and has one context.
 */
#ifndef NPU_SIM_H
#define NPU_SIM_H

#include <pthread.h>
#include <sys/queue.h>

#include "base/extents.h"
#include "kmd/kmd.h"
#include "npu_mailbox.h"
#include "npu_model.h"
#include "npu_regs.h"

#define NPU_SIM_CONTEXT 1

struct npu_sim_sleeper {
    LIST_ENTRY(npu_sim_sleeper) link;
    struct npu_semaphore *semaphore;
};

struct npu_sim {
    struct npu_kmd base;
    const struct npu_model_api *api;
    struct npu_model *model;
    uint8_t *memory;
    size_t memory_span; /* a multiple of the capacity, so that objects can always be contiguous */

    pthread_mutex_t lock; /* the registers, the mailbox and the fields below */
    struct npu_extents heap;
    uint64_t memory_used;
    uint64_t root;  /* the top page table */
    uint64_t image; /* the firmware file, in device memory */
    size_t image_size;
    uint64_t cookie; /* of the current context */
    uint32_t sequence;
    struct npu_reply reply; /* to the last request */
    bool running;           /* the firmware is up and answers */
    struct npu_kmd_failure failure;
    struct npu_sim_queue *queues[NPU_HW_QUEUES];

    /* What the model's interrupts touch; they cannot wait for the lock. */
    _Atomic uint32_t trouble;
    _Atomic uint32_t interrupts;
    pthread_mutex_t sleepers_lock;
    LIST_HEAD(, npu_sim_sleeper) sleepers;
};

static inline struct npu_sim *npu_sim_of(struct npu_kmd *kmd)
{
    return (struct npu_sim *)kmd;
}

/* sim.c */

/* The device with that index if it is open, or NULL. */
struct npu_sim *npu_sim_find(unsigned int index);
void npu_sim_inject(struct npu_sim *sim, const npu_injection *injection);
void npu_sim_describe_process(struct npu_sim *sim, npu_process_info *out_process);
/* What a driver's timer does: notices a firmware that has stopped, or an interrupt that was lost.
 */
void npu_sim_heartbeat(struct npu_sim *sim);

/* sim_firmware.c; the caller holds the lock unless it is said otherwise */

/* Fills in the firmware's version and the compute units. Needs no device. */
npu_status npu_sim_describe_model(npu_device_properties *properties);
/* Loads the model and the firmware file into a new device. Needs no lock. */
npu_status npu_sim_create_model(struct npu_sim *sim);
/* Boots the firmware if it is not running, and creates the context. */
npu_status npu_sim_start(struct npu_sim *sim);
/* Fails only if the firmware does not answer; the core is then stopped, and touches no memory. */
npu_status npu_sim_request(struct npu_sim *sim, struct npu_request request);
/* Turns what the device has to tell into sim->failure. */
void npu_sim_poll(struct npu_sim *sim);
/* These need no lock. */
void npu_sim_futex_wait(void *word, uint32_t value, uint64_t deadline);
void npu_sim_futex_wake(void *word);

/* sim_gdb.c: between creating the model and booting it. One device is opened at a time. */
npu_status npu_sim_gdb_listen(struct npu_sim *sim);

/* sim_memory.c */

struct sim_memory {
    struct npu_kmd_memory base;
    uint8_t *data;  /* where the bytes are in this process */
    bool in_heap;   /* data lies in the owner's device memory */
    int fd;         /* or -1 while it is not shared */
    uint32_t bound; /* a bit for each device index */
};

npu_status npu_sim_heap_init(struct npu_sim *sim);
void npu_sim_heap_fini(struct npu_sim *sim);
npu_status npu_sim_memory_create(struct npu_kmd_memory *range, int fd);
void npu_sim_memory_destroy(struct npu_kmd_memory *memory);
npu_status npu_sim_memory_bind(struct npu_kmd *kmd, struct npu_kmd_memory *memory);
void npu_sim_memory_unbind(struct npu_kmd *kmd, struct npu_kmd_memory *memory);
npu_status npu_sim_memory_export(struct npu_kmd_memory *memory, int *out_fd);

/* sim_mmu.c; the caller holds the lock */

/* target is an offset in device memory or, with NPU_PTE_BUS in flags, a bus address. */
npu_status npu_sim_map(struct npu_sim *sim, uint64_t address, uint64_t size, uint64_t target,
                       uint64_t flags);
void npu_sim_unmap(struct npu_sim *sim, uint64_t address, uint64_t size);

/* sim_service.c */

/* Starts the thread that beats the heart and answers the user's other processes. */
npu_status npu_sim_service_start(void);
void npu_sim_visit_others(unsigned int index, npu_process_fn visit, void *user);
npu_status npu_sim_inject_others(unsigned int index, const npu_injection *injection);

#endif
