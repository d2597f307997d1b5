/* SPDX-License-Identifier: MIT */
/*
 * Status codes, and the types that all of libnpu's headers share.
 *
 * Every function is thread-safe. Results come last and are written only on success. A struct that
 * begins with struct_size can grow in later releases: start from its NPU_*_INIT.
 */
#ifndef NPU_BASE_H
#define NPU_BASE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define NPU_API extern "C" __attribute__((visibility("default")))
#else
#define NPU_API extern __attribute__((visibility("default")))
#endif

/* What every call that can fail returns. Later releases may add values. */
typedef enum npu_status {
    NPU_OK = 0,
    NPU_NOT_READY = 1, /* a query's answer, not a failure */
    NPU_ERROR_INVALID_ARGUMENT = 2,
    NPU_ERROR_INVALID_STATE = 3,
    NPU_ERROR_NOT_SUPPORTED = 4,
    NPU_ERROR_NO_DEVICE = 5,
    NPU_ERROR_OUT_OF_MEMORY = 6,
    NPU_ERROR_LIMIT = 7,
    NPU_ERROR_PERMISSION = 8,
    NPU_ERROR_TIMEOUT = 9,
    NPU_ERROR_DEVICE_FAULT = 10, /* this process's work faulted; lasts until npu_device_reset() */
    NPU_ERROR_DEVICE_RESET = 11, /* the whole device was reset; lasts until npu_device_reset() */
    NPU_ERROR_DEVICE_GONE = 12,
    NPU_ERROR_FORKED = 13,
    NPU_ERROR_SYSTEM = 14,
    NPU_ERROR_REMOTE = 15,   /* another rank failed */
    NPU_ERROR_MISMATCH = 16, /* ranks disagree about a collective */
    NPU_ERROR_ABORTED = 17,
} npu_status;

/* The status's name, such as "NPU_ERROR_TIMEOUT". */
NPU_API const char *npu_status_name(npu_status status);

/* What went wrong in this thread's last failed call; valid until its next one. Never NULL. */
NPU_API const char *npu_last_error(void);

typedef enum npu_dtype {
    NPU_BOOL,
    NPU_U8,
    NPU_I8,
    NPU_I16,
    NPU_I32,
    NPU_I64,
    NPU_F16,
    NPU_BF16,
    NPU_F32,
    NPU_F64,
} npu_dtype;

/* Time-outs are in nanoseconds. */
#define NPU_FOREVER UINT64_MAX

/* The library's version, such as "0.1.0". */
NPU_API const char *npu_version(void);

/* True in the child of a process that had used a device. Calls there give NPU_ERROR_FORKED. */
NPU_API bool npu_is_forked(void);

/* Names memory or an event to the same user's other processes on this host. Copy it as bytes. */
typedef struct npu_ipc_handle {
    uint8_t opaque[64];
} npu_ipc_handle;

/* Zeroes a struct but for its first field, with no warning in C or C++. */
#ifdef __cplusplus
template <typename T>
inline T npu_sized_struct()
{
    T value{};
    value.struct_size = sizeof(T);
    return value;
}
#define NPU_STRUCT_INIT(type) npu_sized_struct<type>()
#else
/* clang-format off */
#define NPU_STRUCT_INIT(type) {.struct_size = sizeof(type)}
/* clang-format on */
#endif

typedef struct npu_event npu_event;
typedef struct npu_graph npu_graph;
typedef struct npu_pool npu_pool;
typedef struct npu_stream npu_stream;

#endif
