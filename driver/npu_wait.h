/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef NPU_WAIT_H
#define NPU_WAIT_H

#include <linux/types.h>

struct drm_device;
struct drm_file;
struct npu_bo;
struct npu_device;

int npu_wait_init(struct npu_device *ndev);
void npu_wait_share(struct npu_bo *bo);
bool npu_wait_wake_private(struct npu_device *ndev);
void npu_wait_wake_shared(void);
void npu_wait_wake(struct npu_device *ndev);

int npu_ioctl_wait(struct drm_device *drm, void *data, struct drm_file *file);
int npu_ioctl_wake(struct drm_device *drm, void *data, struct drm_file *file);

#endif
