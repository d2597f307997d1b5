// SPDX-License-Identifier: GPL-2.0-only
/*
 * Device memory. It is cleared as it is freed, not as it is allocated, because
 * clearing gives the pages back to the emulator's host.
 */

#include <linux/log2.h>

#include "npu_pagetable.h"
#include "npu_vram.h"

int npu_vram_init(struct npu_vram *vram, void __iomem *cpu, u64 size,
		  void (*zero)(struct npu_vram *vram, u64 offset, u64 size))
{
	int ret;

	ret = gpu_buddy_init(&vram->buddy, size, NPU_PAGE_SIZE);
	if (ret)
		return ret;

	mutex_init(&vram->lock);
	vram->cpu = cpu;
	vram->zero = zero;
	zero(vram, 0, npu_vram_size(vram));
	return 0;
}

void npu_vram_fini(struct npu_vram *vram)
{
	gpu_buddy_fini(&vram->buddy);
	mutex_destroy(&vram->lock);
}

static int npu_vram_take_blocks(struct npu_vram *vram, struct npu_vram_alloc *alloc,
				unsigned int flags)
{
	struct gpu_buddy *buddy = &vram->buddy;
	u64 whole = roundup_pow_of_two(alloc->size);
	int ret = -ENOSPC;

	guard(mutex)(&vram->lock);

	if (alloc->size > buddy->avail)
		return -ENOSPC;

	/* Engines are fastest on contiguous memory. The allocator trims the block's excess. */
	if (whole <= buddy->chunk_size << buddy->max_order)
		ret = gpu_buddy_alloc_blocks(buddy, 0, buddy->size, alloc->size, whole,
					     &alloc->blocks,
					     flags & NPU_VRAM_KERNEL ?
					     GPU_BUDDY_TOPDOWN_ALLOCATION : 0);
	if (ret != -ENOSPC || flags & NPU_VRAM_KERNEL)
		return ret;

	return gpu_buddy_alloc_blocks(buddy, 0, buddy->size, alloc->size, NPU_PAGE_SIZE,
				      &alloc->blocks, 0);
}

static u64 npu_vram_blocks_size(struct npu_vram *vram, struct npu_vram_alloc *alloc)
{
	struct gpu_buddy_block *block;
	u64 size = 0;

	list_for_each_entry(block, &alloc->blocks, link)
		size += gpu_buddy_block_size(&vram->buddy, block);

	return size;
}

int npu_vram_alloc(struct npu_vram *vram, struct npu_vram_alloc *alloc, u64 size,
		   struct npu_quota *quota, unsigned int flags)
{
	int ret;

	if (size > npu_vram_size(vram))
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
	if (!ret && npu_vram_blocks_size(vram, alloc) != size) {
		/* Trimming needs memory too, and fails silently. */
		scoped_guard(mutex, &vram->lock)
			gpu_buddy_free_list(&vram->buddy, &alloc->blocks, 0);
		ret = -ENOMEM;
	}
	if (ret && quota)
		npu_quota_uncharge(quota, size);

	return ret;
}

/* Call it between npu_io_begin() and npu_io_end(). */
void npu_vram_free(struct npu_vram *vram, struct npu_vram_alloc *alloc)
{
	struct gpu_buddy_block *block;

	guard(mutex)(&vram->lock);

	if (vram->cpu) {
		list_for_each_entry(block, &alloc->blocks, link)
			vram->zero(vram, gpu_buddy_block_offset(block),
				   gpu_buddy_block_size(&vram->buddy, block));
	}

	gpu_buddy_free_list(&vram->buddy, &alloc->blocks, 0);
	if (alloc->quota)
		npu_quota_uncharge(alloc->quota, alloc->size);
}

u64 npu_vram_available(struct npu_vram *vram)
{
	guard(mutex)(&vram->lock);

	return vram->buddy.avail;
}
