// SPDX-License-Identifier: MIT
// The fused steps of torch.optim, and GradScaler's two operators. Nothing here waits for the
// device.
#include "ops/kernel.h"

namespace torch_npu::ops
{

static void check_and_unscale(TensorList grads, Tensor &found_inf, const Tensor &inverse_scale)
{
    static Kernel kernel("unscale", kFloats, [](Value grad, Value scale) -> Values {
        return {grad * scale, reduce(NPU_REDUCE_ANY, !isfinite(grad))};
    });
    static Kernel gather("found_inf", kFloats, [](Value before, Flag found) {
        return reduce(NPU_REDUCE_MAX, select(found, 1, before));
    });
    TORCH_CHECK(inverse_scale.numel() == 1 && inverse_scale.scalar_type() == at::kFloat,
                "inv_scale must be a 1-element float tensor.");
    TORCH_CHECK(found_inf.numel() == 1 && found_inf.scalar_type() == at::kFloat,
                "found_inf must be a 1-element float tensor.");
    if (grads.empty())
        return;
    for (const Tensor &grad : grads)
        engine_type(grad.scalar_type());
    Tensor found = empty({std::ssize(grads)}, at::kBool);
    Operand slot(found, {}, {}), scale(inverse_scale, {}, {}), flag(found_inf, {}, {});

    for (const Tensor &grad : grads) {
        kernel(grad.scalar_type(), {grad, slot}, {grad, scale}, {}, dim_range(0, grad.dim()));
        slot.data = static_cast<bool *>(slot.data) + 1;
    }
    gather(at::kFloat, {flag}, {found_inf.clone().view(IntArrayRef{}), found}, {}, 1);
}

static Tensor &update_scale(Tensor &scale, Tensor &successes, const Tensor &found_inf,
                            double growth, double backoff, int64_t interval)
{
    static Kernel kernel(
        "update_scale", kFloats,
        [](Value scale, Integer successes, Flag failed, Wide growth, Wide backoff,
           Integer interval) -> Values {
            Value due = successes + 1 == interval, grown = scale * growth;
            return {select(failed, scale * backoff, select(due && grown <= FLT_MAX, grown, scale)),
                    select(failed || due, 0, successes + 1)};
        });
    TORCH_CHECK(scale.numel() == 1 && successes.numel() == 1 && found_inf.numel() == 1,
                "current_scale, growth_tracker and found_inf must be 1-element tensors.");
    Operand factor(scale, {}, {}), count(successes, {}, {});

    kernel(at::kFloat, {factor, count}, {factor, count, {found_inf, {}, {}}},
           {growth, backoff, interval});
    return scale;
}

namespace
{

// Bits of a step's variant. With kScaled, GradScaler has left the unscaling, and the skipping of a
// step whose gradients overflowed, to us.
enum {
    kScaled = 1,
    kDecays = 2,
    kOption = 4,
    kSecondOption = 8
};

// What the steps of all optimizers share.
struct Step {
    Step(std::initializer_list<TensorList> lists, double decay, bool maximize,
         const OptionalTensor &grad_scale, const OptionalTensor &found_inf)
        : scale(single(grad_scale, 1)), skip(single(found_inf, 0)), direction(maximize ? -1 : 1),
          variant((given(grad_scale) || given(found_inf)) * kScaled | (decay != 0) * kDecays)
    {
        TensorList parameters = *lists.begin();
        for (TensorList list : lists) {
            TORCH_CHECK(list.size() == parameters.size(), "expected ", parameters.size(),
                        " tensors in each list, but got ", list.size());
            for (size_t i = 0; i < list.size(); i++) {
                TORCH_CHECK(list[i].sizes() == parameters[i].sizes(), "a parameter of size ",
                            parameters[i].sizes(), " has a gradient or state of size ",
                            list[i].sizes());
                static_cast<void>(Operand(list[i])); // refuses before anything has changed
            }
        }
    }

    static Operand single(const OptionalTensor &tensor, Number otherwise)
    {
        return !given(tensor)     ? Operand(otherwise)
               : tensor->is_cpu() ? Operand(Number(tensor->item()))
                                  : Operand(*tensor, {}, {});
    }
    static Operand rate(double value) { return Operand(Number(value)); }
    static Operand rate(const Tensor &value) { return single(value, 0); }

