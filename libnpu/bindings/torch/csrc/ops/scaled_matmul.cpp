// SPDX-License-Identifier: MIT
// Products of float8 matrices. Scales have the shapes that CUDA's have, and any strides.
#include <ATen/BlasBackend.h>
#include <ATen/ceil_div.h>

#include "structured/_scaled_mm_v2.h"

namespace torch_npu::ops
{
namespace
{

using at::ceil_div;
using at::blas::ScalingType;
using at::blas::SwizzleType;

constexpr int64_t kBlock = 128, kMxBlock = 32;

// A left factor, or the transpose of a right one: its rows run along the sum.
struct Factor {
    Tensor values, scales;
    int64_t block_rows, block_depth; // 0 for all
};

// CUDA keeps MX scales in tiles of 128 rows and 4 columns, with four runs of 32 rows interleaved.
Tensor unswizzled(const Tensor &scales, int64_t rows, int64_t columns)
{
    const int64_t down = ceil_div(rows, kBlock), across = ceil_div<int64_t>(columns, 4);

    TORCH_CHECK_VALUE(scales.numel() == down * across * kBlock * 4, "Swizzled scales for ", rows,
                      " rows of ", columns, " blocks need ", down * across * kBlock * 4,
                      " elements, but have ", scales.numel());
    return scales.reshape({down, across, 32, 4, 4})
        .permute({0, 3, 2, 1, 4})
        .reshape({down * kBlock, across * 4})
        .narrow(0, 0, rows)
        .narrow(1, 0, columns);
}

// Block scales come with a row for each block of the values' rows.
Factor factor(const Tensor &values, const Tensor &scales, ScalingType recipe, bool swizzled)
{
    const bool is_mx = recipe == ScalingType::BlockWise1x32;
    const ScalarType type = is_mx ? at::kFloat8_e8m0fnu : at::kFloat;
    const int64_t rows = values.size(0), depth = values.size(1);
    const auto in_blocks = [&](const Tensor &table, int64_t block_rows, int64_t block_depth) {
        const std::array shape{ceil_div(rows, block_rows), ceil_div(depth, block_depth)};

        TORCH_CHECK_VALUE(table.sizes() == IntArrayRef(shape), "Expected scales for ",
                          IntArrayRef(shape), " blocks, but got ", table.sizes());
        return Factor{values, table, block_rows, block_depth};
    };

    TORCH_CHECK_NOT_IMPLEMENTED(values.scalar_type() != at::kFloat4_e2m1fn_x2 &&
                                    recipe != ScalingType::BlockWise1x16,
                                "Products of float4, and blocks of 16, are not supported on npu");
    TORCH_CHECK_VALUE(at::isFloat8Type(values.scalar_type()), "Expected a Float8 matrix, but got ",
                      values.scalar_type());
    TORCH_CHECK_VALUE(scales.scalar_type() == type, "Expected scales of ", type, ", but got ",
                      scales.scalar_type());
    TORCH_CHECK_VALUE(is_mx || !swizzled, "Only the scales of blocks of 32 can be swizzled");

    switch (recipe) {
    case ScalingType::TensorWise:
        return {values, scales.reshape({1, 1}), 0, 0};
    case ScalingType::RowWise:
        return {values, scales.reshape({rows, 1}), 1, 0};
    case ScalingType::BlockWise1x128:
        return in_blocks(scales, 1, kBlock);
    case ScalingType::BlockWise128x128:
        return in_blocks(scales, kBlock, kBlock);
    case ScalingType::BlockWise1x32: {
        const Tensor bytes = scales.view(at::kByte);
        return in_blocks(swizzled ? unswizzled(bytes, rows, ceil_div(depth, kMxBlock)) : bytes, 1,
                         kMxBlock);
    }
    default:
        TORCH_CHECK_VALUE(false, "The scaling recipe ", static_cast<int>(recipe), " is unknown");
    }
}

void multiply(const Tensor &out, const Factor &a, const Factor &b, const Tensor &bias,
              const Tensor &out_scale)
{
    // A lone scale may be on the host.
    const auto here = [&](const Tensor &scales) {
        return scales.defined() && scales.numel() == 1 ? scales.to(out.device()) : scales;
    };
    const Tensor held[] = {here(a.scales), here(b.scales).t(), here(out_scale),
                           bias.defined() ? bias.flatten() : bias};
    const Operand left(a.values), left_scales(held[0]), right(b.values.t()), right_scales(held[1]);
    const npu_scaled_matrix matrices[] = {
        {sizeof(npu_scaled_matrix), left, left_scales, a.block_rows, a.block_depth},
        {sizeof(npu_scaled_matrix), right, right_scales, b.block_depth, b.block_rows},
    };

    enqueue(npu_scaled_matmul, out, &matrices[0], &matrices[1], held[3], held[2]);
}

// The older operator leaves the recipe to be told from the scales.
Factor inferred(const Tensor &values, const Tensor &scales, const char *name)
{
    const int64_t rows = values.size(0), depth = ceil_div(values.size(1), kBlock);
    const auto has_shape = [&](int64_t down, int64_t across) {
        return scales.sizes() == IntArrayRef{down, across};
    };

    if (scales.scalar_type() == at::kFloat8_e8m0fnu)
        return factor(values, scales, ScalingType::BlockWise1x32, true);
    if (scales.numel() == 1)
        return factor(values, scales, ScalingType::TensorWise, false);
    if (has_shape(rows, 1))
        return factor(values, scales, ScalingType::RowWise, false);
    if (has_shape(rows, depth))
        return factor(values, scales, ScalingType::BlockWise1x128, false);
    TORCH_CHECK_VALUE(has_shape(ceil_div(rows, kBlock), depth),
                      "Invalid scaling configuration: ", name,
                      " must have one element, or one for each row of mat_a or column of ",
                      "mat_b, or be a matrix with one for each block of 128 along the sum");
    return factor(values, scales, ScalingType::BlockWise128x128, false);
}

// Sums are always kept in float32, so use_fast_accum, which allows less, changes nothing.
Tensor scaled_mm(const Tensor &a, const Tensor &b, const Tensor &scale_a, const Tensor &scale_b,
                 const OptionalTensor &bias, const OptionalTensor &scale_result,
                 std::optional<ScalarType> out_type, bool)
{
    TORCH_CHECK(a.dim() == 2 && b.dim() == 2, "mat_a and mat_b must be matrices");
    TORCH_CHECK(a.size(1) == b.size(0), "mat_a and mat_b shapes cannot be multiplied (", a.sizes(),
                " and ", b.sizes(), ")");
    TORCH_CHECK(!given(bias) || bias->numel() == b.size(1), "Bias must be size ", b.size(1),
                " but got ", bias->numel());
    TORCH_CHECK(!given(scale_result) ||
                    (scale_result->numel() == 1 && scale_result->scalar_type() == at::kFloat),
                "scale_result must be a float scalar");
    const Tensor out = empty({a.size(0), b.size(1)}, out_type.value_or(a.scalar_type()));
    const bool is_table = scale_b.dim() == 2 && scale_b.scalar_type() != at::kFloat8_e8m0fnu;
    // PyTorch defines it for float8 results only.
    const bool rescales = given(scale_result) && at::isFloat8Type(out.scalar_type());

    multiply(out, inferred(a, scale_a, "scale_a"),
             inferred(b.t(), is_table ? scale_b.t() : scale_b, "scale_b"), bias.value_or(Tensor()),
             rescales ? scale_result->reshape({}) : Tensor());
    return out;
}

Factor described(const Tensor &values, const at::ITensorListRef &scales, IntArrayRef recipes,
                 IntArrayRef swizzles)
{
    TORCH_CHECK_NOT_IMPLEMENTED(scales.size() == 1 && recipes.size() == 1 && swizzles.size() <= 1,
                                "On npu, each matrix takes one scale and one recipe");
    const auto recipe = static_cast<ScalingType>(recipes[0]);
    const auto swizzle = static_cast<SwizzleType>(swizzles.empty() ? 0 : swizzles[0]);
    Tensor table = scales.front();

    TORCH_CHECK_NOT_IMPLEMENTED(swizzle <= SwizzleType::SWIZZLE_32_4_4, "The swizzle ", swizzles,
                                " is not supported on npu");
    // These come transposed, and may be padded along the sum.
    if (recipe == ScalingType::BlockWise128x128 && table.dim() == 2)
        table = table.t().slice(1, 0, ceil_div(values.size(1), kBlock));
    return factor(values, table, recipe, swizzle != SwizzleType::NO_SWIZZLE);
}

} // namespace

void structured::_scaled_mm_v2::impl(const Tensor &a, const Tensor &b,
                                     const at::ITensorListRef &scale_a, IntArrayRef recipe_a,
                                     IntArrayRef swizzle_a, const at::ITensorListRef &scale_b,
                                     IntArrayRef recipe_b, IntArrayRef swizzle_b,
                                     at::OptionalTensorRef bias, std::optional<ScalarType>,
                                     IntArrayRef contracted, bool, const Tensor &out)
{
    TORCH_CHECK_NOT_IMPLEMENTED(contracted.empty() || (at::maybe_wrap_dim(contracted[0], 2) == 1 &&
                                                       at::maybe_wrap_dim(contracted[1], 2) == 0),
                                "On npu, contraction_dim must be (1, 0)");
    multiply(out, described(a, scale_a, recipe_a, swizzle_a),
             described(b.t(), scale_b, recipe_b, swizzle_b), bias.getTensorRef(), Tensor());
}

NPU_OPERATORS(m)
{
    m.add("_scaled_mm", scaled_mm, "out");
}

} // namespace torch_npu::ops
