// SPDX-License-Identifier: MIT
// Reading and writing whole slices at a vector of indices. One out of range faults the device.
#pragma once

#include "ops/support.h"

namespace torch_npu::ops
{

// out.select(dim, i) = table.select(dim, indices[i])
void take_slices(const Tensor &out, const Tensor &table, int64_t dim, const Tensor &indices);

// table.select(dim, indices[i]) op= source.select(dim, i)
void put_slices(npu_scatter_op op, const Tensor &table, int64_t dim, const Tensor &indices,
                const Tensor &source);

void check_index_type(const Tensor &indices, const char *name);

} // namespace torch_npu::ops
