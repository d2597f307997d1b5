// SPDX-License-Identifier: MIT
// Arithmetic on sparse tensors is done on their COO form, whatever their layout.
#pragma once

#include "ops/registry.h"

namespace torch_npu::ops
{

inline bool is_dense(const Tensor &tensor)
{
    return tensor.layout() == at::kStrided;
}

// Checks nothing, and does not wait for the device.
Tensor make_coo(const Tensor &indices, const Tensor &values, IntArrayRef sizes, bool coalesced);

// Gives a sparse tensor another's shape and entries, without copying them if it can. It keeps its
// layout and the type of its values. A compressed one gets indices of index_type.
Tensor &assign_sparse(Tensor &out, const Tensor &source, ScalarType index_type = at::kLong);

// The type of a sparse tensor's indices.
ScalarType index_type_of(const Tensor &sparse);

void add_coo_products(Registry &m);
void add_compressed_products(Registry &m);

} // namespace torch_npu::ops
