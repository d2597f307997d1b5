// SPDX-License-Identifier: MIT
#include <torch_npu/csrc/framework/OpCommand.h>

#include <ATen/ops/cat.h>
#include <ATen/ops/conv2d.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/leaky_relu.h>
#include <ATen/ops/scalar_tensor.h>
#include <ATen/ops/silu.h>

#include <set>

#include "aten/Kernel.h"

namespace at_npu::native
{
namespace
{

// A command's operands, as an entry of the table reads them.
struct Call {
    const std::string &name;
    const std::vector<c10::IValue> &inputs;
    const std::map<std::string, c10::IValue> &attributes;

    at::Tensor operator[](size_t index) const
    {
        TORCH_CHECK(inputs[index].isTensor() && inputs[index].toTensor().defined(), name,
                    ": input ", index, " must be a tensor");
        return inputs[index].toTensor();
    }

    std::optional<at::Tensor> optional(size_t index) const
    {
        const bool absent = index >= inputs.size() ||
                            (inputs[index].isTensor() && !inputs[index].toTensor().defined());
        return absent ? std::nullopt : std::optional((*this)[index]);
    }

    std::vector<int64_t> integers(size_t index) const
    {
        TORCH_CHECK(inputs[index].isIntList(), name, ": input ", index, " must be integers");
        return inputs[index].toIntVector();
    }

    template <typename T>
    T attribute(const std::string &key, T otherwise) const
    {
        const auto found = attributes.find(key);

        if (found == attributes.end())
            return otherwise;
        try {
            return found->second.to<T>();
        } catch (const c10::Error &) {
            TORCH_CHECK_TYPE(false, name, ": the attribute ", key, " cannot be a ",
                             found->second.tagKind());
        }
    }

