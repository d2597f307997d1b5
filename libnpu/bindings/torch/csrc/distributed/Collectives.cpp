// SPDX-License-Identifier: MIT
// Each call of a group, from tensors to the dense buffers and counts that libnpu takes.
#include <ATen/ops/view_as_real.h>

#include <numeric>

#include "aten/Format.h"
#include "aten/Kernel.h"
#include "distributed/Operation.h"

namespace c10d_npu
{
namespace
{

using c10d::OpType;
using Counts = std::vector<size_t>;
using Tensors = ProcessGroupHCCL::Tensors;
using WorkPtr = ProcessGroupHCCL::WorkPtr;

// A type that the engines lack travels as bytes, and a complex one as pairs.
struct Element {
    explicit Element(at::ScalarType type)
    {
        const auto known = at_npu::native::find_dtype(c10::toRealValueType(type));

        dtype = known.value_or(NPU_U8);
        width = c10::elementSize(type) / npu_dtype_size(dtype);
    }

    size_t count(const at::Tensor &tensor) const { return tensor.numel() * width; }

    Counts counts(const Tensors &tensors) const
    {
        Counts result;

        for (const at::Tensor &tensor : tensors)
            result.push_back(count(tensor));
        return result;
    }

    npu_dtype dtype;
    size_t width;
};

bool all_equal(const Counts &counts)
{
    return std::ranges::adjacent_find(counts, std::not_equal_to()) == counts.end();
}

// Builds an operation. What a tensor needs beforehand runs on the current stream, at once.
class Builder
{
public:
    Builder(const c10d::Backend &group, OpType type, const char *title, bool asynchronous)
        : group_(group), operation_(type, title, asynchronous)
    {
    }

    const void *input(const at::Tensor &tensor)
    {
        check(tensor);
        return use(is_dense(tensor) ? tensor : empty_like(tensor).copy_(tensor));
    }

    // With keep, the buffer starts with the tensor's values.
    void *output(const at::Tensor &tensor, bool keep = false)
    {
        check(tensor);
        at::assert_no_internal_overlap(tensor);
        operation_.results.push_back(tensor);
        if (is_dense(tensor))
            return use(tensor);
        const at::Tensor buffer = empty_like(tensor);

        copy_later(tensor, keep ? buffer.copy_(tensor) : buffer);
        return use(buffer);
    }

    at::Tensor packed(const Tensors &parts, const at::Tensor &like)
    {
        return pack(parts, like, [](const auto &part, const auto &slice) { slice.copy_(part); });
    }

    void *outputs(const Tensors &parts, const at::Tensor &like)
    {
        packed_outputs_ = pack(parts, like, [this](const auto &part, const auto &slice) {
            operation_.results.push_back(part);
            copy_later(part, slice);
        });
        return use(packed_outputs_);
    }

    // Makes the work's result one tensor: the outputs, which have this shape, stacked.
    void stack_results(at::IntArrayRef shape)
    {
        at::DimVector sizes{group_.getSize()};

        sizes.append(shape.begin(), shape.end());
        operation_.results = {packed_outputs_.view(sizes)};
    }

    // What a reduction reads.
    const void *operand(const at::Tensor &tensor, const c10d::ReduceOp &op)
    {
        if (op.op_ != c10d::ReduceOp::PREMUL_SUM)
            return input(tensor);
        const auto &scale = dynamic_cast<const c10d::PreMulSumSupplement &>(*op.supplement_);

        TORCH_CHECK_TYPE(tensor.is_floating_point() || tensor.is_complex(), title(),
                         ": PREMUL_SUM needs a floating-point tensor, not ", tensor.scalar_type());
        return input(scale.tensor_factor.defined() ? tensor.mul(scale.tensor_factor.reshape({}))
                                                   : tensor.mul(scale.double_factor));
    }

