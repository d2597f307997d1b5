// SPDX-License-Identifier: MIT
// What every operator needs: its stream, new tensors, and tensors as libnpu describes them.
#pragma once

#include <ATen/TensorIterator.h>
#include <ATen/core/Tensor.h>
#include <npu/ops.h>

#include <cfloat>

namespace torch_npu::ops
{

using at::IntArrayRef;
using at::Scalar;
using at::ScalarType;
using at::Tensor;
using at::TensorBase;
using at::TensorIterator;
using at::TensorIteratorBase;
using at::TensorList;
using OptionalTensor = std::optional<Tensor>;
using Tensors2 = std::tuple<Tensor, Tensor>;
using Tensors3 = std::tuple<Tensor, Tensor, Tensor>;
using Tensors4 = std::tuple<Tensor, Tensor, Tensor, Tensor>;

// The device cannot do this. The operator's entry catches it and runs the counted CPU fallback, so
// it must be thrown before any input is changed.
struct Unsupported : c10::NotImplementedError {
    using c10::NotImplementedError::NotImplementedError;
};
[[noreturn]] void unsupported(const std::string &what);

// Raises the exception that a failure stands for.
[[noreturn]] void fail(npu_status status);
inline void check(npu_status status)
{
    if (C10_UNLIKELY(status != NPU_OK))
        fail(status);
}

// An operator's entry makes its tensors' device the current one. This is that device's stream.
npu_stream *stream();

// New tensors on the current device. empty_like() keeps the order of the dimensions in memory.
Tensor empty(IntArrayRef sizes, ScalarType type, at::MemoryFormat = at::MemoryFormat::Contiguous);
Tensor empty(IntArrayRef sizes, IntArrayRef strides, ScalarType type);
Tensor empty_like(const Tensor &like, std::optional<ScalarType> type = {});
Tensor full(IntArrayRef sizes, const Scalar &value, ScalarType type);
Tensor arange(int64_t count);

// Direct forms of copy_() and fill_(), for tensors of the current device.
void copy(const TensorBase &to, const TensorBase &from);
void fill(const TensorBase &tensor, const Scalar &value);

// The type that sums and statistics are kept in: f32 for the narrower floats.
inline ScalarType math_type(ScalarType type)
{
    return c10::isReducedFloatingType(type) ? at::kFloat : type;
}

inline bool given(const OptionalTensor &tensor)
{
    return tensor && tensor->defined();
}

// Bits for the dimensions from first up to, but not including, end.
inline uint32_t dim_range(int64_t first, int64_t end)
{
    return (1U << end) - (1U << first);
}

npu_dtype engine_type(ScalarType type); // throws Unsupported

// A number for libnpu: an integer stays one.
struct Number : npu_scalar {
    Number(double value) : npu_scalar(npu_scalar_float(value)) {}
    Number(int64_t value) : npu_scalar(npu_scalar_int(value)) {}
    Number(int value) : Number(int64_t{value}) {}
    Number(const Scalar &value);
};

// A tensor of the current device, as an argument of libnpu; any other device is an error. An absent
// tensor converts to NULL. It holds no reference, so the tensor must outlive it.
struct Operand : npu_tensor {
    Operand(const TensorBase &tensor);
    Operand(const OptionalTensor &tensor);
    Operand(at::OptionalTensorRef tensor);

    // For kernels' inputs only: a number that stands for every element, always or if the tensor is
    // absent. A 0-d CPU tensor becomes one too.
    explicit Operand(Number value);
    Operand(const OptionalTensor &tensor, Number otherwise);

    // Another view of tensor's memory, from its first element. Strides count elements.
    Operand(const TensorBase &tensor, IntArrayRef sizes, IntArrayRef strides);

    // A vector as the dimension dim of rank dimensions, to be broadcast along the others.
    Operand along(int64_t dim, int64_t rank) const;

    Operand at_least_1d() const;

    operator const npu_tensor *() const { return ndim < 0 ? nullptr : this; }

    npu_scalar number; // what an immediate's data stands for
};

// A tensor as its Operand, and anything else as it is.
template <typename T>
decltype(auto) to_argument(const T &value)
{
    if constexpr (std::is_base_of_v<TensorBase, T> || std::is_same_v<T, OptionalTensor>)
        return Operand(value);
    else
        return value;
}

// Calls one of libnpu's operators on stream(), with tensors for its npu_tensors, and checks it.
template <typename... Params, typename... Args>
void enqueue(npu_status (*function)(npu_stream *, Params...), const Args &...args)
{
    check(function(stream(), to_argument(args)...));
}

// One of an iterator's operands, in the iterator's shape. The slowest dimension comes first.
void describe(const TensorIteratorBase &iter, int index, npu_tensor &out);

// The same, for the number of this type that each of its elements begins with.
void describe_as(const TensorIteratorBase &iter, int index, ScalarType type, npu_tensor &out);

// The tensors of a program's or a formula's launch. Its operands must outlive it.
struct LaunchArgs : npu_program_args {
    LaunchArgs(c10::ArrayRef<Operand> to, c10::ArrayRef<Operand> from, uint32_t rows);
    explicit LaunchArgs(const TensorIteratorBase &iter);

    npu_tensor tensors[NPU_PROGRAM_MAX_TENSORS];

private:
    LaunchArgs(size_t to_count, size_t from_count);
};

// Raises the CPU's error for a type that an operator does not take, unless it takes it.
void check_takes(bool takes, const char *name, ScalarType type);

// Raises PyTorch's error for a value that the type cannot hold.
void check_fits(const Scalar &value, ScalarType type);

// Unlike an Operand, this does not let a 0-d CPU tensor pass.
void check_same_device(TensorList tensors);

// Checks the type of an out= argument, and resizes it.
void prepare_out(const Tensor &out, IntArrayRef sizes, ScalarType type);

// Faults the device, without waiting for it, unless every element of condition is true.
void assert_on_device(const Tensor &condition);

} // namespace torch_npu::ops
