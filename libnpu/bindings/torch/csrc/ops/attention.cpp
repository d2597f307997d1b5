// SPDX-License-Identifier: MIT
// Scaled dot-product attention. What the fused operator cannot take goes to ATen's formula, which
// also runs on the device.
#include <ATen/Context.h>
#include <ATen/ExpandUtils.h>
#include <ATen/SDPBackend.h>
#include <ATen/native/transformers/attention.h>
#include <ATen/ops/empty.h>
#include <torch_npu/csrc/core/npu/NPUFunctions.h>

#include "ops/registry.h"

namespace torch_npu::ops
{

static bool can_fuse(const Tensor &query, const Tensor &key, const Tensor &value,
                     const OptionalTensor &mask, bool causal, bool grouped)
{
    for (const Tensor *tensor : {&query, &key, &value})
        if (tensor->is_nested() || tensor->dim() != 4 || !tensor->is_floating_point())
            return false;

    c10::SymIntArrayRef q = query.sym_sizes(), k = key.sym_sizes(), v = value.sym_sizes();
    if (k[0] != q[0] || k[3] != q[3] || v[0] != k[0] || v[1] != k[1] || v[2] != k[2])
        return false;
    if (k[1] != q[1] && (!grouped || k[1] == 0 || q[1] % k[1] != 0))
        return false;
    return !given(mask) ||
           (!causal && at::is_expandable_to(mask->sym_sizes(), {q[0], q[1], q[2], k[2]}));
}

// The fused operator has no rules for vmap or for forward derivatives. ATen's formula has all.
static bool is_transformed(std::initializer_list<Tensor> tensors)
{
    return c10::impl::tls_is_dispatch_key_included(
               c10::DispatchKey::FuncTorchDynamicLayerFrontMode) ||
           std::ranges::any_of(tensors, [](const Tensor &tensor) {
               return tensor.defined() && tensor._fw_grad(0).defined();
           });
}

// Scripts written for CUDA ask for a fused kernel by one of its names, and they all mean ours.
static int64_t choose_backend(const Tensor &query, const Tensor &key, const Tensor &value,
                              const OptionalTensor &mask, double, bool causal,
                              std::optional<double>, bool grouped)
{
    const at::Context &context = at::globalContext();
    bool allowed = context.userEnabledOverrideableSDP() || context.userEnabledFlashSDP() ||
                   context.userEnabledMemEfficientSDP() || context.userEnabledCuDNNSDP();

    allowed = allowed && !is_transformed({query, key, value, mask.value_or(Tensor())});
    return static_cast<int64_t>(allowed && can_fuse(query, key, value, mask, causal, grouped)
                                    ? at::SDPBackend::overrideable
                                    : at::SDPBackend::math);
}

static npu_attention_options make_options(const Operand &mask, double dropout, bool causal,
                                          std::optional<double> scale)
{
    npu_attention_options options = NPU_ATTENTION_OPTIONS_INIT;

    options.mask = mask;
    options.causal = causal;
    options.has_scale = scale.has_value();
    options.scale = scale.value_or(0);
    options.dropout = dropout;
    return options;
}

static Tensor host_word(uint64_t value)
{
    Tensor word = at::empty({}, at::kLong);
    *word.data_ptr<int64_t>() = static_cast<int64_t>(value);
    return word;
}

// The seed and the offset go to the backward pass as host tensors. While a graph is captured, the
// part of them that changes with each replay is in device memory, and a copy of it goes along too.
static Tensor save_replay_state(npu_generator &generator)
{
    if (!generator.device_state)
        return {};
    Tensor saved = empty({2}, at::kLong);
    Operand state(saved);

    state.data = const_cast<uint64_t *>(generator.device_state);
    enqueue(npu_copy_tensor, saved, state);
    return saved;
}

static std::tuple<Tensor, Tensor, Tensor, Tensor, c10::SymInt, c10::SymInt, Tensor, Tensor, Tensor>
attention(const Tensor &query, const Tensor &key, const Tensor &value, const OptionalTensor &bias,
          double dropout, bool causal, bool, std::optional<double> scale)
{
    Operand mask(bias);
    npu_attention_options options = make_options(mask, dropout, causal, scale);
    int64_t batch = query.size(0), heads = query.size(1), length = query.size(2),
            width = value.size(3);
    // The heads keep their place in memory, so that a model's transpose back is free.
    bool heads_inside = query.stride(1) < query.stride(2);
    Tensor out = heads_inside
                     ? empty({batch, heads, length, width},
                             {length * heads * width, width, heads * width, 1}, query.scalar_type())
                     : empty({batch, heads, length, width}, query.scalar_type());
    Tensor logsumexp = empty({batch, heads, length}, math_type(query.scalar_type()));

    if (dropout > 0)
        options.generator = at_npu::native::reserve_random({}, c10_npu::current_device());
    enqueue(npu_attention, out, logsumexp, query, key, value, &options);
    return {out,
            logsumexp,
            save_replay_state(options.generator),
            {},
            length,
            key.size(2),
            host_word(options.generator.seed),
            host_word(options.generator.offset),
            {}};
}

static Tensors4 attention_backward(const Tensor &grad, const Tensor &query, const Tensor &key,
                                   const Tensor &value, const Tensor &bias,
                                   std::array<bool, 4> wanted, const Tensor &, const Tensor &,
                                   const Tensor &replay_state, const Tensor &, int64_t, int64_t,
                                   double dropout, bool causal, const Tensor &seed,
                                   const Tensor &offset, std::optional<double> scale)
{
    Operand mask(bias);
    npu_attention_options options = make_options(mask, dropout, causal, scale);
    Tensor dq = wanted[0] ? empty_like(query) : Tensor(),
           dk = wanted[1] ? empty_like(key) : Tensor();
    Tensor dv = wanted[2] ? empty_like(value) : Tensor(), dbias;

    if (wanted[3] && bias.defined())
        dbias = empty({query.size(0), query.size(1), query.size(2), key.size(2)},
                      math_type(bias.scalar_type()));
    if (dropout > 0) {
        options.generator.seed = seed.item<int64_t>();
        options.generator.offset = offset.item<int64_t>();
        if (replay_state.defined())
            options.generator.device_state =
                static_cast<const uint64_t *>(replay_state.const_data_ptr());
    }
    enqueue(npu_attention_backward, dq, dk, dv, dbias, grad, query, key, value, &options);
    return {dq, dk, dv,
            dbias.defined() ? at::sum_to(dbias, bias.sizes()).to(bias.scalar_type()) : dbias};
}

NPU_STUB(_fused_sdp_choice_stub, choose_backend);

NPU_OPERATORS(m)
{
    m.add("_fused_sdp_choice", choose_backend);
    m.add("_scaled_dot_product_fused_attention_overrideable", attention);
    m.add("_scaled_dot_product_fused_attention_overrideable_backward", attention_backward);
}

} // namespace torch_npu::ops