    npu_ccl_op reduction(const c10d::ReduceOp &op, const at::Tensor &tensor) const
    {
        // In the order of c10d::ReduceOp::RedOpType.
        constexpr std::array ops{NPU_CCL_SUM,  NPU_CCL_AVG, NPU_CCL_PROD, NPU_CCL_MIN, NPU_CCL_MAX,
                                 NPU_CCL_BAND, NPU_CCL_BOR, NPU_CCL_BXOR, NPU_CCL_SUM};

        TORCH_CHECK_VALUE(op.op_ < ops.size(), title(), ": unknown reduction");
        const npu_ccl_op result = ops[op.op_];
        const at::ScalarType type = tensor.scalar_type();

        TORCH_CHECK_TYPE(at_npu::native::find_dtype(c10::toRealValueType(type)), title(),
                         ": npu cannot reduce ", type);
        TORCH_CHECK_TYPE(!tensor.is_complex() || result == NPU_CCL_SUM || result == NPU_CCL_AVG,
                         title(), ": complex tensors can only be summed or averaged");
        return result;
    }

    // The buffers that a reduction of a tensor into itself reads and writes.
    std::pair<const void *, void *> in_place(const at::Tensor &tensor, const c10d::ReduceOp &op)
    {
        void *to = output(tensor, true);
        return {op.op_ == c10d::ReduceOp::PREMUL_SUM ? operand(tensor, op) : to, to};
    }

    int rank(int64_t value) const
    {
        TORCH_CHECK_VALUE(value >= 0 && value < group_.getSize(), title(), ": rank ", value,
                          " is not among ", group_.getSize());
        return static_cast<int>(value);
    }

    template <typename T>
    T &only(std::vector<T> &list) const
    {
        TORCH_CHECK_VALUE(list.size() == 1, title(), ": expected a list of one, not of ",
                          list.size());
        return list[0];
    }

    void require_pairs(const Tensors &outputs, const Tensors &inputs) const
    {
        TORCH_CHECK_VALUE(outputs.size() == inputs.size(), title(), ": got ", outputs.size(),
                          " outputs for ", inputs.size(), " inputs");
    }

    // whole holds that many tensors like part.
    void require_parts(const at::Tensor &whole, const at::Tensor &part, int64_t parts) const
    {
        require_type(whole, part);
        TORCH_CHECK_VALUE(whole.numel() == parts * part.numel(), title(), ": a tensor of shape ",
                          whole.sizes(), " does not hold ", parts, " of shape ", part.sizes());
    }

    void require_type(const at::Tensor &a, const at::Tensor &b) const
    {
        TORCH_CHECK_TYPE(a.scalar_type() == b.scalar_type(), title(),
                         ": the tensors must have one type, but got ", a.scalar_type(), " and ",
                         b.scalar_type());
    }

    void require_one_per_rank(size_t count) const
    {
        TORCH_CHECK_VALUE(count == static_cast<size_t>(group_.getSize()), title(),
                          ": expected an entry for each of ", group_.getSize(), " ranks, but got ",
                          count);
    }

    // call takes the stream and the communicator, then the arguments.
    template <typename Call, typename... Arguments>
    void add(Call call, Arguments... arguments)
    {
        operation_.steps.push_back({[=](npu_stream *stream, npu_ccl_comm *comm, int) {
            return call(stream, comm, pointer_to(arguments)...);
        }});
    }

    void add_message(const at::Tensor &tensor, int64_t peer, bool send, int tag)
    {
        const Element element(tensor.scalar_type());
        const size_t count = element.count(tensor);
        const void *from = send ? input(tensor) : nullptr;
        void *to = send ? nullptr : output(tensor);

        if (send)
            operation_.results.push_back(tensor);
        operation_.steps.push_back({[=](npu_stream *stream, npu_ccl_comm *comm, int other) {
                                        return send ? npu_ccl_send_tagged(stream, comm, from, count,
                                                                          element.dtype, other, tag)
                                                    : npu_ccl_receive_tagged(stream, comm, to,
                                                                             count, element.dtype,
                                                                             other, tag);
                                    },
                                    rank(peer)});
    }

    const char *title() const { return operation_.title; }
    Operation finish() { return std::move(operation_); }

private:
    template <typename T>
    static T pointer_to(T value)
    {
        return value;
    }
    static const size_t *pointer_to(const Counts &counts) { return counts.data(); }

