// SPDX-License-Identifier: MIT
// Tensors' memory. The cache is libnpu's pool, which C code in the same process shares.
#pragma once

#include <c10/core/CachingDeviceAllocator.h>
#include <torch_npu/csrc/core/npu/NPUStream.h>

namespace c10_npu::NPUCachingAllocator
{

// Allocates on the current device, for use on its current stream.
TORCH_NPU_API c10::DeviceAllocator *get();

// The same on the given device.
TORCH_NPU_API c10::DataPtr allocate(c10::DeviceIndex device, size_t size);

// Keeps the block from reuse until the stream has run what is queued on it when the block is freed.
TORCH_NPU_API void recordStream(const c10::DataPtr &pointer, NPUStream stream);

TORCH_NPU_API void emptyCache();

} // namespace c10_npu::NPUCachingAllocator
