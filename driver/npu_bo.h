/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef NPU_BO_H
#define NPU_BO_H

#include <drm/drm_gem_shmem_helper.h>
#include <drm/npu_accel.h>

#include "npu_vram.h"

struct npu_device;
struct npu_file;

/**
 * struct npu_extent - A piece of an object that is contiguous for the device
 * @offset: Where it starts in the object.
 * @address: An offset in device memory for an object that is there; else a bus address.
 * @size: In bytes.
 */
struct npu_extent {
	u64 offset;
	u64 address;
	u64 size;
};

/** struct npu_bo - A buffer object. Its memory is pinned for all its life. */
struct npu_bo {
	/** @shmem: The base class. Only host objects use more of it than the GEM object. */
	struct drm_gem_shmem_object shmem;
	/** @placement: Which of the fields below apply. */
	enum drm_npu_placement placement;
	/** @read_only: The device must not write to it. */
	bool read_only;
	/** @shared: Another device may reach its memory. Never cleared; see npu_wait.c. */
	bool shared;
	/** @owner: The file that it is charged to; NULL for an import. */
	struct npu_file *owner;
	/** @extents: All of it, in order. */
	struct npu_extent *extents;
	/** @extent_count: Their number. */
	size_t extent_count;

	/** @vram: Device memory. */
	struct npu_vram_alloc vram;
	/** @dummy: What mappings of device memory show once the device is gone. */
	struct page *dummy;
	/** @pages: Of a host or user-pointer object. */
	struct page **pages;
	/** @mm: Where a user-pointer object's pages are counted. */
	struct mm_struct *mm;
	/** @source: For an import from another NPU, the exported object. */
	struct npu_bo *source;
	/** @sgt: The DMA mapping, while there is one. */
	struct sg_table *sgt;
	/** @dma_link: In the device's dma_bos, while there is @sgt. */
	struct list_head dma_link;
};

static inline struct npu_bo *to_npu_bo(struct drm_gem_object *obj)
{
	return container_of(obj, struct npu_bo, shmem.base);
}

static inline struct drm_gem_object *npu_bo_gem(struct npu_bo *bo)
{
	return &bo->shmem.base;
}

static inline void npu_bo_put(struct npu_bo *bo)
{
	drm_gem_object_put(npu_bo_gem(bo));
}

struct drm_gem_object *npu_bo_alloc(struct drm_device *drm, size_t size);
struct npu_bo *npu_bo_create_private(struct npu_device *ndev, size_t size,
				     enum drm_npu_placement placement);
int npu_bo_map_dma(struct npu_bo *bo);
void npu_bo_unmap_all(struct npu_device *ndev);
const struct npu_extent *npu_bo_extent(const struct npu_bo *bo, u64 offset);
u64 npu_bo_address(const struct npu_bo *bo, u64 offset);

int npu_ioctl_bo_create(struct drm_device *drm, void *data, struct drm_file *file);
int npu_ioctl_bo_userptr(struct drm_device *drm, void *data, struct drm_file *file);
int npu_ioctl_bo_info(struct drm_device *drm, void *data, struct drm_file *file);

#endif
