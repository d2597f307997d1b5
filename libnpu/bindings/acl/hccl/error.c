// SPDX-License-Identifier: MIT
#include "comm.h"

const char *HcclGetErrorString(HcclResult code)
{
    static const char *const texts[HCCL_E_RESERVED] = {
        [HCCL_SUCCESS] = "no error",
        [HCCL_E_PARA] = "a bad argument, or ranks that disagree",
        [HCCL_E_PTR] = "an argument is NULL",
        [HCCL_E_MEMORY] = "out of memory",
        [HCCL_E_INTERNAL] = "the call failed",
        [HCCL_E_NOT_SUPPORT] = "not supported",
        [HCCL_E_UNAVAIL] = "no device",
        [HCCL_E_SYSCALL] = "a system call failed",
        [HCCL_E_TIMEOUT] = "a rank is late",
        [HCCL_E_RUNTIME] = "the device has failed",
        [HCCL_E_REMOTE] = "another rank has failed",
    };

    return (unsigned int)code < COUNT_OF(texts) ? texts[code] : "an unknown error";
}

static HcclResult code_of(npu_status status)
{
    switch (status) {
    case NPU_ERROR_INVALID_ARGUMENT:
    case NPU_ERROR_LIMIT:
    case NPU_ERROR_MISMATCH:
        return HCCL_E_PARA;
    case NPU_ERROR_OUT_OF_MEMORY:
        return HCCL_E_MEMORY;
    case NPU_ERROR_NOT_SUPPORTED:
        return HCCL_E_NOT_SUPPORT;
    case NPU_ERROR_NO_DEVICE:
        return HCCL_E_UNAVAIL;
    case NPU_ERROR_PERMISSION:
    case NPU_ERROR_SYSTEM:
        return HCCL_E_SYSCALL;
    case NPU_ERROR_TIMEOUT:
        return HCCL_E_TIMEOUT;
    case NPU_ERROR_DEVICE_FAULT:
    case NPU_ERROR_DEVICE_RESET:
    case NPU_ERROR_DEVICE_GONE:
        return HCCL_E_RUNTIME;
    case NPU_ERROR_REMOTE:
        return HCCL_E_REMOTE;
    default:
        return HCCL_E_INTERNAL;
    }
}

HcclResult hccl_status(const char *call, npu_status status)
{
    return npu_acl_status(call, status) ? code_of(status) : HCCL_SUCCESS;
}
