/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef NPU_FILE_H
#define NPU_FILE_H

#include <linux/kref.h>

#include <drm/drm_file.h>

#include "npu_quota.h"

struct drm_printer;
struct npu_context;

/**
 * struct npu_file - An open file
 * @ref: Objects stay charged to the file that made them, even after it is closed.
 * @memory: Bytes of device memory.
 * @pinned: Bytes of host memory.
 * @queues: Queues.
 * @bindings: Bound ranges.
 * @lock: Serialises the creation of @ctx.
 * @ctx: Set at most once, and freed as the file is closed.
 */
struct npu_file {
	struct kref ref;
	struct npu_quota memory;
	struct npu_quota pinned;
	struct npu_quota queues;
	struct npu_quota bindings;
	struct mutex lock; /* for creating @ctx */
	struct npu_context *ctx;
};

/* NULL if the file has none. */
static inline struct npu_context *npu_file_context(struct drm_file *file)
{
	struct npu_file *nfile = file->driver_priv;

	/* Pairs with the release in npu_ioctl_context_create(). */
	return smp_load_acquire(&nfile->ctx);
}

int npu_file_open(struct drm_device *drm, struct drm_file *file);
void npu_file_close(struct drm_device *drm, struct drm_file *file);
struct npu_file *npu_file_get(struct drm_file *file);
void npu_file_put(struct npu_file *nfile);
void npu_file_show_fdinfo(struct drm_printer *p, struct drm_file *file);
int npu_ioctl_query(struct drm_device *drm, void *data, struct drm_file *file);

#endif
