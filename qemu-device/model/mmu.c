// SPDX-License-Identifier: MIT
/*
 * The TLB is a hash table of blocks, each of which covers a huge page's worth of addresses. It
 * never evicts, so a buffer is walked and mapped once, however often it is used.
 */
#include "mmu.h"

#include <stdlib.h>

/* A TLB entry is 0, or a page-aligned host pointer with these bits. */
#define ENTRY_WRITE  1UL
#define ENTRY_MAPPED 2UL /* came from the host's map() */

struct npu_tlb_block {
    struct npu_tlb_block *_Atomic next;
    uint64_t number;
    uintptr_t huge;
    /* Once an entry is ENTRY_MAPPED: its owner, and bounds of all such entries' bus addresses. */
    struct npu_mmu *mmu;
    LIST_ENTRY(npu_tlb_block) bus_link;
    uint64_t bus_first, bus_last;
    _Atomic uintptr_t pages[]; /* NPU_PT_ENTRIES of them, if huge is 0 */
};

static uint8_t *entry_data(uintptr_t entry)
{
    return (uint8_t *)(entry & NPU_PTE_ADDR);
}

static size_t block_bytes(bool huge)
{
    return sizeof(struct npu_tlb_block) + (huge ? 0 : NPU_PT_ENTRIES * sizeof(uintptr_t));
}

static struct npu_tlb_block *_Atomic *bucket_of(struct npu_mmu *mmu, uint64_t number)
{
    return &mmu->buckets[number % NPU_TLB_BUCKETS];
}

/* The leaf entry for an address, or 0. NPU_PTE_HUGE is set only where it has its meaning. */
static uint64_t walk(const struct npu_mmu *mmu, uint64_t address)
{
    const struct npu_model_config *config = mmu->bus->config;
    uint64_t table = mmu->root & NPU_PTE_ADDR;

    if (address >> NPU_VA_BITS)
        return 0;
    for (unsigned int level = NPU_PT_LEVELS - 1;; level--) {
        if (!npu_in_memory(config, table, NPU_PAGE_SIZE))
            return 0;

        const uint64_t *entries = (const uint64_t *)((uint8_t *)config->memory + table);
        uint64_t pte = __atomic_load_n(&entries[NPU_PT_INDEX(address, level)], __ATOMIC_ACQUIRE);

        if (!(pte & NPU_PTE_VALID) || (pte & NPU_PTE_HUGE && level != 1))
            return 0;
        if (level == 0 || pte & NPU_PTE_HUGE)
            return pte;
        table = pte & NPU_PTE_ADDR;
    }
}

/* The TLB entry for size bytes at offset in pte's page, or 0 if they are not one piece of memory.
 */
static uintptr_t map_entry(const struct npu_mmu *mmu, uint64_t pte, uint64_t offset, uint64_t size)
{
    const struct npu_model_config *config = mmu->bus->config;
    uintptr_t write = pte & NPU_PTE_WRITE ? ENTRY_WRITE : 0;
    uint64_t address = (pte & NPU_PTE_ADDR) + offset;
    uint64_t mapped = size;

    if (address < offset)
        return 0;
    if (!(pte & NPU_PTE_BUS))
        return npu_in_memory(config, address, size) ? ((uintptr_t)config->memory + address) | write
                                                    : 0;

    void *data = config->host->map(config->opaque, address, &mapped, write);

    if (!data)
        return 0;
    if (mapped >= size && (uintptr_t)data % NPU_PAGE_SIZE == 0)
        return (uintptr_t)data | write | ENTRY_MAPPED;
    config->host->unmap(config->opaque, data);
    return 0;
}

static void unmap_entry(const struct npu_mmu *mmu, uintptr_t entry)
{
    const struct npu_model_config *config = mmu->bus->config;

    if (entry & ENTRY_MAPPED)
        config->host->unmap(config->opaque, entry_data(entry));
}

static void note_entry(struct npu_mmu *mmu, struct npu_tlb_block *block, uintptr_t entry,
                       uint64_t address, uint64_t size)
{
    if (!(entry & ENTRY_MAPPED))
        return;
    if (!block->mmu) {
        block->mmu = mmu;
        block->bus_first = UINT64_MAX;
        LIST_INSERT_HEAD(&mmu->bus->blocks, block, bus_link);
    }
    if (address < block->bus_first)
        block->bus_first = address;
    if (address + size - 1 > block->bus_last)
        block->bus_last = address + size - 1;
}

static struct npu_tlb_block *add_block(struct npu_mmu *mmu, uint64_t number, uint64_t pte)
{
    /* A huge page that an IOMMU has split is cached as small ones. */
    uintptr_t huge = pte & NPU_PTE_HUGE ? map_entry(mmu, pte, 0, NPU_HUGE_SIZE) : 0;
    size_t bytes = block_bytes(huge);
    bool fits =
        mmu->block_count < NPU_TLB_MAX_BLOCKS && mmu->bus->tlb_bytes + bytes <= NPU_TLB_MAX_BYTES;
    struct npu_tlb_block *block = fits ? calloc(1, bytes) : NULL;

