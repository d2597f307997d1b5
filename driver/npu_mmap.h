/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef NPU_MMAP_H
#define NPU_MMAP_H

#include <linux/mm_types.h>

struct drm_file;
struct drm_gem_object;
struct npu_device;

extern const struct vm_operations_struct npu_bo_vm_ops;

int npu_bo_mmap(struct drm_gem_object *obj, struct vm_area_struct *vma);

/* A page with no handle, which one file may map: a status page or a doorbell. */
struct npu_page;

struct npu_page *npu_page_create_status(struct npu_device *ndev, struct drm_file *file);
struct npu_page *npu_page_create_doorbell(struct npu_device *ndev, struct drm_file *file,
					  u32 queue);
void npu_page_destroy(struct npu_page *page);
u64 npu_page_mmap_offset(struct npu_page *page);
void *npu_page_address(struct npu_page *page);

#endif
