/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef NPU_COMPAT_H
#define NPU_COMPAT_H

/*
 * The driver is written for the newest kernel. This file gives its interfaces to
 * older ones, back to 6.12, and would be left out of the kernel's own tree.
 *
 * Stable kernels take interface changes too, so a version number says little.
 * Each NPU_HAVE_* is defined if the file of that name in probes/ compiles.
 */
#include "npu_probes.h"

#include <linux/dma-fence.h>
#include <linux/module.h>
#include <linux/slab.h>
#include <linux/workqueue.h>

#include <drm/gpu_scheduler.h>

/* Linux 6.12 would quote the name again. Later kernels mean the same as this. */
#undef MODULE_IMPORT_NS
#define MODULE_IMPORT_NS(name) MODULE_INFO(import_ns, name)

#ifndef kzalloc_obj
#define kzalloc_obj(object, gfp) kzalloc(sizeof(object), gfp)
#define kzalloc_objs(object, count, gfp) kcalloc(count, sizeof(object), gfp)
#define kvmalloc_objs(object, count, gfp) kvmalloc_array(count, sizeof(object), gfp)
#define kvzalloc_objs(object, count, gfp) kvcalloc(count, sizeof(object), gfp)
#endif

#ifndef NPU_HAVE_SYSTEM_DFL_WQ
#define system_dfl_wq system_unbound_wq
#endif

#ifndef NPU_HAVE_FENCE_INLINE_LOCK
/* Fences keep the module loaded, so one lock in the module outlives them all. */
static inline void npu_compat_fence_init(struct dma_fence *fence, const struct dma_fence_ops *ops,
					 spinlock_t *lock, u64 context, u64 seqno)
{
	static DEFINE_SPINLOCK(npu_fence_lock);

	dma_fence_init(fence, ops, lock ?: &npu_fence_lock, context, seqno);
}

#define dma_fence_init npu_compat_fence_init
#endif

#ifndef NPU_HAVE_SCHED_INIT_ARGS
struct drm_sched_init_args {
	const struct drm_sched_backend_ops *ops;
	struct workqueue_struct *submit_wq;
	u32 num_rqs;
	u32 credit_limit;
	long timeout;
	const char *name;
	struct device *dev;
};

static inline int npu_compat_sched_init(struct drm_gpu_scheduler *sched,
					const struct drm_sched_init_args *args)
{
	return drm_sched_init(sched, args->ops, args->submit_wq, args->num_rqs,
			      args->credit_limit, 0, args->timeout, NULL, NULL, args->name,
			      args->dev);
}

#define drm_sched_init npu_compat_sched_init
#endif

#ifndef NPU_HAVE_SCHED_CLIENT_ID
static inline int npu_compat_sched_job_init(struct drm_sched_job *job,
					    struct drm_sched_entity *entity, u32 credits,
					    void *owner, u64 client_id)
{
	return drm_sched_job_init(job, entity, credits, owner);
}

#define drm_sched_job_init npu_compat_sched_job_init
#endif

#ifndef NPU_HAVE_GEM_HUGE_MNT
#include <linux/file.h>
#include <linux/mount.h>
#include <linux/shmem_fs.h>

#include <drm/drm_drv.h>
#include <drm/drm_gem_shmem_helper.h>
#include <drm/drm_managed.h>

static inline void npu_compat_unmount(struct drm_device *drm, void *mnt)
{
	kern_unmount(mnt);
}

/* The mount is kept in dev_private, for which the driver has no other use. */
static inline int drm_gem_huge_mnt_create(struct drm_device *drm, const char *value)
{
	struct file_system_type *tmpfs;
	struct vfsmount *mnt;
	char options[32];
	int ret;

	if (!IS_ENABLED(CONFIG_TRANSPARENT_HUGEPAGE))
		return 0;

	tmpfs = get_fs_type("tmpfs");
	if (!tmpfs)
		return -EOPNOTSUPP;

	snprintf(options, sizeof(options), "huge=%s", value);
	mnt = vfs_kern_mount(tmpfs, SB_KERNMOUNT, tmpfs->name, options);
	module_put(tmpfs->owner);
	if (IS_ERR(mnt))
		return PTR_ERR(mnt);

	ret = drmm_add_action_or_reset(drm, npu_compat_unmount, mnt);
	if (!ret)
		drm->dev_private = mnt;

	return ret;
}

/* The helper knows only the default mount, so this makes the object around a file of ours. */
static inline struct drm_gem_shmem_object *npu_compat_shmem_create(struct drm_device *drm,
								   size_t size)
{
	struct drm_gem_shmem_object *shmem;
	struct drm_gem_object *obj;
	struct file *file;
	int ret;

	if (!drm->dev_private)
		return drm_gem_shmem_create(drm, size);

	file = shmem_file_setup_with_mnt(drm->dev_private, KBUILD_MODNAME, size, VM_NORESERVE);
	if (IS_ERR(file))
		return ERR_CAST(file);

	/* Pinned pages must not be movable, and a failure is the caller's to report. */
	mapping_set_gfp_mask(file->f_mapping, GFP_HIGHUSER | __GFP_RETRY_MAYFAIL | __GFP_NOWARN);

	obj = drm->driver->gem_create_object(drm, size);
	if (IS_ERR(obj)) {
		fput(file);
		return ERR_CAST(obj);
	}

	drm_gem_private_object_init(drm, obj, size);
	obj->filp = file;
	shmem = to_drm_gem_shmem_obj(obj);
	INIT_LIST_HEAD(&shmem->madv_list);

	ret = drm_gem_create_mmap_offset(obj);
	if (ret) {
		drm_gem_shmem_free(shmem);
		return ERR_PTR(ret);
	}

	return shmem;
}

#define drm_gem_shmem_create npu_compat_shmem_create
#endif

#endif
