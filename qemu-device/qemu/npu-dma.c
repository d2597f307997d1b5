/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The NPU's DMA
 *
 * The model keeps host pointers to guest memory in its TLBs, for as long as the
 * driver leaves the pages mapped. So it has to hear what the IOMMU unmaps, and
 * QEMU has to hear what it writes.
 *
 * The model translates on threads of its own, without the BQL. The IOMMU takes
 * it on such a thread once, when it finds the device passed through. So resets
 * and pauses do not wait for a translation with the BQL held. An invalidation
 * has to, and may: it has just waited for the IOMMU's own lock in the same way.
 */

#include "qemu/osdep.h"
#include "qapi/error.h"
#include "qemu/rcu.h"
#include "npu.h"
#include "trace.h"

/* One section of the device's address space that an IOMMU translates. */
typedef struct NpuIommu {
    NpuState *npu;
    hwaddr section;             /* its start */
    hwaddr base;                /* the bus address of the IOMMU's address 0 */
    IOMMUNotifier notifier;
    QLIST_ENTRY(NpuIommu) link;
} NpuIommu;

static void *npu_translate(NpuState *s, uint64_t address, uint64_t *size,
                           bool write)
{
    hwaddr offset, length = *size;
    MemoryRegion *mr;

    RCU_READ_LOCK_GUARD();
    /* This address space is empty while bus mastering is off. */
    mr = address_space_translate(pci_get_address_space(PCI_DEVICE(s)), address,
                                 &offset, &length, write,
                                 MEMTXATTRS_UNSPECIFIED);
    if (!memory_region_is_ram(mr) || memory_region_is_ram_device(mr) ||
        (write && mr->readonly)) {
        return NULL;
    }

    /* A peer's memory has to outlast that peer's removal. */
    memory_region_ref(mr);
    *size = length;
    return memory_region_get_ram_ptr(mr) + offset;
}

void *npu_dma_map(void *opaque, uint64_t address, uint64_t *size, bool write)
{
    NpuState *s = opaque;
    void *pointer = NULL;

    qatomic_inc(&s->translating);
    if (!qatomic_read(&s->dma_blocked)) {
        pointer = npu_translate(s, address, size, write);
    }
    qatomic_dec(&s->translating);

    if (pointer) {
        trace_npu_map(s, address, *size, write);
    } else {
        trace_npu_map_refused(s, address, write);
    }
    return pointer;
}

static void npu_unref_bh(void *opaque)
{
    memory_region_unref(opaque);
}

void npu_dma_unmap(void *opaque, void *pointer)
{
    ram_addr_t offset;
    MemoryRegion *mr = memory_region_from_host(pointer, &offset);

    if (object_dynamic_cast(memory_region_owner(mr), TYPE_DEVICE)) {
        /* The last reference finalizes the device, which needs the BQL. */
        aio_bh_schedule_oneshot(qemu_get_aio_context(), npu_unref_bh, mr);
    } else {
        memory_region_unref(mr);
    }
}

void npu_dma_wrote(void *opaque, void *pointer, uint64_t size)
{
    ram_addr_t offset;
    MemoryRegion *mr = memory_region_from_host(pointer, &offset);

    if (!memory_region_get_dirty_log_mask(mr)) {
        return;
    }
    /*
     * Unlike memory_region_set_dirty(), this also drops the code that TCG has
     * translated from the pages. It gives up a reference, so take one more.
     */
    trace_npu_dirty(opaque, offset, size);
    memory_region_ref(mr);
    pci_dma_unmap(PCI_DEVICE(opaque), pointer, size, DMA_DIRECTION_FROM_DEVICE,
                  size);
}

void npu_dma_set_blocked(NpuState *s, bool blocked)
{
    qatomic_set(&s->dma_blocked, blocked);
    smp_mb(); /* pairs with the increment in npu_dma_map() */
    while (blocked && qatomic_read(&s->translating)) {
        bql_unlock();
        g_usleep(50);
        bql_lock();
    }
}

/* The guest sees its invalidation complete only after this has returned. */
static void npu_revoke(NpuState *s, uint64_t first, uint64_t last)
{
    trace_npu_revoke(s, first, last);
    s->api->revoke(s->model, first, last);
}

static void npu_iommu_unmapped(IOMMUNotifier *notifier, IOMMUTLBEntry *entry)
{
    NpuIommu *iommu = container_of(notifier, NpuIommu, notifier);
    hwaddr first = iommu->base + entry->iova;

    npu_revoke(iommu->npu, first, first + entry->addr_mask);
}

static void npu_region_add(MemoryListener *listener,
                           MemoryRegionSection *section)
{
    NpuState *s = container_of(listener, NpuState, dma_listener);
    IOMMUMemoryRegion *mr = memory_region_get_iommu(section->mr);
    NpuIommu *iommu;

    if (!mr) {
        return;
    }
    iommu = g_new0(NpuIommu, 1);
    iommu->npu = s;
    iommu->section = section->offset_within_address_space;
    iommu->base = iommu->section - section->offset_within_region;
    /* Not the section alone: one invalidation may reach beyond it. */
    iommu_notifier_init(&iommu->notifier, npu_iommu_unmapped,
                        IOMMU_NOTIFIER_UNMAP, 0, HWADDR_MAX,
                        memory_region_iommu_attrs_to_index(
                            mr, MEMTXATTRS_UNSPECIFIED));
    memory_region_register_iommu_notifier(section->mr, &iommu->notifier,
                                          &error_fatal);
    QLIST_INSERT_HEAD(&s->iommus, iommu, link);
    s->iommu_added = true;
}

static void npu_region_del(MemoryListener *listener,
                           MemoryRegionSection *section)
{
    NpuState *s = container_of(listener, NpuState, dma_listener);
    NpuIommu *iommu;

    QLIST_FOREACH(iommu, &s->iommus, link) {
        if (iommu->section == section->offset_within_address_space) {
            memory_region_unregister_iommu_notifier(section->mr,
                                                    &iommu->notifier);
            QLIST_REMOVE(iommu, link);
            g_free(iommu);
            return;
        }
    }
}

/* What was translated before the IOMMU came on has not been through it. */
static void npu_regions_commit(MemoryListener *listener)
{
    NpuState *s = container_of(listener, NpuState, dma_listener);

    if (s->iommu_added) {
        s->iommu_added = false;
        npu_revoke(s, 0, UINT64_MAX);
    }
}

void npu_dma_init(NpuState *s)
{
    s->dma_listener = (MemoryListener) {
        .name = "npu-dma",
        .region_add = npu_region_add,
        .region_del = npu_region_del,
        .commit = npu_regions_commit,
    };
    memory_listener_register(&s->dma_listener,
                             pci_get_address_space(PCI_DEVICE(s)));
}

void npu_dma_exit(NpuState *s)
{
    memory_listener_unregister(&s->dma_listener);
}
