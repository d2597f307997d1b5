/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef NPU_VM_H
#define NPU_VM_H

#include <linux/types.h>

#include "npu_pagetable.h"

struct drm_device;
struct drm_file;
struct npu_bo;
struct npu_context;
struct npu_device;
struct npu_quota;
struct npu_vm;

/* Page 0 stays unmapped, so that a null pointer faults. */
#define NPU_VM_START		NPU_PAGE_SIZE
#define NPU_VM_END		BIT_ULL(NPU_VA_BITS)
#define NPU_VM_MAX_BINDINGS	262144

static inline bool npu_vm_range_valid(u64 address, u64 size)
{
	return size && address >= NPU_VM_START && address < NPU_VM_END &&
	       size <= NPU_VM_END - address;
}

struct npu_vm *npu_vm_create(struct npu_context *ctx, struct npu_quota *memory,
			     struct npu_quota *bindings);
void npu_vm_destroy(struct npu_vm *vm);
u64 npu_vm_root(struct npu_vm *vm);
struct npu_bo *npu_vm_lookup(struct npu_vm *vm, u64 address, u64 *offset);
void npu_vm_revoke_peer(struct npu_device *peer);
int npu_ioctl_vm_bind(struct drm_device *drm, void *data, struct drm_file *file);

#endif
