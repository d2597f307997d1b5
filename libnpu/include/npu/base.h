/* SPDX-License-Identifier: MIT */
/*
 * Status codes, and the types that all of libnpu's headers share.
 *
 * These rules hold for every function, and its own comment gives the rest:
 *
 * - It is thread-safe. It keeps no pointer that it is given, unless its comment says so.
 * - Results come last, and are written only on success.
 * - A failure leaves a message in npu_last_error(). A bad argument or a destroyed handle gives
 *   NPU_ERROR_INVALID_ARGUMENT, a lack of host memory NPU_ERROR_OUT_OF_MEMORY, and a call in a
 *   forked child NPU_ERROR_FORKED.
 * - A function that takes a device's ordinal opens the device, unless its comment says otherwise.
 *   It gives NPU_ERROR_NO_DEVICE if there is no such device.
 * - A function that "queues" work returns before the work has run. It blocks only while the
 *   stream's ring is full. It gives the device's failure, if there is one.
 * - A function that "waits" blocks until the work has finished. It gives the device's failure, or
 *   the failure of a collective or of another process that the work depended on.
 * - Wherever either kind blocks, npu_set_interrupt_handler() can end the call early.
 *
 * A struct that begins with struct_size can grow in later releases: start from its NPU_*_INIT.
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
    NPU_ERROR_REMOTE = 15,   /* another rank or process failed */
    NPU_ERROR_MISMATCH = 16, /* ranks disagree about a collective */
    NPU_ERROR_ABORTED = 17,
    NPU_ERROR_INTERRUPTED = 18, /* the interrupt handler ended a wait; queued work goes on */
} npu_status;

/* The status's name, such as "NPU_ERROR_TIMEOUT", as a static string. */
NPU_API const char *npu_status_name(npu_status status);

/*
 * What went wrong in this thread's last failed call. The text is the library's, is never NULL, and
 * is valid until the thread's next failure.
 */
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
    NPU_U16,
    NPU_U32,
    NPU_U64,
    NPU_F8E4M3, /* has NaN but no infinity: what is too large for it becomes 448 or -448 */
    NPU_F8E5M2,
} npu_dtype;

/* Time-outs are in nanoseconds. */
#define NPU_FOREVER UINT64_MAX

/* The library's version, such as "0.1.0", as a static string. */
NPU_API const char *npu_version(void);

/* True in the child of a process that had opened a device. Calls there give NPU_ERROR_FORKED. */
NPU_API bool npu_is_forked(void);

/* Returns true to end the calling thread's wait. */
typedef bool (*npu_interrupt_fn)(void);

/*
 * Sets the process's interrupt handler, or with NULL removes it. Each of the program's threads that
 * blocks in libnpu calls the handler about every 100 ms. If it returns true, that call gives
 * NPU_ERROR_INTERRUPTED, and whatever the call had already queued still runs. The handler may call
 * into libnpu.
 */
NPU_API void npu_set_interrupt_handler(npu_interrupt_fn handler);

/*
 * For a program's own waits: calls the interrupt handler, unless this thread did so within the last
 * 50 ms. Gives NPU_ERROR_INTERRUPTED if it returned true.
 */
NPU_API npu_status npu_check_interrupt(void);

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
