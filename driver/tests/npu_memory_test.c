// SPDX-License-Identifier: GPL-2.0-only
/* The allocator and the page tables, on host memory that stands in for the device's. */

#include <kunit/test.h>
#include <linux/prandom.h>
#include <linux/sizes.h>
#include <linux/vmalloc.h>

#include <drm/drm_device.h>

#include "npu_pgtable.h"

/* Small, because the tests run whenever the driver is loaded. */
#define TEST_MEMORY	(SZ_256K + SZ_64K)
#define TEST_PAGES	(TEST_MEMORY / NPU_PAGE_SIZE)

struct npu_fixture {
	/* Only drm_dev_enter() looks at it. */
	struct drm_device drm;
	struct npu_vram vram;
	struct list_head accounts;
	struct npu_quota quota;
	struct npu_pgtable pgt;
	u8 *memory;
};

static void npu_test_zero(struct npu_vram *vram, u64 offset, u64 size)
{
	memset(container_of(vram, struct npu_fixture, vram)->memory + offset, 0, size);
}

static int npu_vram_test_init(struct kunit *test)
{
	struct npu_fixture *f = kunit_kzalloc(test, sizeof(*f), GFP_KERNEL);

	KUNIT_ASSERT_NOT_NULL(test, f);
	f->memory = vmalloc(TEST_MEMORY);
	KUNIT_ASSERT_NOT_NULL(test, f->memory);
	memset(f->memory, 0xa5, TEST_MEMORY);
	INIT_LIST_HEAD(&f->accounts);
	KUNIT_ASSERT_EQ(test, npu_quota_init(&f->quota, &f->accounts, GLOBAL_ROOT_UID, S64_MAX), 0);
	test->priv = f;

	npu_vram_init(&f->vram, &f->drm, (void __force __iomem *)f->memory, TEST_MEMORY,
		      npu_test_zero);
	return 0;
}

/* Every test gives back all that it took, and leaves it clear. */
static void npu_vram_test_exit(struct kunit *test)
{
	struct npu_fixture *f = test->priv;

	if (!f)
		return;

	KUNIT_EXPECT_EQ(test, npu_vram_available(&f->vram), TEST_MEMORY);
	KUNIT_EXPECT_EQ(test, npu_quota_used(&f->quota), 0);
	KUNIT_EXPECT_NULL(test, memchr_inv(f->memory, 0, TEST_MEMORY));
	npu_vram_fini(&f->vram);
	npu_quota_fini(&f->quota);
	vfree(f->memory);
}

static int npu_test_alloc(struct npu_fixture *f, struct npu_vram_alloc *alloc, u64 size)
{
	return npu_vram_alloc(&f->vram, alloc, size, &f->quota, 0);
}

/* Expects one value in all of an allocation, and leaves another. Returns its number of runs. */
static int npu_test_replace(struct kunit *test, struct npu_vram_alloc *alloc, u8 old, u8 new)
{
	struct npu_fixture *f = test->priv;
	struct npu_vram_block *block;
	u64 end = U64_MAX, total = 0;
	int runs = 0;

	list_for_each_entry(block, &alloc->blocks, link) {
		u64 size = block->node.size;
		u64 offset = block->node.start;

		KUNIT_EXPECT_NULL(test, memchr_inv(f->memory + offset, old, size));
		memset(f->memory + offset, new, size);
		runs += offset != end;
		end = offset + size;
		total += size;
	}

	KUNIT_EXPECT_EQ(test, total, alloc->size);
	return runs;
}

static void npu_vram_test_contiguous(struct kunit *test)
{
	struct npu_fixture *f = test->priv;
	struct npu_vram_alloc alloc;

	KUNIT_ASSERT_EQ(test, npu_test_alloc(f, &alloc, 37 * NPU_PAGE_SIZE), 0);
	KUNIT_EXPECT_EQ(test, npu_test_replace(test, &alloc, 0, 1), 1);
	KUNIT_EXPECT_EQ(test, npu_vram_available(&f->vram), TEST_MEMORY - 37 * NPU_PAGE_SIZE);
	npu_vram_free(&f->vram, &alloc);
}

static void npu_vram_test_exhaustion(struct kunit *test)
{
	struct npu_fixture *f = test->priv;
	struct npu_vram_alloc all, more;

	KUNIT_EXPECT_EQ(test, npu_test_alloc(f, &more, TEST_MEMORY + NPU_PAGE_SIZE), -ENOSPC);
	KUNIT_EXPECT_EQ(test, npu_test_alloc(f, &more, -NPU_PAGE_SIZE), -ENOSPC);
	KUNIT_ASSERT_EQ(test, npu_test_alloc(f, &all, TEST_MEMORY), 0);
	KUNIT_EXPECT_EQ(test, npu_test_alloc(f, &more, NPU_PAGE_SIZE), -ENOSPC);
	npu_vram_free(&f->vram, &all);
}