    static bool is_dense(const at::Tensor &tensor)
    {
        return tensor.is_contiguous() && !tensor.is_conj() && !tensor.is_neg() &&
               !at_npu::native::is_blocked(tensor);
    }

    static at::Tensor empty_like(const at::Tensor &tensor)
    {
        return at_npu::native::empty_npu(tensor.sizes(), tensor.scalar_type(), tensor.device());
    }

    void check(const at::Tensor &tensor)
    {
        TORCH_CHECK_VALUE(tensor.device().type() == c10_npu::kNPU &&
                              tensor.layout() == at::kStrided,
                          title(), ": expected a dense npu tensor, but got a ", tensor.layout(),
                          " one on ", tensor.device());
        if (!operation_.device)
            operation_.device = tensor.device();
        TORCH_CHECK_VALUE(tensor.device() == *operation_.device, title(),
                          ": the tensors must be on one device, but got ", *operation_.device,
                          " and ", tensor.device());
    }

    void *use(const at::Tensor &tensor)
    {
        operation_.used.push_back(tensor);
        return tensor.data_ptr();
    }

    void copy_later(const at::Tensor &to, const at::Tensor &from)
    {
        operation_.used.push_back(to);
        operation_.copies.emplace_back(to, from);
    }

    template <typename Visit>
    at::Tensor pack(const Tensors &parts, const at::Tensor &like, Visit visit)
    {
        int64_t total = 0, offset = 0;

        check(like);
        require_one_per_rank(parts.size());
        for (const at::Tensor &part : parts) {
            check(part);
            require_type(part, like);
            total += part.numel();
        }
        at::Tensor buffer = at_npu::native::empty_npu({total}, like.scalar_type(), like.device());

        for (const at::Tensor &part : parts) {
            visit(part, buffer.narrow(0, offset, part.numel()).view(part.sizes()));
            offset += part.numel();
        }
        return buffer;
    }

