/* SPDX-License-Identifier: MIT */
/*
 * Addresses and device memory, taken separately, so that a buffer can grow without moving.
 *
 * Mappings that touch each other, in one reservation and of one device, are one allocation to
 * operators, copies and npu_memory_query(). Mapped memory cannot be exported.
 */
#ifndef NPU_ADDRESS_H
#define NPU_ADDRESS_H

#include <npu/base.h>

/* Every size and address in this header is a multiple of it. */
#define NPU_MAP_GRANULARITY ((size_t)2 << 20)

/* Device memory that has no address of its own. */
typedef struct npu_physical npu_physical;

/*
 * Reserves size addresses, with no memory behind them, for the CPU and all devices. The caller
 * gives them back with npu_address_free(). Opens no device, and does not block. Gives
 * NPU_ERROR_OUT_OF_MEMORY if the process has no such range left.
 */
NPU_API npu_status npu_address_reserve(size_t size, void **out_address);

/*
 * Takes the start of a reservation, or NULL. Does not block. Gives NPU_ERROR_INVALID_STATE while
 * anything is mapped in it.
 */
NPU_API npu_status npu_address_free(void *address);

/*
 * Zeroed device memory, which the caller releases with npu_physical_destroy(). It keeps its
 * contents from one mapping to the next. Blocks and fails as npu_memory_alloc() does.
 */
NPU_API npu_status npu_physical_create(int device, size_t size, npu_physical **out_physical);

/* Ends the handle. Memory that is mapped stays until it is unmapped. Accepts NULL; does not block.
 */
NPU_API npu_status npu_physical_destroy(npu_physical *physical);

/*
 * Maps all of physical, whose size is size, at a free place in a reservation. Does not wait for the
 * device. Memory has one address at a time: if it is mapped already, this gives
 * NPU_ERROR_INVALID_STATE.
 */
NPU_API npu_status npu_address_map(void *address, size_t size, npu_physical *physical);

/*
 * Removes the whole mappings that fill a range, or with a size of 0 the one that starts at address.
 * It first blocks as npu_memory_free() does. After NPU_ERROR_INTERRUPTED, all are still mapped.
 */
NPU_API npu_status npu_address_unmap(void *address, size_t size);

#endif
