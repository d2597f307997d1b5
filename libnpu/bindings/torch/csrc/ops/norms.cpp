// SPDX-License-Identifier: MIT
// Layer, RMS, group and weight normalisation. Saved statistics of the half types are f32.
#include <ATen/native/layer_norm.h>

#include "ops/kernel.h"

namespace torch_npu::ops
{

// A gradient that was asked for, in its parameter's type.
static Tensor gradient(bool wanted, IntArrayRef sizes, const OptionalTensor &parameter,
                       const Tensor &input)
{
    return wanted ? empty(sizes, (given(parameter) ? *parameter : input).scalar_type()) : Tensor();
}

static void check_types(const char *name, const Tensor &input,
                        std::initializer_list<OptionalTensor> parameters)
{
    check_takes(!at::isIntegralType(input.scalar_type(), true), name, input.scalar_type());
    for (const OptionalTensor &parameter : parameters)
        TORCH_CHECK(!given(parameter) ||
                        math_type(parameter->scalar_type()) == math_type(input.scalar_type()),
                    "expected scalar type ", input.scalar_type(), " but found ",
                    parameter->scalar_type());
}

// One value for each row, with the normalised dimensions kept as 1s.
static Tensor row_statistic(const Tensor &input, IntArrayRef shape)
{
    at::DimVector sizes(input.sizes());
    std::fill(sizes.end() - shape.size(), sizes.end(), 1);
    return empty(sizes, math_type(input.scalar_type()));
}

static Tensors3 layer_norm(const Tensor &input, IntArrayRef shape, const OptionalTensor &weight,
                           const OptionalTensor &bias, double eps)
{
    at::native::_check_layer_norm_inputs(input, shape, weight.value_or(Tensor()),
                                         bias.value_or(Tensor()));
    check_types("layer_norm", input, {weight, bias});
    Tensor out = empty(input.sizes(), input.scalar_type());
    Tensor mean = row_statistic(input, shape), rstd = row_statistic(input, shape);

    if (input.numel() == 0)
        return {out, mean.zero_(), rstd.fill_(kNaN)};
    enqueue(npu_layer_norm, out, mean, rstd, input, weight, bias, shape.size(), eps);
    return {out, mean, rstd};
}

static Tensors3 layer_norm_backward(const Tensor &grad, const Tensor &input, IntArrayRef shape,
                                    const Tensor &mean, const Tensor &rstd,
                                    const OptionalTensor &weight, const OptionalTensor &bias,
                                    std::array<bool, 3> wanted)
{
    Tensor dx = gradient(wanted[0], input.sizes(), {}, input);
    Tensor dw = gradient(wanted[1], shape, weight, input),
           db = gradient(wanted[2], shape, bias, input);

    enqueue(npu_layer_norm_backward, dx, dw, db, grad, input, mean, rstd, weight, shape.size());
    return {dx, dw, db};
}

static Tensors2 rms_norm(const Tensor &input, IntArrayRef shape, const OptionalTensor &weight,
                         std::optional<double> eps)
{
    at::native::_check_layer_norm_inputs(input, shape, weight.value_or(Tensor()), Tensor());
    check_types("rms_norm", input, {weight});
    Tensor out = empty(input.sizes(), input.scalar_type()), rstd = row_statistic(input, shape);

    enqueue(npu_rms_norm, out, rstd, input, weight, shape.size(),
            eps.value_or(input.scalar_type() == at::kDouble ? DBL_EPSILON : FLT_EPSILON));
    return {out, rstd};
}

static Tensors2 rms_norm_backward(const Tensor &grad, const Tensor &input, IntArrayRef shape,
                                  const Tensor &rstd, const OptionalTensor &weight,
                                  std::array<bool, 2> wanted)
{
    Tensor dx = gradient(wanted[0], input.sizes(), {}, input),
           dw = gradient(wanted[1], shape, weight, input);

    enqueue(npu_rms_norm_backward, dx, dw, grad, input, rstd, weight, shape.size());
    return {dx, dw};
}

static Tensors3 group_norm(const Tensor &input, const OptionalTensor &weight,
                           const OptionalTensor &bias, int64_t batch, int64_t, int64_t,
                           int64_t groups, double eps)
{
    check_types("group_norm", input, {weight, bias});
    TORCH_CHECK(groups > 0, "Expected num groups to be greater than 0, got ", groups);
    Tensor out = empty(input.sizes(), input.scalar_type(), input.suggest_memory_format());
    Tensor mean = empty({batch, groups}, math_type(input.scalar_type())), rstd = empty_like(mean);

    if (input.numel() == 0)
        return {out, mean.zero_(), rstd.fill_(kNaN)};
    enqueue(npu_group_norm, out, mean, rstd, input, weight, bias, groups, eps);
    return {out, mean, rstd};
}

static Tensors3 group_norm_backward(const Tensor &grad, const Tensor &input, const Tensor &mean,
                                    const Tensor &rstd, const OptionalTensor &weight, int64_t,
                                    int64_t channels, int64_t, int64_t groups,
                                    std::array<bool, 3> wanted)
{
    Tensor dx = wanted[0] ? empty_like(input) : Tensor();
    Tensor dw = gradient(wanted[1], channels, weight, input),
           db = gradient(wanted[2], channels, weight, input);

    if (input.numel() == 0)
        return {dx, wanted[1] ? dw.zero_() : dw, wanted[2] ? db.zero_() : db};
    enqueue(npu_group_norm_backward, dx, dw, db, grad, input, mean, rstd, weight, groups);
    return {dx, dw, db};
}

static uint32_t all_but(int64_t dim, const Tensor &tensor)
{
    return dim_range(0, tensor.dim()) & ~(1U << at::maybe_wrap_dim(dim, tensor.dim()));
}

static Tensors2 weight_norm(const Tensor &v, const Tensor &g, int64_t dim)
{
    static Kernel kernel("weight_norm", kFloats, [](Value v, Value g) -> Values {
        Value norm = reduce(NPU_REDUCE_NORM2, v);
        return {norm, v * (g / norm)};
    });
    Tensor w = empty_like(v), norm = empty_like(g, math_type(g.scalar_type()));

    kernel(v.scalar_type(), {norm, w}, {v, g}, {}, all_but(dim, v));
    return {w, norm};
}

static Tensors2 weight_norm_backward(const Tensor &grad, const Tensor &v, const Tensor &g,
                                     const Tensor &norm, int64_t dim)
{
    static Kernel kernel("weight_norm_backward", kFloats,
                         [](Value grad, Value v, Value g, Value norm) -> Values {
                             Value dg = sum(grad * v / norm);
                             return {dg, g / norm * (grad - v * dg / norm)};
                         });
    Tensor dv = empty_like(v), dg = empty_like(g);

    kernel(v.scalar_type(), {dg, dv}, {grad, v, g, norm}, {}, all_but(dim, v));
    return {dv, dg};
}

NPU_OPERATORS(m)
{
    m.add("native_layer_norm", layer_norm);
    m.add("native_layer_norm_backward", layer_norm_backward);
    m.add("_fused_rms_norm", rms_norm);
    m.add("_fused_rms_norm_backward", rms_norm_backward);
    m.add("native_group_norm", group_norm);
    m.add("native_group_norm_backward", group_norm_backward);
    m.add("_weight_norm_interface", weight_norm);
    m.add("_weight_norm_interface_backward", weight_norm_backward);
}

} // namespace torch_npu::ops
