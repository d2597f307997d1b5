/* SPDX-License-Identifier: MIT */
/*
 * One address space: the page-table walker and its TLB. It is the core's thread's, but that its
 * commands' tiles may call npu_mmu_find_page(). So a miss takes a lock, and a hit does not.
 */
#ifndef NPU_MMU_H
#define NPU_MMU_H

#include <pthread.h>
#include <sys/queue.h>

#include "engine.h"
#include "npu_model.h"
#include "npu_pagetable.h"

#define NPU_TLB_BUCKETS 1024

/* Limits on what a guest's page tables can make the host allocate. */
#define NPU_TLB_MAX_BYTES  (256 << 20) /* for a whole device */
#define NPU_TLB_MAX_BLOCKS (1 << 17)   /* for an address space: 256 GiB in use */
#define NPU_SPAN_MAX_RUNS  (1 << 22)   /* for a whole job */

struct npu_fault {
    enum npu_fault_reason reason;
    uint64_t address;
};

/* What all of a device's address spaces share. */
struct npu_bus {
    const struct npu_model_config *config;
    pthread_mutex_t lock; /* to change any of their TLBs */
    size_t tlb_bytes;
    LIST_HEAD(, npu_tlb_block) blocks; /* those with an entry from the host's map() */
};

/* All zeros, but for bus and root, is an empty TLB. */
struct npu_mmu {
    struct npu_bus *bus;
    uint64_t root;
    uint64_t generation; /* rises when pointers handed out may have become stale */
    uint64_t hits;       /* these two count operands' pages */
    uint64_t misses;
    size_t block_count;
    struct npu_tlb_block *_Atomic buckets[NPU_TLB_BUCKETS];
};

/* Holds the runs of a job's fragmented spans. */
struct npu_run_table {
    struct npu_run *runs;
    size_t count;
    size_t capacity;
};

/* Whether a range lies in the device's own memory. */
static inline bool npu_in_memory(const struct npu_model_config *config, uint64_t offset,
                                 uint64_t size)
{
    return size <= config->memory_size && offset <= config->memory_size - size;
}

/* The byte at an address, with the rest of its small page; or NULL, with *fault set. */
void *npu_mmu_lookup(struct npu_mmu *mmu, uint64_t address, bool write, struct npu_fault *fault);

/* The whole page round an address, small or huge. False if it cannot be accessed so. */
bool npu_mmu_find_page(struct npu_mmu *mmu, uint64_t address, bool write,
                       struct npu_span *out_page);

/* Sets the pointers of spans, which stay good until the generation changes or table is reused. */
bool npu_mmu_translate(struct npu_mmu *mmu, struct npu_span *spans, unsigned int count,
                       struct npu_run_table *table, struct npu_fault *fault);

/* Drops at least this range from the TLB. Nobody may be using any pointer of this address space. */
void npu_mmu_invalidate(struct npu_mmu *mmu, uint64_t start, uint64_t size);

/* Whether some TLB may hold one of the bus addresses from first to last. For any thread. */
bool npu_bus_is_cached(struct npu_bus *bus, uint64_t first, uint64_t last);
/* Drops at least those from every TLB. Nobody may be using any of the device's pointers. */
void npu_bus_invalidate(struct npu_bus *bus, uint64_t first, uint64_t last);

/* Whether the host wants to know of a write through a translated pointer. */
static inline bool npu_bus_logs_writes(const struct npu_bus *bus, const void *pointer)
{
    const struct npu_model_config *config = bus->config;

    return config->host->wrote &&
           (uintptr_t)pointer - (uintptr_t)config->memory >= config->memory_size;
}

/* Follows every write through a translated pointer, before the TLB can drop it. */
static inline void npu_bus_wrote(const struct npu_bus *bus, void *pointer, uint64_t size)
{
    if (npu_bus_logs_writes(bus, pointer))
        bus->config->host->wrote(bus->config->opaque, pointer, size);
}

/* The same for every writable page in the TLB, when it is not known which were written. */
void npu_mmu_wrote_anywhere(struct npu_mmu *mmu);

#endif
