// SPDX-License-Identifier: MIT
// Complex tensors as the real ones that libnpu takes. None of them may have its conjugate bit set;
// PyTorch resolves that before all operators but the matrix products.
#pragma once

#include "ops/support.h"

namespace torch_npu::ops
{

inline int part_count(ScalarType type)
{
    return c10::isComplexType(type) ? 2 : 1;
}

// The real parts for 0, and the imaginary ones for 1. The tensor must be complex, and this is a
// view.
Tensor part(const Tensor &tensor, int which);
Scalar part(const Scalar &number, int which);

// The same for an iterator's operand, which may be real. Its imaginary part is then the number 0.
Operand part(const TensorIteratorBase &iter, int index, int which);

// The form that npu/ops/complex.h and npu/ops/fft.h take, with a last dimension for the parts.
Operand pairs(const Tensor &tensor);

// For work that only moves or adds numbers. It gets real tensors as they are. Of complex ones it
// gets the real parts, and then the imaginary ones.
template <typename Work, typename... Others>
void for_each_part(Work work, const Tensor &first, const Others &...others)
{
    if (!first.is_complex())
        return work(first, others...);
    for (int which : {0, 1})
        work(part(first, which), part(others, which)...);
}

} // namespace torch_npu::ops
