// SPDX-License-Identifier: MIT
// Sparse and nested tensors are made of dense ones, so most of ATen's code for them serves any
// device. The rest reads memory from the host, and must never see an npu tensor.
#pragma once

#include <string_view>

#include "ops/registry.h"

namespace torch_npu::ops
{

// Gives the library's key the kernels that cpu_key has, for the operators in a list of names with
// white space between. A name stands for all its overloads, and for its in-place form. Overloads
// that have a kernel of ours keep it, so call this after adding those.
void share_kernels(torch::Library &library, c10::DispatchKey key, c10::DispatchKey cpu_key,
                   std::string_view names);

// Sends what is then left of cpu_key's operators to the CPU fallback. They would otherwise get
// their composite kernels, which are for dense tensors.
void fall_back_otherwise(torch::Library &library, c10::DispatchKey key, c10::DispatchKey cpu_key);

} // namespace torch_npu::ops
