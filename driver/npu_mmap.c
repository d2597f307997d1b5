// SPDX-License-Identifier: GPL-2.0-only
/*
 * Mappings into processes. Every page comes in by a fault, so that any of them
 * can be taken away again. What has no hardware behind it any more shows a dummy
 * page, and the process gets no SIGBUS.
 */

#include <linux/mm.h>
#include <linux/pagemap.h>

#include "npu_bo.h"
#include "npu_device.h"
#include "npu_mmap.h"

/* Pages that one fault maps. */
#define NPU_FAULT_AROUND	32

struct npu_page {
	struct drm_gem_object base;
	struct drm_file *file;
	bool is_doorbell;
	/* Keeps a fault from mapping @doorbell while it is being withdrawn. */
	struct mutex lock;
	/* 0 once the queue's id may be somebody else's. */
	phys_addr_t doorbell;
	/* The status page, or a doorbell's dummy. */
	struct page *page;
};

static int npu_mmap_prepare(struct vm_area_struct *vma)
{
	/* There is no page to copy on write. */
	if (!(vma->vm_flags & VM_MAYSHARE))
		return -EINVAL;

	vm_flags_set(vma, VM_PFNMAP | VM_DONTEXPAND | VM_DONTDUMP);
	vma->vm_page_prot = vm_get_page_prot(vma->vm_flags);
	return 0;
}

static vm_fault_t npu_fault_dummy(struct vm_fault *vmf, struct page **dummy)
{
	struct page *page;

	if (!READ_ONCE(*dummy)) {
		page = alloc_page(GFP_KERNEL_ACCOUNT | __GFP_ZERO);
		if (!page)
			return VM_FAULT_OOM;
		if (cmpxchg(dummy, NULL, page))
			__free_page(page);
	}

	return vmf_insert_pfn_prot(vmf->vma, vmf->address, page_to_pfn(*dummy),
				   vm_get_page_prot(vmf->vma->vm_flags));
}

static vm_fault_t npu_bo_insert(struct npu_bo *bo, struct vm_area_struct *vma,
				unsigned long address)
{
	struct drm_gem_object *obj = npu_bo_gem(bo);
	/* From vm_pgoff, which stays right when the mapping is split. */
	pgoff_t index = linear_page_index(vma, address) - drm_vma_node_start(&obj->vma_node);
	unsigned long pfn;

	if (index >= obj->size >> PAGE_SHIFT)
		return VM_FAULT_SIGBUS;

	if (bo->pages)
		pfn = page_to_pfn(bo->pages[index]);
	else
		pfn = PHYS_PFN(to_npu_device(obj->dev)->vram_phys +
			       npu_bo_address(bo, (u64)index << PAGE_SHIFT));

	return vmf_insert_pfn(vma, address, pfn);
}

static vm_fault_t npu_bo_insert_around(struct npu_bo *bo, struct vm_fault *vmf)
{
	struct vm_area_struct *vma = vmf->vma;
	unsigned long end = min(vmf->address + NPU_FAULT_AROUND * PAGE_SIZE, vma->vm_end);
	vm_fault_t ret = npu_bo_insert(bo, vma, vmf->address);
	unsigned long address;

	if (ret != VM_FAULT_NOPAGE)
		return ret;

	for (address = vmf->address + PAGE_SIZE; address < end; address += PAGE_SIZE) {
		if (npu_bo_insert(bo, vma, address) != VM_FAULT_NOPAGE)
			break;
	}

	return VM_FAULT_NOPAGE;
}

static vm_fault_t npu_bo_fault(struct vm_fault *vmf)
{
	struct drm_gem_object *obj = vmf->vma->vm_private_data;
	struct npu_device *ndev = to_npu_device(obj->dev);
	struct npu_bo *bo = to_npu_bo(obj);
	vm_fault_t ret;
	int idx;

	if (bo->pages)
		return npu_bo_insert_around(bo, vmf);

	if (!npu_io_enter(ndev, &idx))
		return npu_fault_dummy(vmf, &bo->dummy);

	ret = npu_bo_insert_around(bo, vmf);
	npu_io_exit(ndev, idx);
	return ret;
}

const struct vm_operations_struct npu_bo_vm_ops = {
	.fault = npu_bo_fault,
	.open = drm_gem_vm_open,
	.close = drm_gem_vm_close,
};

/* Only device and host objects have an mmap offset or a dma-buf, and so get here. */
int npu_bo_mmap(struct drm_gem_object *obj, struct vm_area_struct *vma)
{
	int ret = npu_mmap_prepare(vma);

	if (!ret && to_npu_bo(obj)->placement == DRM_NPU_PLACEMENT_DEVICE) {
		vm_flags_set(vma, VM_IO);
		vma->vm_page_prot = pgprot_writecombine(vma->vm_page_prot);
	}

	return ret;
}

