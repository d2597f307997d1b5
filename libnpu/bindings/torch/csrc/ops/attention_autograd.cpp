// SPDX-License-Identifier: MIT
// Second derivatives of scaled dot-product attention. A backward pass that is itself recorded goes
// through ATen's formula, which holds all the scores.
#include <ATen/ops/_scaled_dot_product_attention_math.h>
#include <ATen/ops/_scaled_dot_product_fused_attention_overrideable_backward.h>
#include <ATen/ops/eye.h>
#include <torch/csrc/autograd/autograd.h>

#include "ops/registry.h"

namespace torch_npu::ops
{
namespace
{

// True where the forward pass kept a weight. Which those are depends only on shapes and the seed,
// so attention with equal scores, and with the identity for values, shows them.
Tensor find_kept(const Tensor &query, const Tensor &key, double dropout, bool causal,
                 const Tensor &replay_state, const Tensor &seed, const Tensor &offset)
{
    const int64_t queries = query.size(2), keys = key.size(2);
    const at::TensorOptions floats = query.options().dtype(at::kFloat);
    const c10::IValue none;
    torch::jit::Stack stack{
        query.new_zeros({query.size(0), query.size(1), queries, 1}, floats),
        key.new_zeros({key.size(0), key.size(1), keys, 1}, floats),
        at::eye(keys, floats).expand({key.size(0), key.size(1), keys, keys}),
        none,
        none,
        none,
        replay_state.defined() ? replay_state : none,
        std::vector<int64_t>{0, queries, 0, keys, -queries, causal ? 0 : keys, 0},
        std::vector<int64_t>{0, 1, 2, 3},
        1.0,
        dropout,
        seed.item<int64_t>(),
        offset.item<int64_t>(),
        "npu::_attention"};

    find_operator("npu::_attention").callBoxed(stack);
    return stack[0].toTensor().ne(0);
}

Tensors4 backward(const Tensor &grad, const Tensor &query, const Tensor &key, const Tensor &value,
                  const Tensor &bias, std::array<bool, 4> wanted, const Tensor &out,
                  const Tensor &logsumexp, const Tensor &replay_state, const Tensor &cum_seq_k,
                  c10::SymInt max_q, c10::SymInt max_k, double dropout, bool causal,
                  const Tensor &seed, const Tensor &offset, std::optional<double> scale)
{
    std::array<Tensor, 4> inputs{query, key, value, bias}, grads;
    const bool is_recorded =
        at::GradMode::is_enabled() &&
        (grad.requires_grad() || std::ranges::any_of(inputs, &Tensor::requires_grad));

    if (!is_recorded && !grad._fw_grad(0).defined()) {
        const at::AutoDispatchBelowADInplaceOrView guard;
        return at::_scaled_dot_product_fused_attention_overrideable_backward_symint(
            grad, query, key, value, bias, wanted, out, logsumexp, replay_state, cum_seq_k,
            std::move(max_q), std::move(max_k), dropout, causal, seed, offset, scale);
    }

    // Each input gets a node of its own, as one tensor may be passed twice.
    const at::AutoGradMode recording(true);
    std::vector<Tensor> leaves;
    for (size_t i = 0; i < inputs.size(); i++) {
        if (!wanted[i] || !inputs[i].defined())
            continue;
        inputs[i] =
            inputs[i].requires_grad() ? inputs[i].alias() : inputs[i].detach().requires_grad_();
        leaves.push_back(inputs[i]);
    }

    const auto &[q, k, v, b] = inputs;
    auto [result, weights] = at::_scaled_dot_product_attention_math(
        q, k, v, b.defined() ? OptionalTensor(b) : std::nullopt, 0, causal, {}, scale, true);
    if (dropout > 0) {
        const Tensor kept = find_kept(q, k, dropout, causal, replay_state, seed, offset);
        const Tensor values = v.repeat_interleave(q.size(1) / k.size(1), 1);

        result = weights.mul(kept).matmul(values).mul(dropout < 1 ? 1 / (1 - dropout) : 0);
    }

    const std::vector<Tensor> found =
        torch::autograd::grad({result}, leaves, {grad}, true, is_recorded);
    for (size_t i = 0, next = 0; i < inputs.size(); i++)
        if (wanted[i] && inputs[i].defined())
            grads[i] = found[next++];
    return std::tuple_cat(grads);
}

} // namespace

TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, library)
{
    library.impl("_scaled_dot_product_fused_attention_overrideable_backward", backward);
}

} // namespace torch_npu::ops
