// SPDX-License-Identifier: MIT
// The commonest elementwise calls, without the cost of a TensorIterator.
#pragma once

#include "ops/support.h"

namespace torch_npu::ops
{

// A formula of one or two tensors whose result has their shape and floating-point type.
class DirectFormula
{
public:
    explicit DirectFormula(const char *name);

    // Launches it if the tensors are contiguous and alike, or the second is a Python number. If
    // not, the result is undefined, and the caller takes the general way. A factor of 1 or -1
    // becomes the formula's last parameter.
    Tensor operator()(const Tensor &a, const Tensor *b = nullptr, int factor = 0) const;

private:
    const npu_formula *const handle_;
};

inline bool is_common_float(ScalarType type)
{
    return type == at::kFloat || type == at::kBFloat16 || type == at::kHalf || type == at::kDouble;
}

// Whether it is contiguous and has elements. A dimension of size 1 must have its usual stride too,
// or ATen may pass the other one on.
bool is_row_major(const c10::TensorImpl &tensor);

// Whether this is the default of an operator's alpha, which is fit for every type.
inline bool is_default_alpha(const Scalar &alpha)
{
    return alpha.type() == at::kLong && alpha.toLong() == 1;
}

} // namespace torch_npu::ops
