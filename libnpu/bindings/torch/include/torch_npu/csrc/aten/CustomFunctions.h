// SPDX-License-Identifier: MIT
// Operators that ATen does not have.
#pragma once

#include <ATen/core/Tensor.h>
#include <torch_npu/csrc/core/npu/NPUException.h>

namespace at_npu::native
{

// A uint8 mask on self's device, of 16 * ceil(n / 128) bytes for the n elements of size. Bits run
// from low to high, and are 0 with probability p. seed and offset decide them.
// parallel and sync are Ascend's: the mask is made on the current stream, and sync waits for it.
TORCH_NPU_API at::Tensor npu_dropout_gen_mask(const at::Tensor &self, at::IntArrayRef size,
                                              double p, int64_t seed, int64_t offset,
                                              std::optional<bool> parallel = true,
                                              std::optional<bool> sync = std::nullopt);

// The same, from the device's default generator.
TORCH_NPU_API at::Tensor npu_dropout_gen_mask(at::IntArrayRef size, double p,
                                              c10::Device device = c10::kPrivateUse1);

} // namespace at_npu::native
