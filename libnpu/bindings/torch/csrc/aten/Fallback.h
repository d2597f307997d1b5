// SPDX-License-Identifier: MIT
#pragma once

#include <torch_npu/csrc/core/npu/NPUException.h>

#include <map>

namespace at_npu::native
{

// How often each operator has run on the CPU in place of the device.
TORCH_NPU_API std::map<std::string, uint64_t> fallback_counts();
TORCH_NPU_API void reset_fallback_counts();

} // namespace at_npu::native
