// SPDX-License-Identifier: MIT
// Activation functions and softmax, with their gradients.
#include <ATen/native/Activation.h>

#include "ops/formulas.h"
#include "structured/_log_softmax.h"
#include "structured/_log_softmax_backward_data.h"
#include "structured/_softmax.h"
#include "structured/_softmax_backward_data.h"
#include "structured/gelu.h"
#include "structured/gelu_backward.h"

namespace torch_npu::ops
{

NPU_FORMULA(elu_backward_stub, "elu_backward");
NPU_FORMULA(glu_stub, "glu");
NPU_FORMULA(glu_jvp_stub, "glu_jvp");
NPU_FORMULA(leaky_relu_backward_stub, "leaky_relu_backward");
NPU_FORMULA(prelu_stub, "leaky_relu");
NPU_FORMULA(prelu_backward_stub, "prelu_backward");
NPU_FORMULA(shrink_backward_stub, "shrink_backward");
NPU_FORMULA(threshold_stub, "threshold");

static Tensor glu_backward(const Tensor &grad, const Tensor &self, int64_t dim)
{
    static const Formula formula("glu_backward");
    TORCH_CHECK(self.dim() > 0, "glu does not support 0-dimensional tensors");
    TORCH_CHECK(self.size(dim) % 2 == 0, "Halving dimension must be even, but dimension ", dim,
                " is size ", self.size(dim));
    Tensor result = empty(self.sizes(), self.scalar_type());
    std::vector<Tensor> from = self.tensor_split(2, dim), to = result.tensor_split(2, dim);

    formula(self.scalar_type(), {to[0], to[1]}, {grad, from[0], from[1]});
    return result;
}

static Tensors2 log_sigmoid_forward(const Tensor &self)
{
    static const Formula formula("log_sigmoid");
    Tensor result = empty_like(self);

    formula(self.scalar_type(), {result}, {self});
    return {result, empty({0}, self.scalar_type())};
}

static Tensor log_sigmoid_backward(const Tensor &grad, const Tensor &self, const Tensor &)
{
    static const Formula formula("log_sigmoid_backward");
    Tensor result = empty_like(self);

    formula(self.scalar_type(), {result}, {grad, self});
    return result;
}

static bool is_tanh(std::string_view approximate)
{
    return at::native::get_gelutype_enum(approximate) == at::native::GeluType::Tanh;
}

void structured::gelu::impl(const Tensor &, std::string_view approximate, const Tensor &)
{
    static const Formula exact("gelu"), by_tanh("gelu_tanh");
    (is_tanh(approximate) ? by_tanh : exact)(*this);
}

void structured::gelu_backward::impl(const Tensor &, const Tensor &, std::string_view approximate,
                                     const Tensor &)
{
    static const Formula exact("gelu_backward"), by_tanh("gelu_tanh_backward");
    (is_tanh(approximate) ? by_tanh : exact)(*this);
}

// A 0-d tensor is one row of one element.
static Operand rows(const Tensor &tensor)
{
    check_takes(tensor.is_floating_point(), "softmax", tensor.scalar_type());
    return Operand(tensor).at_least_1d();
}

void structured::_softmax::impl(const Tensor &self, int64_t dim, bool, const Tensor &out)
{
    enqueue(npu_softmax, rows(out), rows(self), at::maybe_wrap_dim(dim, self.dim()));
}

void structured::_log_softmax::impl(const Tensor &self, int64_t dim, bool, const Tensor &out)
{
    enqueue(npu_log_softmax, rows(out), rows(self), at::maybe_wrap_dim(dim, self.dim()));
}

void structured::_softmax_backward_data::impl(const Tensor &grad, const Tensor &output, int64_t dim,
                                              ScalarType, const Tensor &out)
{
    enqueue(npu_softmax_backward, rows(out), rows(grad), rows(output),
            at::maybe_wrap_dim(dim, grad.dim()));
}

void structured::_log_softmax_backward_data::impl(const Tensor &grad, const Tensor &output,
                                                  int64_t dim, ScalarType, const Tensor &out)
{
    enqueue(npu_log_softmax_backward, rows(out), rows(grad), rows(output),
            at::maybe_wrap_dim(dim, grad.dim()));
}

NPU_OPERATORS(m)
{
    m.add("glu_backward", glu_backward, "grad_input");
    m.add("log_sigmoid_forward", log_sigmoid_forward, "output");
    m.add("log_sigmoid_backward", log_sigmoid_backward, "grad_input");
}

} // namespace torch_npu::ops
