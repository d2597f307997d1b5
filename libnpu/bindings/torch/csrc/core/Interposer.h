// SPDX-License-Identifier: MIT
// Lets one thread choose where its new tensors lie.
#pragma once

#include <c10/core/Allocator.h>
#include <torch_npu/csrc/core/npu/NPUException.h>

namespace c10_npu::NPUCachingAllocator
{

class Interposer
{
public:
    // The size is not 0.
    virtual c10::DataPtr allocate(c10::DeviceIndex device, size_t size) = 0;

protected:
    ~Interposer() = default;
};

// While it is set, it serves this thread's calls of allocate().
extern TORCH_NPU_API thread_local constinit Interposer *interposer;

} // namespace c10_npu::NPUCachingAllocator
