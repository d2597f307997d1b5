/* SPDX-License-Identifier: MIT */
/* What libascendcl exports for the toolkit's other libraries. Programs do not see this header. */
#ifndef ACL_INTERNAL_H
#define ACL_INTERNAL_H

#include <acl/acl.h>
#include <npu/npu.h>
#include <npu/tensor.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* Sets the thread's message, and returns code. An argument may be the previous message. */
ACL_API aclError npu_acl_fail(aclError code, const char *format, ...)
    __attribute__((cold, format(printf, 2, 3)));

/* The code for one of libnpu's. A failure's message is libnpu's, after the name of the call. */
ACL_API aclError npu_acl_status(const char *call, npu_status status);

/* The stream itself, or for NULL the current context's. */
ACL_API aclError npu_acl_stream(const char *call, aclrtStream stream, npu_stream **out_stream);

#define ACL_TRY(expression)                                                                        \
    do {                                                                                           \
        aclError error_ = (expression);                                                            \
        if (error_)                                                                                \
            return error_;                                                                         \
    } while (0)

/* For the body of a public function, whose name goes into the message. */
#define ACL_STATUS(status)           npu_acl_status(__func__, status)
#define ACL_REQUIRE(condition, ...)  ACL_REQUIRE_IN(__func__, condition, __VA_ARGS__)
#define ACL_REQUIRE_POINTER(pointer) ACL_REQUIRE(pointer, #pointer " is NULL")

#define ACL_REQUIRE_IN(call, condition, format, ...)                                               \
    do {                                                                                           \
        if (!(condition))                                                                          \
            return npu_acl_fail(ACL_ERROR_INVALID_PARAM, "%s: " format, call, ##__VA_ARGS__);      \
    } while (0)

struct acl_type {
    const char *name;
    npu_dtype dtype; /* for ACL_INT4, the type that holds two of it */
};

/* NULL for an unknown type. */
ACL_API const struct acl_type *npu_acl_type(aclDataType type);

/*
 * A handle is a number and not an address, so one that has been destroyed is always found out, even
 * after its memory has been used again.
 */
enum acl_kind {
    ACL_KIND_CONTEXT = 1,
    ACL_KIND_EVENT,
    ACL_KIND_TENSOR,
    ACL_KIND_TENSOR_LIST,
    ACL_KIND_SCALAR,
    ACL_KIND_INT_ARRAY,
    ACL_KIND_EXECUTOR,
    ACL_KIND_COMM,
};

/*
 * Takes over an object from malloc(). If that is NULL, or there are too many handles, it leaves a
 * message, and gives NULL.
 */
ACL_API void *npu_acl_handle_create(const char *call, enum acl_kind kind, void *object);

/* The same for a copy of an object, which stays the caller's. */
ACL_API void *npu_acl_handle_copy(const char *call, enum acl_kind kind, const void *object,
                                  size_t size);

/* The object, or NULL if the handle is not a live one of this kind. Takes no lock. */
ACL_API void *npu_acl_handle_find(enum acl_kind kind, const void *handle);

/* The same, but the handle ends, and the object is the caller's. */
ACL_API void *npu_acl_handle_take(enum acl_kind kind, const void *handle);

/* Fails with the reason why there is no object for an argument. */
ACL_API aclError npu_acl_bad_handle(const char *call, const char *argument, const void *handle);

/* Declares a variable that holds an argument's object, or fails the public function. */
#define ACL_OBJECT(type, variable, kind, argument)                                                 \
    type *variable = npu_acl_handle_find(kind, argument);                                          \
    if (!variable)                                                                                 \
    return npu_acl_bad_handle(__func__, #argument, argument)

#endif
