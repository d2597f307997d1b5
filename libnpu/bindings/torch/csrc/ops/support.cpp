// SPDX-License-Identifier: MIT
#include "ops/support.h"

#include <ATen/Dispatch_v2.h>
#include <ATen/native/Resize.h>
#include <torch_npu/csrc/core/npu/NPUFunctions.h>

#include "aten/Kernel.h"
#include "ops/complex.h"
#include "ops/kernel.h"

namespace torch_npu::ops
{

void unsupported(const std::string &what)
{
    throw Unsupported({__func__, __FILE__, __LINE__}, what + " is not supported on npu");
}

void fail(npu_status status)
{
    c10_npu::throw_status(status, __func__, __FILE__, __LINE__);
}

static c10::Device device()
{
    return {c10_npu::kNPU, c10_npu::current_device()};
}

npu_stream *stream()
{
    return c10_npu::current_stream(c10_npu::current_device());
}

Tensor empty(IntArrayRef sizes, ScalarType type, at::MemoryFormat format)
{
    return at_npu::native::empty_npu(sizes, type, device(), format);
}

Tensor empty(IntArrayRef sizes, IntArrayRef strides, ScalarType type)
{
    return at_npu::native::empty_strided_npu(sizes, strides, type, device());
}

Tensor empty_like(const Tensor &like, std::optional<ScalarType> type)
{
    if (like.is_non_overlapping_and_dense())
        return empty(like.sizes(), like.strides(), type.value_or(like.scalar_type()));
    return empty(like.sizes(), at::infer_dense_strides(like.sizes(), like.strides()),
                 type.value_or(like.scalar_type()));
}

Tensor full(IntArrayRef sizes, const Scalar &value, ScalarType type)
{
    Tensor result = empty(sizes, type);
    fill(result, value);
    return result;
}

Tensor arange(int64_t count)
{
    Tensor result = empty({count}, at::kLong);
    enqueue(npu_arange, result, Number(0), Number(1));
    return result;
}

void copy(const TensorBase &to, const TensorBase &from)
{
    if (from.is_cpu() && from.dim() == 0)
        return fill(to, Tensor(from).item());
    if (C10_UNLIKELY(to.is_complex() || from.is_complex())) {
        Tensor(to).copy_(Tensor(from));
        return;
    }
    enqueue(npu_copy_tensor, to, from);
}

void fill(const TensorBase &tensor, const Scalar &value)
{
    if (C10_UNLIKELY(tensor.is_complex())) {
        for (int which : {0, 1})
            fill(part(Tensor(tensor), which), part(value, which));
        return;
    }
    Operand target(tensor);

    for (int d = 0; d < target.ndim; d++)
        if (target.strides[d] == 0 && target.shape[d] > 1)
            target.shape[d] = 1;
    enqueue(npu_fill, target, Number(value));
}

npu_dtype engine_type(ScalarType type)
{
    std::optional<npu_dtype> found = at_npu::native::find_dtype(type);
    if (C10_UNLIKELY(!found))
        unsupported(c10::str("arithmetic in ", type));
    return *found;
}

Number::Number(const Scalar &value) : npu_scalar{}
{
    if (value.isComplex())
        unsupported("a complex number");
    if (value.type() == at::kUInt64) {
        *this = Number(static_cast<int64_t>(value.toUInt64()));
        dtype = NPU_U64;
    } else {
        *this = value.isFloatingPoint() ? Number(value.toDouble()) : Number(value.toLong());
    }
}

static void check_rank(int64_t rank)
{
    if (C10_UNLIKELY(rank > NPU_MAX_DIMS))
        unsupported(c10::str("a tensor of ", rank, " dimensions"));
}

static void check_device(c10::Device other)
{
    TORCH_CHECK(other == device(),
                "Expected all tensors to be on the same device, but found at least two devices, ",
                device(), " and ", other, "!");
}

static void describe(const TensorBase &tensor, IntArrayRef sizes, IntArrayRef strides,
                     npu_tensor &out)
{
    check_device(tensor.device());
    check_rank(sizes.size());
    out.data = tensor.data_ptr();
    out.dtype = engine_type(tensor.scalar_type());
    out.ndim = sizes.size();
    out.flags = 0;
    std::copy(sizes.begin(), sizes.end(), out.shape);
    std::copy(strides.begin(), strides.end(), out.strides);
}

Operand::Operand(const TensorBase &tensor)
{
    if (!tensor.defined())
        ndim = -1;
    else if (C10_UNLIKELY(tensor.is_cpu() && tensor.dim() == 0))
        *this = Operand(Number(Tensor(tensor).item()));
    else
        describe(tensor, tensor.sizes(), tensor.strides(), *this);
}

Operand::Operand(const OptionalTensor &tensor) : Operand(tensor.value_or(Tensor())) {}

Operand::Operand(at::OptionalTensorRef tensor) : Operand(tensor.getTensorRef()) {}

Operand::Operand(Number value) : npu_tensor{}, number(value)
{
    dtype = value.dtype;
    flags = NPU_TENSOR_IMMEDIATE;
}

Operand::Operand(const OptionalTensor &tensor, Number otherwise)
    : Operand(given(tensor) ? Operand(*tensor) : Operand(otherwise))
{
}

Operand::Operand(const TensorBase &tensor, IntArrayRef sizes, IntArrayRef strides)
{
    describe(tensor, sizes, strides, *this);
}

Operand Operand::along(int64_t dim, int64_t rank) const
{
    Operand result = *this;

    check_rank(rank);
    if (ndim <= 0)
        return result;
    result.ndim = rank;
    std::fill_n(result.shape, rank, 1);
    std::fill_n(result.strides, rank, 0);
    result.shape[dim] = shape[0];
    result.strides[dim] = strides[0];
    return result;
}

Operand Operand::at_least_1d() const
{
    Operand result = *this;

    if (ndim == 0)
        result.ndim = result.shape[0] = result.strides[0] = 1;
    return result;
}

void describe(const TensorIteratorBase &iter, int index, npu_tensor &out)
{
    describe_as(iter, index, iter.dtype(index), out);
}

void describe_as(const TensorIteratorBase &iter, int index, ScalarType type, npu_tensor &out)
{
    IntArrayRef shape = iter.shape(), strides = iter.strides(index);

    out.data = iter.data_ptr(index);
    out.dtype = engine_type(type);
    if (iter.device(index).is_cpu() && iter.is_cpu_scalar(index)) {
        out.ndim = 0;
        out.flags = NPU_TENSOR_IMMEDIATE;
        return;
    }
    check_device(iter.device(index));
    check_rank(shape.size());
    out.ndim = shape.size();
    out.flags = 0;
    int shift = std::countr_zero(c10::elementSize(type));
    for (int d = 0; d < out.ndim; d++) {
        out.shape[d] = shape[out.ndim - 1 - d];
        out.strides[d] = strides[out.ndim - 1 - d] >> shift;
    }
}

LaunchArgs::LaunchArgs(size_t to_count, size_t from_count) : npu_program_args{}
{
    TORCH_INTERNAL_ASSERT(to_count + from_count <= std::size(tensors));
    struct_size = sizeof(npu_program_args);
    outputs = tensors;
    output_count = to_count;
    inputs = tensors + to_count;
    input_count = from_count;
}

LaunchArgs::LaunchArgs(c10::ArrayRef<Operand> to, c10::ArrayRef<Operand> from, uint32_t rows)
    : LaunchArgs(to.size(), from.size())
{
    row_dims = rows;
    for (size_t i = 0; i < to.size() + from.size(); i++) {
        const Operand &operand = i < to.size() ? to[i] : from[i - to.size()];

        tensors[i] = operand;
        if (operand.flags & NPU_TENSOR_IMMEDIATE)
            tensors[i].data = const_cast<int64_t *>(&operand.number.value.i64);
    }
}

LaunchArgs::LaunchArgs(const TensorIteratorBase &iter) : LaunchArgs(iter.noutputs(), iter.ninputs())
{
    for (int i = 0; i < iter.ntensors(); i++)
        describe(iter, i, tensors[i]);
}

void check_takes(bool takes, const char *name, ScalarType type)
{
    TORCH_CHECK_NOT_IMPLEMENTED(takes, "\"", name, "_npu\" not implemented for '", type, "'");
}

void check_fits(const Scalar &value, ScalarType type)
{
    if (c10::isComplexType(type)) {
        for (int which : {0, 1})
            check_fits(part(value, which), c10::toRealValueType(type));
        return;
    }
    engine_type(type);
    AT_DISPATCH_V2(type, "check_fits", AT_WRAP([&] { value.to<scalar_t>(); }),
                   AT_EXPAND(AT_ALL_TYPES), AT_EXPAND(AT_BAREBONES_UNSIGNED_TYPES), at::kBool,
                   at::kHalf, at::kBFloat16, at::kFloat8_e4m3fn, at::kFloat8_e5m2);
}

void check_same_device(TensorList tensors)
{
    for (const Tensor &tensor : tensors) {
        TORCH_CHECK(tensor.device() == tensors[0].device(),
                    "Expected all tensors to be on the same device, but found at least two ",
                    "devices, ", tensors[0].device(), " and ", tensor.device(), "!");
    }
}

void prepare_out(const Tensor &out, IntArrayRef sizes, ScalarType type)
{
    TORCH_CHECK(out.scalar_type() == type, "Expected out tensor to have dtype ",
                c10::scalarTypeToTypeMeta(type), ", but got ", out.dtype(), " instead");
    TORCH_CHECK(out.device() == device(), "Expected out tensor to have device ", device(),
                ", but got ", out.device(), " instead");
    at::native::resize_output(out, sizes);
}

void assert_on_device(const Tensor &condition)
{
    static Kernel kernel("assertion", kAnyType,
                         [](Flag holds) { return checked(reduce(NPU_REDUCE_ALL, holds) - 1, 1); });

    if (condition.is_complex())
        return assert_on_device(condition.ne(0));
    kernel(at::kBool, {empty({}, at::kLong)}, {condition}, {}, dim_range(0, condition.dim()));
}

} // namespace torch_npu::ops
