// SPDX-License-Identifier: GPL-2.0-only
/*
 * Buffer objects. Each kind is built step by step on an object that can already
 * be freed, so every failure ends in npu_bo_put().
 */

#include <linux/bsearch.h>
#include <linux/dma-buf.h>
#include <linux/dma-mapping.h>
#include <linux/sched/mm.h>
#include <linux/sched/signal.h>

#include "npu_bo.h"
#include "npu_device.h"
#include "npu_file.h"
#include "npu_mmap.h"
#include "npu_prime.h"
#include "npu_trace.h"

/* Pages pinned between chances to reschedule. */
#define NPU_PIN_BATCH	4096

static struct npu_device *npu_bo_device(struct npu_bo *bo)
{
	return to_npu_device(npu_bo_gem(bo)->dev);
}

static unsigned long npu_bo_page_count(struct npu_bo *bo)
{
	return npu_bo_gem(bo)->size >> PAGE_SHIFT;
}

static int npu_bo_reserve_extents(struct npu_bo *bo, size_t count)
{
	bo->extents = kvmalloc_objs(*bo->extents, count, GFP_KERNEL_ACCOUNT);

	return bo->extents ? 0 : -ENOMEM;
}

/* Returns the bytes that the extents now cover. */
static u64 npu_bo_append_extent(struct npu_bo *bo, u64 address, u64 size)
{
	struct npu_extent *last = bo->extent_count ? &bo->extents[bo->extent_count - 1] : NULL;
	u64 offset = last ? last->offset + last->size : 0;

	if (last && last->address + last->size == address)
		last->size += size;
	else
		bo->extents[bo->extent_count++] = (struct npu_extent){ offset, address, size };

	return offset + size;
}

static int npu_extent_compare(const void *key, const void *element)
{
	const struct npu_extent *extent = element;
	u64 offset = *(const u64 *)key;

	if (offset < extent->offset)
		return -1;

	return offset - extent->offset >= extent->size;
}

/* The extent that holds a byte of the object. */
const struct npu_extent *npu_bo_extent(const struct npu_bo *bo, u64 offset)
{
	return bsearch(&offset, bo->extents, bo->extent_count, sizeof(*bo->extents),
		       npu_extent_compare);
}

u64 npu_bo_address(const struct npu_bo *bo, u64 offset)
{
	const struct npu_extent *extent = npu_bo_extent(bo, offset);

	return extent->address + offset - extent->offset;
}

static enum dma_data_direction npu_bo_direction(struct npu_bo *bo)
{
	return bo->read_only ? DMA_TO_DEVICE : DMA_BIDIRECTIONAL;
}

static struct sg_table *npu_bo_get_sg_table(struct drm_gem_object *obj)
{
	struct npu_bo *bo = to_npu_bo(obj);

	return drm_prime_pages_to_sg(obj->dev, bo->pages, npu_bo_page_count(bo));
}

static struct sg_table *npu_bo_map_pages(struct npu_bo *bo)
{
	struct drm_gem_object *obj = npu_bo_gem(bo);
	struct sg_table *sgt = npu_bo_get_sg_table(obj);
	int ret;

	if (IS_ERR(sgt))
		return sgt;

	/* The device snoops caches and reaches all memory: there is never anything to sync. */
	ret = dma_map_sgtable(obj->dev->dev, sgt, npu_bo_direction(bo), DMA_ATTR_SKIP_CPU_SYNC);
	if (ret) {
		sg_free_table(sgt);
		kfree(sgt);
		return ERR_PTR(ret);
	}

	return sgt;
}

static void npu_bo_unmap_dma(struct npu_bo *bo)
{
	struct drm_gem_object *obj = npu_bo_gem(bo);

	lockdep_assert_held(&npu_bo_device(bo)->dma_lock);

	if (!bo->sgt)
		return;

	if (obj->import_attach) {
		dma_buf_unmap_attachment_unlocked(obj->import_attach, bo->sgt, DMA_BIDIRECTIONAL);
	} else {
		dma_unmap_sgtable(obj->dev->dev, bo->sgt, npu_bo_direction(bo),
				  DMA_ATTR_SKIP_CPU_SYNC);
		sg_free_table(bo->sgt);
		kfree(bo->sgt);
	}

	bo->sgt = NULL;
	list_del(&bo->dma_link);
}

