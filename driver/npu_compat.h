/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef NPU_COMPAT_H
#define NPU_COMPAT_H

/*
 * Distributions backport interface changes, so a version number says little.
 * Each NPU_HAVE_* is defined if the file of that name in probes/ compiles. The
 * driver is written against the newer interface.
 */
#include "npu_probes.h"

#include <drm/gpu_scheduler.h>

#ifndef NPU_HAVE_SCHED_INIT_ARGS
struct drm_sched_init_args {
	const struct drm_sched_backend_ops *ops;
	struct workqueue_struct *submit_wq;
	struct workqueue_struct *timeout_wq;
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
			      args->credit_limit, 0, args->timeout, args->timeout_wq, NULL,
			      args->name, args->dev);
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

#endif