static struct npu_page *to_npu_page(struct drm_gem_object *obj)
{
	return container_of(obj, struct npu_page, base);
}

static vm_fault_t npu_page_fault(struct vm_fault *vmf)
{
	struct npu_page *page = to_npu_page(vmf->vma->vm_private_data);
	struct npu_device *ndev = to_npu_device(page->base.dev);
	vm_fault_t ret;
	int idx;

	if (!page->is_doorbell)
		return vmf_insert_pfn(vmf->vma, vmf->address, page_to_pfn(page->page));

	if (!npu_io_enter(ndev, &idx))
		return npu_fault_dummy(vmf, &page->page);

	mutex_lock(&page->lock);
	if (page->doorbell)
		ret = vmf_insert_pfn(vmf->vma, vmf->address, PHYS_PFN(page->doorbell));
	else
		ret = npu_fault_dummy(vmf, &page->page);
	mutex_unlock(&page->lock);
	npu_io_exit(ndev, idx);

	return ret;
}

static const struct vm_operations_struct npu_page_vm_ops = {
	.fault = npu_page_fault,
	.open = drm_gem_vm_open,
	.close = drm_gem_vm_close,
};

static int npu_page_mmap(struct drm_gem_object *obj, struct vm_area_struct *vma)
{
	int ret = npu_mmap_prepare(vma);

	if (ret)
		return ret;

	if (to_npu_page(obj)->is_doorbell) {
		vm_flags_set(vma, VM_IO | VM_DONTCOPY);
		vma->vm_page_prot = pgprot_noncached(vma->vm_page_prot);
		return 0;
	}

	if (vma->vm_flags & VM_WRITE)
		return -EPERM;

	vm_flags_clear(vma, VM_MAYWRITE);
	return 0;
}

static void npu_page_free(struct drm_gem_object *obj)
{
	struct npu_page *page = to_npu_page(obj);

	if (page->page)
		__free_page(page->page);
	mutex_destroy(&page->lock);
	drm_gem_object_release(obj);
	kfree(page);
}

static const struct drm_gem_object_funcs npu_page_funcs = {
	.free = npu_page_free,
	.mmap = npu_page_mmap,
	.vm_ops = &npu_page_vm_ops,
};

static struct npu_page *npu_page_create(struct npu_device *ndev, struct drm_file *file,
					phys_addr_t doorbell)
{
	struct npu_page *page;
	int ret = -ENOMEM;

	page = kzalloc_obj(*page, GFP_KERNEL_ACCOUNT);
	if (!page)
		return ERR_PTR(-ENOMEM);

	page->base.funcs = &npu_page_funcs;
	drm_gem_private_object_init(&ndev->drm, &page->base, PAGE_SIZE);
	mutex_init(&page->lock);
	page->file = file;
	page->doorbell = doorbell;
	page->is_doorbell = doorbell;

	if (!doorbell) {
		page->page = alloc_page(GFP_KERNEL_ACCOUNT | __GFP_ZERO);
		if (!page->page)
			goto err_put;
	}

	ret = drm_gem_create_mmap_offset(&page->base);
	if (ret)
		goto err_put;

	ret = drm_vma_node_allow(&page->base.vma_node, file);
	if (ret)
		goto err_put;

	return page;

err_put:
	drm_gem_object_put(&page->base);
	return ERR_PTR(ret);
}

struct npu_page *npu_page_create_status(struct npu_device *ndev, struct drm_file *file)
{
	return npu_page_create(ndev, file, 0);
}

struct npu_page *npu_page_create_doorbell(struct npu_device *ndev, struct drm_file *file,
					  u32 queue)
{
	/* With larger pages, one mapping would reach other queues' doorbells. */
	BUILD_BUG_ON(PAGE_SIZE != NPU_DOORBELL_STRIDE);

	return npu_page_create(ndev, file, ndev->doorbell_phys + queue * NPU_DOORBELL_STRIDE);
}

/* Mappings may remain, but none reaches the doorbell any more. */
void npu_page_destroy(struct npu_page *page)
{
	struct drm_gem_object *obj = &page->base;

	scoped_guard(mutex, &page->lock)
		page->doorbell = 0;

	drm_vma_node_revoke(&obj->vma_node, page->file);
	drm_vma_node_unmap(&obj->vma_node, obj->dev->anon_inode->i_mapping);
	drm_gem_object_put(obj);
}

u64 npu_page_mmap_offset(struct npu_page *page)
{
	return drm_vma_node_offset_addr(&page->base.vma_node);
}

/* Of a status page. */
void *npu_page_address(struct npu_page *page)
{
	return page_address(page->page);
}
