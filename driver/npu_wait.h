/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef NPU_WAIT_H
#define NPU_WAIT_H

struct drm_device;
struct drm_file;

void npu_wait_wake(void);
int npu_ioctl_wait(struct drm_device *drm, void *data, struct drm_file *file);
int npu_ioctl_wake(struct drm_device *drm, void *data, struct drm_file *file);

#endif
