/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef NPU_INJECT_H
#define NPU_INJECT_H

#include <linux/types.h>

struct drm_device;
struct drm_file;
struct npu_device;

void npu_inject_before_boot(struct npu_device *ndev);
int npu_inject_text(struct npu_device *ndev, char *text);
int npu_ioctl_inject(struct drm_device *drm, void *data, struct drm_file *file);

#endif
