// SPDX-License-Identifier: MIT
#include "compile/Launches.h"

#include "aten/Format.h"
#include "aten/Kernel.h"
#include "core/Internal.h"

namespace torch_npu::compile
{
namespace
{

using namespace at_npu::native;

// The dispatcher does this for an ordinary operator's arguments.
at::Tensor plain(const at::Tensor &tensor)
{
    if (C10_UNLIKELY(is_blocked(tensor)))
        return unpack(tensor);
    return C10_UNLIKELY(tensor.is_neg()) ? tensor.resolve_neg() : tensor;
}

at::DimVector dense_strides(at::IntArrayRef sizes, at::IntArrayRef order)
{
    at::DimVector strides(sizes.size());
    int64_t stride = 1;

    for (auto dim = order.rbegin(); dim != order.rend(); ++dim) {
        strides[*dim] = stride;
        stride *= std::max<int64_t>(sizes[*dim], 1);
    }
    return strides;
}

} // namespace

Program::Program(const std::string &name, c10::DeviceIndex device, uint32_t row_axes)
    : name_(intern(name)), device_(kNPU, device), row_axes_(row_axes),
      program_(c10_npu::result_of<npu_program *>(npu_program_create, name_), npu_program_destroy)
{
}

npu_value Program::load(Axes axes, at::ScalarType held)
{
    inputs_.push_back(std::move(axes));
    return npu_program_input(handle(), static_cast<int>(inputs_.size()) - 1, to_dtype(held));
}

void Program::store(npu_value value, Axes axes, at::ScalarType type, std::vector<int64_t> order)
{
    npu_program_output(handle(), static_cast<int>(outputs_.size()), value);
    outputs_.push_back({std::move(axes), type, std::move(order)});
}

// The tensor gets the whole space's shape, so that an axis counts even if nothing runs along it.
npu_tensor Program::describe(const at::Tensor &tensor, const Axes &axes,
                             at::IntArrayRef space) const
{
    TORCH_CHECK(tensor.dim() == std::ssize(axes), name_, " was compiled for a tensor of ",
                axes.size(), " dimensions, but got the shape ", tensor.sizes());
    npu_tensor described{};

    described.data = tensor.mutable_data_ptr();
    described.dtype = to_dtype(tensor.scalar_type());
    if (tensor.is_cpu() && axes.empty()) {
        described.flags = NPU_TENSOR_IMMEDIATE;
        return described;
    }
    TORCH_CHECK(tensor.device() == device_, name_, " was compiled for ", device_,
                ", but got a tensor on ", tensor.device());
    described.ndim = static_cast<int32_t>(space.size());
    for (size_t axis = 0; axis < space.size(); axis++)
        described.shape[axis] = std::max<int64_t>(space[axis], 1);
    for (size_t dim = 0; dim < axes.size(); dim++) {
        const int64_t size = tensor.sizes()[dim];

        if (size == 1)
            continue;
        TORCH_CHECK(axes[dim] >= 0 && size == space[axes[dim]], name_, " runs over ", space,
                    ", but got a tensor of the shape ", tensor.sizes());
        described.shape[axes[dim]] = size;
        described.strides[axes[dim]] = tensor.strides()[dim];
    }
    return described;
}

std::vector<at::Tensor> Program::launch(at::IntArrayRef space,
                                        const std::vector<at::Tensor> &inputs,
                                        const std::vector<Number> &scalars,
                                        const std::vector<std::optional<at::Tensor>> &targets) const
{
    TORCH_INTERNAL_ASSERT(space.size() <= NPU_MAX_DIMS && inputs.size() == inputs_.size() &&
                          targets.size() == outputs_.size());
    const OpScope scope(name_, device_);
    c10::SmallVector<at::Tensor, NPU_PROGRAM_MAX_TENSORS> sources;
    c10::SmallVector<npu_tensor, NPU_PROGRAM_MAX_TENSORS> tensors;
    c10::SmallVector<npu_scalar, NPU_PROGRAM_MAX_SCALARS> numbers;
    std::vector<at::Tensor> results;

    for (size_t i = 0; i < inputs.size(); i++)
        tensors.push_back(describe(sources.emplace_back(plain(inputs[i])), inputs_[i], space));
    for (size_t i = 0; i < outputs_.size(); i++) {
        const Output &output = outputs_[i];
        at::DimVector sizes;

        for (const int axis : output.axes)
            sizes.push_back(axis < 0 ? 1 : space[axis]);
        results.push_back(targets[i] && !is_blocked(*targets[i]) && !targets[i]->is_neg()
                              ? *targets[i]
                              : empty_strided_npu(sizes, dense_strides(sizes, output.order),
                                                  output.type, device_));
        tensors.push_back(describe(results[i], output.axes, space));
    }
    for (const Number &scalar : scalars)
        numbers.push_back(std::holds_alternative<double>(scalar)
                              ? npu_scalar_float(std::get<double>(scalar))
                              : npu_scalar_int(std::get<int64_t>(scalar)));

    npu_program_args args = NPU_PROGRAM_ARGS_INIT;
    args.row_dims = row_axes_;
    args.inputs = tensors.data();
    args.input_count = inputs.size();
    args.outputs = tensors.data() + inputs.size();
    args.output_count = results.size();
    args.scalars = numbers.data();
    args.scalar_count = numbers.size();
    NPU_CHECK(npu_program_launch(current_stream(device_.index()), handle(), &args));

    for (size_t i = 0; i < results.size(); i++) {
        if (targets[i] && !results[i].is_same(*targets[i]))
            results[i] = targets[i]->copy_(results[i]);
    }
    return results;
}

at::Tensor product(const at::Tensor &a, const at::Tensor &b,
                   const std::optional<at::Tensor> &addend, double alpha, double beta,
                   npu_activation activation)
{
    const OpScope scope("fused_matmul", a.device());
    const at::Tensor left = plain(a), right = plain(b), extra = addend ? plain(*addend) : left;
    at::DimVector sizes(a.sizes());

    sizes.back() = b.size(-1);
    at::Tensor result = empty_npu(sizes, a.scalar_type(), a.device());
    const npu_tensor tensors[] = {describe(result), describe(left), describe(right),
                                  describe(extra)};
    npu_matmul_options options = NPU_MATMUL_OPTIONS_INIT;

    options.alpha = alpha;
    options.beta = beta;
    options.addend = addend ? &tensors[3] : nullptr;
    options.activation = activation;
    NPU_CHECK(npu_matmul(current_stream(), &tensors[0], &tensors[1], &tensors[2], &options));
    return result;
}

at::Tensor laid_out(const at::Tensor &tensor, at::IntArrayRef order)
{
    if (tensor.dim() != std::ssize(order) || !tensor.numel())
        return tensor;
    const at::DimVector strides = dense_strides(tensor.sizes(), order);

    for (int64_t dim = 0; dim < tensor.dim(); dim++) {
        if (tensor.size(dim) != 1 && tensor.stride(dim) != strides[dim])
            return tensor.new_empty_strided(tensor.sizes(), strides).copy_(tensor);
    }
    return tensor;
}

} // namespace torch_npu::compile
