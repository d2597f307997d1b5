/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef NPU_INJECT_H
#define NPU_INJECT_H

#include <linux/errno.h>

struct drm_device;
struct drm_file;
struct npu_device;

#ifdef CONFIG_DRM_ACCEL_NPU_FAULT_INJECTION
void npu_inject_before_boot(struct npu_device *ndev);
void npu_inject_debugfs_init(struct npu_device *ndev);
int npu_ioctl_inject(struct drm_device *drm, void *data, struct drm_file *file);
#else
static inline void npu_inject_before_boot(struct npu_device *ndev) {}
static inline void npu_inject_debugfs_init(struct npu_device *ndev) {}

static inline int npu_ioctl_inject(struct drm_device *drm, void *data, struct drm_file *file)
{
	return -EOPNOTSUPP;
}
#endif

#endif
