// SPDX-License-Identifier: MIT
// Tensors as npu/ops/linalg.h takes them.
#pragma once

#include "ops/registry.h"

namespace torch_npu::ops
{

// The operands of one call. ATen has already written to the results when it reaches a stub, so
// nothing here throws Unsupported: a batch of too many dimensions is flattened.
class Batch
{
public:
    // Takes the batch and the type from these matrices. Raises the CPU's error for a half type.
    Batch(const char *name, const Tensor &matrices);

    // What is stored, whatever the conjugate and negative bits say. An output's batch is dense.
    Operand matrices(const Tensor &tensor) { return operand(tensor, 2); }
    Operand vectors(const Tensor &tensor) { return operand(tensor, 1); }
    Operand numbers(const Tensor &tensor) { return operand(tensor, 0); }

    uint32_t flags(bool upper = false) const
    {
        return (complex_ ? NPU_LINALG_COMPLEX : 0) | (upper ? NPU_LINALG_UPPER : 0);
    }

private:
    Operand operand(const Tensor &tensor, int own);

    at::DimVector sizes_;
    bool complex_;
    std::vector<Tensor> flattened_;
};

// Solves least squares problems of full rank, with the arguments of lstsq_stub.
void least_squares_by_qr(const Tensor &a, const Tensor &b, const Tensor &info);

} // namespace torch_npu::ops
