// SPDX-License-Identifier: MIT
#include "ops/direct.h"

#include "aten/Kernel.h"
#include "core/HeldWork.h"

namespace torch_npu::ops
{

bool is_row_major(const c10::TensorImpl &tensor)
{
    const IntArrayRef sizes = tensor.sizes(), strides = tensor.strides();
    int64_t expected = 1;

    for (size_t dim = sizes.size(); dim--; expected *= sizes[dim])
        if (strides[dim] != expected)
            return false;
    return expected > 0;
}

static void describe_flat(const c10::TensorImpl &tensor, npu_dtype type, npu_tensor &out)
{
    out.data = const_cast<void *>(tensor.data());
    out.dtype = type;
    out.ndim = 1;
    out.flags = 0;
    out.shape[0] = tensor.numel();
    out.strides[0] = 1;
}

static bool describe_second(const c10::TensorImpl &second, const c10::TensorImpl &first,
                            npu_dtype type, npu_tensor &out)
{
    if (second.is_wrapped_number()) {
        const bool is_float = second.dtype() == at::kDouble;

        out.data = const_cast<void *>(second.data());
        out.dtype = is_float ? NPU_F64 : NPU_I64;
        out.ndim = 0;
        out.flags = NPU_TENSOR_IMMEDIATE;
        return second.is_cpu() && (is_float || second.dtype() == at::kLong);
    }
    if (second.dtype() != first.dtype() || second.device() != first.device() ||
        second.sizes() != first.sizes() || !is_row_major(second))
        return false;
    describe_flat(second, type, out);
    return true;
}

DirectFormula::DirectFormula(const char *name) : handle_(npu_formula_find(name))
{
    TORCH_INTERNAL_ASSERT(handle_, name);
}

Tensor DirectFormula::operator()(const Tensor &a, const Tensor *b, int factor) const
{
    const c10::TensorImpl &first = *a.unsafeGetTensorImpl();
    const ScalarType type = a.scalar_type();
    const npu_scalar scalar = npu_scalar_int(factor);
    npu_tensor inputs[2], output;

    if (!is_common_float(type) || !first.is_privateuseone() || !is_row_major(first) ||
        c10_npu::held_work)
        return {};
    const npu_dtype own = *at_npu::native::find_dtype(type);
    if (b && !describe_second(*b->unsafeGetTensorImpl(), first, own, inputs[1]))
        return {};

    const c10::Device device = first.device();
    Tensor result = at_npu::native::empty_npu(first.sizes(), type, device);
    npu_program_args args = NPU_PROGRAM_ARGS_INIT;

    describe_flat(first, own, inputs[0]);
    describe_flat(*result.unsafeGetTensorImpl(), own, output);
    args.inputs = inputs;
    args.input_count = b ? 2 : 1;
    args.outputs = &output;
    args.output_count = 1;
    args.scalars = &scalar;
    args.scalar_count = factor != 0;
    check(npu_formula_launch(c10_npu::peek_current_stream(device.index()), handle_, own, &args));
    return result;
}

} // namespace torch_npu::ops