/* Gives the device bus addresses for the object's pages, or for its attachment. */
int npu_bo_map_dma(struct npu_bo *bo)
{
	struct drm_gem_object *obj = npu_bo_gem(bo);
	struct npu_device *ndev = npu_bo_device(bo);
	struct scatterlist *sg;
	struct sg_table *sgt;
	u64 mapped = 0;
	int i, ret;

	guard(mutex)(&ndev->dma_lock);

	if (npu_is_gone(ndev))
		return -ENODEV;

	if (obj->import_attach)
		sgt = dma_buf_map_attachment_unlocked(obj->import_attach, DMA_BIDIRECTIONAL);
	else
		sgt = npu_bo_map_pages(bo);
	if (IS_ERR(sgt))
		return PTR_ERR(sgt);

	bo->sgt = sgt;
	list_add(&bo->dma_link, &ndev->dma_bos);

	ret = npu_bo_reserve_extents(bo, sgt->nents);
	if (ret)
		return ret;

	for_each_sgtable_dma_sg(sgt, sg, i) {
		if (!IS_ALIGNED(sg_dma_address(sg) | sg_dma_len(sg), NPU_PAGE_SIZE))
			return -EINVAL;
		mapped = npu_bo_append_extent(bo, sg_dma_address(sg), sg_dma_len(sg));
	}

	return mapped < obj->size ? -EINVAL : 0;
}

/* The DMA API belongs to the bound driver, and objects may live on after it is unbound. */
void npu_bo_unmap_all(struct npu_device *ndev)
{
	struct npu_bo *bo, *next;

	guard(mutex)(&ndev->dma_lock);

	list_for_each_entry_safe(bo, next, &ndev->dma_bos, dma_link)
		npu_bo_unmap_dma(bo);
}

static void npu_bo_free(struct drm_gem_object *obj)
{
	struct npu_bo *bo = to_npu_bo(obj);
	struct npu_device *ndev = npu_bo_device(bo);

	trace_npu_bo_free(ndev, bo);

	scoped_guard(mutex, &ndev->dma_lock)
		npu_bo_unmap_dma(bo);

	if (bo->placement == DRM_NPU_PLACEMENT_DEVICE && bo->owner) {
		scoped_guard(npu_no_reset, ndev)
			npu_vram_free(&ndev->vram, &bo->vram);
	} else if (bo->owner) {
		npu_quota_uncharge(&bo->owner->pinned, obj->size);
	}

	if (bo->mm) {
		if (bo->pages)
			unpin_user_pages_dirty_lock(bo->pages, npu_bo_page_count(bo),
						    !bo->read_only);
		kvfree(bo->pages);
		atomic64_sub(npu_bo_page_count(bo), &bo->mm->pinned_vm);
		mmdrop(bo->mm);
	}

	if (bo->owner)
		npu_file_put(bo->owner);
	if (bo->dummy)
		__free_page(bo->dummy);
	kvfree(bo->extents);

	if (bo->placement == DRM_NPU_PLACEMENT_HOST) {
		if (bo->pages)
			drm_gem_shmem_unpin(&bo->shmem);
		drm_gem_shmem_free(&bo->shmem);
		return;
	}

	if (obj->import_attach)
		drm_prime_gem_destroy(obj, NULL);
	drm_gem_object_release(obj);
	kfree(bo);
}

static const struct drm_gem_object_funcs npu_bo_funcs = {
	.free = npu_bo_free,
	.export = npu_prime_export,
	.mmap = npu_bo_mmap,
	.vm_ops = &npu_bo_vm_ops,
};

static const struct drm_gem_object_funcs npu_bo_host_funcs = {
	.free = npu_bo_free,
	.export = npu_prime_export,
	.get_sg_table = npu_bo_get_sg_table,
	.vmap = drm_gem_shmem_object_vmap,
	.vunmap = drm_gem_shmem_object_vunmap,
	.mmap = npu_bo_mmap,
	.vm_ops = &npu_bo_vm_ops,
};

