// SPDX-License-Identifier: MIT
// Loss functions, with their gradients.
#include <ATen/core/Reduction.h>
#include <ATen/native/BinaryOps.h>
#include <ATen/native/LossMulti.h>
#include <ATen/native/PointwiseOps.h>

#include "ops/formulas.h"
#include "ops/kernel.h"
#include "structured/nll_loss_backward.h"
#include "structured/nll_loss_forward.h"

namespace torch_npu::ops
{

NPU_FORMULA(mse_stub, "mse");
NPU_FORMULA(mse_backward_stub, "mse_backward");
NPU_FORMULA(smooth_l1_stub, "smooth_l1");
NPU_FORMULA(smooth_l1_backward_stub, "smooth_l1_backward");
NPU_FORMULA(huber_stub, "huber");
NPU_FORMULA(huber_backward_stub, "huber_backward");

static npu_loss_reduction mode(int64_t reduction)
{
    return reduction == at::Reduction::None   ? NPU_LOSS_NONE
           : reduction == at::Reduction::Mean ? NPU_LOSS_MEAN
                                              : NPU_LOSS_SUM;
}

static Tensor reduced(const Tensor &losses, int64_t reduction)
{
    return reduction == at::Reduction::None   ? losses
           : reduction == at::Reduction::Mean ? losses.mean()
                                              : losses.sum();
}

static Tensor binary_cross_entropy(const Tensor &self, const Tensor &target,
                                   const OptionalTensor &weight, int64_t reduction)
{
    static Kernel in_range("binary_cross_entropy", kFloats, [](Value x, Value target) {
        return checked(reduce(NPU_REDUCE_ALL, min(x, target) >= 0 && max(x, target) <= 1) - 1, 1);
    });
    TORCH_CHECK(self.scalar_type() == target.scalar_type(), "Found dtype ", target.scalar_type(),
                " but expected ", self.scalar_type());
    Tensor goal = target.reshape(self.sizes());
    Tensor out =
        empty(reduction == at::Reduction::None ? self.sizes() : IntArrayRef{}, self.scalar_type());

    in_range(self.scalar_type(), {empty({}, at::kLong)}, {self, goal}, {},
             dim_range(0, self.dim()));
    enqueue(npu_loss, NPU_LOSS_BCE, out, self, goal, weight, mode(reduction), 0);
    return out;
}

static Tensor binary_cross_entropy_backward(const Tensor &grad, const Tensor &self,
                                            const Tensor &target, const OptionalTensor &weight,
                                            int64_t reduction)
{
    Tensor out = empty_like(self);
    enqueue(npu_loss_backward, NPU_LOSS_BCE, out, grad, self, target.reshape(self.sizes()), weight,
            mode(reduction), 0);
    return out;
}

// Without a batch, the one target may come as a vector.
static Tensor classes(const Tensor &self, const Tensor &target)
{
    TORCH_CHECK(target.scalar_type() == at::kLong || target.scalar_type() == at::kByte,
                "expected target dtype to be Long or Byte, but got ", target.scalar_type());
    return self.dim() == 1 ? target.view(IntArrayRef{}) : target;
}

static void nll_loss(const Tensor &out, const Tensor &total, const Tensor &self,
                     const Tensor &target, const Operand &weight, int64_t reduction,
                     int64_t ignored)
{
    if (reduction == at::Reduction::None && self.dim() == 1)
        reduction = at::Reduction::Sum;
    if (reduction == at::Reduction::None)
        fill(total, 0);
    enqueue(npu_nll_loss, out, total, self, classes(self, target), weight, mode(reduction),
            ignored);
}

static void nll_loss_gradient(const Tensor &out, const Tensor &grad, const Tensor &target,
                              const Operand &weight, int64_t reduction, int64_t ignored,
                              const Tensor &total)
{
    bool single = reduction != at::Reduction::None || out.dim() == 1;
    enqueue(npu_nll_loss_backward, out, single ? Operand(grad, {}, {}) : Operand(grad),
            Operand(total, {}, {}), classes(out, target), weight, mode(reduction), ignored);
}

void structured::nll_loss_forward::impl(const Tensor &self, const Tensor &target,
                                        at::OptionalTensorRef weight, int64_t reduction,
                                        int64_t ignored, const Tensor &out, const Tensor &total)
{
    nll_loss(out, total, self, target, weight, reduction, ignored);
}

void structured::nll_loss_backward::impl(const Tensor &grad, const Tensor &, const Tensor &target,
                                         at::OptionalTensorRef weight, int64_t reduction,
                                         int64_t ignored, const Tensor &total, const Tensor &out)
{
    nll_loss_gradient(out, grad, target, weight, reduction, ignored, total);
}

static Tensors2 nll_loss2d(const Tensor &self, const Tensor &target, const OptionalTensor &weight,
                           int64_t reduction, int64_t ignored)
{
    TORCH_CHECK(self.dim() == 4 && target.dim() == 3 && self.size(0) == target.size(0) &&
                    self.sizes().slice(2) == target.sizes().slice(1),
                "size mismatch (got input: ", self.sizes(), " , target: ", target.sizes());
    TORCH_CHECK(!given(weight) || weight->numel() == self.size(1),
                "weight tensor should be defined either for all or no classes");
    Tensor out = empty(reduction == at::Reduction::None ? target.sizes() : IntArrayRef{},
                       self.scalar_type());
    Tensor total = empty({}, self.scalar_type());

    nll_loss(out, total, self, target, weight, reduction, ignored);
    return {out, total};
}

static Tensor nll_loss2d_backward(const Tensor &grad, const Tensor &self, const Tensor &target,
                                  const OptionalTensor &weight, int64_t reduction, int64_t ignored,
                                  const Tensor &total)
{
    Tensor out = empty_like(self);
    nll_loss_gradient(out, grad, target, weight, reduction, ignored, total);
    return out;
}

// The margin losses see their input as [frames, classes].
static Tensor as_frames(const Tensor &self)
{
    return self.dim() == 2 ? self : self.reshape({1, self.numel()});
}

// The gradient of each frame's loss, as a column.
static Tensor frame_gradient(const Tensor &grad, int64_t frames, int64_t reduction)
{
    return (reduction == at::Reduction::Mean ? grad.div(frames) : grad).reshape({-1, 1});
}

// Without grad, each frame's loss; with it, the gradient.
static Tensor multi_margin(const OptionalTensor &grad, const Tensor &self, const Tensor &target,
                           const Scalar &power, const Scalar &margin, const OptionalTensor &weight,
                           int64_t reduction)
{
    static Kernel kernel("multi_margin_loss", kFloats,
                         [](Value x, Value right, Integer target, Value weight, Value grad,
                            Value margin, Flag squared) {
                             Value is_target = row_index() == target,
                                   scale = weight / real(row_length());
                             Value gap = margin - right + x;
                             Value z = select(!is_target && gap > 0, gap, 0);
                             Value slope = select(squared, 2 * z, z > 0) * scale * grad;
                             return variant() ? select(is_target, -sum(slope), slope)
                                              : sum(select(squared, z * z, z) * scale);
                         });
    int64_t frames, width;
    TORCH_CHECK(power.equal(1) || power.equal(2), "only p == 1 and p == 2 supported");
    at::native::multi_margin_loss_shape_check(frames, width, self.dim(), self, target, weight);
    Tensor x = as_frames(self), column = target.reshape({frames, 1});
    Tensor out = empty({frames, grad ? width : 1}, self.scalar_type());

    kernel.variant(grad.has_value())(
        self.scalar_type(), {out},
        {x,
         x.gather(1, column),
         column,
         {given(weight) ? weight->take(column) : Tensor(), 1},
         {grad ? frame_gradient(*grad, frames, reduction) : Tensor(), 1}},
        {margin, power.equal(2)}, 2);
    return out;
}

static Tensor multi_margin_loss(const Tensor &self, const Tensor &target, const Scalar &power,
                                const Scalar &margin, const OptionalTensor &weight,
                                int64_t reduction)
{
    return reduced(
        multi_margin({}, self, target, power, margin, weight, reduction).view(target.sizes()),
        reduction);
}

static Tensor multi_margin_loss_backward(const Tensor &grad, const Tensor &self,
                                         const Tensor &target, const Scalar &power,
                                         const Scalar &margin, const OptionalTensor &weight,
                                         int64_t reduction)
{
    return multi_margin(grad, self, target, power, margin, weight, reduction).view(self.sizes());
}

// How often each class is among a frame's targets, which end at the first -1.
static Tensor label_counts(const Tensor &self, const Tensor &target)
{
    int64_t frames, width;
    at::native::multilabel_margin_loss_shape_check(frames, width, self.dim(), self, target);
    Tensor labels = as_frames(target), listed = labels.ne(-1).cumprod(1);
    return full({frames, width}, 0, at::kLong).scatter_add_(1, labels.mul(listed), listed);
}

// The weight of the pair of a target and a class that is none, if it is within the margin.
static Value pair_weight(Value gap, Value target_count, Value other_count)
{
    return select(gap > 0 && other_count == 0, target_count, 0) / real(row_length());
}

static Tensors2 multilabel_margin_loss(const Tensor &self, const Tensor &target, int64_t reduction)
{
    static Kernel kernel("multilabel_margin_loss", kFloats,
                         [](Value a, Value a_count, Value b, Value b_count) {
                             Value weight = pair_weight(1 - a + b, a_count, b_count);
                             return sum(select(weight == 0, 0, 1 - a + b) * weight);
                         });
    Tensor counts = label_counts(self, target), x = as_frames(self);
    Tensor out = empty({x.size(0), x.size(1), 1}, math_type(self.scalar_type()));

    kernel(self.scalar_type(), {out},
           {x.unsqueeze(2), counts.unsqueeze(2), x.unsqueeze(1), counts.unsqueeze(1)}, {}, 4);
    Tensor losses = self.dim() == 2 ? out.sum({1, 2}) : out.sum();
    return {reduced(losses, reduction).to(self.scalar_type()),
            counts.gt(0).to(self.scalar_type()).view(target.sizes())};
}

static Tensor multilabel_margin_loss_backward(const Tensor &grad, const Tensor &self,
                                              const Tensor &target, int64_t reduction,
                                              const Tensor &)
{
    static Kernel kernel("multilabel_margin_loss_backward", kFloats,
                         [](Value a, Value a_count, Value b, Value b_count, Value grad) {
                             return sum(grad * (pair_weight(1 - b + a, b_count, a_count) -
                                                pair_weight(1 - a + b, a_count, b_count)));
                         });
    Tensor counts = label_counts(self, target), x = as_frames(self);
    Tensor out = empty({x.size(0), x.size(1), 1}, self.scalar_type());

    kernel(self.scalar_type(), {out},
           {x.unsqueeze(2), counts.unsqueeze(2), x.unsqueeze(1), counts.unsqueeze(1),
            frame_gradient(grad, x.size(0), reduction).unsqueeze(2)},
           {}, 4);
    return out.view(self.sizes());
}

NPU_OPERATORS(m)
{
    m.add("binary_cross_entropy", binary_cross_entropy, "out");
    m.add("binary_cross_entropy_backward", binary_cross_entropy_backward, "grad_input");
    m.add("nll_loss2d_forward", nll_loss2d, "output");
    m.add("nll_loss2d_backward", nll_loss2d_backward, "grad_input");
    m.add("multi_margin_loss", multi_margin_loss, "out");
    m.add("multi_margin_loss_backward", multi_margin_loss_backward, "grad_input");
    m.add("multilabel_margin_loss_forward", multilabel_margin_loss, "output");
    m.add("multilabel_margin_loss_backward", multilabel_margin_loss_backward, "grad_input");
}

} // namespace torch_npu::ops
