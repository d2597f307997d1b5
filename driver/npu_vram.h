/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef NPU_VRAM_H
#define NPU_VRAM_H

#include <linux/io.h>
#include <linux/mutex.h>

#include <drm/drm_mm.h>

#include "npu_quota.h"

struct drm_device;

/**
 * struct npu_vram - The allocator of device memory
 * @drm: Says whether @cpu and @zero may still be used.
 * @lock: Protects @mm and @available, and serialises @zero.
 * @mm: What is taken. The rest reads as zero.
 * @size: Bytes in all.
 * @available: Bytes that are not taken.
 * @cpu: All of the memory.
 * @zero: Clears a range.
 */
struct npu_vram {
	struct drm_device *drm;
	struct mutex lock; /* for @mm and @available */
	struct drm_mm mm;
	u64 size;
	u64 available;
	void __iomem *cpu;
	void (*zero)(struct npu_vram *vram, u64 offset, u64 size);
};

/* A contiguous part of an allocation. */
struct npu_vram_block {
	struct drm_mm_node node;
	struct list_head link;
};

/**
 * struct npu_vram_alloc - An allocation
 * @blocks: Its parts, in order.
 * @size: In bytes.
 * @quota: What it is charged to, or NULL.
 */
struct npu_vram_alloc {
	struct list_head blocks;
	u64 size;
	struct npu_quota *quota;
};

/* For the driver's own structures: one block, away from users' memory. */
#define NPU_VRAM_KERNEL	BIT(0)

void npu_vram_init(struct npu_vram *vram, struct drm_device *drm, void __iomem *cpu, u64 size,
		   void (*zero)(struct npu_vram *vram, u64 offset, u64 size));
void npu_vram_fini(struct npu_vram *vram);
int npu_vram_alloc(struct npu_vram *vram, struct npu_vram_alloc *alloc, u64 size,
		   struct npu_quota *quota, unsigned int flags);
void npu_vram_free(struct npu_vram *vram, struct npu_vram_alloc *alloc);
u64 npu_vram_available(struct npu_vram *vram);

static inline u64 npu_vram_size(const struct npu_vram *vram)
{
	return vram->size;
}

/* Where an allocation made with NPU_VRAM_KERNEL is. */
static inline u64 npu_vram_offset(const struct npu_vram_alloc *alloc)
{
	return list_first_entry(&alloc->blocks, struct npu_vram_block, link)->node.start;
}

#endif
