// SPDX-License-Identifier: MIT
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "internal.h"

static _Thread_local char message[1024];

const char *aclGetRecentErrMsg(void)
{
    return message;
}

aclError npu_acl_fail(aclError code, const char *format, ...)
{
    char text[sizeof(message)];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    memcpy(message, text, strlen(text) + 1);
    return code;
}

static aclError code_of(npu_status status)
{
    switch (status) {
    case NPU_ERROR_INVALID_ARGUMENT:
        return ACL_ERROR_INVALID_PARAM;
    case NPU_ERROR_NOT_SUPPORTED:
        return ACL_ERROR_FEATURE_UNSUPPORTED;
    case NPU_ERROR_NO_DEVICE:
        return ACL_ERROR_RT_INVALID_DEVICEID;
    case NPU_ERROR_OUT_OF_MEMORY:
        return ACL_ERROR_RT_MEMORY_ALLOCATION;
    case NPU_ERROR_DEVICE_FAULT:
    case NPU_ERROR_DEVICE_RESET:
    case NPU_ERROR_DEVICE_GONE:
        return ACL_ERROR_RT_AICORE_EXCEPTION;
    default:
        return ACL_ERROR_FAILURE;
    }
}

aclError npu_acl_status(const char *call, npu_status status)
{
    return status == NPU_OK ? ACL_SUCCESS
                            : npu_acl_fail(code_of(status), "%s: %s", call, npu_last_error());
}
