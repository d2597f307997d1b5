// SPDX-License-Identifier: MIT
// Runs an operator by its name, on the current stream of its output's device:
//
//   OpCommand().Name("Add").Input(a).Input(b).Output(sum).Run();
//
// OpCommand::Names() lists the operators; the manual's pytorch-cpp.md has their operands.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>
#include <torch_npu/csrc/core/npu/NPUException.h>

#include <functional>
#include <map>

namespace at_npu::native
{

class TORCH_NPU_API OpCommand
{
public:
    OpCommand &Name(const std::string &name);

    // An undefined tensor stands for an optional input that is left out.
    OpCommand &Input(const at::Tensor &tensor = {});
    OpCommand &Input(const c10::Scalar &value, at::ScalarType type);
    OpCommand &Input(c10::IntArrayRef values, at::ScalarType type = at::kLong);

    // It must have the result's shape. The result is converted to its type.
    OpCommand &Output(const at::Tensor &tensor);

    // A bool, an integer, a floating-point number, a string or a list of integers.
    template <typename T>
    OpCommand &Attr(const std::string &name, T value)
    {
        attributes_[name] = c10::IValue(std::move(value));
        return *this;
    }

    // Run() then calls handler, which queues work of its own with libnpu and returns its status.
    // Traces and fault messages show that work under the command's name, which may be any.
    OpCommand &SetCustomHandler(std::function<aclError()> handler);

    // Queues the operator, without waiting for it.
    void Run();

    // Waits for the stream that Run() uses.
    OpCommand &Sync();

    static std::vector<std::string> Names();

private:
    c10::Device device() const;

    std::string name_;
    std::vector<c10::IValue> inputs_;
    std::vector<at::Tensor> outputs_;
    std::map<std::string, c10::IValue> attributes_;
    std::function<aclError()> handler_;
};

} // namespace at_npu::native
