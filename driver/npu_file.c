// SPDX-License-Identifier: GPL-2.0-only
/* Open files: their limits, and what they can learn of the device and of themselves. */

#include <linux/cred.h>
#include <linux/uaccess.h>

#include "npu_bo.h"
#include "npu_context.h"
#include "npu_device.h"
#include "npu_file.h"
#include "npu_recovery.h"

/* Host memory is one resource, whichever device pins it. */
static LIST_HEAD(npu_pinned_accounts);

static int npu_file_init_quotas(struct npu_file *nfile, struct npu_device *ndev, kuid_t user)
{
	const struct npu_limits *limits = &ndev->limits;

	return npu_quota_init(&nfile->memory, &ndev->memory_accounts, user,
			      READ_ONCE(limits->memory) ?: S64_MAX) ?:
	       npu_quota_init(&nfile->pinned, &npu_pinned_accounts, user,
			      READ_ONCE(limits->pinned)) ?:
	       npu_quota_init(&nfile->queues, &ndev->queue_accounts, user,
			      READ_ONCE(limits->queues)) ?:
	       npu_quota_init(&nfile->bindings, &ndev->binding_accounts, user,
			      NPU_VM_MAX_BINDINGS);
}

int npu_file_open(struct drm_device *drm, struct drm_file *file)
{
	struct npu_device *ndev = to_npu_device(drm);
	struct npu_file *nfile;
	int ret;

	if (npu_is_gone(ndev))
		return -ENODEV;

	nfile = kzalloc_obj(*nfile, GFP_KERNEL_ACCOUNT);
	if (!nfile)
		return -ENOMEM;

	kref_init(&nfile->ref);
	mutex_init(&nfile->lock);
	ret = npu_file_init_quotas(nfile, ndev, current_uid());
	if (ret) {
		npu_file_put(nfile);
		return ret;
	}

	file->driver_priv = nfile;
	return 0;
}

void npu_file_close(struct drm_device *drm, struct drm_file *file)
{
	struct npu_file *nfile = file->driver_priv;

	if (nfile->ctx)
		npu_context_destroy(nfile->ctx);
	npu_file_put(nfile);
}

struct npu_file *npu_file_get(struct drm_file *file)
{
	struct npu_file *nfile = file->driver_priv;

	kref_get(&nfile->ref);
	return nfile;
}

static void npu_file_release(struct kref *ref)
{
	struct npu_file *nfile = container_of(ref, struct npu_file, ref);

	npu_quota_fini(&nfile->bindings);
	npu_quota_fini(&nfile->queues);
	npu_quota_fini(&nfile->pinned);
	npu_quota_fini(&nfile->memory);
	mutex_destroy(&nfile->lock);
	kfree(nfile);
}

void npu_file_put(struct npu_file *nfile)
{
	kref_put(&nfile->ref, npu_file_release);
}

/*
 * What the file is charged for, which covers page tables and objects that only a
 * binding keeps, and what it has imported.
 */
static void npu_file_show_memory(struct drm_printer *p, struct drm_file *file)
{
	struct npu_file *nfile = file->driver_priv;
	struct drm_memory_stats vram = { .resident = npu_quota_used(&nfile->memory) };
	struct drm_memory_stats system = { .resident = npu_quota_used(&nfile->pinned) };
	struct drm_gem_object *obj;
	int handle;

	spin_lock(&file->table_lock);
	idr_for_each_entry(&file->object_idr, obj, handle) {
		struct npu_bo *bo = to_npu_bo(obj);
		struct drm_memory_stats *stats;

		if (bo->placement == DRM_NPU_PLACEMENT_PEER)
			continue;

		stats = bo->placement == DRM_NPU_PLACEMENT_DEVICE ? &vram : &system;
		if (bo->owner != nfile)
			stats->resident += obj->size;
		if (bo->owner != nfile || drm_gem_object_is_shared_for_memory_stats(obj))
			stats->shared += obj->size;
	}
	spin_unlock(&file->table_lock);

	vram.private = vram.resident - min(vram.shared, vram.resident);
	system.private = system.resident - min(system.shared, system.resident);
	drm_print_memory_stats(p, &vram, DRM_GEM_OBJECT_RESIDENT, "vram");
	drm_print_memory_stats(p, &system, DRM_GEM_OBJECT_RESIDENT, "system");
}