static void npu_vram_test_fragments(struct kunit *test)
{
	struct npu_vram_alloc *pages = kunit_kcalloc(test, TEST_PAGES, sizeof(*pages), GFP_KERNEL);
	struct npu_fixture *f = test->priv;
	struct npu_vram_alloc alloc;
	int i;

	KUNIT_ASSERT_NOT_NULL(test, pages);
	for (i = 0; i < TEST_PAGES; i++)
		KUNIT_ASSERT_EQ(test, npu_test_alloc(f, &pages[i], NPU_PAGE_SIZE), 0);
	for (i = 0; i < TEST_PAGES; i += 2)
		npu_vram_free(&f->vram, &pages[i]);

	KUNIT_EXPECT_EQ(test, npu_vram_alloc(&f->vram, &alloc, SZ_8K, NULL, NPU_VRAM_KERNEL),
			-ENOSPC);
	KUNIT_ASSERT_EQ(test, npu_test_alloc(f, &alloc, TEST_MEMORY / 2), 0);
	KUNIT_EXPECT_GT(test, npu_test_replace(test, &alloc, 0, 1), 1);

	npu_vram_free(&f->vram, &alloc);
	for (i = 1; i < TEST_PAGES; i += 2)
		npu_vram_free(&f->vram, &pages[i]);
}

static void npu_vram_test_quota(struct kunit *test)
{
	struct npu_fixture *f = test->priv;
	struct npu_vram_alloc first, second;

	f->quota.limit = SZ_16K;
	KUNIT_ASSERT_EQ(test, npu_test_alloc(f, &first, SZ_8K), 0);
	KUNIT_EXPECT_EQ(test, npu_test_alloc(f, &second, SZ_8K + SZ_4K), -EDQUOT);
	KUNIT_EXPECT_EQ(test, npu_quota_charge(&f->quota, U64_MAX), -EDQUOT);
	KUNIT_ASSERT_EQ(test, npu_test_alloc(f, &second, SZ_8K), 0);
	npu_vram_free(&f->vram, &first);
	npu_vram_free(&f->vram, &second);
}

/* Live allocations never overlap, and new ones are clear. */
static void npu_vram_test_random(struct kunit *test)
{
	struct npu_vram_alloc allocs[12] = {};
	struct npu_fixture *f = test->priv;
	struct rnd_state random;
	int i, step;

	prandom_seed_state(&random, 1);
	for (step = 0; step < 200; step++) {
		u64 size = (prandom_u32_state(&random) % 6 + 1) * NPU_PAGE_SIZE;

		i = step < ARRAY_SIZE(allocs) ? step :
						prandom_u32_state(&random) % ARRAY_SIZE(allocs);
		if (allocs[i].size) {
			npu_test_replace(test, &allocs[i], i + 1, i + 1);
			npu_vram_free(&f->vram, &allocs[i]);
		}
		KUNIT_ASSERT_EQ(test, npu_test_alloc(f, &allocs[i], size), 0);
		npu_test_replace(test, &allocs[i], 0, i + 1);
	}

	for (i = 0; i < ARRAY_SIZE(allocs); i++)
		npu_vram_free(&f->vram, &allocs[i]);
}

static struct kunit_case npu_vram_cases[] = {
	KUNIT_CASE(npu_vram_test_contiguous),
	KUNIT_CASE(npu_vram_test_exhaustion),
	KUNIT_CASE(npu_vram_test_fragments),
	KUNIT_CASE(npu_vram_test_quota),
	KUNIT_CASE(npu_vram_test_random),
	{}
};

static struct kunit_suite npu_vram_suite = {
	.name = "npu_vram",
	.init = npu_vram_test_init,
	.exit = npu_vram_test_exit,
	.test_cases = npu_vram_cases,
};

static int npu_pgtable_test_init(struct kunit *test)
{
	int ret = npu_vram_test_init(test);
	struct npu_fixture *f = test->priv;

	return ret ?: npu_pgtable_init(&f->pgt, &f->vram, &f->quota);
}

static void npu_pgtable_test_exit(struct kunit *test)
{
	struct npu_fixture *f = test->priv;

	if (f && !IS_ERR_OR_NULL(f->pgt.root))
		npu_pgtable_fini(&f->pgt);
	npu_vram_test_exit(test);
}

/* Walks the tables as the device does. Returns the page's address and flags, or 0. */
static u64 npu_test_walk(struct npu_fixture *f, u64 va)
{
	u64 entry = npu_pgtable_root(&f->pgt);
	int level;

	for (level = NPU_PT_LEVELS - 1; level >= 0; level--) {
		entry = ((u64 *)(f->memory + (entry & NPU_PTE_ADDR)))[NPU_PT_INDEX(va, level)];
		if (!(entry & NPU_PTE_VALID))
			return 0;
		if (entry & NPU_PTE_HUGE)
			return level == 1 ? entry + (va & (NPU_HUGE_SIZE - 1) & NPU_PTE_ADDR) : 0;
	}

	return entry;
}

static u64 npu_test_tables(struct npu_fixture *f)
{
	return npu_quota_used(&f->quota) / NPU_PAGE_SIZE;
}

