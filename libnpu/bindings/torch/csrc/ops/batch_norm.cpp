// SPDX-License-Identifier: MIT
// Batch normalisation: whole, and in the steps between which SyncBatchNorm communicates.
#include "ops/kernel.h"

namespace torch_npu::ops
{

static Tensor per_channel(const Tensor &input, const OptionalTensor &parameter = {})
{
    return empty({input.size(1)},
                 given(parameter) ? parameter->scalar_type() : math_type(input.scalar_type()));
}

static Tensor empty_as(const Tensor &input)
{
    return empty(input.sizes(), input.scalar_type(), input.suggest_memory_format());
}

static Tensors3 batch_norm(const Tensor &input, const OptionalTensor &weight,
                           const OptionalTensor &bias, const OptionalTensor &running_mean,
                           const OptionalTensor &running_var, bool training, double momentum,
                           double eps)
{
    check_takes(input.is_floating_point(), "batch_norm", input.scalar_type());
    TORCH_CHECK_VALUE(given(running_mean) == given(running_var),
                      "running_mean and running_var must either both be None or neither be None");
    TORCH_CHECK(training || given(running_mean), "running_mean must be defined in evaluation mode");
    TORCH_CHECK(
        !training || input.numel(),
        "input tensor must have at least one element, but got input_sizes = ", input.sizes());
    Tensor out = empty_as(input);
    Tensor mean = empty({training ? input.size(1) : 0}, math_type(input.scalar_type())),
           rstd = empty_like(mean);

    enqueue(npu_batch_norm, out, training ? mean : Tensor(), training ? rstd : Tensor(), input,
            weight, bias, running_mean, running_var, training, momentum, eps);
    return {out, mean, rstd};
}

static Tensors3 legit(const Tensor &input, const OptionalTensor &weight, const OptionalTensor &bias,
                      Tensor &running_mean, Tensor &running_var, bool training, double momentum,
                      double eps)
{
    return batch_norm(input, weight, bias, running_mean, running_var, training, momentum, eps);
}

static Tensors3 without_statistics(const Tensor &input, const OptionalTensor &weight,
                                   const OptionalTensor &bias, bool training, double momentum,
                                   double eps)
{
    return batch_norm(input, weight, bias, {}, {}, training, momentum, eps);
}

static Tensors4 with_update(const Tensor &input, const OptionalTensor &weight,
                            const OptionalTensor &bias, Tensor &running_mean, Tensor &running_var,
                            double momentum, double eps)
{
    auto [out, mean, rstd] =
        batch_norm(input, weight, bias, running_mean, running_var, true, momentum, eps);
    return {out, mean, rstd, empty({0}, at::kByte)};
}

static Tensors3 backward(const Tensor &grad, const Tensor &input, const OptionalTensor &weight,
                         const OptionalTensor &running_mean, const OptionalTensor &running_var,
                         const OptionalTensor &saved_mean, const OptionalTensor &saved_rstd,
                         bool training, double eps, std::array<bool, 3> wanted)
{
    static Kernel invert("batch_norm_rstd", kFloats,
                         [](Value variance, Value eps) { return rsqrt(variance + eps); });
    OptionalTensor mean = training ? saved_mean : running_mean,
                   rstd = training ? saved_rstd : running_var;
    TORCH_CHECK(given(mean) && given(rstd), "batch_norm_backward needs the ",
                training ? "saved" : "running", " statistics");
    Tensor dx = wanted[0] ? empty_as(input) : Tensor();
    Tensor dw = wanted[1] ? per_channel(input, weight) : Tensor(),
           db = wanted[2] ? per_channel(input, weight) : Tensor();

    if (!training) {
        rstd = per_channel(input);
        invert(input.scalar_type(), {rstd}, {running_var}, {eps});
    }
    enqueue(npu_batch_norm_backward, dx, dw, db, grad, input, mean, rstd, weight, training);
    return {dx, dw, db};
}

static Tensors3 backward_with_reserve(const Tensor &grad, const Tensor &input, const Tensor &weight,
                                      const OptionalTensor &running_mean,
                                      const OptionalTensor &running_var, const OptionalTensor &mean,
                                      const OptionalTensor &rstd, bool training, double eps,
                                      std::array<bool, 3> wanted, const Tensor &)
{
    return backward(grad, input, weight, running_mean, running_var, mean, rstd, training, eps,
                    wanted);
}

static Operand channels(const Operand &vector, const Tensor &input)
{
    return vector.along(1, input.dim());
}

static uint32_t other_dims(const Tensor &input)
{
    return dim_range(0, input.dim()) & ~2U;
}

// The mean and the biased variance of each channel.
static Tensors2 moments(const Tensor &input)
{
    Tensor mean = per_channel(input), variance = per_channel(input);
    enqueue(npu_variance, variance, mean, input, other_dims(input), 0);
    return {mean, variance};
}

static void track(const OptionalTensor &running_mean, const OptionalTensor &running_var,
                  const Tensor &mean, const Tensor &variance, const Operand &count, double momentum)
{
    static Kernel kernel(
        "batch_norm_track", kFloats, [](Value running, Value now, Value count, Value momentum) {
            return running + momentum * ((variant() ? now * count / (count - 1) : now) - running);
        });
    if (given(running_mean))
        kernel.variant(false)(mean.scalar_type(), {running_mean}, {running_mean, mean, count},
                              {momentum});
    if (given(running_var))
        kernel.variant(true)(mean.scalar_type(), {running_var}, {running_var, variance, count},
                             {momentum});
}

static Tensors2 stats(const Tensor &input, double eps)
{
    auto [mean, variance] = moments(input);
    return {mean, variance.add_(eps).rsqrt_()};
}

static Tensors2 update_stats(const Tensor &input, const OptionalTensor &running_mean,
                             const OptionalTensor &running_var, double momentum)
{
    TORCH_CHECK(
        input.numel(),
        "input tensor must have at least one element, but got input_sizes = ", input.sizes());
    auto [mean, variance] = moments(input);
    track(running_mean, running_var, mean, variance, Operand(Number(input.numel() / input.size(1))),
          momentum);
    return {mean, variance};
}

// means and rstds are [ranks, C].
static Tensors2 gather_with_counts(const Tensor &, const Tensor &means, const Tensor &rstds,
                                   const OptionalTensor &running_mean,
                                   const OptionalTensor &running_var, double momentum, double eps,
                                   const Tensor &counts)
{
    static Kernel kernel("batch_norm_gather", kFloats,
                         [](Value means, Value rstds, Value counts, Value eps) -> Values {
                             Value total = sum(counts), mean = sum(counts * means) / total;
                             Value spread = select(
                                 counts > 0, 1 / square(rstds) - eps + square(means - mean), 0);
                             return {mean, sum(counts * spread) / total, total};
                         });
    Tensor mean = per_channel(means), variance = per_channel(means), total = per_channel(means);

    kernel(means.scalar_type(), {mean, variance, total},
           {means, rstds, Operand(counts).along(0, 2)}, {eps}, 1);
    track(running_mean, running_var, mean, variance, total, momentum);
    return {mean, variance.add_(eps).rsqrt_()};
}

static Tensors2 gather(const Tensor &input, const Tensor &means, const Tensor &rstds,
                       const OptionalTensor &running_mean, const OptionalTensor &running_var,
                       double momentum, double eps, int64_t count)
{
    return gather_with_counts(input, means, rstds, running_mean, running_var, momentum, eps,
                              full({means.size(0)}, count, at::kLong));
}

static Tensor elements(const Tensor &input, const OptionalTensor &weight,
                       const OptionalTensor &bias, const Tensor &mean, const Tensor &rstd, double)
{
    static Kernel kernel("batch_norm_elemt", kFloats,
                         [](Value x, Value weight, Value bias, Value mean, Value rstd) {
                             return muladd((x - mean) * rstd, weight, bias);
                         });
    Tensor out = empty_as(input);

    kernel(input.scalar_type(), {out},
           {input, channels({weight, 1}, input), channels({bias, 0}, input), channels(mean, input),
            channels(rstd, input)});
    return out;
}

static Tensors4 backward_reduce(const Tensor &grad, const Tensor &input, const Tensor &mean,
                                const Tensor &rstd, const OptionalTensor &weight, bool for_input,
                                bool for_weight, bool for_bias)
{
    static Kernel kernel("batch_norm_backward_reduce", kFloats,
                         [](Value grad, Value x, Value mean) -> Values {
                             return {sum(grad), sum(grad * (x - mean))};
                         });
    Tensor total = per_channel(input), moment = per_channel(input);
    ScalarType type = given(weight) ? weight->scalar_type() : total.scalar_type();

    kernel(input.scalar_type(), {channels(total, input), channels(moment, input)},
           {grad, input, channels(mean, input)}, {}, other_dims(input));
    return {for_input ? total : Tensor(), for_input ? moment : Tensor(),
            for_weight ? moment.mul(rstd).to(type) : Tensor(),
            for_bias ? total.to(type, false, true) : Tensor()};
}

static Tensor backward_elements(const Tensor &grad, const Tensor &input, const Tensor &mean,
                                const Tensor &rstd, const OptionalTensor &weight,
                                const Tensor &total, const Tensor &moment, const Tensor &counts)
{
    static Kernel kernel("batch_norm_backward_elemt", kFloats,
                         [](Value grad, Value x, Value mean, Value rstd, Value weight, Value total,
                            Value moment, Value count) {
                             return (grad - (total + (x - mean) * square(rstd) * moment) / count) *
                                    rstd * weight;
                         });
    Tensor out = empty_as(input);

    kernel(input.scalar_type(), {out},
           {grad, input, channels(mean, input), channels(rstd, input), channels({weight, 1}, input),
            channels(total, input), channels(moment, input), counts.sum()});
    return out;
}

NPU_OPERATORS(m)
{
    m.add("native_batch_norm", batch_norm, "out");
    m.add("_native_batch_norm_legit", legit, "out");
    m.add("_native_batch_norm_legit.no_stats", without_statistics, "no_stats_out");
    m.add("_batch_norm_with_update", with_update, "out");
    m.add("native_batch_norm_backward", backward);
    m.add("batch_norm_backward", backward_with_reserve);
    m.add("batch_norm_stats", stats);
    m.add("batch_norm_update_stats", update_stats);
    m.add("batch_norm_gather_stats", gather);
    m.add("batch_norm_gather_stats_with_counts", gather_with_counts);
    m.add("batch_norm_elemt", elements, "out");
    m.add("batch_norm_backward_reduce", backward_reduce);
    m.add("batch_norm_backward_elemt", backward_elements);
}

} // namespace torch_npu::ops
