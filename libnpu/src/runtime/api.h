/* SPDX-License-Identifier: MIT */
/* What the runtime's public functions have in common: checks of arguments, handles, and tracing. */
#ifndef NPU_RUNTIME_API_H
#define NPU_RUNTIME_API_H

#include <stdatomic.h>
#include <string.h>
#include <sys/queue.h>

#include "runtime/runtime.h"

/* Set in the child of a process that had opened a device. It must touch no lock and no device. */
extern bool npu_forked;

npu_status npu_fail_forked(const char *name);

struct npu_api_call {
    const char *name;
    uint64_t start_ns; /* 0 unless it is traced */
};

void npu_trace_api_call(const struct npu_api_call *call);

static inline void npu_api_leave(const struct npu_api_call *call)
{
    if (npu_unlikely(call->start_ns))
        npu_trace_api_call(call);
}

/* Opens a public function: refuses a forked child, and traces the call. */
#define NPU_API_ENTER()                                                                            \
    if (npu_unlikely(npu_forked))                                                                  \
        return npu_fail_forked(__func__);                                                          \
    __attribute__((cleanup(npu_api_leave), unused)) const struct npu_api_call api_call_ = {        \
        __func__, npu_unlikely(npu_trace_kinds & NPU_TRACE_API) ? npu_now() : 0}

#define NPU_REQUIRE_FLAGS(flags, known)                                                            \
    NPU_REQUIRE(!((flags) & ~(known)), #flags " has the unknown bits %#x", (flags) & ~(known))

/* Makes room for one more element in an array that holds count, or fails the calling function. */
#define NPU_TRY_GROW(array, capacity, count)                                                       \
    NPU_TRY_ALLOC(npu_array_grow(&(array), &(capacity), count, sizeof(*(array))))

/* Every struct is still at its first size. Once one grows, its first size goes here. */
#define NPU_REQUIRE_STRUCT(pointer)                                                                \
    do {                                                                                           \
        NPU_REQUIRE_POINTER(pointer);                                                              \
        NPU_REQUIRE((pointer)->struct_size >= sizeof(*(pointer)) &&                                \
                        (pointer)->struct_size <= 4096,                                            \
                    #pointer "->struct_size is %zu; start from the struct's initialiser",          \
                    (pointer)->struct_size);                                                       \
    } while (0)

/* The same for a struct that is read: fields from a later release must be 0. */
#define NPU_REQUIRE_INPUT(pointer)                                                                 \
    do {                                                                                           \
        NPU_REQUIRE_STRUCT(pointer);                                                               \
        NPU_REQUIRE(npu_struct_is_known(pointer, sizeof(*(pointer))),                              \
                    #pointer " sets fields that this release does not know");                      \
    } while (0)

bool npu_struct_is_known(const void *theirs, size_t our_size);

/* Fills a caller's struct, and zeroes the fields of a later release. */
void npu_struct_store(void *theirs, const void *ours, size_t our_size);

/*
 * The head of an object that a caller has a handle to. Its memory is recycled, oldest first, and
 * never freed, so that a stale handle is an error and not a crash.
 */
struct npu_object {
    const struct npu_class *_Atomic class; /* NULL while it is dead */
    struct npu_object *next;
};

struct npu_class {
    size_t size;
    pthread_mutex_t lock;
    struct npu_object *oldest;
    struct npu_object *newest;
    size_t dead;
};

#define NPU_CLASS(type)                                                                            \
    {                                                                                              \
        .size = sizeof(type), .lock = PTHREAD_MUTEX_INITIALIZER                                    \
    }

/* Zeroed and live, or NULL. */
void *npu_object_create(struct npu_class *class);

/* Makes the handle stale. False if it was already. */
bool npu_object_kill(struct npu_object *object);

void npu_object_recycle(struct npu_class *class, struct npu_object *object);

#define NPU_REQUIRE_OBJECT(handle, expected)                                                       \
    do {                                                                                           \
        NPU_REQUIRE_POINTER(handle);                                                               \
        NPU_REQUIRE(((const struct npu_object *)(handle))->class == (expected),                    \
                    #handle " is not valid, or has been destroyed");                               \
    } while (0)

#endif
