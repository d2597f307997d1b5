// SPDX-License-Identifier: MIT
// The all-reduce of a sparse tensor, which DistributedDataParallel needs for sparse embeddings.
#include <ATen/native/SparseTensorUtils.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/tensor.h>

#include "distributed/Operation.h"

namespace c10d_npu
{

// Every rank gathers all the entries. The host waits to learn how many there are.
ProcessGroupHCCL::WorkPtr ProcessGroupHCCL::allreduceSparse(at::Tensor &tensor,
                                                            const c10d::ReduceOp &op)
{
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    const bool average = op.op_ == c10d::ReduceOp::AVG && tensor.is_floating_point();
    c10d::AllgatherOptions on_this_stream;

    TORCH_CHECK_VALUE(op.op_ == c10d::ReduceOp::SUM || average,
                      "hccl:all_reduce: sparse tensors can only be summed, or floats averaged");
    TORCH_CHECK(!coalesced_, "hccl:all_reduce: calls with sparse tensors cannot be coalesced");
    on_this_stream.asyncOp = false;

    // Joins the ranks' parts, which have counts[rank] rows.
    const auto gather = [&](const at::Tensor &own, const std::vector<int64_t> &counts) {
        at::DimVector sizes(own.sizes());
        TensorLists parts(1);
        Tensors inputs{own};

        for (const int64_t count : counts) {
            sizes[0] = count;
            parts[0].push_back(own.new_empty(sizes));
        }
        allgather(parts, inputs, on_this_stream);
        return at::cat(parts[0]);
    };
    const at::Tensor own = tensor.coalesce();
    std::vector<int64_t> shape{own._nnz(), own.sparse_dim(), own.dim(), own.numel()};
    const at::Tensor shapes =
        gather(at::tensor(shape).unsqueeze(0).to(own.device()), std::vector<int64_t>(size_, 1))
            .cpu();
    std::vector<int64_t> counts;

    for (const at::Tensor &other : shapes.unbind()) {
        TORCH_CHECK_WITH(DistBackendError, other.slice(0, 1).equal(shapes[0].slice(0, 1)),
                         "hccl:all_reduce: the ranks' sparse tensors differ in shape");
        counts.push_back(other[0].item<int64_t>());
    }
    const at::Tensor indices = gather(own._indices().t(), counts).t();

    at::sparse::alias_into_sparse(tensor, indices, gather(own._values(), counts));
    const at::Tensor sum = tensor._coalesced_(false).coalesce();

    at::sparse::alias_into_sparse(tensor, sum._indices(),
                                  average ? sum._values().div(size_) : sum._values());
    tensor._coalesced_(true);

    // A call without data gives the work, which then stands for all that the stream has queued.
    Operation operation(c10d::OpType::_ALLREDUCE_SPARSE, "hccl:all_reduce", false);

    operation.device = tensor.device();
    operation.results.push_back(tensor);
    operation.steps.push_back({[](npu_stream *, npu_ccl_comm *, int) { return NPU_OK; }});
    return submit(std::move(operation));
}

static void as_for_dense_tensors(const c10::OperatorHandle &op, torch::jit::Stack *stack)
{
    op.callBoxedForDispatchKey(c10::DispatchKey::PrivateUse1, *stack);
}

TORCH_LIBRARY_IMPL(c10d, SparsePrivateUse1, m)
{
    m.impl("allreduce_", torch::CppFunction::makeFromBoxedFunction<as_for_dense_tensors>());
}

} // namespace c10d_npu
