// SPDX-License-Identifier: GPL-2.0-only
/*
 * Device memory. It is cleared as it is freed, not as it is allocated, because
 * clearing gives the pages back to the emulator's host.
 *
 * It is kept by drm_mm, which allocates nothing itself. In Linux 6.12 the buddy
 * allocator corrupts its free lists if it runs out of memory while splitting.
 */

#include <linux/log2.h>
#include <linux/slab.h>

#include <drm/drm_drv.h>

#include "npu_compat.h"
#include "npu_pagetable.h"
#include "npu_vram.h"

void npu_vram_init(struct npu_vram *vram, struct drm_device *drm, void __iomem *cpu, u64 size,
		   void (*zero)(struct npu_vram *vram, u64 offset, u64 size))
{
	vram->drm = drm;
	mutex_init(&vram->lock);
	drm_mm_init(&vram->mm, 0, size);
	vram->size = size;
	vram->available = size;
	vram->cpu = cpu;
	vram->zero = zero;
	zero(vram, 0, size);
}

void npu_vram_fini(struct npu_vram *vram)
{
	drm_mm_takedown(&vram->mm);
	mutex_destroy(&vram->lock);
}

/* Finds room for as much of @size as it can in one piece; for the kernel, for all or none. */
static int npu_vram_place(struct npu_vram *vram, struct drm_mm_node *node, u64 size,
			  unsigned int flags)
{
	if (flags & NPU_VRAM_KERNEL)
		return drm_mm_insert_node_generic(&vram->mm, node, size, 0, 0, DRM_MM_INSERT_HIGH);

	/* The emulator's host can then back it with huge pages, and take them back whole. */
	if (size >= NPU_HUGE_SIZE &&
	    !drm_mm_insert_node_generic(&vram->mm, node, size, NPU_HUGE_SIZE, 0,
					DRM_MM_INSERT_BEST))
		return 0;

	for (; size >= NPU_PAGE_SIZE; size = rounddown_pow_of_two(size - 1)) {
		if (!drm_mm_insert_node(&vram->mm, node, size))
			return 0;
	}

	return -ENOSPC;
}

static void npu_vram_release_blocks(struct npu_vram *vram, struct npu_vram_alloc *alloc)
{
	struct npu_vram_block *block, *next;

	lockdep_assert_held(&vram->lock);

	list_for_each_entry_safe(block, next, &alloc->blocks, link) {
		vram->available += block->node.size;
		drm_mm_remove_node(&block->node);
		kfree(block);
	}
}

/* Engines are fastest on contiguous memory, so it takes as few blocks as it can. */
static int npu_vram_take_blocks(struct npu_vram *vram, struct npu_vram_alloc *alloc,
				unsigned int flags)
{
	struct npu_vram_block *block;
	u64 left;
	int ret;

	guard(mutex)(&vram->lock);

	if (alloc->size > vram->available)
		return -ENOSPC;

	for (left = alloc->size; left; left -= block->node.size) {
		block = kzalloc_obj(*block, GFP_KERNEL_ACCOUNT);
		ret = block ? npu_vram_place(vram, &block->node, left, flags) : -ENOMEM;
		if (ret) {
			kfree(block);
			npu_vram_release_blocks(vram, alloc);
			return ret;
		}

		vram->available -= block->node.size;
		list_add_tail(&block->link, &alloc->blocks);
		cond_resched();
	}

	return 0;
}

/* @size is a whole number of pages. */
int npu_vram_alloc(struct npu_vram *vram, struct npu_vram_alloc *alloc, u64 size,
		   struct npu_quota *quota, unsigned int flags)
{
	int ret;

	if (size > vram->size)
		return -ENOSPC;

	if (quota) {
		ret = npu_quota_charge(quota, size);
		if (ret)
			return ret;
	}

	INIT_LIST_HEAD(&alloc->blocks);
	alloc->size = size;
	alloc->quota = quota;

	ret = npu_vram_take_blocks(vram, alloc, flags);
	if (ret && quota)
		npu_quota_uncharge(quota, size);

	return ret;
}

/* The caller keeps function resets away. */
void npu_vram_free(struct npu_vram *vram, struct npu_vram_alloc *alloc)
{
	struct npu_vram_block *block;
	int idx;

	guard(mutex)(&vram->lock);

	if (drm_dev_enter(vram->drm, &idx)) {
		list_for_each_entry(block, &alloc->blocks, link)
			vram->zero(vram, block->node.start, block->node.size);
		drm_dev_exit(idx);
	}

	npu_vram_release_blocks(vram, alloc);
	if (alloc->quota)
		npu_quota_uncharge(alloc->quota, alloc->size);
}

u64 npu_vram_available(struct npu_vram *vram)
{
	guard(mutex)(&vram->lock);

	return vram->available;
}
