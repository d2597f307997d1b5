/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef NPU_SYNC_H
#define NPU_SYNC_H

#include <linux/types.h>

struct dma_fence;
struct drm_file;
struct drm_npu_submit;
struct drm_sched_job;
struct npu_signal;

/**
 * struct npu_syncs - The syncobjs that a submission will signal
 * @signals: With all that they need, since signalling them must not fail.
 * @count: Their number.
 */
struct npu_syncs {
	struct npu_signal *signals;
	u32 count;
};

int npu_syncs_parse(struct npu_syncs *syncs, struct drm_file *file,
		    const struct drm_npu_submit *args, struct drm_sched_job *job);
void npu_syncs_install(struct npu_syncs *syncs, struct dma_fence *fence);
void npu_syncs_release(struct npu_syncs *syncs);

#endif
