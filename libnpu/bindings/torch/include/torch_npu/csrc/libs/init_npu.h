// SPDX-License-Identifier: MIT
// Start and end of a C++ program's use of the device. Both are optional.
#pragma once

#include <torch_npu/csrc/core/npu/NPUFunctions.h>

namespace torch_npu
{

// Opens the device and makes it this thread's current one.
TORCH_NPU_API void init_npu(c10::DeviceIndex device = 0);
TORCH_NPU_API void init_npu(const std::string &device);
TORCH_NPU_API void init_npu(const c10::Device &device);

// Waits for every device, and gives cached memory back. Live tensors stay valid.
TORCH_NPU_API void finalize_npu();

} // namespace torch_npu

namespace torch::npu
{

// Waits for all streams of the device; -1 is the current one.
TORCH_NPU_API void synchronize(int64_t device = -1);

} // namespace torch::npu
