// SPDX-License-Identifier: MIT
// Embedding tables.
#include "ops/complex.h"
#include "ops/indexing.h"
#include "ops/registry.h"

namespace torch_npu::ops
{

static Tensor embedding(const Tensor &weight, const Tensor &indices, int64_t, bool, bool)
{
    TORCH_CHECK(weight.dim() == 2, "'weight' must be 2-D");
    at::checkScalarTypes("embedding", {indices, "indices", 1}, {at::kLong, at::kInt});
    at::DimVector sizes(indices.sizes());
    sizes.push_back(weight.size(1));
    Tensor out = empty(sizes, weight.scalar_type());

    const auto look_up = [&](const Tensor &rows, const Tensor &table) {
        enqueue(npu_embedding, rows, table, indices);
    };
    for_each_part(look_up, out, weight);
    return out;
}

static Tensor embedding_backward(const Tensor &grad, const Tensor &indices, int64_t rows,
                                 int64_t padding, bool by_frequency)
{
    Tensor out = empty({rows, grad.size(-1)}, grad.scalar_type());
    enqueue(npu_embedding_backward, out, grad, indices, padding, by_frequency);
    return out;
}

// A row that is named twice is written twice, with the same values.
static Tensor &embedding_renorm(Tensor &self, const Tensor &indices, double limit, double order)
{
    TORCH_CHECK(self.dim() == 2, "'weight' must be 2-D");
    check_index_type(indices, "embedding_renorm_");
    Tensor named = indices.reshape(-1);

    // The rows that are taken out never outnumber the table's: each stands for itself if it is
    // named, or else repeats the first that is.
    if (named.numel() > self.size(0)) {
        Tensor once = named.narrow(0, 0, 1).expand({self.size(0)}).clone();
        put_slices(NPU_SCATTER_SET, once, 0, named, named);
        named = once;
    }
    put_slices(NPU_SCATTER_SET, self, 0, named,
               self.index_select(0, named).renorm_(order, 0, limit));
    return self;
}

NPU_OPERATORS(m)
{
    m.add("embedding", embedding);
    m.add("embedding_dense_backward", embedding_backward);
    m.add("embedding_renorm_", embedding_renorm);
}

} // namespace torch_npu::ops