static void npu_pgtable_test_huge_pages(struct kunit *test)
{
	const u64 va = BIT_ULL(39) - SZ_2M - SZ_8K, size = SZ_4M + SZ_16K;
	const u64 address = BIT_ULL(50) + SZ_4K, flags = NPU_PTE_BUS | NPU_PTE_WRITE;
	struct npu_fixture *f = test->priv;
	u64 at;

	KUNIT_ASSERT_EQ(test, npu_pgtable_map(&f->pgt, va, address, size, flags), 0);
	KUNIT_EXPECT_EQ(test, npu_test_tables(f), 7);
	KUNIT_EXPECT_EQ(test, npu_test_walk(f, va - SZ_4K), 0);
	KUNIT_EXPECT_EQ(test, npu_test_walk(f, va + size), 0);

	for (at = 0; at < size; at += SZ_4K) {
		u64 huge = at >= SZ_8K && at < SZ_8K + SZ_4M ? NPU_PTE_HUGE : 0;

		KUNIT_ASSERT_EQ(test, npu_test_walk(f, va + at),
				(address + at) | flags | huge | NPU_PTE_VALID);
	}
}

static void npu_pgtable_test_last_page(struct kunit *test)
{
	const u64 va = BIT_ULL(NPU_VA_BITS) - SZ_4K;
	struct npu_fixture *f = test->priv;

	KUNIT_ASSERT_EQ(test, npu_pgtable_map(&f->pgt, va, SZ_8K, SZ_4K, 0), 0);
	KUNIT_EXPECT_EQ(test, npu_test_walk(f, va), SZ_8K | NPU_PTE_VALID);
	KUNIT_EXPECT_EQ(test, npu_test_walk(f, 0), 0);
}

/* A table goes when its last entry does, but not before the device has been told. */
static void npu_pgtable_test_reclaim(struct kunit *test)
{
	struct npu_fixture *f = test->priv;

	KUNIT_ASSERT_EQ(test, npu_pgtable_map(&f->pgt, SZ_2M, SZ_4K, SZ_4K, 0), 0);
	KUNIT_ASSERT_EQ(test, npu_pgtable_map(&f->pgt, SZ_2M + SZ_4K, SZ_16K, SZ_4K, 0), 0);

	npu_pgtable_unmap(&f->pgt, SZ_2M, SZ_4K);
	npu_pgtable_reclaim(&f->pgt);
	KUNIT_EXPECT_EQ(test, npu_test_walk(f, SZ_2M), 0);
	KUNIT_EXPECT_EQ(test, npu_test_walk(f, SZ_2M + SZ_4K), SZ_16K | NPU_PTE_VALID);

	npu_pgtable_unmap(&f->pgt, 0, BIT_ULL(NPU_VA_BITS));
	KUNIT_EXPECT_EQ(test, npu_test_walk(f, SZ_2M + SZ_4K), 0);
	KUNIT_EXPECT_EQ(test, npu_test_tables(f), NPU_PT_LEVELS);
	npu_pgtable_reclaim(&f->pgt);
	KUNIT_EXPECT_EQ(test, npu_test_tables(f), 1);

	KUNIT_ASSERT_EQ(test, npu_pgtable_map(&f->pgt, SZ_2M, 0, SZ_2M, 0), 0);
	KUNIT_EXPECT_EQ(test, npu_test_walk(f, SZ_2M), NPU_PTE_HUGE | NPU_PTE_VALID);
}

static void npu_pgtable_test_each_table_fails(struct kunit *test)
{
	const u64 va = BIT_ULL(39) - SZ_4K;
	struct npu_fixture *f = test->priv;
	int tables;

	for (tables = 1; tables <= 7; tables++) {
		f->quota.limit = tables * NPU_PAGE_SIZE;
		KUNIT_EXPECT_EQ(test, npu_pgtable_map(&f->pgt, va, 0, SZ_8K, 0),
				tables < 7 ? -EDQUOT : 0);
		npu_pgtable_unmap(&f->pgt, va, SZ_8K);
		npu_pgtable_reclaim(&f->pgt);
		KUNIT_EXPECT_EQ(test, npu_test_walk(f, va), 0);
		KUNIT_EXPECT_EQ(test, npu_test_tables(f), 1);
	}
}

static struct kunit_case npu_pgtable_cases[] = {
	KUNIT_CASE(npu_pgtable_test_huge_pages),
	KUNIT_CASE(npu_pgtable_test_last_page),
	KUNIT_CASE(npu_pgtable_test_reclaim),
	KUNIT_CASE(npu_pgtable_test_each_table_fails),
	{}
};

static struct kunit_suite npu_pgtable_suite = {
	.name = "npu_pgtable",
	.init = npu_pgtable_test_init,
	.exit = npu_pgtable_test_exit,
	.test_cases = npu_pgtable_cases,
};

kunit_test_suites(&npu_vram_suite, &npu_pgtable_suite);
