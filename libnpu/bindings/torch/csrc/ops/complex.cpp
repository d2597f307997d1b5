// SPDX-License-Identifier: MIT
#include "ops/complex.h"

#include <ATen/ops/view_as_real.h>

namespace torch_npu::ops
{

Tensor part(const Tensor &tensor, int which)
{
    return at::view_as_real(tensor).select(-1, which);
}

Scalar part(const Scalar &number, int which)
{
    const c10::complex<double> value = number.toComplexDouble();
    return which ? value.imag() : value.real();
}

Operand part(const TensorIteratorBase &iter, int index, int which)
{
    const ScalarType type = iter.dtype(index);
    Operand result(Number(0.0));

    if (which >= part_count(type))
        return result;
    if (iter.device(index).is_cpu() && iter.is_cpu_scalar(index) && iter.tensor(index).dim() == 0) {
        const Scalar value = iter.tensor(index).item();
        return Operand(Number(value.isComplex() ? part(value, which) : value));
    }
    describe_as(iter, index, c10::toRealValueType(type), result);
    result.data = static_cast<char *>(result.data) + which * npu_dtype_size(result.dtype);
    return result;
}

Operand pairs(const Tensor &tensor)
{
    return at::view_as_real(tensor);
}

} // namespace torch_npu::ops
