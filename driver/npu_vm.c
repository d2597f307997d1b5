// SPDX-License-Identifier: GPL-2.0-only
/**
 * DOC: Address spaces
 *
 * Objects are never evicted and binding is synchronous, so jobs need no
 * reservations and drm_gpuvm only keeps the ranges. Each binding holds a
 * reference to its object, and drops it only after the device has acknowledged
 * that the translations are gone.
 */

#include <drm/drm_gpuvm.h>

#include "npu_bo.h"
#include "npu_context.h"
#include "npu_device.h"
#include "npu_file.h"
#include "npu_trace.h"

struct npu_vm {
	struct drm_gpuvm base;
	struct npu_context *ctx;
	/* Where the bound ranges are counted. */
	struct npu_quota *bindings;
	/* In npu_vms. */
	struct list_head link;
	/* Protects the ranges of @base, and what follows. */
	struct mutex lock;
	struct npu_pgtable pgt;
};

/* Every device's address spaces. Its lock is taken before theirs. */
static LIST_HEAD(npu_vms);
static DEFINE_MUTEX(npu_vms_lock);

static void npu_vm_free(struct drm_gpuvm *gpuvm)
{
	struct npu_vm *vm = container_of(gpuvm, struct npu_vm, base);

	mutex_destroy(&vm->lock);
	kfree(vm);
}

static const struct drm_gpuvm_ops npu_gpuvm_ops = {
	.vm_free = npu_vm_free,
};

struct npu_vm *npu_vm_create(struct npu_context *ctx, struct npu_quota *memory,
			     struct npu_quota *bindings)
{
	struct npu_device *ndev = ctx->ndev;
	struct drm_gem_object *resv_obj;
	struct npu_vm *vm;
	int ret;

	vm = kzalloc_obj(*vm, GFP_KERNEL_ACCOUNT);
	if (!vm)
		return ERR_PTR(-ENOMEM);

	resv_obj = drm_gpuvm_resv_object_alloc(&ndev->drm);
	if (!resv_obj) {
		kfree(vm);
		return ERR_PTR(-ENOMEM);
	}

	vm->ctx = ctx;
	vm->bindings = bindings;
	mutex_init(&vm->lock);
	drm_gpuvm_init(&vm->base, "npu", 0, &ndev->drm, resv_obj, NPU_VM_START,
		       NPU_VM_END - NPU_VM_START, 0, 0, &npu_gpuvm_ops);
	drm_gem_object_put(resv_obj);

	ret = npu_pgtable_init(&vm->pgt, &ndev->vram, memory);
	if (ret) {
		drm_gpuvm_put(&vm->base);
		return ERR_PTR(ret);
	}

	scoped_guard(mutex, &npu_vms_lock)
		list_add(&vm->link, &npu_vms);

	return vm;
}

static void npu_vm_drop_bindings(struct npu_vm *vm, u64 start, u64 end)
{
	struct drm_gpuva *va, *next;

	drm_gpuvm_for_each_va_range_safe(va, next, &vm->base, start, end) {
		drm_gpuva_remove(va);
		drm_gem_object_put(va->gem.obj);
		kfree(va);
		npu_quota_uncharge(vm->bindings, 1);
		cond_resched();
	}
}

/* The firmware must have forgotten the context. */
void npu_vm_destroy(struct npu_vm *vm)
{
	scoped_guard(mutex, &npu_vms_lock)
		list_del(&vm->link);

	scoped_guard(npu_no_reset, vm->ctx->ndev)
		npu_pgtable_fini(&vm->pgt);

	npu_vm_drop_bindings(vm, NPU_VM_START, NPU_VM_END);
	drm_gpuvm_put(&vm->base);
}

u64 npu_vm_root(struct npu_vm *vm)
{
	return npu_pgtable_root(&vm->pgt);
}

/* Returns a reference to the object that is bound at an address, or NULL. */
struct npu_bo *npu_vm_lookup(struct npu_vm *vm, u64 address, u64 *offset)
{
	struct drm_gpuva *va;

	guard(mutex)(&vm->lock);

	va = drm_gpuva_find_first(&vm->base, address, 1);
	if (!va)
		return NULL;

	*offset = va->gem.offset + address - va->va.addr;
	drm_gem_object_get(va->gem.obj);
	return to_npu_bo(va->gem.obj);
}

/* When it returns, the device can no longer reach what was in the range. */
static void npu_vm_clear(struct npu_vm *vm, u64 address, u64 size)
{
	lockdep_assert_held(&vm->lock);
	guard(npu_no_reset)(vm->ctx->ndev);

	npu_pgtable_unmap(&vm->pgt, address, size);
	npu_context_invalidate(vm->ctx, address, size);
	npu_pgtable_reclaim(&vm->pgt);
}

/* The device whose memory a peer object is in, or NULL. */
static struct npu_device *npu_bo_peer(struct npu_bo *bo)
{
	if (bo->placement != DRM_NPU_PLACEMENT_PEER)
		return NULL;