    if (!block) {
        unmap_entry(mmu, huge);
        return NULL;
    }
    mmu->bus->tlb_bytes += bytes;
    mmu->block_count++;
    block->next = *bucket_of(mmu, number);
    block->number = number;
    block->huge = huge;
    note_entry(mmu, block, huge, pte & NPU_PTE_ADDR, NPU_HUGE_SIZE);
    *bucket_of(mmu, number) = block;
    return block;
}

static void drop_block(struct npu_mmu *mmu, struct npu_tlb_block *block)
{
    unmap_entry(mmu, block->huge);
    for (unsigned int i = 0; !block->huge && i < NPU_PT_ENTRIES; i++)
        unmap_entry(mmu, block->pages[i]);
    if (block->mmu)
        LIST_REMOVE(block, bus_link);
    mmu->bus->tlb_bytes -= block_bytes(block->huge);
    mmu->block_count--;
    free(block);
}

static void *fail(struct npu_fault *fault, enum npu_fault_reason reason, uint64_t address)
{
    *fault = (struct npu_fault){reason, address};
    return NULL;
}

static inline struct npu_tlb_block *find_block(struct npu_mmu *mmu, uint64_t address)
{
    uint64_t number = address >> NPU_HUGE_SHIFT;
    struct npu_tlb_block *block = *bucket_of(mmu, number);

    while (block && block->number != number)
        block = block->next;
    return block;
}

static struct npu_tlb_block *fill(struct npu_mmu *mmu, uint64_t address, struct npu_fault *fault)
{
    struct npu_tlb_block *block = find_block(mmu, address);
    uint64_t pte = walk(mmu, address);
    unsigned int index = NPU_PT_INDEX(address, 0);

    if (!pte)
        return fail(fault, NPU_FAULT_UNMAPPED, address);
    if (!block)
        block = add_block(mmu, address >> NPU_HUGE_SHIFT, pte);
    if (!block)
        return fail(fault, NPU_FAULT_NO_WORKSPACE, block_bytes(false));
    if (block->huge || block->pages[index])
        return block;

    uint64_t offset = pte & NPU_PTE_HUGE ? index * NPU_PAGE_SIZE : 0;
    uintptr_t entry = map_entry(mmu, pte, offset, NPU_PAGE_SIZE);

    note_entry(mmu, block, entry, (pte & NPU_PTE_ADDR) + offset, NPU_PAGE_SIZE);
    block->pages[index] = entry;
    return entry ? block : fail(fault, NPU_FAULT_BUS, address);
}

static __attribute__((noinline)) struct npu_tlb_block *
serve_miss(struct npu_mmu *mmu, uint64_t address, struct npu_fault *fault)
{
    pthread_mutex_lock(&mmu->bus->lock);

    struct npu_tlb_block *block = fill(mmu, address, fault);

    pthread_mutex_unlock(&mmu->bus->lock);
    return block;
}

struct piece {
    uint8_t *data;   /* NULL after a fault */
    uint64_t offset; /* in the page, small or huge */
    uint64_t size;   /* to its end */
    bool missed;
};

static inline struct piece resolve(struct npu_mmu *mmu, uint64_t address, bool write,
                                   struct npu_fault *fault)
{
    unsigned int index = NPU_PT_INDEX(address, 0);
    struct npu_tlb_block *block = find_block(mmu, address);
    bool missed = !block || (!block->huge && !block->pages[index]);

    if (missed)
        block = serve_miss(mmu, address, fault);
    if (!block)
        return (struct piece){0};

    uintptr_t entry = block->huge ? block->huge : block->pages[index];
    uint64_t page_size = block->huge ? NPU_HUGE_SIZE : NPU_PAGE_SIZE;
    uint64_t offset = address & (page_size - 1);

    if (write && !(entry & ENTRY_WRITE))
        return (struct piece){.data = fail(fault, NPU_FAULT_READ_ONLY, address)};
    return (struct piece){entry_data(entry) + offset, offset, page_size - offset, missed};
}

void *npu_mmu_lookup(struct npu_mmu *mmu, uint64_t address, bool write, struct npu_fault *fault)
{
    return resolve(mmu, address, write, fault).data;
}

bool npu_mmu_find_page(struct npu_mmu *mmu, uint64_t address, bool write, struct npu_span *out_page)
{
    struct piece piece = resolve(mmu, address, write, &(struct npu_fault){0});

    if (piece.data)
        *out_page = (struct npu_span){address - piece.offset, piece.offset + piece.size, write,
                                      .data = piece.data - piece.offset};
    return piece.data;
}

static bool add_run(struct npu_run_table *table, struct npu_run run, struct npu_fault *fault)
{
    if (table->count == table->capacity) {
        size_t capacity = table->capacity ? 2 * table->capacity : 64;
        struct npu_run *runs =
            capacity <= NPU_SPAN_MAX_RUNS ? realloc(table->runs, capacity * sizeof(run)) : NULL;

        if (!runs)
            return fail(fault, NPU_FAULT_NO_WORKSPACE, capacity * sizeof(run));
        table->runs = runs;
        table->capacity = capacity;
    }
    table->runs[table->count++] = run;
    return true;
}

