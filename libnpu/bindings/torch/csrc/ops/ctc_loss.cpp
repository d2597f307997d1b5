// SPDX-License-Identifier: MIT
// Connectionist temporal classification, with one launch for each time step. A target of L labels
// has 2L + 1 states: its labels, with blanks around them. All probabilities are logarithms.
#include <ATen/ops/tensor.h>

#include "ops/kernel.h"

namespace torch_npu::ops
{

static Value log_sum(Value a, Value b, Value c)
{
    Value top = max(a, max(b, c)), shift = select(top == -kInfinity, 0, top);
    return top + log(max(exp(a - shift) + exp(b - shift) + exp(c - shift), 1));
}

namespace
{

struct Lattice {
    Lattice(const Tensor &log_probs, const Tensor &targets, IntArrayRef input_lengths,
            IntArrayRef target_lengths, int64_t blank);

    // Rows of states have two impossible ones before and after, so that shifted views need no test.
    Tensor rows(int64_t count) const { return full({count, batch, states + 4}, -kInfinity, type); }
    Tensor shifted(const Tensor &padded, int64_t by) const
    {
        return padded.narrow(-1, 2 + by, states);
    }

    int64_t steps, batch, states;
    ScalarType type;
    Tensor lengths, last_states; // [N, 1]
    Tensor labels;               // [N, states], padded in the same way with blanks
    Tensor emissions;            // [T, N, states]
};

Lattice::Lattice(const Tensor &log_probs, const Tensor &targets, IntArrayRef input_lengths,
                 IntArrayRef target_lengths, int64_t blank)
{
    static Kernel label(
        "ctc_labels", kIntegers, [](Table targets, Value start, Value last_state, Value blank) {
            Value state = coordinate(1) - 2,
                  is_label = state > 0 && state < last_state && state % 2 == 1;
            return select(is_label, targets[select(is_label, start + floor_div(state, 2), 0)],
                          blank);
        });
    TORCH_CHECK(log_probs.dim() == 3 && log_probs.numel(),
                "log_probs must be a 3-D tensor that is not empty");
    TORCH_CHECK(targets.dim() == 1 || (targets.dim() == 2 && targets.size(0) == log_probs.size(1)),
                "targets must be 1-D, or have a row for each input");
    steps = log_probs.size(0);
    batch = log_probs.size(1);
    type = math_type(log_probs.scalar_type());
    TORCH_CHECK(blank >= 0 && blank < log_probs.size(2), "blank must be in label range");
    TORCH_CHECK(std::ssize(input_lengths) == batch, "input_lengths must be of size batch_size");
    TORCH_CHECK(std::ssize(target_lengths) == batch, "target_lengths must be of size batch_size");

    std::vector<int64_t> columns;
    for (int64_t n = 0, start = 0; n < batch; n++) {
        int64_t room = targets.dim() == 2 ? targets.size(1) : targets.size(0) - start;
        TORCH_CHECK(input_lengths[n] >= 0 && input_lengths[n] <= steps,
                    "Expected input_lengths to have value from 0 to ", steps, ", but got value ",
                    input_lengths[n]);
        TORCH_CHECK(target_lengths[n] >= 0 && target_lengths[n] <= room,
                    "Expected target_lengths to have value from 0 to ", room, ", but got value ",
                    target_lengths[n]);
        columns.insert(columns.end(), {start, input_lengths[n], 2 * target_lengths[n]});
        start += targets.dim() == 2 ? room : target_lengths[n];
    }
    std::vector<Tensor> known = at::tensor(columns, at::kLong)
                                    .to(log_probs.device(), at::kLong, true)
                                    .view({batch, 3})
                                    .split(1, 1);
    lengths = known[1];
    last_states = known[2];
    states = 2 * std::ranges::max(target_lengths) + 1;
    labels = full({batch, states + 4}, blank, at::kLong);
    if (states > 1)
        label(at::kLong, {labels},
              {targets.to(log_probs.device()).contiguous(), known[0], last_states}, {blank});
    emissions = log_probs.gather(2, shifted(labels, 0).expand({steps, -1, -1}));
}

} // namespace

// A path may jump over a blank, but only between different labels.
static Value arrive(Value same, Value next, Value jump, Value label, Value jump_label)
{
    return log_sum(same, next, select(label != jump_label, jump, -kInfinity));
}

static Tensors2 ctc_loss(const Tensor &log_probs, const Tensor &targets, IntArrayRef input_lengths,
                         IntArrayRef target_lengths, int64_t blank, bool)
{
    static Kernel step(
        "ctc_loss", kFloats,
        [](Value same, Value next, Value jump, Integer label, Integer jump_label, Value emission) {
            return arrive(same, next, jump, label, jump_label) + emission;
        });
    Lattice x(log_probs, targets, input_lengths, target_lengths, blank);
    Tensor alpha = x.rows(x.steps + 1);

    alpha[0].select(1, 2).zero_();
    for (int64_t t = 0; t < x.steps; t++) {
        Tensor before = alpha[t];
        step(x.type, {x.shifted(alpha[t + 1], 0)},
             {x.shifted(before, 0), x.shifted(before, -1), x.shifted(before, -2),
              x.shifted(x.labels, 0), x.shifted(x.labels, -2), x.emissions[t]});
    }
    Tensor ends = alpha.gather(0, x.lengths.expand({1, -1, alpha.size(2)})).squeeze(0);
    Tensor likelihood = x.shifted(ends, 0)
                            .gather(1, x.last_states)
                            .logaddexp(x.shifted(ends, -1).gather(1, x.last_states));
    return {likelihood.squeeze(1).neg().to(log_probs.scalar_type()),
            x.shifted(alpha.slice(0, 1), 0).transpose(0, 1).contiguous()};
}

static Tensor ctc_loss_backward(const Tensor &grad, const Tensor &log_probs, const Tensor &targets,
                                IntArrayRef input_lengths, IntArrayRef target_lengths,
                                const Tensor &loss, const Tensor &alpha, int64_t blank,
                                bool zero_infinity)
{
    // Gives beta, and the share of all paths that pass through the state.
    static Kernel step(
        "ctc_loss_backward", kFloats,
        [](Value same, Value next, Value jump, Integer label, Integer jump_label, Value emission,
           Value alpha, Value loss, Integer length, Integer last_state, Integer t) -> Values {
            Value ends =
                t == length - 1 && coordinate(1) <= last_state && coordinate(1) >= last_state - 1;
            Value rest = select(ends, 0, arrive(same, next, jump, label, jump_label));
            return {rest + emission, exp(alpha + rest + loss)};
        });
    static Kernel finish(
        "ctc_gradient", kFloats,
        [](Value log_prob, Value share, Value grad, Value loss, Integer length,
           Flag zero_infinity) {
            Value impossible = loss == kInfinity;
            Value gradient = select(impossible, kNaN, (exp(log_prob) - share) * grad);
            return select(coordinate(0) >= length || (zero_infinity && impossible), 0, gradient);
        });
    Lattice x(log_probs, targets, input_lengths, target_lengths, blank);
    Tensor beta = x.rows(2), shares = empty(x.emissions.sizes(), x.type),
           losses = loss.unsqueeze(1);

    for (int64_t t = x.steps - 1; t >= 0; t--) {
        Tensor after = beta[(t + 1) % 2];
        step(x.type, {x.shifted(beta[t % 2], 0), shares[t]},
             {x.shifted(after, 0), x.shifted(after, 1), x.shifted(after, 2), x.shifted(x.labels, 0),
              x.shifted(x.labels, 2), x.emissions[t], alpha.select(1, t), losses, x.lengths,
              x.last_states},
             {t});
    }
    Tensor by_label = full(log_probs.sizes(), 0, x.type)
                          .scatter_add_(2, x.shifted(x.labels, 0).expand_as(shares), shares);
    Tensor out = empty_like(log_probs);
    finish(x.type, {out}, {log_probs, by_label, grad.unsqueeze(1), losses, x.lengths},
           {zero_infinity});
    return out;
}

NPU_OPERATORS(m)
{
    m.add("_ctc_loss", ctc_loss);
    m.add("_ctc_loss_backward", ctc_loss_backward);
}

} // namespace torch_npu::ops
