// SPDX-License-Identifier: MIT
// Storage formats. A tensor keeps its logical shape in any of them, and operators accept them all.
#pragma once

#include <ATen/core/Tensor.h>
#include <torch_npu/csrc/core/npu/NPUException.h>

enum aclFormat {
    ACL_FORMAT_NCHW = 0,
    ACL_FORMAT_NHWC = 1,
    ACL_FORMAT_ND = 2,
    ACL_FORMAT_NC1HWC0 = 3,
    ACL_FORMAT_FRACTAL_Z = 4,
    ACL_FORMAT_FRACTAL_NZ = 29,
};

namespace at_npu::native
{

// A tensor that was never given a format is NCHW if it has four dimensions, and otherwise ND.
TORCH_NPU_API int64_t get_npu_format(const at::Tensor &self);

// The shape of the storage.
TORCH_NPU_API std::vector<int64_t> get_npu_storage_sizes(const at::Tensor &self);

// A differentiable copy in the format, or self if it has that format already.
TORCH_NPU_API at::Tensor npu_format_cast(const at::Tensor &self, int64_t format);

// keep_format is accepted for Ascend's sake: the format is always the one that was asked for.
TORCH_NPU_API at::Tensor empty_with_format(c10::IntArrayRef sizes,
                                           const c10::TensorOptions &options, int64_t format,
                                           bool keep_format = false);

// An npu tensor in pinned host memory, which uses none of the device's. It cannot grow.
TORCH_NPU_API at::Tensor empty_with_swapped_memory(c10::IntArrayRef sizes,
                                                   std::optional<at::ScalarType> type,
                                                   std::optional<c10::Device> device);

} // namespace at_npu::native
