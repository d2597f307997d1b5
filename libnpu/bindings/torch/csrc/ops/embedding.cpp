// SPDX-License-Identifier: MIT
// Embedding tables, and bags of their rows.
#include <ATen/ops/searchsorted.h>

#include "ops/indexing.h"
#include "ops/kernel.h"

namespace torch_npu::ops
{

static Tensor embedding(const Tensor &weight, const Tensor &indices, int64_t, bool, bool)
{
    TORCH_CHECK(weight.dim() == 2, "'weight' must be 2-D");
    at::checkScalarTypes("embedding", {indices, "indices", 1}, {at::kLong, at::kInt});
    at::DimVector sizes(indices.sizes());
    sizes.push_back(weight.size(1));
    Tensor out = empty(sizes, weight.scalar_type());

    check(npu_embedding(stream(), Operand(out), Operand(weight), Operand(indices)));
    return out;
}

static Tensor embedding_backward(const Tensor &grad, const Tensor &indices, int64_t rows,
                                 int64_t padding, bool by_frequency)
{
    Tensor out = empty({rows, grad.size(-1)}, grad.scalar_type());
    check(npu_embedding_backward(stream(), Operand(out), Operand(grad), Operand(indices), padding,
                                 by_frequency));
    return out;
}

// A row that is named twice is written twice, with the same values.
static Tensor &embedding_renorm(Tensor &self, const Tensor &indices, double limit, double order)
{
    TORCH_CHECK(self.dim() == 2, "'weight' must be 2-D");
    check_index_type(indices, "embedding_renorm_");
    Tensor named = indices.reshape(-1);

    put_slices(NPU_SCATTER_SET, self, 0, named,
               self.index_select(0, named).renorm_(order, 0, limit));
    return self;
}

enum BagMode {
    kSum,
    kMean,
    kMax
};

// Gives the bags, each index's bag, the bags' sizes, and for kMax the rows of their greatest
// values.
static Tensors4 embedding_bag(const Tensor &weight, const Tensor &indices, const Tensor &offsets,
                              bool, int64_t mode, bool, const OptionalTensor &factors,
                              bool last_offset, int64_t padding)
{
    TORCH_CHECK(weight.dim() == 2, "weight has to be a 2D Tensor, but got Tensor of dimension ",
                weight.dim());
    TORCH_CHECK(offsets.dim() == 1 && offsets.size(0) >= last_offset,
                "offsets has to be a 1D Tensor, with an element for include_last_offset");
    TORCH_CHECK(!given(factors) || mode == kSum,
                "embedding_bag: per_sample_weights only supported with mode='sum'");
    check_index_type(indices, "embedding_bag");
    check_index_type(offsets, "embedding_bag");
    int64_t bags = offsets.size(0) - last_offset, count = indices.numel(), width = weight.size(1);
    ScalarType index_type = c10::promoteTypes(indices.scalar_type(), offsets.scalar_type());
    Tensor named = indices.reshape(-1);
    Tensor bag_of =
        at::searchsorted(offsets.narrow(0, 0, bags), arange(count), false, true).sub_(1);

    // Padding goes to one more bag, which is then left out.
    Tensor target = bag_of.masked_fill(named.eq(padding), bags),
           rows = weight.index_select(0, named);
    Tensor sizes = full({bags + 1}, 0, at::kLong),
           out = full({bags + 1, width}, 0, math_type(weight.scalar_type()));
    Tensor winners = full({bags, width}, 0, index_type);
    rows = rows.to(out.scalar_type());
    put_slices(NPU_SCATTER_ADD, sizes, 0, target, full({count}, 1, at::kLong));
    if (mode == kMax && count) {
        put_slices(NPU_SCATTER_SET, out, 0, target, rows);
        put_slices(NPU_SCATTER_MAX, out, 0, target, rows);
        Tensor first = full({bags + 1, width}, count - 1, at::kLong);
        put_slices(NPU_SCATTER_MIN, first, 0, target,
                   arange(count).unsqueeze(1).where(rows.eq(out.index_select(0, target)), count));
        copy(winners, named.take(first.narrow(0, 0, bags)));
    } else {
        put_slices(NPU_SCATTER_ADD, out, 0, target,
                   given(factors) ? rows.mul_(factors->reshape({count, 1})) : rows);
    }
    if (mode == kMean)
        out.div_(sizes.clamp_min(1).unsqueeze(1));
    return {out.narrow(0, 0, bags).to(weight.scalar_type(), false, true), bag_of.to(index_type),
            sizes.narrow(0, 0, bags).to(index_type, false, true), winners};
}

static Tensor embedding_bag_backward(const Tensor &grad, const Tensor &indices,
                                     const Tensor &bag_of, const Tensor &sizes,
                                     const Tensor &winners, int64_t rows, bool by_frequency,
                                     int64_t mode, const OptionalTensor &factors, int64_t padding)
{
    if (mode == kMax)
        return full({rows, grad.size(1)}, 0, grad.scalar_type())
            .scatter_add_(0, winners, grad.masked_fill(sizes.eq(0).unsqueeze(1), 0));
    Tensor shares =
        (mode == kMean ? grad.div(sizes.clamp_min(1).unsqueeze(1)) : grad).index_select(0, bag_of);
    if (given(factors))
        shares.mul_(factors->reshape({-1, 1}));
    return embedding_backward(shares, indices.reshape(-1), rows, padding, by_frequency);
}

static Tensor embedding_bag_factors_backward(const Tensor &grad, const Tensor &weight,
                                             const Tensor &indices, const Tensor &,
                                             const Tensor &bag_of, int64_t, int64_t padding)
{
    return grad.index_select(0, bag_of)
        .mul_(weight.index_select(0, indices))
        .sum(1)
        .masked_fill_(indices.eq(padding), 0);
}

NPU_OPERATORS(m)
{
    m.add("embedding", embedding);
    m.add("embedding_dense_backward", embedding_backward);
    m.add("embedding_renorm_", embedding_renorm);
    m.add("_embedding_bag", embedding_bag);
    m.add("_embedding_bag_forward_only", embedding_bag);
    m.add("_embedding_bag_dense_backward", embedding_bag_backward);
    m.add("_embedding_bag_per_sample_weights_backward", embedding_bag_factors_backward);
}

} // namespace torch_npu::ops