/* Sets the span's data, or else appends its runs to the table and sets its run_count. */
static bool translate_span(struct npu_mmu *mmu, struct npu_span *span, struct npu_run_table *table,
                           struct npu_fault *fault)
{
    struct npu_run run = {0};
    size_t first = table->count;

    /* This ends without wrapping, as addresses beyond NPU_VA_BITS are never mapped. */
    for (uint64_t offset = 0; offset < span->size;) {
        struct piece piece = resolve(mmu, span->address + offset, span->write, fault);

        if (!piece.data)
            return false;
        mmu->misses += piece.missed;
        mmu->hits += !piece.missed;
        if ((uintptr_t)piece.data != (uintptr_t)run.data + (offset - run.offset)) {
            if (run.data && !add_run(table, run, fault))
                return false;
            run = (struct npu_run){offset, piece.data};
        }
        offset += piece.size;
    }
    span->runs = NULL;
    span->data = table->count == first ? run.data : NULL;
    span->run_count = table->count == first ? 0 : table->count - first + 1;
    return !span->run_count || (add_run(table, run, fault) &&
                                add_run(table, (struct npu_run){span->size, NULL}, fault));
}

bool npu_mmu_translate(struct npu_mmu *mmu, struct npu_span *spans, unsigned int count,
                       struct npu_run_table *table, struct npu_fault *fault)
{
    table->count = 0;
    for (unsigned int i = 0; i < count; i++)
        if (!translate_span(mmu, &spans[i], table, fault))
            return false;

    /* Only now has the table stopped moving. */
    for (size_t i = 0, used = 0; used < table->count; i++) {
        if (!spans[i].run_count)
            continue;
        spans[i].runs = &table->runs[used];
        used += spans[i].run_count + 1;
    }
    return true;
}

/* Drops the blocks with these numbers. Needs the bus's lock. */
static void drop_blocks(struct npu_mmu *mmu, uint64_t first, uint64_t last)
{
    for (uint64_t number = first; number <= last && number - first < NPU_TLB_BUCKETS; number++) {
        for (struct npu_tlb_block *_Atomic *at = bucket_of(mmu, number); *at;) {
            struct npu_tlb_block *block = *at;

            if (block->number < first || block->number > last) {
                at = &block->next;
                continue;
            }
            *at = block->next;
            drop_block(mmu, block);
        }
    }
    mmu->generation++;
}

void npu_mmu_invalidate(struct npu_mmu *mmu, uint64_t start, uint64_t size)
{
    if (!size)
        return;

    uint64_t last = size - 1 > UINT64_MAX - start ? UINT64_MAX : start + size - 1;

    pthread_mutex_lock(&mmu->bus->lock);
    drop_blocks(mmu, start >> NPU_HUGE_SHIFT, last >> NPU_HUGE_SHIFT);
    pthread_mutex_unlock(&mmu->bus->lock);
}

/* The first block from this one on that may hold one of these bus addresses, or NULL. */
static struct npu_tlb_block *find_on_bus(struct npu_tlb_block *block, uint64_t first, uint64_t last)
{
    while (block && (block->bus_last < first || block->bus_first > last))
        block = LIST_NEXT(block, bus_link);
    return block;
}

/* The lock also waits out a miss, whose map() may have begun before the addresses changed. */
bool npu_bus_is_cached(struct npu_bus *bus, uint64_t first, uint64_t last)
{
    pthread_mutex_lock(&bus->lock);

    bool cached = find_on_bus(LIST_FIRST(&bus->blocks), first, last);

    pthread_mutex_unlock(&bus->lock);
    return cached;
}

void npu_bus_invalidate(struct npu_bus *bus, uint64_t first, uint64_t last)
{
    pthread_mutex_lock(&bus->lock);
    for (struct npu_tlb_block *block, *next = LIST_FIRST(&bus->blocks);
         (block = find_on_bus(next, first, last));) {
        next = LIST_NEXT(block, bus_link);
        drop_blocks(block->mmu, block->number, block->number);
    }
    pthread_mutex_unlock(&bus->lock);
}

void npu_mmu_wrote_anywhere(struct npu_mmu *mmu)
{
    struct npu_tlb_block *block;

    pthread_mutex_lock(&mmu->bus->lock);
    LIST_FOREACH (block, &mmu->bus->blocks, bus_link) {
        if (block->mmu != mmu)
            continue;
        if (block->huge & ENTRY_WRITE)
            npu_bus_wrote(mmu->bus, entry_data(block->huge), NPU_HUGE_SIZE);
        for (unsigned int i = 0; !block->huge && i < NPU_PT_ENTRIES; i++)
            if (block->pages[i] & ENTRY_WRITE)
                npu_bus_wrote(mmu->bus, entry_data(block->pages[i]), NPU_PAGE_SIZE);
    }
    pthread_mutex_unlock(&mmu->bus->lock);
}