    at::Tensor matrix(size_t index, const std::string &transposed) const
    {
        return attribute(transposed, false) ? (*this)[index].mT() : (*this)[index];
    }
};

struct Operator {
    size_t fewest_inputs;
    size_t most_inputs;
    std::set<std::string> attributes;
    std::function<at::Tensor(const Call &)> run;
};

using Integers = std::vector<int64_t>;

#define UNARY(name, expression)                                                                    \
    {                                                                                              \
        name,                                                                                      \
        {                                                                                          \
            1, 1, {}, [](const Call &call) {                                                       \
                const at::Tensor x = call[0];                                                      \
                return expression;                                                                 \
            }                                                                                      \
        }                                                                                          \
    }
#define BINARY(name, expression)                                                                   \
    {                                                                                              \
        name,                                                                                      \
        {                                                                                          \
            2, 2, {}, [](const Call &call) {                                                       \
                const at::Tensor x = call[0], y = call[1];                                         \
                return expression;                                                                 \
            }                                                                                      \
        }                                                                                          \
    }
#define REDUCTION(name, method)                                                                    \
    {                                                                                              \
        name,                                                                                      \
        {                                                                                          \
            2, 2, {"keep_dims"}, [](const Call &call) {                                            \
                return call[0].method(call.integers(1), call.attribute("keep_dims", false));       \
            }                                                                                      \
        }                                                                                          \
    }

at::Tensor product(const Call &call, const std::string &transposed)
{
    const at::Tensor result =
        call.matrix(0, transposed + "1").matmul(call.matrix(1, transposed + "2"));
    const std::optional<at::Tensor> bias = call.optional(2);

    return bias ? result.add_(*bias) : result;
}

// Ascend gives a convolution's strides and dilations for N, C, H and W, and four paddings.
at::Tensor convolve(const Call &call)
{
    const Integers strides = call.attribute("strides", Integers{1, 1, 1, 1});
    const Integers dilations = call.attribute("dilations", Integers{1, 1, 1, 1});
    const Integers pads = call.attribute("pads", Integers{0, 0, 0, 0});

    TORCH_CHECK(strides.size() == 4 && dilations.size() == 4 && pads.size() == 4,
                "Conv2D: strides, dilations and pads have four entries each");
    TORCH_CHECK(pads[0] == pads[1] && pads[2] == pads[3], "Conv2D: pads must be symmetric");
    TORCH_CHECK(call.attribute<std::string>("data_format", "NCHW") == "NCHW",
                "Conv2D: data_format must be NCHW");
    return at::conv2d(call[0], call[1], call.optional(2), at::IntArrayRef{strides[2], strides[3]},
                      at::IntArrayRef{pads[0], pads[2]}, {dilations[2], dilations[3]},
                      call.attribute<int64_t>("groups", 1));
}

at::Tensor concatenate(const Call &call)
{
    std::vector<at::Tensor> parts;

    for (size_t i = 0; i < call.inputs.size(); i++)
        parts.push_back(call[i]);
    return at::cat(parts, call.attribute<int64_t>("concat_dim", 0));
}

int64_t softmax_axis(const Call &call)
{
    const Integers axes = call.attribute("axes", Integers{-1});

    TORCH_CHECK(axes.size() == 1, call.name, ": axes must have one entry");
    return axes[0];
}

const std::map<std::string, Operator> &operators()
{
    // clang-format off
    static const std::map<std::string, Operator> table = {
        UNARY("Abs", x.abs()),
        UNARY("Cos", x.cos()),
        UNARY("Erf", x.erf()),
        UNARY("Exp", x.exp()),
        UNARY("Gelu", at::gelu(x)),
        UNARY("Identity", x),
        UNARY("Log", x.log()),
        UNARY("Neg", x.neg()),
        UNARY("Reciprocal", x.reciprocal()),
        UNARY("Relu", x.relu()),
        UNARY("Rsqrt", x.rsqrt()),
        UNARY("Sigmoid", x.sigmoid()),
        UNARY("Sin", x.sin()),
        UNARY("Sqrt", x.sqrt()),
        UNARY("Square", x.mul(x)),
        UNARY("Swish", at::silu(x)),
        UNARY("Tanh", x.tanh()),
        BINARY("Add", x.add(y)),
        BINARY("Div", x.div(y)),
        BINARY("Equal", x.eq(y)),
        BINARY("Greater", x.gt(y)),
        BINARY("Less", x.lt(y)),
        BINARY("Maximum", x.maximum(y)),
        BINARY("Minimum", x.minimum(y)),
        BINARY("Mul", x.mul(y)),
        BINARY("Pow", x.pow(y)),
        BINARY("RealDiv", x.div(y)),
        BINARY("Sub", x.sub(y)),
        REDUCTION("ReduceMax", amax),
        REDUCTION("ReduceMean", mean),
        REDUCTION("ReduceMin", amin),
        REDUCTION("ReduceSum", sum),
        {"Adds", {1, 1, {"value"}, [](const Call &call) {
            return call[0].add(call.attribute<at::Scalar>("value", 0)); }}},
        {"Muls", {1, 1, {"value"}, [](const Call &call) {
            return call[0].mul(call.attribute<at::Scalar>("value", 1)); }}},
        {"LeakyRelu", {1, 1, {"negative_slope"}, [](const Call &call) {
            return at::leaky_relu(call[0], call.attribute<at::Scalar>("negative_slope", 0)); }}},
        {"Cast", {1, 1, {}, [](const Call &call) { return call[0]; }}},
        {"Select", {3, 3, {}, [](const Call &call) { return call[1].where(call[0], call[2]); }}},
        {"Transpose", {2, 2, {}, [](const Call &call) {
            return call[0].permute(call.integers(1)); }}},
        {"SoftmaxV2", {1, 1, {"axes"}, [](const Call &call) {
            return call[0].softmax(softmax_axis(call)); }}},
        {"LogSoftmaxV2", {1, 1, {"axes"}, [](const Call &call) {
            return call[0].log_softmax(softmax_axis(call)); }}},
        {"MatMul", {2, 3, {"transpose_x1", "transpose_x2"}, [](const Call &call) {
            return product(call, "transpose_x"); }}},
        {"BatchMatMul", {2, 3, {"adj_x1", "adj_x2"}, [](const Call &call) {
            return product(call, "adj_x"); }}},
        {"ConcatD", {1, SIZE_MAX, {"concat_dim", "N"}, concatenate}},
        {"Conv2D", {2, 3, {"strides", "pads", "dilations", "groups", "data_format"}, convolve}},
    };
    // clang-format on
    return table;
}

} // namespace

OpCommand &OpCommand::Name(const std::string &name)
{
    name_ = name;
    return *this;
}

OpCommand &OpCommand::Input(const at::Tensor &tensor)
{
    inputs_.emplace_back(tensor);
    return *this;
}

OpCommand &OpCommand::Input(const c10::Scalar &value, at::ScalarType type)
{
    return Input(at::scalar_tensor(value, type));
}

OpCommand &OpCommand::Input(c10::IntArrayRef values, at::ScalarType)
{
    inputs_.emplace_back(values);
    return *this;
}

OpCommand &OpCommand::Output(const at::Tensor &tensor)
{
    TORCH_CHECK(tensor.defined() && tensor.is_privateuseone(),
                "An OpCommand's output must be an npu tensor");
    outputs_.push_back(tensor);
    return *this;
}

OpCommand &OpCommand::SetCustomHandler(std::function<aclError()> handler)
{
    handler_ = std::move(handler);
    return *this;
}

c10::Device OpCommand::device() const
{
    return outputs_.empty() ? c10::Device(kNPU) : outputs_[0].device();
}

void OpCommand::Run()
{
    if (handler_) {
        const OpScope scope(intern(name_), device());

        NPU_CHECK(handler_());
        return;
    }

    const auto found = operators().find(name_);
    TORCH_CHECK_VALUE(found != operators().end(), "OpCommand knows no operator '", name_,
                      "'. It knows ", c10::Join(", ", Names()));
    const Operator &op = found->second;
    TORCH_CHECK(inputs_.size() >= op.fewest_inputs && inputs_.size() <= op.most_inputs, name_,
                " cannot take ", inputs_.size(), " inputs");
    TORCH_CHECK(outputs_.size() == 1, name_, " has 1 output, but was given ", outputs_.size());
    for (const auto &[key, value] : attributes_)
        TORCH_CHECK(op.attributes.contains(key), name_, " has no attribute '", key, "'");

    // A command is a kernel: whoever registers it supplies the derivative.
    const at::NoGradGuard no_grad;
    const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
    const at::Tensor &output = outputs_[0];
    const at::Tensor result = op.run({name_, inputs_, attributes_});

    TORCH_CHECK(result.device() == output.device() || result.dim() == 0, name_,
                ": the inputs are on ", result.device(), " but the output is on ", output.device());
    TORCH_CHECK(result.sizes() == output.sizes(), name_, ": the result has shape ", result.sizes(),
                " but the output has shape ", output.sizes());
    output.copy_(result);
}

OpCommand &OpCommand::Sync()
{
    c10_npu::stream_synchronize(current_stream(device().index()));
    return *this;
}

std::vector<std::string> OpCommand::Names()
{
    std::vector<std::string> names;

    for (const auto &[name, op] : operators())
        names.push_back(name);
    return names;
}

} // namespace at_npu::native
