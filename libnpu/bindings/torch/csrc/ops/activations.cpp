// SPDX-License-Identifier: MIT
// Activation functions and softmax, with their gradients.
#include <ATen/native/Activation.h>

#include "ops/kernel.h"
#include "structured/_log_softmax.h"
#include "structured/_log_softmax_backward_data.h"
#include "structured/_softmax.h"
#include "structured/_softmax_backward_data.h"
#include "structured/gelu.h"
#include "structured/gelu_backward.h"

namespace torch_npu::ops
{

// log(1 + exp(x)), which does not overflow.
static Value softplus(Value x)
{
    return max(x, 0) + log1p(exp(-abs(x)));
}

NPU_FORMULA(silu, kFloats, [](Value x) { return apply(NPU_OP_SILU, x); });
NPU_FORMULA(silu_backward, kFloats,
            [](Value grad, Value x) { return apply(NPU_OP_SILU_BACKWARD, grad, x); });

NPU_FORMULA(threshold, kNumbers, [](Value x, Value above, Value threshold, Value below) {
    return select(x <= cast(threshold, element_type()), below, above);
});

NPU_FORMULA(hardtanh_backward, kFloats, [](Value grad, Value x, Value low, Value high) {
    return select(x <= low || x >= high, 0, grad);
});

NPU_FORMULA(hardsigmoid, kFloats, [](Value x) { return clamp(x + 3, 0, 6) / 6; });
NPU_FORMULA(hardsigmoid_backward, kFloats,
            [](Value grad, Value x) { return select(abs(x) < 3, grad / 6, 0); });

NPU_FORMULA(hardswish, kFloats, [](Value x) { return x * clamp(x + 3, 0, 6) / 6; });
NPU_FORMULA(hardswish_backward, kFloats, [](Value grad, Value x) {
    return select(x <= -3, 0, select(x < 3, grad * (x / 3 + 0.5), grad));
});

static Value inside(Value x, Value radius)
{
    return abs(x) <= cast(radius, element_type());
}
NPU_FORMULA(hardshrink, kFloats,
            [](Value x, Value radius) { return select(inside(x, radius), 0, x); });
NPU_FORMULA(softshrink, kFloats,
            [](Value x, Value radius) { return x - clamp(x, -radius, radius); });
NPU_FORMULA(shrink_backward, kFloats,
            [](Value grad, Value x, Value radius) { return select(inside(x, radius), 0, grad); });

NPU_FORMULA(leaky_relu, kFloats, [](Value x, Value slope) { return select(x > 0, x, x * slope); });
NPU_FORMULA(leaky_relu_backward, kFloats,
            [](Value x, Value grad, Value slope) { return select(x > 0, grad, grad * slope); });

NPU_FORMULA(prelu, kFloats, [](Value x, Value slope) { return select(x > 0, x, x * slope); });
NPU_FORMULA(prelu_backward, kFloats, [](Value x, Value slope, Value grad) -> Values {
    return {select(x > 0, grad, grad * slope), select(x > 0, 0, grad * x)};
});

NPU_FORMULA(elu, kFloats, [](Value x, Value alpha, Value scale, Value input_scale) {
    return scale * select(x > 0, x, alpha * expm1(min(x, 0) * input_scale));
});
NPU_FORMULA(elu_backward, kFloats,
            [](Value grad, Value x, Value alpha, Value scale, Value input_scale, Flag is_result) {
                Value curve = select(is_result, x + alpha * scale,
                                     alpha * scale * exp(min(x, 0) * input_scale));
                return grad * select(x <= 0, input_scale * curve, scale);
            });

NPU_FORMULA(softplus, kFloats, [](Value x, Value beta, Value linear_from) {
    return select(x * beta > linear_from, x, softplus(x * beta) / beta);
});
NPU_FORMULA(softplus_backward, kFloats, [](Value grad, Value x, Value beta, Value linear_from) {
    return select(x * beta > linear_from, grad, grad * sigmoid(x * beta));
});

NPU_FORMULA(mish, kFloats, [](Value x) { return x * tanh(softplus(x)); });
NPU_FORMULA(mish_backward, kFloats, [](Value grad, Value x) {
    Value t = tanh(softplus(x));
    return grad * (t + x * sigmoid(x) * (1 - t * t));
});

NPU_FORMULA(glu, kFloats, [](Value a, Value b) { return a * sigmoid(b); });
NPU_FORMULA(glu_jvp, kFloats, [](Value result, Value b, Value da, Value db) {
    return da * sigmoid(b) + result * db * (1 - sigmoid(b));
});

static Tensor glu_backward(const Tensor &grad, const Tensor &self, int64_t dim)
{
    static Kernel kernel("glu_backward", kFloats, [](Value grad, Value a, Value b) -> Values {
        Value gate = sigmoid(b);
        return {grad * gate, grad * a * gate * (1 - gate)};
    });
    TORCH_CHECK(self.dim() > 0, "glu does not support 0-dimensional tensors");
    TORCH_CHECK(self.size(dim) % 2 == 0, "Halving dimension must be even, but dimension ", dim,
                " is size ", self.size(dim));
    Tensor result = empty(self.sizes(), self.scalar_type());
    std::vector<Tensor> from = self.tensor_split(2, dim), to = result.tensor_split(2, dim);

    kernel(self.scalar_type(), {to[0], to[1]}, {grad, from[0], from[1]});
    return result;
}

static Tensors2 log_sigmoid_forward(const Tensor &self)
{
    static Kernel kernel("log_sigmoid", kFloats, [](Value x) { return -softplus(-x); });
    Tensor result = empty_like(self);

    kernel(self.scalar_type(), {result}, {self});
    return {result, empty({0}, self.scalar_type())};
}

static Tensor log_sigmoid_backward(const Tensor &grad, const Tensor &self, const Tensor &)
{
    static Kernel kernel("log_sigmoid_backward", kFloats,
                         [](Value grad, Value x) { return grad * sigmoid(-x); });
    Tensor result = empty_like(self);

    kernel(self.scalar_type(), {result}, {grad, self});
    return result;
}

static bool is_tanh(std::string_view approximate)
{
    return at::native::get_gelutype_enum(approximate) == at::native::GeluType::Tanh;
}

void structured::gelu::impl(const Tensor &, std::string_view approximate, const Tensor &)
{
    static Kernel kernel("gelu", kFloats, [](Value x) {
        return apply(variant() ? NPU_OP_GELU_TANH : NPU_OP_GELU, x);
    });
    kernel.variant(is_tanh(approximate))(*this);
}

void structured::gelu_backward::impl(const Tensor &, const Tensor &, std::string_view approximate,
                                     const Tensor &)
{
    static Kernel kernel("gelu_backward", kFloats, [](Value grad, Value x) {
        return apply(variant() ? NPU_OP_GELU_TANH_BACKWARD : NPU_OP_GELU_BACKWARD, grad, x);
    });
    kernel.variant(is_tanh(approximate))(*this);
}

// A 0-d tensor is one row of one element.
static Operand rows(const Tensor &tensor)
{
    TORCH_CHECK_NOT_IMPLEMENTED(tensor.is_floating_point(), "\"softmax_npu\" not implemented for '",
                                tensor.scalar_type(), "'");
    return Operand(tensor).at_least_1d();
}

void structured::_softmax::impl(const Tensor &self, int64_t dim, bool, const Tensor &out)
{
    check(npu_softmax(stream(), rows(out), rows(self), at::maybe_wrap_dim(dim, self.dim())));
}

void structured::_log_softmax::impl(const Tensor &self, int64_t dim, bool, const Tensor &out)
{
    check(npu_log_softmax(stream(), rows(out), rows(self), at::maybe_wrap_dim(dim, self.dim())));
}

void structured::_softmax_backward_data::impl(const Tensor &grad, const Tensor &output, int64_t dim,
                                              ScalarType, const Tensor &out)
{
    check(npu_softmax_backward(stream(), rows(out), rows(grad), rows(output),
                               at::maybe_wrap_dim(dim, grad.dim())));
}

void structured::_log_softmax_backward_data::impl(const Tensor &grad, const Tensor &output,
                                                  int64_t dim, ScalarType, const Tensor &out)
{
    check(npu_log_softmax_backward(stream(), rows(out), rows(grad), rows(output),
                                   at::maybe_wrap_dim(dim, grad.dim())));
}

NPU_OPERATORS(m)
{
    m.add("glu_backward", glu_backward);
    m.add_out("glu_backward.grad_input", "glu_backward");
    m.add("log_sigmoid_forward", log_sigmoid_forward);
    m.add_out("log_sigmoid_forward.output", "log_sigmoid_forward");
    m.add("log_sigmoid_backward", log_sigmoid_backward);
    m.add_out("log_sigmoid_backward.grad_input", "log_sigmoid_backward");
}

} // namespace torch_npu::ops
