// SPDX-License-Identifier: MIT
#pragma once

#include <c10/core/Storage.h>
#include <torch_npu/csrc/core/npu/NPUException.h>

namespace at_npu::native
{

// Frees the memory of part, and gives it these bytes of whole's instead. The two stay separate
// storages, and the memory lives as long as either holds it.
TORCH_NPU_API void place_storage(const c10::Storage &part, const c10::Storage &whole, size_t offset,
                                 size_t bytes);

} // namespace at_npu::native
