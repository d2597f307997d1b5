// SPDX-License-Identifier: MIT
#include <torch_npu/csrc/core/npu/NPUException.h>

#include "core/Internal.h"

namespace c10_npu
{
namespace
{

// A failure that the binding found by itself hides libnpu's message until that changes.
thread_local std::string own_message;
thread_local std::string hidden_message;

} // namespace

std::atomic<bool> gave_up_waiting;
std::atomic<void (*)()> on_interrupt;
std::atomic<void (*)()> on_remote_failure;

aclError fail(npu_status status, std::string message)
{
    own_message = std::move(message);
    hidden_message = npu_last_error();
    return status;
}

char *c10_npu_get_error_message()
{
    if (own_message.empty() || hidden_message != npu_last_error()) {
        own_message = npu_last_error();
        hidden_message = own_message;
    }
    return own_message.data();
}

void throw_status(aclError status, const char *function, const char *file, uint32_t line)
{
    const c10::SourceLocation where{function, file, line};
    const std::string message = c10_npu_get_error_message();

    own_message.clear();
    switch (status) {
    case NPU_ERROR_OUT_OF_MEMORY:
        throw c10::OutOfMemoryError(where, "NPU out of memory. " + message);
    case NPU_ERROR_NOT_SUPPORTED:
        throw c10::NotImplementedError(where, "not supported on npu: " + message);
    case NPU_ERROR_INTERRUPTED:
        if (const auto hook = on_interrupt.load())
            hook();
        throw c10::Error(where, "NPU error: " + message);
    case NPU_ERROR_REMOTE:
    case NPU_ERROR_MISMATCH:
    case NPU_ERROR_ABORTED:
        if (const auto hook = on_remote_failure.load())
            hook();
        throw c10::DistBackendError(
            where, c10::str(message, " (", npu_status_name(npu_status(status)), ")"));
    case NPU_ERROR_FORKED:
        throw c10::Error(where, "Cannot re-initialize NPU in forked subprocess. To use NPU with "
                                "multiprocessing, you must use the 'spawn' start method");
    case NPU_ERROR_DEVICE_FAULT:
    case NPU_ERROR_DEVICE_RESET:
        throw c10::AcceleratorError(
            where, status,
            "NPU error: " + message +
                "\nWork runs asynchronously, so the stack trace may show a later call; "
                "NPU_LAUNCH_BLOCKING=1 makes it exact. torch.npu.reset_device() recovers.");
    case NPU_ERROR_NO_DEVICE:
    case NPU_ERROR_DEVICE_GONE:
        throw c10::AcceleratorError(where, status, "NPU error: " + message);
    default:
        throw c10::Error(where, "NPU error: " + message);
    }
}

} // namespace c10_npu
