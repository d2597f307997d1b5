// SPDX-License-Identifier: MIT
// hash_tensor: the exclusive or of the elements, each widened to 64 bits.
#include <ATen/WrapDimUtilsMulti.h>

#include "structured/hash_tensor.h"

namespace torch_npu::ops
{

// No engine reduces by an exclusive or, so the rows are folded in half until one element is left.
void structured::hash_tensor::impl(const Tensor &self, IntArrayRef dims, bool, int64_t mode,
                                   const Tensor &out)
{
    TORCH_CHECK(mode == 0, "Unknown hash_tensor mode: ", mode);
    check_takes(!self.is_complex(), "xor_sum", self.scalar_type());
    if (self.numel() == 0)
        return fill(out, 0);
    const auto reduced = at::dim_list_to_bitset(dims, self.dim());
    at::DimVector order(self.dim());

    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_partition(order, [&](int64_t dim) { return !reduced[dim]; });
    const Tensor wide = self.permute(order).to(self.is_floating_point() ? at::kDouble : at::kLong,
                                               false, /*copy=*/true, at::MemoryFormat::Contiguous);
    const Tensor rows = wide.view({out.numel(), -1}).view(at::kLong);

    for (int64_t length = rows.size(1); length > 1; length -= length / 2)
        rows.narrow(1, 0, length / 2).bitwise_xor_(rows.slice(1, length - length / 2, length));
    copy(out, rows.select(1, 0).view(out.sizes()));
}

} // namespace torch_npu::ops
