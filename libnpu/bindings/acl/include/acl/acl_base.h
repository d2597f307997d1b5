/* SPDX-License-Identifier: MIT */
/* Error codes, element types and formats. acl.h has the rules that hold for every function. */
#ifndef ACL_ACL_BASE_H
#define ACL_ACL_BASE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define ACL_API extern "C" __attribute__((visibility("default")))
#else
#define ACL_API extern __attribute__((visibility("default")))
#endif

typedef int aclError;

#define ACL_SUCCESS    0
#define ACL_ERROR_NONE ACL_SUCCESS

#define ACL_ERROR_INVALID_PARAM          1
#define ACL_ERROR_INVALID_FILE           2
#define ACL_ERROR_REPEAT_INITIALIZE      3
#define ACL_ERROR_REPEAT_FINALIZE        4
#define ACL_ERROR_FEATURE_UNSUPPORTED    5
#define ACL_ERROR_FAILURE                6 /* none of the others fits */
#define ACL_ERROR_RT_CONTEXT_NULL        7
#define ACL_ERROR_RT_INVALID_DEVICEID    8
#define ACL_ERROR_RT_MEMORY_ALLOCATION   9
#define ACL_ERROR_RT_STREAM_SYNC_TIMEOUT 10
#define ACL_ERROR_RT_EVENT_SYNC_TIMEOUT  11
#define ACL_ERROR_RT_EVENT_NOT_COMPLETE  12
#define ACL_ERROR_RT_REPORT_TIMEOUT      13
#define ACL_ERROR_RT_AICORE_EXCEPTION    14 /* the device has failed; see aclrtResetDevice() */

#define ACL_ERROR_BAD_ALLOC              ACL_ERROR_RT_MEMORY_ALLOCATION
#define ACL_ERROR_RT_PARAM_INVALID       ACL_ERROR_INVALID_PARAM
#define ACL_ERROR_RT_FEATURE_NOT_SUPPORT ACL_ERROR_FEATURE_UNSUPPORTED

/* A stream is an npu_stream, and memory is libnpu's, so a program may call both libraries. */
typedef void *aclrtStream;
typedef void *aclrtEvent;
typedef void *aclrtContext;

typedef enum aclDataType {
    ACL_DT_UNDEFINED = -1,
    ACL_FLOAT,
    ACL_FLOAT16,
    ACL_BF16,
    ACL_DOUBLE,
    ACL_BOOL,
    ACL_UINT8,
    ACL_INT8,
    ACL_INT16,
    ACL_INT32,
    ACL_INT64,
    ACL_UINT16,
    ACL_UINT32,
    ACL_UINT64,
    ACL_INT4, /* two in a byte, the first in the low bits; only for quantized weights */
} aclDataType;

typedef enum aclFormat {
    ACL_FORMAT_UNDEFINED = -1,
    ACL_FORMAT_NCHW = 0,
    ACL_FORMAT_NHWC = 1,
    ACL_FORMAT_ND = 2,
    ACL_FORMAT_NCL = 5,
    ACL_FORMAT_NCDHW = 6,
    ACL_FORMAT_FRACTAL_NZ = 29, /* a weight that aclnnTransMatmulWeight() has prepared */
} aclFormat;

typedef uint16_t aclFloat16;

/*
 * What went wrong in this thread's last failed call. The text is the library's, is never NULL, and
 * is valid until the thread's next failure.
 */
ACL_API const char *aclGetRecentErrMsg(void);

/* The chip whose interface the devices follow, as a static string. */
ACL_API const char *aclrtGetSocName(void);

/* Bytes in an element, or 0 for ACL_INT4 and for an unknown type. */
ACL_API size_t aclDataTypeSize(aclDataType dataType);

/* Exact one way, and to the nearest even the other. */
ACL_API float aclFloat16ToFloat(aclFloat16 value);
ACL_API aclFloat16 aclFloatToFloat16(float value);

#endif
