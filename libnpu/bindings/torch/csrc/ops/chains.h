// SPDX-License-Identifier: MIT
// Fuses eager elementwise operators, such as the _foreach ones of an optimizer's step.
#pragma once

#include <ATen/TensorIterator.h>
#include <npu/formula.h>
#include <torch_npu/csrc/core/npu/NPUException.h>

#include <functional>

namespace torch_npu::ops
{

// Runs body. Its simple arithmetic on dense tensors is held back, and the operators that share
// tensors are then launched as one program, which gives the same bits. All is queued on return,
// also by an exception. Meanwhile, no other thread may use or free those tensors, and body must not
// use a stream's handle that it got earlier.
TORCH_NPU_API void run_in_chains(const std::function<void()> &body);

// A dense tensor or, if that is null, a number that stands for each element.
struct ChainOperand {
    const at::TensorBase *tensor;
    npu_scalar element = {};
};

// Inside run_in_chains(), these take a formula's launch if they can. If not, the caller launches
// it. The first operand is the result, and the other tensors' elements lie in the same order.
bool hold_in_chain(const npu_formula *formula, at::ScalarType type,
                   c10::ArrayRef<ChainOperand> operands, c10::ArrayRef<npu_scalar> numbers);
bool hold_in_chain(const npu_formula *formula, at::ScalarType type,
                   const at::TensorIteratorBase &iter, c10::ArrayRef<npu_scalar> numbers);

} // namespace torch_npu::ops
