// SPDX-License-Identifier: GPL-2.0-only
/* A submission's syncobjs. */

#include <linux/dma-fence-chain.h>
#include <linux/uaccess.h>

#include <drm/drm_syncobj.h>
#include <drm/gpu_scheduler.h>
#include <drm/npu_accel.h>

#include "npu_compat.h"
#include "npu_sync.h"

struct npu_signal {
	struct drm_syncobj *syncobj;
	struct dma_fence_chain *chain;
	u64 point;
};

static int npu_syncs_add_signal(struct npu_syncs *syncs, struct drm_file *file,
				const struct drm_npu_sync *sync)
{
	struct npu_signal *signal = &syncs->signals[syncs->count];

	signal->syncobj = drm_syncobj_find(file, sync->handle);
	if (!signal->syncobj)
		return -ENOENT;

	syncs->count++;
	signal->point = sync->point;
	if (!sync->point)
		return 0;

	signal->chain = dma_fence_chain_alloc();
	return signal->chain ? 0 : -ENOMEM;
}

static int npu_syncs_add_wait(struct drm_sched_job *job, struct drm_file *file,
			      const struct drm_npu_sync *sync)
{
	struct dma_fence *fence;
	int ret;

	/* Not drm_sched_job_add_syncobj_dependency(), whose point has only 32 bits. */
	ret = drm_syncobj_find_fence(file, sync->handle, sync->point, 0, &fence);
	if (ret)
		return ret;

	return drm_sched_job_add_dependency(job, fence);
}

/* Makes the job depend on the waits, and collects the signals. Always release @syncs. */
int npu_syncs_parse(struct npu_syncs *syncs, struct drm_file *file,
		    const struct drm_npu_submit *args, struct drm_sched_job *job)
{
	const void __user *from = u64_to_user_ptr(args->syncs);
	struct drm_npu_sync sync;
	int ret;
	u32 i;

	*syncs = (struct npu_syncs){};
	if (!args->sync_count)
		return 0;

	if (args->sync_count > DRM_NPU_MAX_SYNCS || args->sync_stride < sizeof(sync) ||
	    args->sync_stride > PAGE_SIZE)
		return -EINVAL;

	syncs->signals = kvzalloc_objs(*syncs->signals, args->sync_count, GFP_KERNEL);
	if (!syncs->signals)
		return -ENOMEM;

	for (i = 0; i < args->sync_count; i++, from += args->sync_stride) {
		ret = copy_struct_from_user(&sync, sizeof(sync), from, args->sync_stride);
		if (ret)
			return ret == -E2BIG ? -EINVAL : ret;
		if (sync.flags & ~DRM_NPU_SYNC_SIGNAL)
			return -EINVAL;

		ret = sync.flags & DRM_NPU_SYNC_SIGNAL ? npu_syncs_add_signal(syncs, file, &sync) :
							 npu_syncs_add_wait(job, file, &sync);
		if (ret)
			return ret;
	}

	return 0;
}

void npu_syncs_install(struct npu_syncs *syncs, struct dma_fence *fence)
{
	u32 i;

	for (i = 0; i < syncs->count; i++) {
		struct npu_signal *signal = &syncs->signals[i];

		if (signal->chain)
			drm_syncobj_add_point(signal->syncobj, signal->chain, fence, signal->point);
		else
			drm_syncobj_replace_fence(signal->syncobj, fence);
		signal->chain = NULL;
	}
}

void npu_syncs_release(struct npu_syncs *syncs)
{
	u32 i;

	for (i = 0; i < syncs->count; i++) {
		dma_fence_chain_free(syncs->signals[i].chain);
		drm_syncobj_put(syncs->signals[i].syncobj);
	}
	kvfree(syncs->signals);
}