    const at::AutoDispatchBelowADInplaceOrView below_autograd_;
    const c10d::Backend &group_;
    Operation operation_;
    at::Tensor packed_outputs_;
};

void add_all_reduce(Builder &builder, const at::Tensor &tensor, const c10d::ReduceOp &op)
{
    const Element element(tensor.scalar_type());
    const auto [from, to] = builder.in_place(tensor, op);

    builder.add(npu_ccl_all_reduce, from, to, element.count(tensor), element.dtype,
                builder.reduction(op, tensor));
}

void add_all_gather(Builder &builder, const Tensors &outputs, const at::Tensor &input, int rank)
{
    const Element element(input.scalar_type());
    const Counts counts = element.counts(outputs);
    const void *from = builder.input(input);
    void *to = builder.outputs(outputs, input);

    builder.require_parts(outputs[rank], input, 1);
    if (all_equal(counts))
        builder.add(npu_ccl_all_gather, from, to, counts[0], element.dtype);
    else
        builder.add(npu_ccl_all_gather_v, from, to, counts, nullptr, element.dtype);
}

// Splits are of the first dimension. None means equal ones.
Counts split_counts(const Builder &builder, const at::Tensor &tensor,
                    const std::vector<int64_t> &splits, int ranks)
{
    TORCH_CHECK_VALUE(tensor.dim() > 0, builder.title(), ": cannot split a 0-d tensor");
    const size_t row =
        c10::multiply_integers(tensor.sizes().slice(1)) * Element(tensor.scalar_type()).width;
    const std::vector<int64_t> rows =
        splits.empty() ? std::vector<int64_t>(ranks, tensor.size(0) / ranks) : splits;
    int64_t left = tensor.size(0);
    Counts counts;

    builder.require_one_per_rank(rows.size());
    for (const int64_t each : rows) {
        left = each < 0 || each > left ? -1 : left - each;
        counts.push_back(each * row);
    }
    TORCH_CHECK_VALUE(left == 0, builder.title(), ": the splits ", at::IntArrayRef(rows),
                      " do not add up to the first dimension of ", tensor.sizes());
    return counts;
}

} // namespace

WorkPtr ProcessGroupHCCL::broadcast(Tensors &tensors, const c10d::BroadcastOptions &options)
{
    Builder builder(*this, OpType::BROADCAST, "hccl:broadcast", options.asyncOp);
    const at::Tensor &tensor = builder.only(tensors);
    const Element element(tensor.scalar_type());
    void *data = builder.output(tensor, options.rootRank == rank_);

    builder.add(npu_ccl_broadcast, data, data, element.count(tensor), element.dtype,
                builder.rank(options.rootRank));
    return submit(builder.finish());
}

WorkPtr ProcessGroupHCCL::allreduce(Tensors &tensors, const c10d::AllreduceOptions &options)
{
    Builder builder(*this, OpType::ALLREDUCE, "hccl:all_reduce", options.asyncOp);

    if (builder.only(tensors).is_sparse())
        return allreduceSparse(tensors[0], options.reduceOp);
    add_all_reduce(builder, builder.only(tensors), options.reduceOp);
    return submit(builder.finish());
}

WorkPtr ProcessGroupHCCL::allreduce_coalesced(Tensors &tensors,
                                              const c10d::AllreduceCoalescedOptions &options)
{
    Builder builder(*this, OpType::ALLREDUCE_COALESCED, "hccl:all_reduce_coalesced",
                    options.asyncOp);

    for (const at::Tensor &tensor : tensors)
        add_all_reduce(builder, tensor, options.reduceOp);
    return submit(builder.finish());
}

WorkPtr ProcessGroupHCCL::reduce(Tensors &tensors, const c10d::ReduceOptions &options)
{
    Builder builder(*this, OpType::REDUCE, "hccl:reduce", options.asyncOp);
    const at::Tensor &tensor = builder.only(tensors);
    const Element element(tensor.scalar_type());
    const auto [from, to] = builder.in_place(tensor, options.reduceOp);

    builder.add(npu_ccl_reduce, from, to, element.count(tensor), element.dtype,
                builder.reduction(options.reduceOp, tensor), builder.rank(options.rootRank));
    return submit(builder.finish());
}

WorkPtr ProcessGroupHCCL::allgather(TensorLists &outputs, Tensors &inputs,
                                    const c10d::AllgatherOptions &options)
{
    Builder builder(*this, OpType::ALLGATHER, "hccl:all_gather", options.asyncOp);

    add_all_gather(builder, builder.only(outputs), builder.only(inputs), rank_);
    // As NCCL does, which DistributedDataParallel's quantization hooks count on.
    if (std::ranges::all_of(
            outputs[0], [&](const at::Tensor &each) { return each.sizes() == inputs[0].sizes(); }))
        builder.stack_results(inputs[0].sizes());
    return submit(builder.finish());
}

// outputs has a list for each rank.
WorkPtr ProcessGroupHCCL::allgather_coalesced(TensorLists &outputs, Tensors &inputs,
                                              const c10d::AllgatherOptions &options)
{
    Builder builder(*this, OpType::ALLGATHER_COALESCED, "hccl:all_gather_coalesced",
                    options.asyncOp);

    for (size_t i = 0; i < inputs.size(); i++) {
        Tensors parts;

        for (const Tensors &of_rank : outputs) {
            builder.require_pairs(of_rank, inputs);
            parts.push_back(of_rank[i]);
        }
        add_all_gather(builder, parts, inputs[i], rank_);
    }
    return submit(builder.finish());
}

WorkPtr ProcessGroupHCCL::all_gather_single(at::Tensor &output, at::Tensor &input,
                                            const c10d::AllgatherOptions &options)
{
    Tensors outputs{output}, inputs{input};
    return all_gather_single_coalesced(outputs, inputs, options);
}

WorkPtr ProcessGroupHCCL::all_gather_single_coalesced(Tensors &outputs, Tensors &inputs,
                                                      const c10d::AllgatherOptions &options)
{
    Builder builder(*this, OpType::_ALLGATHER_BASE, "hccl:all_gather", options.asyncOp);

    builder.require_pairs(outputs, inputs);
    for (size_t i = 0; i < inputs.size(); i++) {
        const Element element(inputs[i].scalar_type());

        builder.require_parts(outputs[i], inputs[i], size_);
        builder.add(npu_ccl_all_gather, builder.input(inputs[i]), builder.output(outputs[i]),
                    element.count(inputs[i]), element.dtype);
    }
    return submit(builder.finish());
}

WorkPtr ProcessGroupHCCL::gather(TensorLists &outputs, Tensors &inputs,
                                 const c10d::GatherOptions &options)
{
    Builder builder(*this, OpType::GATHER, "hccl:gather", options.asyncOp);
    const at::Tensor &input = builder.only(inputs);
    const Element element(input.scalar_type());
    void *to = nullptr;

    if (options.rootRank == rank_) {
        for (const at::Tensor &part : builder.only(outputs))
            builder.require_parts(part, input, 1);
        to = builder.outputs(outputs[0], input);
    }
    builder.add(npu_ccl_gather, builder.input(input), to, element.count(input), element.dtype,
                builder.rank(options.rootRank));
    return submit(builder.finish());
}

WorkPtr ProcessGroupHCCL::gather_single(at::Tensor &output, at::Tensor &input,
                                        const c10d::GatherOptions &options)
{
    Builder builder(*this, OpType::GATHER, "hccl:gather", options.asyncOp);
    const Element element(input.scalar_type());
    void *to = nullptr;

    if (options.rootRank == rank_) {
        builder.require_parts(output, input, size_);
        to = builder.output(output);
    }
    builder.add(npu_ccl_gather, builder.input(input), to, element.count(input), element.dtype,
                builder.rank(options.rootRank));
    return submit(builder.finish());
}

WorkPtr ProcessGroupHCCL::scatter(Tensors &outputs, TensorLists &inputs,
                                  const c10d::ScatterOptions &options)
{
    Builder builder(*this, OpType::SCATTER, "hccl:scatter", options.asyncOp);
    const at::Tensor &output = builder.only(outputs);
    const Element element(output.scalar_type());
    const void *from = nullptr;

    if (options.rootRank == rank_) {
        for (const at::Tensor &part : builder.only(inputs))
            builder.require_parts(part, output, 1);
        from = builder.input(builder.packed(inputs[0], output));
    }
    builder.add(npu_ccl_scatter, from, builder.output(output), element.count(output), element.dtype,
                builder.rank(options.rootRank));
    return submit(builder.finish());
}

WorkPtr ProcessGroupHCCL::reduce_scatter(Tensors &outputs, TensorLists &inputs,
                                         const c10d::ReduceScatterOptions &options)
{
    Builder builder(*this, OpType::REDUCE_SCATTER, "hccl:reduce_scatter", options.asyncOp);
    const at::Tensor &output = builder.only(outputs);
    const Tensors &parts = builder.only(inputs);
    const Element element(output.scalar_type());
    const Counts counts = element.counts(parts);
    const npu_ccl_op op = builder.reduction(options.reduceOp, output);
    const void *from = builder.operand(builder.packed(parts, output), options.reduceOp);
    void *to = builder.output(output);

    builder.require_parts(parts[rank_], output, 1);
    if (all_equal(counts))
        builder.add(npu_ccl_reduce_scatter, from, to, counts[0], element.dtype, op);
    else
        builder.add(npu_ccl_reduce_scatter_v, from, to, counts, nullptr, element.dtype, op);
    return submit(builder.finish());
}

WorkPtr ProcessGroupHCCL::reduce_scatter_single(at::Tensor &output, at::Tensor &input,
                                                const c10d::ReduceScatterOptions &options)
{
    Tensors outputs{output}, inputs{input};
    return reduce_scatter_single_coalesced(outputs, inputs, options);
}

WorkPtr ProcessGroupHCCL::reduce_scatter_single_coalesced(Tensors &outputs, Tensors &inputs,
                                                          const c10d::ReduceScatterOptions &options)
{
    Builder builder(*this, OpType::_REDUCE_SCATTER_BASE, "hccl:reduce_scatter", options.asyncOp);

    builder.require_pairs(outputs, inputs);
    for (size_t i = 0; i < inputs.size(); i++) {
        const Element element(inputs[i].scalar_type());

        builder.require_parts(inputs[i], outputs[i], size_);
        builder.add(npu_ccl_reduce_scatter, builder.operand(inputs[i], options.reduceOp),
                    builder.output(outputs[i]), element.count(outputs[i]), element.dtype,
                    builder.reduction(options.reduceOp, inputs[i]));
    }
    return submit(builder.finish());
}

WorkPtr ProcessGroupHCCL::alltoall(Tensors &outputs, Tensors &inputs,
                                   const c10d::AllToAllOptions &options)
{
    Builder builder(*this, OpType::ALLTOALL, "hccl:all_to_all", options.asyncOp);

    builder.require_one_per_rank(inputs.size());
    const Element element(inputs[0].scalar_type());

    builder.add(npu_ccl_all_to_all_v, builder.input(builder.packed(inputs, inputs[0])),
                element.counts(inputs), nullptr, builder.outputs(outputs, inputs[0]),
                element.counts(outputs), nullptr, element.dtype);
    return submit(builder.finish());
}

// Always the unequal form: a rank cannot tell from its own splits whether everyone's are equal.
WorkPtr ProcessGroupHCCL::all_to_all_single(at::Tensor &output, at::Tensor &input,
                                            std::vector<int64_t> &output_splits,
                                            std::vector<int64_t> &input_splits,
                                            const c10d::AllToAllOptions &options)
{
    Builder builder(*this, OpType::ALLTOALL_BASE, "hccl:all_to_all", options.asyncOp);

    builder.require_type(output, input);
    builder.add(npu_ccl_all_to_all_v, builder.input(input),
                split_counts(builder, input, input_splits, size_), nullptr, builder.output(output),
                split_counts(builder, output, output_splits, size_), nullptr,
                Element(input.scalar_type()).dtype);
    return submit(builder.finish());
}

WorkPtr ProcessGroupHCCL::send(Tensors &tensors, int peer, int tag)
{
    Builder builder(*this, OpType::SEND, "hccl:send", true);

    builder.add_message(builder.only(tensors), peer, true, tag);
    return submit(builder.finish());
}

WorkPtr ProcessGroupHCCL::recv(Tensors &tensors, int peer, int tag)
{
    Builder builder(*this, OpType::RECV, "hccl:recv", true);

    builder.add_message(builder.only(tensors), peer, false, tag);
    return submit(builder.finish());
}

WorkPtr ProcessGroupHCCL::batch_isend_irecv(std::vector<std::string> &kinds, Tensors &tensors,
                                            const std::vector<uint32_t> &peers)
{
    Builder builder(*this, OpType::COALESCED, "hccl:batch_isend_irecv", true);

    TORCH_CHECK_VALUE(kinds.size() == tensors.size() && kinds.size() == peers.size(),
                      builder.title(), ": got ", kinds.size(), " kinds, ", tensors.size(),
                      " tensors and ", peers.size(), " peers");
    for (size_t i = 0; i < kinds.size(); i++) {
        TORCH_CHECK_VALUE(kinds[i] == "isend" || kinds[i] == "irecv", builder.title(),
                          ": a kind is isend or irecv, not ", kinds[i]);
        builder.add_message(tensors[i], peers[i], kinds[i] == "isend", 0);
    }
    return submit(builder.finish());
}

// These schemas do not say which tensors they write, so the plain copies that other operators get
// of blocked tensors would lose the results. The builder converts them itself.
TORCH_LIBRARY_IMPL(c10d, DeferredInit, m)
{
    static_assert(at_npu::native::kBlockedKey == c10::DispatchKey::DeferredInit);
    for (const c10::OperatorName &name : c10::Dispatcher::singleton().getAllOpNames()) {
        if (name.getNamespace() == "c10d" && name.name != "c10d::check_for_nan")
            m.impl(name.name.c_str(), torch::CppFunction::makeFallthrough());
    }
}

} // namespace c10d_npu