void npu_file_show_fdinfo(struct drm_printer *p, struct drm_file *file)
{
	static const char *const engines[NPU_ENGINE_COUNT] = {
		[NPU_ENGINE_DMA] = "dma",
		[NPU_ENGINE_CUBE] = "cube",
		[NPU_ENGINE_VECTOR] = "vector",
		[NPU_ENGINE_INDEX] = "index",
		[NPU_ENGINE_RANDOM] = "random",
		[NPU_ENGINE_PROGRAMMABLE] = "programmable",
	};
	struct npu_context *ctx = npu_file_context(file);
	struct npu_file *nfile = file->driver_priv;
	u64 engine_ns[NPU_ENGINE_COUNT];
	int i;

	npu_file_show_memory(p, file);
	if (!ctx)
		return;

	npu_context_engine_time(ctx, engine_ns);
	for (i = 0; i < NPU_ENGINE_COUNT; i++)
		drm_printf(p, "drm-engine-%s:\t%llu ns\n", engines[i], engine_ns[i]);

	drm_printf(p, "npu-mode:\t%s\n", npu_context_mode_name(ctx));
	drm_printf(p, "npu-state:\t%s\n", npu_context_state_name(ctx));
	drm_printf(p, "npu-queues:\t%llu\n", npu_quota_used(&nfile->queues));
}

static void npu_query_device(struct npu_device *ndev, struct npu_file *nfile,
			     struct drm_npu_device_info *info)
{
	memcpy(info->uuid, ndev->uuid, sizeof(info->uuid));
	strscpy(info->firmware_version, ndev->fw.version);
	strscpy(info->pci_address, dev_name(ndev->drm.dev));
	info->hw_revision = ndev->revision;
	info->api_major = NPU_API_MAJOR;
	info->api_minor = ndev->fw.api_minor;
	info->memory_size = npu_vram_size(&ndev->vram);
	info->va_start = NPU_VM_START;
	info->va_end = NPU_VM_END;
	info->page_size = PAGE_SIZE;
	info->huge_page_size = NPU_HUGE_SIZE;
	info->threads = ndev->threads;
	info->max_queues = nfile->queues.limit;
	info->max_memory = min(nfile->memory.limit, info->memory_size);
	info->max_pinned = nfile->pinned.limit;
	info->max_mappings = nfile->bindings.limit;
	info->job_timeout_ms = READ_ONCE(ndev->limits.job_timeout_ms);
}

static int npu_query_usage(struct npu_device *ndev, struct npu_file *nfile,
			   struct drm_npu_usage *usage)
{
	int idx;

	if (!npu_io_enter(ndev, &idx))
		return -ENODEV;

	usage->busy_ns = npu_read(ndev, NPU_REG_BUSY_TIME);
	usage->time_ns = npu_read(ndev, NPU_REG_TIME);
	npu_io_exit(ndev, idx);

	usage->memory_free = npu_vram_available(&ndev->vram);
	usage->file_memory = npu_quota_used(&nfile->memory);
	usage->file_pinned = npu_quota_used(&nfile->pinned);
	usage->file_queues = npu_quota_used(&nfile->queues);
	usage->contexts = atomic_read(&ndev->context_count);
	usage->queues = atomic_read(&ndev->queue_count);
	usage->resets = READ_ONCE(ndev->resets);

	return usage->time_ns != U64_MAX ? 0 : -ENODEV;
}

static int npu_query_context(struct npu_context *ctx, struct drm_npu_context_info *info)
{
	if (!ctx)
		return -ENXIO;

	guard(mutex)(&ctx->ndev->hw_lock);

	/* The caller may have seen its queue stall before the interrupt was handled. */
	npu_recovery_poll(ctx->ndev);
	*info = ctx->info;
	return 0;
}

int npu_ioctl_query(struct drm_device *drm, void *data, struct drm_file *file)
{
	struct npu_device *ndev = to_npu_device(drm);
	struct drm_npu_query *args = data;
	void __user *to = u64_to_user_ptr(args->pointer);
	union {
		struct drm_npu_device_info device;
		struct drm_npu_usage usage;
		struct drm_npu_context_info context;
	} result;
	int ret = 0;
	u32 size;

	if (args->size > PAGE_SIZE || (!args->size && args->pointer))
		return -EINVAL;

	memset(&result, 0, sizeof(result));
	switch (args->type) {
	case DRM_NPU_QUERY_DEVICE:
		size = sizeof(result.device);
		npu_query_device(ndev, file->driver_priv, &result.device);
		break;
	case DRM_NPU_QUERY_USAGE:
		size = sizeof(result.usage);
		ret = npu_query_usage(ndev, file->driver_priv, &result.usage);
		break;
	case DRM_NPU_QUERY_CONTEXT:
		size = sizeof(result.context);
		ret = npu_query_context(npu_file_context(file), &result.context);
		break;
	default:
		return -EINVAL;
	}
	if (ret)
		return ret;

	if (copy_to_user(to, &result, min(size, args->size)) ||
	    (args->size > size && clear_user(to + size, args->size - size)))
		return -EFAULT;

	args->size = size;
	return 0;
}