/* The shmem helper's constructor. */
struct drm_gem_object *npu_bo_alloc(struct drm_device *drm, size_t size)
{
	struct npu_bo *bo = kzalloc_obj(*bo, GFP_KERNEL_ACCOUNT);

	if (!bo)
		return ERR_PTR(-ENOMEM);

	bo->placement = DRM_NPU_PLACEMENT_HOST;
	npu_bo_gem(bo)->funcs = &npu_bo_host_funcs;
	return npu_bo_gem(bo);
}

/* An object with no memory yet, of any placement but the host's. */
struct npu_bo *npu_bo_create_private(struct npu_device *ndev, size_t size,
				     enum drm_npu_placement placement)
{
	struct drm_gem_object *obj = npu_bo_alloc(&ndev->drm, size);

	if (IS_ERR(obj))
		return ERR_CAST(obj);

	obj->funcs = &npu_bo_funcs;
	drm_gem_private_object_init(&ndev->drm, obj, size);
	to_npu_bo(obj)->placement = placement;
	return to_npu_bo(obj);
}

static int npu_bo_fill_device(struct npu_bo *bo, struct drm_file *file)
{
	struct npu_vram *vram = &npu_bo_device(bo)->vram;
	struct npu_file *nfile = file->driver_priv;
	struct npu_vram_block *block;
	int ret;

	ret = npu_vram_alloc(vram, &bo->vram, npu_bo_gem(bo)->size, &nfile->memory, 0);
	if (ret)
		return ret;
	bo->owner = npu_file_get(file);

	ret = npu_bo_reserve_extents(bo, list_count_nodes(&bo->vram.blocks));
	if (ret)
		return ret;

	list_for_each_entry(block, &bo->vram.blocks, link)
		npu_bo_append_extent(bo, block->node.start, block->node.size);

	return drm_gem_create_mmap_offset(npu_bo_gem(bo));
}

/* On success the object takes over the file's charge for it. */
static struct npu_bo *npu_bo_create_pinned(struct npu_device *ndev, struct drm_file *file,
					   u64 size, enum drm_npu_placement placement)
{
	struct npu_file *nfile = file->driver_priv;
	struct drm_gem_shmem_object *shmem;
	struct npu_bo *bo;
	int ret;

	ret = npu_quota_charge(&nfile->pinned, size);
	if (ret)
		return ERR_PTR(ret);

	if (size >> PAGE_SHIFT > totalram_pages()) {
		bo = ERR_PTR(-ENOMEM);
	} else if (placement == DRM_NPU_PLACEMENT_HOST) {
		shmem = drm_gem_shmem_create(&ndev->drm, size);
		/* tmpfs says ENOSPC for want of an inode, which here would mean device memory. */
		bo = IS_ERR(shmem) ? ERR_PTR(-ENOMEM) : to_npu_bo(&shmem->base);
	} else {
		bo = npu_bo_create_private(ndev, size, placement);
	}

	if (IS_ERR(bo))
		npu_quota_uncharge(&nfile->pinned, size);
	else
		bo->owner = npu_file_get(file);

	return bo;
}

static int npu_bo_fill_host(struct npu_bo *bo)
{
	int ret;

	ret = drm_gem_shmem_pin(&bo->shmem);
	if (ret)
		return ret;

	bo->pages = bo->shmem.pages;
	return npu_bo_map_dma(bo);
}

