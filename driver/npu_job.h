/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef NPU_JOB_H
#define NPU_JOB_H

struct drm_device;
struct drm_file;
struct npu_device;
struct npu_queue;
struct npu_quota;

/* A fenced queue's ring, with its scheduler. */
struct npu_ring;

struct npu_ring *npu_ring_create(struct npu_queue *queue, struct npu_quota *quota);
void npu_ring_stop(struct npu_ring *ring, int error);
void npu_ring_destroy(struct npu_ring *ring);

void npu_job_progress(struct npu_device *ndev);
void npu_job_restart_clocks(struct npu_device *ndev);
int npu_ioctl_submit(struct drm_device *drm, void *data, struct drm_file *file);

#endif
