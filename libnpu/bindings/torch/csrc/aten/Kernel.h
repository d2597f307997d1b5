// SPDX-License-Identifier: MIT
// What every operator's kernel needs. A kernel never sees a tensor in a blocked format.
#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>
#include <ATen/core/stack.h>
#include <npu/ops/random.h>
#include <npu/tensor.h>
#include <torch_npu/csrc/core/npu/NPUStream.h>

namespace c10
{
class OperatorHandle;
}

namespace at_npu::native
{

using c10_npu::current_stream;
using c10_npu::kNPU;

// Makes an operator's device current, and names its launches in traces and in fault messages.
// The name must last as long as the process. A device that is no npu leaves the current one.
class TORCH_NPU_API OpScope
{
public:
    OpScope(const char *name, c10::Device device);
    OpScope(const OpScope &) = delete;
    ~OpScope();

private:
    c10::DeviceIndex previous_device_;
    const char *previous_name_;
};

// A copy that lasts as long as the process, since traces and fault messages keep a name's address.
TORCH_NPU_API const char *intern(std::string_view name);

// Nothing for a type that the engines do not compute in, such as a complex one.
inline std::optional<npu_dtype> find_dtype(at::ScalarType type)
{
    switch (type) {
    case at::kBool:
        return NPU_BOOL;
    case at::kByte:
        return NPU_U8;
    case at::kChar:
        return NPU_I8;
    case at::kShort:
        return NPU_I16;
    case at::kInt:
        return NPU_I32;
    case at::kLong:
        return NPU_I64;
    case at::kHalf:
        return NPU_F16;
    case at::kBFloat16:
        return NPU_BF16;
    case at::kFloat:
        return NPU_F32;
    case at::kDouble:
        return NPU_F64;
    case at::kUInt16:
        return NPU_U16;
    case at::kUInt32:
        return NPU_U32;
    case at::kUInt64:
        return NPU_U64;
    case at::kFloat8_e4m3fn:
        return NPU_F8E4M3;
    case at::kFloat8_e5m2:
        return NPU_F8E5M2;
    default:
        return std::nullopt;
    }
}

// These throw for such a type, and describe() for more than NPU_MAX_DIMS dimensions too.
TORCH_NPU_API npu_dtype to_dtype(at::ScalarType type);
TORCH_NPU_API npu_tensor describe(const at::TensorBase &tensor);

// at::empty(), at::empty_strided() and resize_() without the dispatcher. They take tensors of any
// type. With strides, resize_npu() sets them and ignores the memory format.
TORCH_NPU_API at::Tensor empty_npu(at::IntArrayRef sizes, at::ScalarType type, c10::Device device,
                                   std::optional<at::MemoryFormat> format = std::nullopt);
TORCH_NPU_API at::Tensor empty_strided_npu(at::IntArrayRef sizes, at::IntArrayRef strides,
                                           at::ScalarType type, c10::Device device);
TORCH_NPU_API void resize_npu(const at::TensorBase &tensor, at::IntArrayRef sizes,
                              at::OptionalIntArrayRef strides = std::nullopt);

// Takes the numbers for one npu_random_* call from the generator, or from the device's
// default one. The result is right under graph capture too.
TORCH_NPU_API npu_generator reserve_random(const std::optional<at::Generator> &generator,
                                           c10::DeviceIndex device);

// Runs the operator on the CPU and copies the results back. It is counted, and warns or throws as
// NPU_FALLBACK says. Every operator without a kernel ends here.
TORCH_NPU_API void cpu_fallback(const c10::OperatorHandle &op, torch::jit::Stack *stack);

// Only counts, and warns or throws: for a kernel that is about to compute on the CPU by itself.
TORCH_NPU_API void note_fallback(const std::string &name);

} // namespace at_npu::native
