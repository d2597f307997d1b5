/* SPDX-License-Identifier: MIT */
/*
 * Page tables: four levels of 512 64-bit entries over a 48-bit address space. Tables live in device
 * memory. Level 0 maps small pages; an entry of level 1 is a table or a huge page.
 *
 * Invalid entries are never cached, so a new mapping needs no command. Any other change, freeing a
 * table included, is complete once NPU_CMD_INVALIDATE has been answered.
 */
#ifndef NPU_PAGETABLE_H
#define NPU_PAGETABLE_H

#define NPU_PAGE_SHIFT 12
#define NPU_PAGE_SIZE  (1ULL << NPU_PAGE_SHIFT)
#define NPU_HUGE_SHIFT 21
#define NPU_HUGE_SIZE  (1ULL << NPU_HUGE_SHIFT)
#define NPU_VA_BITS    48

#define NPU_PT_LEVELS           4
#define NPU_PT_ENTRIES          512
#define NPU_PT_SHIFT(level)     (NPU_PAGE_SHIFT + 9 * (level))
#define NPU_PT_INDEX(va, level) (((va) >> NPU_PT_SHIFT(level)) & (NPU_PT_ENTRIES - 1))

#define NPU_PTE_VALID (1ULL << 0)
#define NPU_PTE_WRITE (1ULL << 1) /* pages only */
#define NPU_PTE_BUS   (1ULL << 2) /* pages only: a bus address, not an offset in device memory */
#define NPU_PTE_HUGE  (1ULL << 3) /* level 1 only; the address need only be page-aligned */
#define NPU_PTE_ADDR  (~(NPU_PAGE_SIZE - 1))

#endif
