// SPDX-License-Identifier: MIT
// libnpu's statuses as exceptions.
#pragma once

#include <c10/util/Exception.h>
#include <npu/base.h>

#define TORCH_NPU_API __attribute__((visibility("default")))

// An npu_status, under the name that code for Ascend devices uses.
using aclError = int;
constexpr aclError ACL_SUCCESS = NPU_OK;

namespace c10_npu
{

// What went wrong in this thread's last failed call; valid until its next one.
TORCH_NPU_API char *c10_npu_get_error_message();

// Throws c10::OutOfMemoryError, c10::NotImplementedError, c10::AcceleratorError for a failure of
// the device, or else c10::Error.
[[noreturn]] TORCH_NPU_API void throw_status(aclError status, const char *function,
                                             const char *file, uint32_t line);

} // namespace c10_npu

#define NPU_CHECK(call)                                                                            \
    do {                                                                                           \
        const aclError npu_check_status = (call);                                                  \
        if (C10_UNLIKELY(npu_check_status != ACL_SUCCESS))                                         \
            ::c10_npu::throw_status(npu_check_status, __func__, __FILE__, __LINE__);               \
    } while (0)

#define NPU_CHECK_ERROR(call) NPU_CHECK(call)
