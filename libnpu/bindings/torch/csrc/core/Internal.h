// SPDX-License-Identifier: MIT
// What the files of core/ share with each other and with the extension module.
#pragma once

#include <npu/graph.h>
#include <npu/pool.h>
#include <torch_npu/csrc/core/npu/NPUStream.h>

#include <atomic>
#include <string>

namespace c10_npu
{

// Sets the text that c10_npu_get_error_message() and NPU_CHECK report, and returns status.
aclError fail(npu_status status, std::string message);

// npu_device_follow_cuda(), after which the devices are counted again.
TORCH_NPU_API bool follow_cuda_visible_devices();

// Sets the current device without checking it, and returns the previous one.
c10::DeviceIndex exchange_device(c10::DeviceIndex device) noexcept;

// Called, unless null, before NPU_CHECK throws for an interrupted wait, or for the failure of
// another rank. Each may throw an exception of its own.
extern TORCH_NPU_API std::atomic<void (*)()> on_interrupt;
extern std::atomic<void (*)()> on_remote_failure;

// Set when a wait is interrupted, and cleared when the program begins another.
extern TORCH_NPU_API std::atomic<bool> gave_up_waiting;

// Waits for the device where nothing can be thrown. A failure is left for the program's next wait,
// whereas npu_device_synchronize() would count it as reported. This trim gives no memory back.
inline void drain_device(int device)
{
    npu_pool_trim(device, SIZE_MAX);
}

// Calls a libnpu function whose last parameter is its result, and gives that, or else throws.
template <typename Result, typename Function, typename... Args>
Result result_of(Function function, const Args &...args)
{
    Result result{};

    NPU_CHECK(function(args..., &result));
    return result;
}

// 0 unless the stream is being captured.
inline uint64_t capture_id_of(npu_stream *stream)
{
    return result_of<uint64_t>(npu_graph_get_capture_id, stream);
}

// The answer of a libnpu query: true for NPU_OK, false for NPU_NOT_READY, or else it throws.
inline bool is_ready(npu_status status)
{
    if (status != NPU_NOT_READY)
        NPU_CHECK(status);
    return status == NPU_OK;
}

} // namespace c10_npu
