// SPDX-License-Identifier: MIT
// Blocked formats, for the few kernels that handle storage themselves. Format.cpp has the design.
#pragma once

#include <torch_npu/csrc/core/npu/NPUFormat.h>

namespace at_npu::native
{

// PyTorch keeps this key for out-of-tree code, and registers nothing for it.
constexpr c10::DispatchKey kBlockedKey = c10::DispatchKey::DeferredInit;

inline bool is_blocked(const at::TensorBase &tensor)
{
    return tensor.key_set().has(kBlockedKey);
}

void mark_blocked(const at::TensorBase &tensor, bool blocked);

// Has prepare called before the first tensor becomes blocked. It is called again if it throws, and
// may be by several threads at once.
TORCH_NPU_API void before_first_blocked(void (*prepare)());

// Gives tensor the storage of source, which has its geometry.
void replace_storage(const at::TensorBase &tensor, const at::TensorBase &source);

// The same view as blocked, of a plain copy of its whole storage.
TORCH_NPU_API at::Tensor unpack(const at::Tensor &blocked);

// Writes source, which may be on any device, into the elements that blocked views.
void copy_into_blocked(const at::Tensor &blocked, const at::Tensor &source, bool non_blocking);

// The shape and type of the tensor that a blocked one's storage was made for.
TORCH_NPU_API std::pair<std::vector<int64_t>, at::ScalarType> blocked_base(const at::Tensor &view);

// Declares that the storage of view holds such a tensor, already in the format.
TORCH_NPU_API void adopt_format(const at::Tensor &view, int64_t format, at::IntArrayRef sizes,
                                at::ScalarType type);

// While it is false, mm and bmm give their results in FRACTAL_NZ.
TORCH_NPU_API void set_products_in_nd(bool nd);
TORCH_NPU_API bool products_in_nd();

} // namespace at_npu::native
