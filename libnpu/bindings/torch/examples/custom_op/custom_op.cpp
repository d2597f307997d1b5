// SPDX-License-Identifier: MIT
// Two custom operators, which torch.ops.load_library() makes torch.ops.example.*.
#include <ATen/ops/empty_like.h>
#include <npu/copy.h>
#include <torch/library.h>
#include <torch_npu/csrc/core/npu/NPUGuard.h>
#include <torch_npu/csrc/framework/OpCommand.h>

using at_npu::native::OpCommand;

namespace
{

// relu(x @ weight^T + bias), from operators that OpCommand knows by name.
at::Tensor dense_relu(const at::Tensor &x, const at::Tensor &weight, const at::Tensor &bias)
{
    at::Tensor result = x.new_empty({x.size(0), weight.size(0)});

    OpCommand()
        .Name("MatMul")
        .Input(x)
        .Input(weight)
        .Input(bias)
        .Attr("transpose_x2", true)
        .Output(result)
        .Run();
    OpCommand().Name("Relu").Input(result).Output(result).Run();
    return result;
}

// Sets every byte, by calling libnpu on PyTorch's current stream.
at::Tensor filled_like(const at::Tensor &x, int64_t byte)
{
    at::Tensor result = at::empty_like(x);
    const auto fill = [&] {
        return npu_fill_async(c10_npu::getCurrentNPUStream(), result.data_ptr(), byte, 1,
                              result.nbytes());
    };

    OpCommand().Name("FillBytes").Output(result).SetCustomHandler(fill).Run();
    return result;
}

} // namespace

TORCH_LIBRARY(example, m)
{
    m.def("dense_relu(Tensor x, Tensor weight, Tensor bias) -> Tensor");
    m.def("filled_like(Tensor x, int byte) -> Tensor");
}

TORCH_LIBRARY_IMPL(example, PrivateUse1, m)
{
    m.impl("dense_relu", dense_relu);
    m.impl("filled_like", filled_like);
}
