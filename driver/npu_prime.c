// SPDX-License-Identifier: GPL-2.0-only
/*
 * Sharing through dma-buf. Host objects go to anyone. Device memory has no pages
 * and goes only to other NPUs, which are known to reach each other's BARs and
 * whose mappings npu_vm_revoke_peer() can take back.
 */

#include <linux/dma-buf.h>
#include <linux/dma-mapping.h>
#include <linux/module.h>
#include <linux/sizes.h>

#include "npu_bo.h"
#include "npu_device.h"
#include "npu_prime.h"
#include "npu_trace.h"
#include "npu_wait.h"

MODULE_IMPORT_NS("DMA_BUF");

/* A scatterlist entry's length has 32 bits. */
#define NPU_MAX_SEGMENT	SZ_1G

static bool npu_prime_is_vram(struct dma_buf *dmabuf)
{
	return to_npu_bo(dmabuf->priv)->placement == DRM_NPU_PLACEMENT_DEVICE;
}

static int npu_prime_attach(struct dma_buf *dmabuf, struct dma_buf_attachment *attach)
{
	struct drm_gem_object *obj = dmabuf->priv;
	struct device_driver *driver = READ_ONCE(attach->dev->driver);

	if (npu_prime_is_vram(dmabuf)) {
		if (npu_is_gone(to_npu_device(obj->dev)))
			return -ENODEV;
		if (!driver || driver != READ_ONCE(obj->dev->dev->driver))
			return -EOPNOTSUPP;
	}

	npu_wait_share(to_npu_bo(obj));
	return 0;
}

static void npu_prime_unmap(struct dma_buf_attachment *attach, struct sg_table *sgt,
			    enum dma_data_direction dir)
{
	struct scatterlist *sg;
	int i;

	if (!npu_prime_is_vram(attach->dmabuf)) {
		drm_gem_unmap_dma_buf(attach, sgt, dir);
		return;
	}

	for_each_sgtable_sg(sgt, sg, i) {
		if (sg_dma_len(sg))
			dma_unmap_resource(attach->dev, sg_dma_address(sg), sg_dma_len(sg), dir,
					   DMA_ATTR_SKIP_CPU_SYNC);
	}
	sg_free_table(sgt);
	kfree(sgt);
}

static struct sg_table *npu_prime_map(struct dma_buf_attachment *attach,
				      enum dma_data_direction dir)
{
	struct drm_gem_object *obj = attach->dmabuf->priv;
	phys_addr_t base = to_npu_device(obj->dev)->vram_phys;
	struct npu_bo *bo = to_npu_bo(obj);
	unsigned int count = 0, i;
	struct scatterlist *sg;
	struct sg_table *sgt;
	u64 offset = 0;

	if (!npu_prime_is_vram(attach->dmabuf))
		return drm_gem_map_dma_buf(attach, dir);

	for (i = 0; i < bo->extent_count; i++)
		count += DIV_ROUND_UP_ULL(bo->extents[i].size, NPU_MAX_SEGMENT);

	sgt = kzalloc_obj(*sgt, GFP_KERNEL);
	if (!sgt || sg_alloc_table(sgt, count, GFP_KERNEL)) {
		kfree(sgt);
		return ERR_PTR(-ENOMEM);
	}

	for_each_sgtable_sg(sgt, sg, i) {
		const struct npu_extent *extent = npu_bo_extent(bo, offset);
		u64 size = min(extent->offset + extent->size - offset, NPU_MAX_SEGMENT);
		dma_addr_t address;

		address = dma_map_resource(attach->dev, base + npu_bo_address(bo, offset), size,
					   dir, DMA_ATTR_SKIP_CPU_SYNC);
		if (dma_mapping_error(attach->dev, address)) {
			npu_prime_unmap(attach, sgt, dir);
			return ERR_PTR(-ENOMEM);
		}

		sg_dma_address(sg) = address;
		sg_dma_len(sg) = size;
		offset += size;
	}

	return sgt;
}

static const struct dma_buf_ops npu_dmabuf_ops = {
	.attach = npu_prime_attach,
	.map_dma_buf = npu_prime_map,
	.unmap_dma_buf = npu_prime_unmap,
	.release = drm_gem_dmabuf_release,
	.mmap = drm_gem_dmabuf_mmap,
	.vmap = drm_gem_dmabuf_vmap,
	.vunmap = drm_gem_dmabuf_vunmap,
};

struct dma_buf *npu_prime_export(struct drm_gem_object *obj, int flags)
{
	DEFINE_DMA_BUF_EXPORT_INFO(info);

	/* Its pages are counted against one process, and would outlive it. */
	if (to_npu_bo(obj)->placement == DRM_NPU_PLACEMENT_USERPTR)
		return ERR_PTR(-EOPNOTSUPP);

	info.ops = &npu_dmabuf_ops;
	info.size = obj->size;
	info.flags = flags;
	info.priv = obj;
	info.resv = obj->resv;
	return drm_gem_dmabuf_export(obj->dev, &info);
}

struct drm_gem_object *npu_prime_import(struct drm_device *drm, struct dma_buf *dmabuf)
{
	struct npu_bo *source = dmabuf->ops == &npu_dmabuf_ops ? to_npu_bo(dmabuf->priv) : NULL;
	struct npu_device *ndev = to_npu_device(drm);
	struct dma_buf_attachment *attach;
	struct npu_bo *bo;
	int ret;

	if (source && npu_bo_gem(source)->dev == drm) {
		drm_gem_object_get(npu_bo_gem(source));
		return npu_bo_gem(source);
	}

	if (!dmabuf->size || !PAGE_ALIGNED(dmabuf->size))
		return ERR_PTR(-EINVAL);

	bo = npu_bo_create_private(ndev, dmabuf->size, source && npu_prime_is_vram(dmabuf) ?
				   DRM_NPU_PLACEMENT_PEER : DRM_NPU_PLACEMENT_IMPORTED);
	if (IS_ERR(bo))
		return ERR_CAST(bo);

	attach = dma_buf_attach(dmabuf, drm->dev);
	if (IS_ERR(attach)) {
		ret = PTR_ERR(attach);
		goto err_put;
	}

	get_dma_buf(dmabuf);
	npu_bo_gem(bo)->import_attach = attach;
	npu_bo_gem(bo)->resv = dmabuf->resv;
	bo->source = source;

	ret = npu_bo_map_dma(bo);
	if (ret)
		goto err_put;

	trace_npu_bo_create(ndev, bo);
	return npu_bo_gem(bo);

err_put:
	npu_bo_put(bo);
	return ERR_PTR(ret);
}
