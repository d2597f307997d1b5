// SPDX-License-Identifier: MIT
/* The in-process device's page tables. */
#include "kmd/sim.h"
#include "npu_pagetable.h"

static uint64_t *table_at(struct npu_sim *sim, uint64_t entry)
{
    return (uint64_t *)(sim->memory + (entry & NPU_PTE_ADDR));
}

/* The device walks the tables while they change. */
static void set_entry(uint64_t *entry, uint64_t value)
{
    __atomic_store_n(entry, value, __ATOMIC_RELEASE);
}

/* The entry for an address at a level, or NULL. Adds the tables above it if asked. */
static uint64_t *find_entry(struct npu_sim *sim, uint64_t address, int level, bool create)
{
    uint64_t *entry = &table_at(sim, sim->root)[NPU_PT_INDEX(address, NPU_PT_LEVELS - 1)];

    for (int below = NPU_PT_LEVELS - 2; below >= level; below--) {
        uint64_t table;

        if (!(*entry & NPU_PTE_VALID)) {
            if (!create || !npu_extents_take(&sim->heap, NPU_PAGE_SIZE, NPU_PAGE_SIZE, &table))
                return NULL;
            set_entry(entry, table | NPU_PTE_VALID);
        }
        entry = &table_at(sim, *entry)[NPU_PT_INDEX(address, below)];
    }
    return entry;
}

npu_status npu_sim_map(struct npu_sim *sim, uint64_t address, uint64_t size, uint64_t target,
                       uint64_t flags)
{
    for (uint64_t done = 0; done < size;) {
        bool huge = (address + done) % NPU_HUGE_SIZE == 0 && size - done >= NPU_HUGE_SIZE;
        uint64_t *entry = find_entry(sim, address + done, huge, true);

        if (!entry) {
            npu_sim_unmap(sim, address, done);
            return npu_fail(NPU_ERROR_OUT_OF_MEMORY, "no memory for a page table");
        }
        set_entry(entry, (target + done) | flags | NPU_PTE_VALID | (huge ? NPU_PTE_HUGE : 0));
        done += huge ? NPU_HUGE_SIZE : NPU_PAGE_SIZE;
    }
    return NPU_OK;
}

/* Clears the range's entries in one last-level table, and tells whether any others remain. */
static bool clear_pages(uint64_t *table, uint64_t start, uint64_t end)
{
    for (uint64_t address = start; address < end; address += NPU_PAGE_SIZE)
        set_entry(&table[NPU_PT_INDEX(address, 0)], 0);
    for (int i = 0; i < NPU_PT_ENTRIES; i++)
        if (table[i])
            return true;
    return false;
}

void npu_sim_unmap(struct npu_sim *sim, uint64_t address, uint64_t size)
{
    struct npu_request request = {
        .command = NPU_CMD_INVALIDATE, .context = NPU_SIM_CONTEXT, .range = {address, size}};
    /* Whatever lies between a range's two ends is mapped by huge pages. */
    uint64_t emptied[2];
    size_t emptied_count = 0;

    for (uint64_t start = address, end; start < address + size; start = end) {
        uint64_t *entry = find_entry(sim, start, 1, false);

        end = npu_min(npu_align_up(start + 1, NPU_HUGE_SIZE), address + size);
        if (!(*entry & NPU_PTE_HUGE)) {
            if (clear_pages(table_at(sim, *entry), start, end))
                continue;
            emptied[emptied_count++] = *entry & NPU_PTE_ADDR;
        }
        set_entry(entry, 0);
    }
    /* A firmware that does not answer is stopped, which drops its translations just as well. */
    npu_sim_request(sim, request);
    while (emptied_count)
        npu_extents_give(&sim->heap, emptied[--emptied_count], NPU_PAGE_SIZE);
}
