// SPDX-License-Identifier: MIT
#include "mmu.h"

#include <stdlib.h>

#include "packets.h"

#define BASE     0x7f1200000000ULL
#define WRITABLE (NPU_PTE_VALID | NPU_PTE_WRITE)

static struct rig *rig;
static struct npu_bus bus;
static struct npu_mmu mmu;
static struct npu_run_table table;
static struct npu_fault fault;

static void set_up(void)
{
    rig = rig_create();
    bus.config = &rig->config;
    rig_pte(rig, 0, 0, NPU_PT_LEVELS - 1);
    mmu = (struct npu_mmu){.bus = &bus, .root = rig->roots[0]};
}

static void tear_down(void)
{
    npu_mmu_invalidate(&mmu, 0, UINT64_MAX);
    ck_assert_uint_eq(bus.tlb_bytes, 0);
    free(table.runs);
    rig_destroy(rig);
}

static void *lookup(uint64_t address, bool write)
{
    return npu_mmu_lookup(&mmu, address, write, &fault);
}

static void expect_refusal(uint64_t address, bool write, enum npu_fault_reason reason)
{
    ck_assert_ptr_null(lookup(address, write));
    ck_assert_uint_eq(fault.reason, reason);
    ck_assert_uint_eq(fault.address, address);
}

TEST(pages_of_each_kind)
{
    set_up();
    *rig_pte(rig, 0, BASE, 0) = 0x5000000 | WRITABLE;
    *rig_pte(rig, 0, BASE + 0x1000, 0) = (RIG_BUS_BASE + 0x3000) | NPU_PTE_VALID | NPU_PTE_BUS;
    *rig_pte(rig, 0, BASE + NPU_HUGE_SIZE, 1) = 0x6001000 | WRITABLE | NPU_PTE_HUGE;

    ck_assert_ptr_eq(lookup(BASE + 5, true), rig->memory + 0x5000005);
    ck_assert_ptr_eq(lookup(BASE + 0x1fff, false), rig->bus + 0x3fff);
    ck_assert_ptr_eq(lookup(BASE + 0x312345, true), rig->memory + 0x6113345);
    expect_refusal(BASE + 0x1008, true, NPU_FAULT_READ_ONLY);
    expect_refusal(BASE + 0x2000, false, NPU_FAULT_UNMAPPED);
    expect_refusal(BASE + (1ULL << NPU_VA_BITS), false, NPU_FAULT_UNMAPPED);
    tear_down();
}

TEST(entries_cannot_lead_out_of_memory)
{
    set_up();
    *rig_pte(rig, 0, BASE, 0) = RIG_MEMORY_SIZE | WRITABLE;
    *rig_pte(rig, 0, BASE + 0x1000, 0) = 0x1000 | WRITABLE | NPU_PTE_BUS;
    *rig_pte(rig, 0, BASE + 0x200000, 1) = (RIG_MEMORY_SIZE - 0x1000) | WRITABLE | NPU_PTE_HUGE;
    *rig_pte(rig, 0, BASE + 0x400000, 1) = NPU_PTE_ADDR | WRITABLE | NPU_PTE_HUGE;
    *rig_pte(rig, 0, BASE + 0x600000, 1) = RIG_MEMORY_SIZE | NPU_PTE_VALID;
    *rig_pte(rig, 0, BASE + (1 << 30), 2) = WRITABLE | NPU_PTE_HUGE;

    expect_refusal(BASE, false, NPU_FAULT_BUS);
    expect_refusal(BASE + 0x1000, false, NPU_FAULT_BUS);
    ck_assert_ptr_eq(lookup(BASE + 0x200fff, false), rig->memory + RIG_MEMORY_SIZE - 1);
    expect_refusal(BASE + 0x201000, false, NPU_FAULT_BUS);
    expect_refusal(BASE + 0x402000, false, NPU_FAULT_BUS);
    expect_refusal(BASE + 0x600000, false, NPU_FAULT_UNMAPPED);
    expect_refusal(BASE + (1 << 30), false, NPU_FAULT_UNMAPPED);
    tear_down();
}

TEST(only_valid_entries_are_cached_until_invalidated)
{
    const uint64_t far = BASE + NPU_TLB_BUCKETS * NPU_HUGE_SIZE; /* in the same bucket */

    set_up();
    expect_refusal(BASE, false, NPU_FAULT_UNMAPPED);
    *rig_pte(rig, 0, BASE, 0) = RIG_BUS_BASE | WRITABLE | NPU_PTE_BUS;
    *rig_pte(rig, 0, far, 0) = RIG_BUS_BASE | WRITABLE | NPU_PTE_BUS;
    ck_assert_ptr_eq(lookup(BASE, false), rig->bus);
    ck_assert_ptr_eq(lookup(far, false), rig->bus);

    *rig_pte(rig, 0, BASE, 0) = 0;
    ck_assert_ptr_eq(lookup(BASE, false), rig->bus);
    npu_mmu_invalidate(&mmu, BASE, NPU_PAGE_SIZE);
    expect_refusal(BASE, false, NPU_FAULT_UNMAPPED);
    ck_assert_int_eq(rig->mappings, 1);
    tear_down();
}