    Operand scale, skip;
    int direction, variant;
};

} // namespace

static Value unscaled(Value grad, Value scale)
{
    return variant() & kScaled ? grad / scale : grad;
}

// Each tensor's value before and after the step.
using Updates = std::vector<std::pair<Value, Value>>;

// A scaled step also stores the unscaled gradient, or changes nothing if it is skipped.
static Values results(Updates updates, Value grad, Value scale, Value skip)
{
    Values values;

    if (variant() & kScaled)
        updates.push_back({grad, grad / scale});
    for (auto [before, after] : updates)
        values.push_back(variant() & kScaled ? select(skip, before, after) : after);
    return values;
}

// A launch's outputs, less those that this variant does not have.
static void launch(Kernel::Variant kernel, std::initializer_list<std::pair<bool, Operand>> outputs,
                   Kernel::Operands inputs, Kernel::Numbers scalars, ScalarType type)
{
    c10::SmallVector<Operand, 5> present;
    for (const auto &[wanted, operand] : outputs)
        if (wanted)
            present.push_back(operand);
    kernel(type, present, inputs, scalars);
}

template <bool decoupled, typename Rate>
static void adam(TensorList params, TensorList grads, TensorList means, TensorList squares,
                 TensorList peaks, TensorList steps, Rate lr, double beta1, double beta2,
                 double decay, double eps, bool amsgrad, bool maximize,
                 const OptionalTensor &grad_scale, const OptionalTensor &found_inf)
{
    static Kernel corrections("adam_corrections", kFloats,
                              [](Wide step, Wide lr, Wide beta1, Wide beta2) -> Values {
                                  return {lr / (1 - pow(beta1, step)), rsqrt(1 - pow(beta2, step))};
                              });
    static Kernel kernel(
        "adam", kFloats,
        [](Value p, Value grad, Value m, Value v, Value peak, Value lr, Value rate, Value boost,
           Value scale, Flag skip, Value direction, Value decay, Value shift, Value beta2,
           Value rest2, Value eps) {
            Value g = unscaled(grad, scale) * direction, base = p;
            if (variant() & kDecays && decoupled)
                base = p * (1 - lr * decay);
            else if (variant() & kDecays)
                g = muladd(p, decay, g);
            // These follow the unfused steps, so that they overflow and cancel no sooner.
            Value mean = muladd(g - m, shift, variant() & kSecondOption ? g : m);
            Value variance = muladd(g * rest2, g, v * beta2);
            Value used = variant() & kOption ? max(peak, variance) : variance;
            Updates updates{
                {p, base - rate * mean / muladd(sqrt(used), boost, eps)}, {m, mean}, {v, variance}};
            if (variant() & kOption)
                updates.push_back({peak, used});
            return results(updates, grad, scale, skip);
        });
    Step step({params, grads, means, squares, amsgrad ? peaks : squares}, decay, maximize,
              grad_scale, found_inf);
    TORCH_CHECK(steps.size() == params.size(), "expected a step count for each parameter");
    Tensor rate = empty({}, at::kDouble), boost = empty({}, at::kDouble);
    bool from_grad = beta1 <= 0.5; // lerp() starts from its nearer end

    for (size_t i = 0; i < params.size(); i++) {
        const Tensor &peak = amsgrad ? peaks[i] : squares[i];
        corrections(at::kDouble, {rate, boost}, {Step::rate(steps[i]), Step::rate(lr)},
                    {beta1, beta2});
        launch(kernel.variant(step.variant | amsgrad * kOption | from_grad * kSecondOption),
               {{true, params[i]},
                {true, means[i]},
                {true, squares[i]},
                {amsgrad, peak},
                {step.variant & kScaled, grads[i]}},
               {params[i], grads[i], means[i], squares[i], peak, Step::rate(lr), rate, boost,
                step.scale, step.skip},
               {step.direction, decay, from_grad ? -beta1 : 1 - beta1, beta2, 1 - beta2, eps},
               params[i].scalar_type());
    }
}

// The first step's gradient is not damped. torch.optim calls only one step the first, even if that
// one is skipped, so a skipped first step marks its buffer with a zero that no other step stores.
static constexpr double kUnwritten = -0.0;

static Value is_unwritten(Value buffer)
{
    return buffer == 0 && copysign(1.0, buffer) < 0;
}

static Value written(Value velocity)
{
    return variant() & kScaled ? select(cast(velocity, element_type()) == 0, 0, velocity)
                               : velocity;
}

template <typename Rate>
static void sgd(TensorList params, TensorList grads, TensorList buffers, double decay,
                double momentum, Rate lr, double dampening, bool nesterov, bool maximize,
                bool first, const OptionalTensor &grad_scale, const OptionalTensor &found_inf)
{
    static Kernel kernel(
        "sgd", kFloats,
        [](Value p, Value grad, Value buffer, Value lr, Value scale, Flag skip, Value direction,
           Value decay, Value momentum, Value share, Flag first) {
            Value g = unscaled(grad, scale) * direction;
            if (variant() & kDecays)
                g = muladd(p, decay, g);
            Value fresh = variant() & kScaled ? first || is_unwritten(buffer) : Value(first);
            Value velocity = select(fresh, g, muladd(buffer, momentum, g * share));
            if (variant() & kOption)
                g = variant() & kSecondOption ? muladd(velocity, momentum, g) : velocity;
            Updates updates{{p, p - lr * g}};
            if (variant() & kOption)
                updates.push_back({select(first, kUnwritten, buffer), written(velocity)});
            return results(updates, grad, scale, skip);
        });
    bool moving = momentum != 0;
    Step step({params, grads, moving ? buffers : grads}, decay, maximize, grad_scale, found_inf);

    for (size_t i = 0; i < params.size(); i++) {
        const Tensor &buffer = moving ? buffers[i] : grads[i];
        launch(kernel.variant(step.variant | moving * kOption | nesterov * kSecondOption),
               {{true, params[i]}, {moving, buffer}, {step.variant & kScaled, grads[i]}},
               {params[i], grads[i], buffer, Step::rate(lr), step.scale, step.skip},
               {step.direction, decay, momentum, 1 - dampening, first}, params[i].scalar_type());
    }
}

template <typename Rate>
static void adagrad(TensorList params, TensorList grads, TensorList sums, TensorList steps, Rate lr,
                    double lr_decay, double decay, double eps, bool maximize,
                    const OptionalTensor &grad_scale, const OptionalTensor &found_inf)
{
    static Kernel kernel(
        "adagrad", kFloats,
        [](Value p, Value grad, Value total, Value step, Value lr, Value scale, Flag skip,
           Value direction, Value decay, Value lr_decay, Value eps) {
            Value g = unscaled(grad, scale) * direction;
            if (variant() & kDecays)
                g = muladd(p, decay, g);
            Value grown = muladd(g, g, total);
            Updates updates{{p, p - lr * g / ((1 + (step - 1) * lr_decay) * (sqrt(grown) + eps))},
                            {total, grown}};
            return results(updates, grad, scale, skip);
        });
    Step step({params, grads, sums}, decay, maximize, grad_scale, found_inf);
    TORCH_CHECK(steps.size() == params.size(), "expected a step count for each parameter");

    for (size_t i = 0; i < params.size(); i++)
        launch(kernel.variant(step.variant),
               {{true, params[i]}, {true, sums[i]}, {step.variant & kScaled, grads[i]}},
               {params[i], grads[i], sums[i], Step::rate(steps[i]), Step::rate(lr), step.scale,
                step.skip},
               {step.direction, decay, lr_decay, eps}, params[i].scalar_type());
}

NPU_OPERATORS(m)
{
    m.add("_amp_foreach_non_finite_check_and_unscale_", check_and_unscale);
    m.add("_amp_update_scale_", update_scale);
    m.add("_fused_adam_", adam<false, double>);
    m.add("_fused_adam_.tensor_lr", adam<false, const Tensor &>);
    m.add("_fused_adamw_", adam<true, double>);
    m.add("_fused_adamw_.tensor_lr", adam<true, const Tensor &>);
    m.add("_fused_sgd_", sgd<double>);
    m.add("_fused_sgd_.tensor_lr", sgd<const Tensor &>);
    m.add("_fused_adagrad_", adagrad<double>);
    m.add("_fused_adagrad_.tensor_lr", adagrad<const Tensor &>);
}

} // namespace torch_npu::ops
