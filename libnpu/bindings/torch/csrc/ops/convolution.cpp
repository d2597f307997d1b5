// SPDX-License-Identifier: MIT
// Convolution. ATen has checked the shapes, and dealt with empty tensors, before it calls these.
#include <ATen/native/ConvUtils.h>
#include <c10/util/env.h>
#include <torch_npu/csrc/core/npu/NPUFunctions.h>

#include "ops/registry.h"

namespace torch_npu::ops
{

// allow_hf32 only permits the rounding, which gains no speed here.
static bool imitates_hf32()
{
    static const bool imitates = [] {
        std::string value = c10::utils::get_env("NPU_IMITATE_HF32").value_or("");
        TORCH_CHECK_VALUE(value.empty() || value == "0" || value == "1",
                          "NPU_IMITATE_HF32 must be 0 or 1, not '", value, "'");
        return value == "1";
    }();
    return imitates;
}

static npu_conv_options make_options(IntArrayRef stride, IntArrayRef padding, IntArrayRef dilation,
                                     bool transposed, int64_t groups)
{
    npu_conv_options options = NPU_CONV_OPTIONS_INIT;

    TORCH_CHECK(stride.size() <= 3 && padding.size() == stride.size() &&
                    dilation.size() == stride.size(),
                "convolution takes a stride, padding and dilation for each of 1 to 3 dimensions");
    std::ranges::copy(stride, options.stride);
    std::ranges::copy(padding, options.padding);
    std::ranges::copy(dilation, options.dilation);
    options.groups = groups;
    options.transposed = transposed;
    options.hf32 = imitates_hf32() && c10_npu::options().allow_hf32;
    return options;
}

// Channels-last if either factor is, as on the CPU and on CUDA.
static at::MemoryFormat result_format(const Tensor &input, const Tensor &weight)
{
    at::MemoryFormat format = input.suggest_memory_format();
    return format != at::MemoryFormat::Contiguous ? format : weight.suggest_memory_format();
}

static void check_like_input(const char *name, const Tensor &input, const Tensor &other)
{
    TORCH_CHECK(other.options().type_equal(input.options()), "Input type (", input.toString(),
                ") and ", name, " type (", other.toString(), ") should be the same");
}

static Tensor convolution(const Tensor &input, const Tensor &weight, const OptionalTensor &bias,
                          IntArrayRef stride, IntArrayRef padding, IntArrayRef dilation,
                          bool transposed, IntArrayRef output_padding, int64_t groups)
{
    npu_conv_options options = make_options(stride, padding, dilation, transposed, groups);

    check_like_input("weight", input, weight);
    if (given(bias))
        check_like_input("bias", input, *bias);
    for (size_t d = 0; transposed && d < stride.size(); d++)
        TORCH_CHECK(output_padding.at(d) < std::max(stride[d], dilation[d]),
                    "output padding must be smaller than either stride or dilation, but got ",
                    "output_padding ", output_padding, ", stride ", stride, " and dilation ",
                    dilation);
    std::vector<int64_t> sizes =
        transposed ? at::native::conv_input_size(input.sizes(), weight.sizes(), padding,
                                                 output_padding, stride, dilation, groups)
                   : at::native::conv_output_size(input.sizes(), weight.sizes(), padding, stride,
                                                  dilation);
    TORCH_CHECK(std::all_of(sizes.begin() + 2, sizes.end(), [](int64_t size) { return size > 0; }),
                "Calculated output size: ", IntArrayRef(sizes), ". Output size is too small");
    Tensor out = empty(sizes, input.scalar_type(), result_format(input, weight));

    enqueue(npu_conv, out, input, weight, bias, &options);
    return out;
}

static Tensors3 convolution_backward(const Tensor &grad, const Tensor &input, const Tensor &weight,
                                     IntArrayRef stride, IntArrayRef padding, IntArrayRef dilation,
                                     bool transposed, IntArrayRef, int64_t groups,
                                     std::array<bool, 3> wanted)
{
    npu_conv_options options = make_options(stride, padding, dilation, transposed, groups);
    at::MemoryFormat format = result_format(input, weight);
    Tensor dx = wanted[0] ? empty(input.sizes(), input.scalar_type(), format) : Tensor();
    Tensor dw = wanted[1] ? empty_like(weight) : Tensor();
    Tensor db = wanted[2] ? empty({grad.size(1)}, weight.scalar_type()) : Tensor();

    enqueue(npu_conv_backward, dx, dw, db, grad, input, weight, &options);
    return {dx, dw, db};
}

NPU_OPERATORS(m)
{
    m.add("convolution_overrideable", convolution);
    m.add("convolution_backward_overrideable", convolution_backward);
}

} // namespace torch_npu::ops
