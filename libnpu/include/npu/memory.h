/* SPDX-License-Identifier: MIT */
/*
 * Memory straight from the back end; npu/pool.h has the cached kind. A pointer is unique across the
 * host and all devices. The CPU cannot dereference one to device memory.
 */
#ifndef NPU_MEMORY_H
#define NPU_MEMORY_H

#include <npu/base.h>

/*
 * Zeroed device memory, which the caller frees with npu_memory_free(). A size of 0 gives NULL. Does
 * not wait for the device. Gives NPU_ERROR_OUT_OF_MEMORY if there is no room once the pools have
 * given back what is idle.
 */
NPU_API npu_status npu_memory_alloc(int device, size_t size, void **out_pointer);

#define NPU_HOST_SHAREABLE (1U << 0) /* can be exported */

/*
 * Zeroed, pinned host memory, at one address for the CPU and every device. The caller frees it with
 * npu_memory_free(). Opens a device if none is open, and does not wait for it. Gives
 * NPU_ERROR_OUT_OF_MEMORY or NPU_ERROR_LIMIT if there is no room.
 */
NPU_API npu_status npu_memory_alloc_host(size_t size, unsigned int flags, void **out_pointer);

/*
 * Frees an allocation or closes an import. It first blocks until the work queued so far has ended
 * on the devices that have used the memory. NULL is accepted, and so is a failed device. After
 * NPU_ERROR_INTERRUPTED the memory is still the caller's.
 */
NPU_API npu_status npu_memory_free(void *pointer);

#define NPU_REGISTER_READ_ONLY (1U << 0)

/*
 * Pins existing memory, of any alignment, for all devices. It stays the caller's, and must stay
 * mapped until it is unregistered. Registered ranges may not overlap. Opens a device if none is
 * open, and does not wait for it. On drm it fails past the limit of ulimit -l.
 */
NPU_API npu_status npu_memory_register(void *pointer, size_t size, unsigned int flags);

/* Takes the pointer that was registered. Blocks and fails as npu_memory_free() does. */
NPU_API npu_status npu_memory_unregister(void *pointer);

typedef enum npu_memory_kind {
    NPU_MEMORY_UNKNOWN, /* ordinary host memory, or no live allocation */
    NPU_MEMORY_DEVICE,
    NPU_MEMORY_HOST,
    NPU_MEMORY_REGISTERED,
} npu_memory_kind;

typedef struct npu_pointer_info {
    size_t struct_size;
    npu_memory_kind kind;
    int device; /* -1 unless the kind is NPU_MEMORY_DEVICE */
    void *base; /* of the allocation that holds the pointer */
    size_t size;
    bool pooled;
    bool imported;
} npu_pointer_info;
#define NPU_POINTER_INFO_INIT NPU_STRUCT_INIT(npu_pointer_info)

/* Succeeds for any pointer. Opens no device, and does not block. */
NPU_API npu_status npu_memory_query(const void *pointer, npu_pointer_info *out_info);

/*
 * Shares any pointer into device memory, pooled or not, or into NPU_HOST_SHAREABLE memory. The
 * importer can reach the whole segment round it. The handle needs no freeing. It can be imported,
 * any number of times, while the exporter lives and holds the memory; an import then keeps the
 * pages by itself. On sim, a segment's first export blocks while the segment is copied.
 */
NPU_API npu_status npu_memory_export(const void *pointer, npu_ipc_handle *out_handle);

/*
 * Gives a pointer to the same byte, for use on device. The caller closes it with npu_memory_free().
 * Blocks for up to 5 s while it asks the exporter. Gives NPU_ERROR_INVALID_ARGUMENT if the exporter
 * or its memory is gone, and NPU_ERROR_PERMISSION if it is another user's.
 */
NPU_API npu_status npu_memory_import(int device, const npu_ipc_handle *handle, void **out_pointer);

/*
 * As npu_memory_export(), but gives a descriptor, which the caller closes: a dma-buf, or on sim a
 * memfd. Gives NPU_ERROR_LIMIT if no descriptor is free.
 */
NPU_API npu_status npu_memory_export_fd(const void *pointer, int *out_fd, size_t *out_offset);

#define NPU_IMPORT_HOST (1U << 0) /* it is host memory: map it for the CPU and every device */

/*
 * Maps the whole of fd, which stays the caller's. The caller closes the pointer with
 * npu_memory_free(). Does not block.
 */
NPU_API npu_status npu_memory_import_fd(int device, int fd, unsigned int flags, void **out_pointer,
                                        size_t *out_size);

#endif
