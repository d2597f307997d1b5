// SPDX-License-Identifier: MIT
// Devices. Each thread has a current one, which starts as 0.
#pragma once

#include <c10/core/Device.h>
#include <torch_npu/csrc/core/npu/NPUException.h>

#include <atomic>

namespace c10_npu
{

constexpr c10::DeviceType kNPU = c10::DeviceType::PrivateUse1;

// Opens no device, so the process may still fork. 0 if they cannot be counted.
TORCH_NPU_API c10::DeviceIndex device_count() noexcept;

TORCH_NPU_API aclError GetDevice(int32_t *device);
TORCH_NPU_API aclError SetDevice(c10::DeviceIndex device);

// As above, but they throw.
TORCH_NPU_API c10::DeviceIndex current_device();
TORCH_NPU_API void set_device(c10::DeviceIndex device);

// The current device for -1. Throws if there is no such device.
TORCH_NPU_API c10::DeviceIndex resolve_device(c10::DeviceIndex device);

TORCH_NPU_API void device_synchronize(c10::DeviceIndex device = -1);
TORCH_NPU_API void stream_synchronize(npu_stream *stream);

enum class SyncDebugMode {
    L_DISABLED = 0,
    L_WARN,
    L_ERROR
};

class WarningState
{
public:
    void set_sync_debug_mode(SyncDebugMode mode) { mode_ = mode; }
    SyncDebugMode get_sync_debug_mode() const { return mode_; }

private:
    std::atomic<SyncDebugMode> mode_ = SyncDebugMode::L_DISABLED;
};

TORCH_NPU_API WarningState &warning_state();

// Call it before making the host wait for a stream.
TORCH_NPU_API void warn_or_error_on_sync();

// The process's settings; torch.npu has a function or a property for each.
struct Options {
    std::atomic<bool> allow_hf32 = true;
    std::atomic<bool> allow_internal_format = true;
    std::atomic<bool> jit_compile = false;
};

TORCH_NPU_API Options &options();

} // namespace c10_npu

namespace c10::npu
{
using c10_npu::current_device;
} // namespace c10::npu
