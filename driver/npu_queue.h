/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef NPU_QUEUE_H
#define NPU_QUEUE_H

#include "npu_mailbox.h"

struct drm_device;
struct drm_file;
struct npu_context;

/** struct npu_queue - A hardware queue */
struct npu_queue {
	/** @ctx: Its context. */
	struct npu_context *ctx;
	/** @id: As the process knows it. */
	u32 id;
	/** @hw_id: As the hardware does. */
	u32 hw_id;
	/** @quota: Where it is counted. */
	struct npu_quota *quota;
	/** @create: The request that loads it. */
	struct npu_request create;
	/** @link: In the context's live_queues until it is stopped; under hw_lock. */
	struct list_head link;
	/** @aborted: The firmware has been told to destroy it; under hw_lock. */
	bool aborted;
	/** @doorbell: In direct mode. */
	struct npu_page *doorbell;
	/** @ring: In fenced mode. */
	struct npu_ring *ring;
};

/* These need hw_lock. */
void npu_queue_stop(struct npu_queue *queue, int job_error);
void npu_queue_time_out(struct npu_queue *queue, u64 job_address);
int npu_queue_load_all(struct npu_context *ctx);

void npu_queue_destroy_all(struct npu_context *ctx);
int npu_ioctl_queue_create(struct drm_device *drm, void *data, struct drm_file *file);
int npu_ioctl_queue_destroy(struct drm_device *drm, void *data, struct drm_file *file);

#endif