/* With a granule, the bus maps no more than a page at a time, as it does behind an IOMMU. */
TEST_LOOP(a_contiguous_span_is_one_pointer, 2)
{
    struct npu_span span = {.address = BASE + 100, .size = NPU_HUGE_SIZE + 200, .write = true};

    set_up();
    rig->map_granule = _i * NPU_PAGE_SIZE;
    *rig_pte(rig, 0, BASE, 1) = RIG_BUS_BASE | WRITABLE | NPU_PTE_BUS | NPU_PTE_HUGE;
    *rig_pte(rig, 0, BASE + NPU_HUGE_SIZE, 0) =
        (RIG_BUS_BASE + NPU_HUGE_SIZE) | WRITABLE | NPU_PTE_BUS;
    for (unsigned int round = 0; round < 2; round++) {
        ck_assert(npu_mmu_translate(&mmu, &span, 1, &table, &fault));
        ck_assert_ptr_eq(span.data, rig->bus + 100);
        ck_assert_uint_eq(mmu.misses, _i ? 513 : 2);
        ck_assert_uint_eq(mmu.hits, round * mmu.misses);
    }

    span.size = UINT64_MAX;
    ck_assert(!npu_mmu_translate(&mmu, &span, 1, &table, &fault));
    ck_assert_uint_eq(fault.address, BASE + NPU_HUGE_SIZE + NPU_PAGE_SIZE);
    tear_down();
}

TEST(unknown_writes_dirty_each_writable_page_in_the_tlb)
{
    set_up();
    for (uint64_t page = 0; page < 3; page++)
        *rig_pte(rig, 0, BASE + page * NPU_PAGE_SIZE, 0) =
            (RIG_BUS_BASE + page * NPU_PAGE_SIZE) | NPU_PTE_BUS | (page ? WRITABLE : NPU_PTE_VALID);
    *rig_pte(rig, 0, BASE + NPU_HUGE_SIZE, 1) =
        (RIG_BUS_BASE + NPU_HUGE_SIZE) | WRITABLE | NPU_PTE_BUS | NPU_PTE_HUGE;
    ck_assert_ptr_nonnull(npu_mmu_lookup(&mmu, BASE, false, &fault));
    ck_assert_ptr_nonnull(npu_mmu_lookup(&mmu, BASE + NPU_PAGE_SIZE, true, &fault));
    ck_assert_ptr_nonnull(npu_mmu_lookup(&mmu, BASE + NPU_HUGE_SIZE, true, &fault));
    npu_mmu_wrote_anywhere(&mmu);
    for (unsigned int page = 0; page < 3 * NPU_PT_ENTRIES; page++)
        ck_assert_int_eq(rig->dirty[page], page == 1 || page / NPU_PT_ENTRIES == 1);
    tear_down();
}

TEST(fragmented_spans_become_merged_runs)
{
    enum {
        PAGES = 300
    };
    struct npu_span spans[] = {
        {.address = BASE + 8, .size = PAGES * NPU_PAGE_SIZE - 16},
        {.address = 0, .size = 0},
        {.address = BASE + 16, .size = 5000},
        {.address = BASE + 0x1ffc, .size = 0x30000},
    };

    set_up();
    /* Pairs of pages, in reverse order. Each word holds its own offset from BASE. */
    for (uint64_t page = 0; page < PAGES; page++) {
        uint64_t offset = 0x4000000 + ((PAGES - 1 - page) ^ 1) * NPU_PAGE_SIZE;

        *rig_pte(rig, 0, BASE + page * NPU_PAGE_SIZE, 0) = offset | NPU_PTE_VALID;
        for (uint64_t i = 0; i < NPU_PAGE_SIZE; i += 4)
            *(uint32_t *)(rig->memory + offset + i) = page * NPU_PAGE_SIZE + i;
    }
    ck_assert(npu_mmu_translate(&mmu, spans, COUNT(spans), &table, &fault));
    ck_assert_uint_eq(spans[0].run_count, PAGES / 2);
    ck_assert_ptr_nonnull(spans[2].data);
    for (int i = 0; i < COUNT(spans); i++) {
        static uint32_t words[PAGES * NPU_PAGE_SIZE / 4];
        uint64_t wrong = 0;

        npu_span_read(&spans[i], 0, words, spans[i].size);
        for (uint64_t w = 0; w < spans[i].size / 4; w++)
            wrong += words[w] != spans[i].address - BASE + 4 * w;
        ck_assert_uint_eq(wrong, 0);
    }
    tear_down();
}

TEST(tables_that_point_at_themselves_cannot_exhaust_the_host)
{
    struct npu_span span = {.address = 0, .size = 1ULL << NPU_VA_BITS};

    set_up();
    for (unsigned int i = 0; i < NPU_PT_ENTRIES; i++)
        ((uint64_t *)(rig->memory + mmu.root))[i] = mmu.root | NPU_PTE_VALID;
    ck_assert(!npu_mmu_translate(&mmu, &span, 1, &table, &fault));
    ck_assert_uint_eq(fault.reason, NPU_FAULT_NO_WORKSPACE);
    tear_down();
}
