// SPDX-License-Identifier: GPL-2.0-only
/*
 * The device's page tables. The driver only writes them: what it needs to know
 * of their shape it keeps in host memory, out of the device's reach.
 */

#include <linux/bitmap.h>
#include <linux/io-64-nonatomic-hi-lo.h>
#include <linux/slab.h>

#include <drm/drm_drv.h>

#include "npu_compat.h"
#include "npu_pgtable.h"

#define NPU_PT_TOP	(NPU_PT_LEVELS - 1)

struct npu_table {
	struct npu_vram_alloc memory;
	struct list_head link;
	DECLARE_BITMAP(valid, NPU_PT_ENTRIES);
	/* NULL at level 0. A valid entry with no child is a page. */
	struct npu_table **children;
};

static struct npu_table *npu_table_create(struct npu_pgtable *pgt, int level)
{
	struct npu_table *table;
	int ret = -ENOMEM;

	table = kzalloc_obj(*table, GFP_KERNEL_ACCOUNT);
	if (!table)
		return ERR_PTR(-ENOMEM);

	if (level) {
		table->children = kzalloc_objs(*table->children, NPU_PT_ENTRIES,
					       GFP_KERNEL_ACCOUNT);
		if (!table->children)
			goto err_free;
	}

	ret = npu_vram_alloc(pgt->vram, &table->memory, NPU_PAGE_SIZE, pgt->quota,
			     NPU_VRAM_KERNEL);
	if (ret)
		goto err_free;

	return table;

err_free:
	kfree(table->children);
	kfree(table);
	return ERR_PTR(ret);
}

static void npu_table_destroy(struct npu_pgtable *pgt, struct npu_table *table)
{
	npu_vram_free(pgt->vram, &table->memory);
	kfree(table->children);
	kfree(table);
}

static void npu_table_set(struct npu_pgtable *pgt, struct npu_table *table, unsigned int index,
			  u64 entry)
{
	__assign_bit(index, table->valid, entry & NPU_PTE_VALID);
	writeq_relaxed(entry,
		       pgt->vram->cpu + npu_vram_offset(&table->memory) + index * sizeof(entry));
}

/* Where the entry that holds @va ends, or @end if that comes first. */
static u64 npu_entry_end(u64 va, u64 end, int level)
{
	return min(ALIGN(va + 1, BIT_ULL(NPU_PT_SHIFT(level))), end);
}

static int npu_table_map(struct npu_pgtable *pgt, struct npu_table *table, int level,
			 u64 va, u64 end, u64 entry)
{
	u64 next;
	int ret;

	for (; va < end; entry += next - va, va = next) {
		unsigned int index = NPU_PT_INDEX(va, level);
		struct npu_table *child;

		next = npu_entry_end(va, end, level);
		if (level == 0 || (level == 1 && next - va == NPU_HUGE_SIZE)) {
			npu_table_set(pgt, table, index, entry | (level ? NPU_PTE_HUGE : 0));
			continue;
		}

		child = table->children[index];
		if (!child) {
			child = npu_table_create(pgt, level - 1);
			if (IS_ERR(child))
				return PTR_ERR(child);

			table->children[index] = child;
			npu_table_set(pgt, table, index,
				      npu_vram_offset(&child->memory) | NPU_PTE_VALID);
		}

		ret = npu_table_map(pgt, child, level - 1, va, next, entry);
		if (ret)
			return ret;
	}

	return 0;
}

/* For a device that is not @present, it only keeps the books. */
static void npu_table_unmap(struct npu_pgtable *pgt, struct npu_table *table, int level,
			    u64 va, u64 end, bool present)
{
	u64 next;

	for (; va < end; va = next) {
		unsigned int index = NPU_PT_INDEX(va, level);
		struct npu_table *child = level ? table->children[index] : NULL;

		next = npu_entry_end(va, end, level);
		if (!test_bit(index, table->valid))
			continue;

		if (child) {
			npu_table_unmap(pgt, child, level - 1, va, next, present);
			if (!bitmap_empty(child->valid, NPU_PT_ENTRIES))
				continue;

			table->children[index] = NULL;
			list_add(&child->link, &pgt->retired);
		}

		if (present)
			npu_table_set(pgt, table, index, 0);
		else
			__clear_bit(index, table->valid);
	}
}

int npu_pgtable_init(struct npu_pgtable *pgt, struct npu_vram *vram, struct npu_quota *quota)
{
	pgt->vram = vram;
	pgt->quota = quota;
	INIT_LIST_HEAD(&pgt->retired);
	pgt->root = npu_table_create(pgt, NPU_PT_TOP);

	return PTR_ERR_OR_ZERO(pgt->root);
}

/* The device must have forgotten the address space. */
void npu_pgtable_fini(struct npu_pgtable *pgt)
{
	npu_pgtable_unmap(pgt, 0, BIT_ULL(NPU_VA_BITS));
	npu_pgtable_reclaim(pgt);
	npu_table_destroy(pgt, pgt->root);
}

u64 npu_pgtable_root(const struct npu_pgtable *pgt)
{
	return npu_vram_offset(&pgt->root->memory);
}

/**
 * npu_pgtable_map() - Map contiguous memory, with huge pages where they fit
 * @pgt: The page tables.
 * @va: Start of a range with nothing in it.
 * @address: An offset in device memory or, with NPU_PTE_BUS, a bus address.
 * @size: In bytes.
 * @flags: NPU_PTE_WRITE and NPU_PTE_BUS.
 *
 * Return: 0, or an error, after which the caller must unmap the range.
 */
int npu_pgtable_map(struct npu_pgtable *pgt, u64 va, u64 address, u64 size, u64 flags)
{
	int idx, ret;

	if (!drm_dev_enter(pgt->vram->drm, &idx))
		return -ENODEV;

	ret = npu_table_map(pgt, pgt->root, NPU_PT_TOP, va, va + size,
			    address | flags | NPU_PTE_VALID);

	/* Flush write-combined entries before anyone can submit work that needs them. */
	wmb();
	drm_dev_exit(idx);
	return ret;
}

/* The range must not cut through what one call of npu_pgtable_map() mapped. */
void npu_pgtable_unmap(struct npu_pgtable *pgt, u64 va, u64 size)
{
	int idx;
	bool present = drm_dev_enter(pgt->vram->drm, &idx);

	npu_table_unmap(pgt, pgt->root, NPU_PT_TOP, va, va + size, present);
	if (!present)
		return;

	/* Flush write-combined entries before the invalidation. */
	wmb();
	drm_dev_exit(idx);
}

/* Frees the tables that unmapping emptied, once the device has dropped its translations. */
void npu_pgtable_reclaim(struct npu_pgtable *pgt)
{
	struct npu_table *table, *next;

	list_for_each_entry_safe(table, next, &pgt->retired, link)
		npu_table_destroy(pgt, table);
	INIT_LIST_HEAD(&pgt->retired);
}
