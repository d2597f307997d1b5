/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The NPU as a PCI Express endpoint: what the device's files share
 */
#ifndef HW_MISC_NPU_H
#define HW_MISC_NPU_H

#include "hw/pci/pci.h"
#include "qemu/event_notifier.h"
#include "qemu/main-loop.h"
#include "qemu/uuid.h"
#include "npu-compat.h"
#include "npu_model.h"
#include "npu_regs.h"

#define TYPE_NPU "npu"
OBJECT_DECLARE_SIMPLE_TYPE(NpuState, NPU)

/* Each is a file descriptor. Drivers take the lowest queues first. */
#define NPU_IOEVENTFDS 64

typedef struct NpuDoorbell {
    NpuState *npu;              /* NULL until it has an ioeventfd */
    EventNotifier notifier;
} NpuDoorbell;

struct NpuState {
    PCIDevice parent_obj;

    MemoryRegion regs;
    MemoryRegion doorbell_bar;
    MemoryRegion memory_bar;
    MemoryRegion memory;
    MemoryRegion absent;        /* covers the memory after surprise removal */

    const struct npu_model_api *api;
    struct npu_model *model;
    bool removed;
    QEMUTimer *removal_timer;
    bool paused;
    VMChangeStateEntry *vm_state;

    QEMUBH *irq_bh;
    unsigned int irq_pending;   /* a bit for each vector; atomic */

    /* npu-dma.c */
    MemoryListener dma_listener;
    QLIST_HEAD(, NpuIommu) iommus;
    bool iommu_added;           /* in the current memory transaction */
    bool dma_blocked;           /* atomic, like the next */
    unsigned int translating;

    /* npu-doorbell.c */
    IOThread *iothread;         /* NULL without ioeventfds */
    NpuDoorbell doorbells[NPU_IOEVENTFDS];

    /* npu-gdb.c */
    char *gdb;
    bool gdb_wait;
    QEMUBH *gdb_bh;
    bool gdb_hold;              /* atomic */
    bool gdb_stopped_vm;

    char *library;
    uint64_t memory_size;
    uint32_t threads;
    QemuUUID uuid;
    OnOffAuto ioeventfd;
};

/* npu.c */
void npu_guest_error(void *opaque, const char *message);

/* npu-dma.c; the first three are the model's callbacks. */
void *npu_dma_map(void *opaque, uint64_t address, uint64_t *size, bool write);
void npu_dma_unmap(void *opaque, void *pointer);
void npu_dma_wrote(void *opaque, void *pointer, uint64_t size);
/* While blocked, no thread translates. Blocking may drop the BQL. */
void npu_dma_set_blocked(NpuState *s, bool blocked);
void npu_dma_init(NpuState *s);
void npu_dma_exit(NpuState *s);

/* npu-doorbell.c */
bool npu_doorbells_init(NpuState *s, Error **errp);
void npu_doorbells_exit(NpuState *s);

/* npu-gdb.c; the first is the model's callback. */
void npu_gdb_host_hold(void *opaque, bool hold);
/* True if the machine has stopped for this device's gdb. */
bool npu_gdb_vm_state_changed(NpuState *s, bool running);
bool npu_gdb_init(NpuState *s, Error **errp);
void npu_gdb_finalize(NpuState *s);

#endif
