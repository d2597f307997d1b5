// SPDX-License-Identifier: MIT
#pragma once

#include <torch_npu/csrc/core/npu/NPUException.h>

namespace c10_npu
{

// If the checker is on, it hears of the CPU's operators from now on. Call it once there is pinned
// or registered memory.
TORCH_NPU_API void watch_host_accesses();

} // namespace c10_npu
