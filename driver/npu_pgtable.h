/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef NPU_PGTABLE_H
#define NPU_PGTABLE_H

#include "npu_pagetable.h"
#include "npu_vram.h"

struct npu_table;

/**
 * struct npu_pgtable - The page tables of one address space
 * @vram: Where they live.
 * @quota: What they are charged to, or NULL.
 * @root: The top table.
 * @retired: Emptied tables, which the device may still have cached.
 *
 * The caller serialises all calls, and keeps function resets away.
 */
struct npu_pgtable {
	struct npu_vram *vram;
	struct npu_quota *quota;
	struct npu_table *root;
	struct list_head retired;
};

int npu_pgtable_init(struct npu_pgtable *pgt, struct npu_vram *vram, struct npu_quota *quota);
void npu_pgtable_fini(struct npu_pgtable *pgt);
u64 npu_pgtable_root(const struct npu_pgtable *pgt);
int npu_pgtable_map(struct npu_pgtable *pgt, u64 va, u64 address, u64 size, u64 flags);
void npu_pgtable_unmap(struct npu_pgtable *pgt, u64 va, u64 size);
void npu_pgtable_reclaim(struct npu_pgtable *pgt);

#endif