	return to_npu_device(npu_bo_gem(bo->source)->dev);
}

/*
 * A lost device's memory may be handed out again once the driver is rebound, so
 * its peers must stop reaching it. Their bindings remain, and fault when used.
 */
void npu_vm_revoke_peer(struct npu_device *peer)
{
	struct drm_gpuva *va;
	struct npu_vm *vm;

	guard(mutex)(&npu_vms_lock);

	list_for_each_entry(vm, &npu_vms, link) {
		guard(mutex)(&vm->lock);

		drm_gpuvm_for_each_va(va, &vm->base) {
			if (npu_bo_peer(to_npu_bo(va->gem.obj)) == peer)
				npu_vm_clear(vm, va->va.addr, va->va.range);
		}
	}
}

static int npu_vm_write_entries(struct npu_vm *vm, struct drm_gpuva *va, u64 flags)
{
	const struct npu_extent *extent = npu_bo_extent(to_npu_bo(va->gem.obj), va->gem.offset);
	u64 done, size;
	int ret = 0;

	guard(npu_no_reset)(vm->ctx->ndev);

	for (done = 0; !ret && done < va->va.range; done += size, extent++) {
		u64 skip = va->gem.offset + done - extent->offset;

		size = min(extent->size - skip, va->va.range - done);
		ret = npu_pgtable_map(&vm->pgt, va->va.addr + done, extent->address + skip, size,
				      flags);
		cond_resched();
	}

	return ret;
}

static int npu_vm_map(struct npu_vm *vm, struct npu_bo *bo, const struct drm_npu_vm_bind *args)
{
	struct drm_gem_object *obj = npu_bo_gem(bo);
	u64 flags = args->flags & DRM_NPU_BIND_READ_ONLY ? 0 : NPU_PTE_WRITE;
	struct npu_device *peer = npu_bo_peer(bo);
	struct drm_gpuva *va;
	int ret;

	if (args->offset > obj->size || args->size > obj->size - args->offset)
		return -EINVAL;
	if (bo->read_only && flags & NPU_PTE_WRITE)
		return -EACCES;
	if (bo->placement != DRM_NPU_PLACEMENT_DEVICE)
		flags |= NPU_PTE_BUS;

	guard(mutex)(&vm->lock);

	if (peer && npu_is_gone(peer))
		return -ENODEV;

	ret = npu_quota_charge(vm->bindings, 1);
	if (ret)
		return ret;

	va = kzalloc_obj(*va, GFP_KERNEL_ACCOUNT);
	if (!va) {
		ret = -ENOMEM;
		goto err_uncharge;
	}

	va->va.addr = args->address;
	va->va.range = args->size;
	va->gem.obj = obj;
	va->gem.offset = args->offset;
	ret = drm_gpuva_insert(&vm->base, va);
	if (ret)
		goto err_free;

	ret = npu_vm_write_entries(vm, va, flags);
	if (ret)
		goto err_clear;

	drm_gem_object_get(obj);
	return 0;

err_clear:
	npu_vm_clear(vm, args->address, args->size);
	drm_gpuva_remove(va);
err_free:
	kfree(va);
err_uncharge:
	npu_quota_uncharge(vm->bindings, 1);
	return ret;
}

static int npu_vm_unmap(struct npu_vm *vm, u64 address, u64 size)
{
	struct drm_gpuva *first, *last;
	u64 end = address + size;

	guard(mutex)(&vm->lock);

	first = drm_gpuva_find_first(&vm->base, address, size);
	if (!first)
		return 0;

	last = drm_gpuva_find_first(&vm->base, end - 1, 1);
	if (first->va.addr < address || (last && last->va.addr + last->va.range > end))
		return -EINVAL;

	npu_vm_clear(vm, address, size);
	npu_vm_drop_bindings(vm, address, end);
	return 0;
}

int npu_ioctl_vm_bind(struct drm_device *drm, void *data, struct drm_file *file)
{
	struct npu_context *ctx = npu_file_context(file);
	struct drm_npu_vm_bind *args = data;
	struct drm_gem_object *obj;
	int ret;

	if (args->pad || args->flags & ~DRM_NPU_BIND_READ_ONLY ||
	    !PAGE_ALIGNED(args->address | args->size | args->offset) ||
	    !npu_vm_range_valid(args->address, args->size))
		return -EINVAL;
	if (!ctx)
		return -ENXIO;

	switch (args->op) {
	case DRM_NPU_BIND_MAP:
		obj = drm_gem_object_lookup(file, args->handle);
		if (!obj)
			return -ENOENT;

		ret = npu_vm_map(ctx->vm, to_npu_bo(obj), args);
		drm_gem_object_put(obj);
		break;
	case DRM_NPU_BIND_UNMAP:
		if (args->flags || args->handle || args->offset)
			return -EINVAL;

		ret = npu_vm_unmap(ctx->vm, args->address, args->size);
		break;
	default:
		return -EINVAL;
	}

	trace_npu_vm_bind(ctx, args, ret);
	return ret;
}
