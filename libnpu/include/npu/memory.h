/* SPDX-License-Identifier: MIT */
/*
 * Memory straight from the back end; npu/pool.h has the cached kind. A pointer is unique across the
 * host and all devices. The CPU cannot dereference one to device memory.
 */
#ifndef NPU_MEMORY_H
#define NPU_MEMORY_H

#include <npu/base.h>

/* Zeroed device memory. A size of 0 gives NULL. */
NPU_API npu_status npu_memory_alloc(int device, size_t size, void **out_pointer);

#define NPU_HOST_SHAREABLE (1U << 0) /* can be exported */

/* Zeroed, pinned host memory, at one address for the CPU and every device. */
NPU_API npu_status npu_memory_alloc_host(size_t size, unsigned int flags, void **out_pointer);

/*
 * Frees the above, or closes an import, after waiting for the work queued so far on the devices
 * that have used it. NULL is accepted. Works on a failed device too.
 */
NPU_API npu_status npu_memory_free(void *pointer);

#define NPU_REGISTER_READ_ONLY (1U << 0)

/* Pins existing memory, of any alignment, for all devices. Registered ranges may not overlap. */
NPU_API npu_status npu_memory_register(void *pointer, size_t size, unsigned int flags);

/* Takes the pointer that was registered. Waits as npu_memory_free() does. */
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

/* Succeeds for any pointer, and opens no device. */
NPU_API npu_status npu_memory_query(const void *pointer, npu_pointer_info *out_info);

/*
 * Shares any pointer into device memory, pooled or not, or into NPU_HOST_SHAREABLE memory. The
 * importer can reach the whole segment round it. The handle can be imported, any number of times,
 * while the exporter lives and holds the memory; an import then keeps the pages by itself.
 */
NPU_API npu_status npu_memory_export(const void *pointer, npu_ipc_handle *out_handle);

/* Gives a pointer to the same byte, for use on device. Close it with npu_memory_free(). */
NPU_API npu_status npu_memory_import(int device, const npu_ipc_handle *handle, void **out_pointer);

/* The same as a descriptor, which the caller closes: a dma-buf, or on sim a memfd. */
NPU_API npu_status npu_memory_export_fd(const void *pointer, int *out_fd, size_t *out_offset);

#define NPU_IMPORT_HOST (1U << 0) /* it is host memory: map it for the CPU and every device */

/* Maps the whole of fd, which stays the caller's. Close it with npu_memory_free(). */
NPU_API npu_status npu_memory_import_fd(int device, int fd, unsigned int flags, void **out_pointer,
                                        size_t *out_size);

#endif
