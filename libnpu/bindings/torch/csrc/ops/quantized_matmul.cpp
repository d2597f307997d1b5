// SPDX-License-Identifier: MIT
// Products with 8-bit and 4-bit weights, which the cube engine unpacks as it reads them.
#include "ops/registry.h"

namespace torch_npu::ops
{
namespace
{

void check_activations(const Tensor &x)
{
    TORCH_CHECK(x.dim() == 2, "expect A to be a 2D tensor, but it has ", x.dim(), " dimensions");
    TORCH_CHECK(x.is_floating_point() && math_type(x.scalar_type()) == at::kFloat,
                "expect A to be float32, float16 or bfloat16, but it is ", x.dtype());
}

// The bytes of a matrix of int32, whose elements are neighbours along dim.
Operand bytes_of(const Tensor &words, int64_t dim)
{
    Operand bytes(words);

    bytes.dtype = NPU_I8;
    bytes.shape[dim] *= sizeof(int32_t);
    bytes.strides[dim] = 1;
    bytes.strides[1 - dim] *= sizeof(int32_t);
    return bytes;
}

struct Weight {
    Operand values, scale, offset;
    int64_t group_size;
    npu_weight_format format;
};

Tensor multiply(const Tensor &x, const Weight &weight, int64_t columns,
                const OptionalTensor &addend, ScalarType type)
{
    Tensor out = empty({x.size(0), columns}, type);
    const npu_quantized_weight described = {sizeof(described), weight.values,     weight.scale,
                                            weight.offset,     weight.group_size, weight.format};
    const Operand added(addend);
    npu_matmul_options options = NPU_MATMUL_OPTIONS_INIT;

    options.addend = added;
    enqueue(npu_quantized_matmul, out, x, &described, &options);
    return out;
}

// weight is int8, or int32 that holds 4-bit integers along its rows or, if transposed, its columns.
Tensor quantized_matmul(const Tensor &x, const Tensor &weight, bool transposed, const Tensor &scale,
                        const OptionalTensor &offset, int64_t group_size,
                        const OptionalTensor &bias, ScalarType type)
{
    const at_npu::native::OpScope scope("npu::_quantized_matmul", x.device());

    check_activations(x);
    TORCH_CHECK(weight.dim() == 2, "weight must be a matrix");
    if (weight.scalar_type() != at::kInt)
        return multiply(x, {weight, scale, offset, group_size, NPU_WEIGHT_I8}, weight.size(1), bias,
                        type);

    const int64_t dim = transposed ? 0 : 1;
    const Tensor words = weight.stride(dim) == 1 ? weight
                         : transposed            ? weight.t().contiguous().t()
                                                 : weight.contiguous();

    return multiply(x,
                    {bytes_of(words, dim), scale, offset, group_size,
                     transposed ? NPU_WEIGHT_I4_ALONG_K : NPU_WEIGHT_I4_ALONG_N},
                    weight.size(1) * (transposed ? 1 : 8), bias, type);
}

Tensor weight_int8pack_mm(const Tensor &x, const Tensor &weight, const Tensor &scales)
{
    check_activations(x);
    TORCH_CHECK(weight.scalar_type() == at::kChar && weight.dim() == 2 &&
                    weight.size(1) == x.size(1),
                "expect B to be an int8 tensor of the shape [N, ", x.size(1), "]");
    TORCH_CHECK(scales.dim() == 1 && scales.size(0) == weight.size(0),
                "expect scales to be a 1d tensor with size ", weight.size(0));
    return multiply(x, {weight.t(), scales, OptionalTensor(), 0, NPU_WEIGHT_I8}, weight.size(0), {},
                    x.scalar_type());
}

// The packed shape is PyTorch's, and its contents are each back end's own: here, signed integers in
// the order that they came in. The given ones are unsigned, with the first in the high bits.
Tensor convert_weight_to_int4pack(const Tensor &weight, int64_t inner_tiles)
{
    TORCH_CHECK(weight.scalar_type() == at::kByte && weight.dim() == 2,
                "expect weight to be a 2D uint8 tensor");
    TORCH_CHECK(inner_tiles == 2 || inner_tiles == 4 || inner_tiles == 8,
                "expect innerKTiles to be 2, 4 or 8, but it is ", inner_tiles);
    TORCH_CHECK(weight.size(0) % 8 == 0 && weight.size(1) % (8 * inner_tiles) == 0,
                "expect the sizes of weight to be multiples of 8 and of ", 8 * inner_tiles,
                ", but they are ", weight.sizes());
    Tensor packed = empty(
        {weight.size(0) / 8, weight.size(1) / (8 * inner_tiles), 32, inner_tiles / 2}, at::kInt);

    copy(packed.view(at::kByte).view(weight.sizes()),
         weight.bitwise_left_shift(4).bitwise_or(weight.bitwise_right_shift(4)).bitwise_xor(0x88));
    return packed;
}

// An element is integer * scale + zero, so the zeros multiply the sums of x's groups.
Tensor weight_int4pack_mm(const Tensor &x, const Tensor &packed, int64_t group_size,
                          const Tensor &scales_and_zeros)
{
    check_activations(x);
    TORCH_CHECK(packed.scalar_type() == at::kInt && packed.dim() == 4 && packed.is_contiguous() &&
                    packed.size(1) * packed.size(2) * packed.size(3) == x.size(1),
                "expect B to come from _convert_weight_to_int4pack, with K = ", x.size(1));
    TORCH_CHECK(group_size > 0 && x.size(1) % group_size == 0,
                "expect qGroupSize to divide K = ", x.size(1), ", but it is ", group_size);
    const int64_t columns = packed.size(0) * 8, groups = x.size(1) / group_size;

    TORCH_CHECK(scales_and_zeros.sizes() == IntArrayRef({groups, columns, 2}),
                "expect qScaleAndZeros to have the shape [", groups, ", ", columns, ", 2]");
    const Tensor words = packed.view({columns, x.size(1) / 8}).t();
    const Tensor scales = scales_and_zeros.select(2, 0), zeros = scales_and_zeros.select(2, 1);
    const Tensor sums = x.unflatten(1, {groups, group_size}).sum(2, false, at::kFloat);
    const Tensor shifts = empty({x.size(0), columns}, at::kFloat);

    enqueue(npu_matmul, shifts, sums, zeros, nullptr);
    return multiply(
        x, {bytes_of(words, 0), scales, OptionalTensor(), group_size, NPU_WEIGHT_I4_ALONG_K},
        columns, shifts, x.scalar_type());
}

} // namespace

NPU_OPERATORS(m)
{
    m.add("_weight_int8pack_mm", weight_int8pack_mm);
    m.add("_convert_weight_to_int4pack", convert_weight_to_int4pack);
    m.add("_weight_int4pack_mm", weight_int4pack_mm);
}

TORCH_LIBRARY_FRAGMENT(npu, library)
{
    library.def("_quantized_matmul(Tensor x, Tensor weight, bool transposed, Tensor scale, "
                "Tensor? offset, int group_size, Tensor? bias, ScalarType dtype) -> Tensor");
    library.impl("_quantized_matmul", c10::DispatchKey::PrivateUse1, quantized_matmul);
}

} // namespace torch_npu::ops
