/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef NPU_PRIME_H
#define NPU_PRIME_H

struct dma_buf;
struct drm_device;
struct drm_gem_object;

struct dma_buf *npu_prime_export(struct drm_gem_object *obj, int flags);
struct drm_gem_object *npu_prime_import(struct drm_device *drm, struct dma_buf *dmabuf);

#endif
