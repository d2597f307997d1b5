// SPDX-License-Identifier: MIT
// What compiled graphs run in place of several operators.
#pragma once

#include <ATen/core/Tensor.h>
#include <npu/ops/matmul.h>
#include <npu/program.h>
#include <torch_npu/csrc/core/npu/NPUException.h>

#include <variant>

namespace torch_npu::compile
{

// A vector program, and how its tensors lie in the space that it runs over. Sizes and strides come
// with each launch.
class TORCH_NPU_API Program
{
public:
    // For each dimension of a tensor, the axis of the space that it runs along; -1 if it has
    // size 1.
    using Axes = std::vector<int>;
    using Number = std::variant<int64_t, double>;

    // It is built through handle(), which must be finished before a launch.
    Program(const std::string &name, c10::DeviceIndex device, uint32_t row_axes);

    npu_program *handle() const { return program_.get(); }

    // The next input. A 0-d tensor may be on the CPU.
    npu_value load(Axes axes, at::ScalarType held);

    // The next output. order lists its dimensions as they lie in memory, the slowest first.
    void store(npu_value value, Axes axes, at::ScalarType type, std::vector<int64_t> order);

    // Gives the outputs. Each is new, unless targets has a tensor in its position.
    std::vector<at::Tensor> launch(at::IntArrayRef space, const std::vector<at::Tensor> &inputs,
                                   const std::vector<Number> &scalars,
                                   const std::vector<std::optional<at::Tensor>> &targets) const;

private:
    struct Output {
        Axes axes;
        at::ScalarType type;
        std::vector<int64_t> order;
    };

    npu_tensor describe(const at::Tensor &tensor, const Axes &axes, at::IntArrayRef space) const;

    const char *name_;
    c10::Device device_;
    uint32_t row_axes_;
    std::unique_ptr<npu_program, decltype(&npu_program_destroy)> program_;
    std::vector<Axes> inputs_;
    std::vector<Output> outputs_;
};

// activation(alpha * a x b + beta * addend), for two matrices or two batches of them.
TORCH_NPU_API at::Tensor product(const at::Tensor &a, const at::Tensor &b,
                                 const std::optional<at::Tensor> &addend, double alpha, double beta,
                                 npu_activation activation);

// The tensor, or a copy of it, that is dense with its dimensions in this order.
TORCH_NPU_API at::Tensor laid_out(const at::Tensor &tensor, at::IntArrayRef order);

} // namespace torch_npu::compile