static int npu_bo_fill_userptr(struct npu_bo *bo, unsigned long start)
{
	unsigned int flags = FOLL_LONGTERM | (bo->read_only ? 0 : FOLL_WRITE);
	unsigned long count = npu_bo_page_count(bo), pinned;
	struct page **pages;
	int ret;

	bo->mm = current->mm;
	mmgrab(bo->mm);
	if (atomic64_add_return(count, &bo->mm->pinned_vm) > rlimit(RLIMIT_MEMLOCK) >> PAGE_SHIFT &&
	    !capable(CAP_IPC_LOCK))
		return -ENOMEM;

	pages = kvmalloc_objs(*pages, count, GFP_KERNEL_ACCOUNT);
	if (!pages)
		return -ENOMEM;

	for (pinned = 0; pinned < count; pinned += ret) {
		ret = pin_user_pages_fast(start + (pinned << PAGE_SHIFT),
					  min(count - pinned, NPU_PIN_BATCH), flags,
					  pages + pinned);
		if (ret <= 0) {
			unpin_user_pages(pages, pinned);
			kvfree(pages);
			return ret == -ENOMEM || ret == -EINTR ? ret : -EFAULT;
		}
		cond_resched();
	}

	bo->pages = pages;
	return npu_bo_map_dma(bo);
}

static u64 npu_bo_mmap_offset(struct npu_bo *bo)
{
	return drm_vma_node_offset_addr(&npu_bo_gem(bo)->vma_node);
}

int npu_ioctl_bo_create(struct drm_device *drm, void *data, struct drm_file *file)
{
	struct npu_device *ndev = to_npu_device(drm);
	struct drm_npu_bo_create *args = data;
	bool host = args->placement == DRM_NPU_PLACEMENT_HOST;
	struct npu_bo *bo;
	int ret;

	if (args->flags || args->pad || (!host && args->placement != DRM_NPU_PLACEMENT_DEVICE) ||
	    !args->size || !PAGE_ALIGNED(args->size) || args->size >= BIT_ULL(NPU_VA_BITS))
		return -EINVAL;

	bo = host ? npu_bo_create_pinned(ndev, file, args->size, args->placement) :
		    npu_bo_create_private(ndev, args->size, args->placement);
	if (IS_ERR(bo))
		return PTR_ERR(bo);

	ret = host ? npu_bo_fill_host(bo) : npu_bo_fill_device(bo, file);
	if (!ret) {
		trace_npu_bo_create(ndev, bo);
		args->mmap_offset = npu_bo_mmap_offset(bo);
		ret = drm_gem_handle_create(file, npu_bo_gem(bo), &args->handle);
	}

	npu_bo_put(bo);
	return ret;
}

int npu_ioctl_bo_userptr(struct drm_device *drm, void *data, struct drm_file *file)
{
	struct npu_device *ndev = to_npu_device(drm);
	struct drm_npu_bo_userptr *args = data;
	struct npu_bo *bo;
	u64 end;
	int ret;

	if (args->flags & ~DRM_NPU_BO_READ_ONLY || !args->size ||
	    !PAGE_ALIGNED(args->pointer | args->size) || args->size >= BIT_ULL(NPU_VA_BITS) ||
	    check_add_overflow(args->pointer, args->size, &end))
		return -EINVAL;

	if (!access_ok(u64_to_user_ptr(args->pointer), args->size))
		return -EFAULT;

	bo = npu_bo_create_pinned(ndev, file, args->size, DRM_NPU_PLACEMENT_USERPTR);
	if (IS_ERR(bo))
		return PTR_ERR(bo);

	bo->read_only = args->flags & DRM_NPU_BO_READ_ONLY;
	/* The same pages may be registered with any other device. */
	bo->shared = true;
	ret = npu_bo_fill_userptr(bo, args->pointer);
	if (!ret) {
		trace_npu_bo_create(ndev, bo);
		ret = drm_gem_handle_create(file, npu_bo_gem(bo), &args->handle);
	}

	npu_bo_put(bo);
	return ret;
}

int npu_ioctl_bo_info(struct drm_device *drm, void *data, struct drm_file *file)
{
	struct drm_npu_bo_info *args = data;
	struct drm_gem_object *obj;
	struct npu_bo *bo;

	if (args->pad)
		return -EINVAL;

	obj = drm_gem_object_lookup(file, args->handle);
	if (!obj)
		return -ENOENT;

	bo = to_npu_bo(obj);
	args->size = obj->size;
	args->mmap_offset = npu_bo_mmap_offset(bo);
	args->placement = bo->placement;
	args->flags = bo->read_only ? DRM_NPU_BO_READ_ONLY : 0;
	npu_bo_put(bo);
	return 0;
}
