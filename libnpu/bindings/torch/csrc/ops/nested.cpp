// SPDX-License-Identifier: MIT
// Nested tensors. The strided layout has a dispatch key of its own. The jagged one is a Python
// subclass over dense tensors, and needs only the conversions to and from padding.
#include <ATen/NestedTensorImpl.h>
#include <ATen/ops/_native_multi_head_attention.h>
#include <ATen/ops/_nested_tensor_from_tensor_list.h>
#include <ATen/ops/native_layer_norm.h>
#include <ATen/ops/native_layer_norm_backward.h>
#include <ATen/ops/searchsorted.h>

#include "ops/layouts.h"

namespace torch_npu::ops
{

// A nested tensor of the same shape as like, with these elements.
static Tensor nested_like(const Tensor &like, const Tensor &elements)
{
    return at::detail::make_tensor<at::native::NestedTensorImpl>(elements.reshape(-1),
                                                                 like._nested_tensor_size());
}

// All the components' rows of this shape, as one dense tensor.
static Tensor rows_of(const Tensor &nested, IntArrayRef shape)
{
    const int64_t dims = static_cast<int64_t>(shape.size());

    TORCH_CHECK(nested.is_nested() && dims >= 1 && dims < nested.dim(), "normalized_shape ", shape,
                " does not fit a nested tensor of ", nested.dim(), " dimensions");
    const Tensor packed = nested.contiguous();
    const auto *impl = at::native::get_nested_tensor_impl(packed);

    for (int64_t i = 0; i < dims; i++) {
        TORCH_CHECK(impl->opt_size(i - dims) == shape[i], "normalized_shape ", shape,
                    " is not the shape of every component's last dimensions");
    }
    at::DimVector sizes{packed.numel() / std::max<int64_t>(c10::multiply_integers(shape), 1)};

    sizes.append(shape.begin(), shape.end());
    return impl->get_buffer()
        .narrow(0, impl->get_storage_offsets()[0].item<int64_t>(), packed.numel())
        .view(sizes);
}

static Tensors3 layer_norm(const Tensor &input, IntArrayRef shape, const OptionalTensor &weight,
                           const OptionalTensor &bias, double eps)
{
    const auto [out, mean, rstd] =
        at::native_layer_norm(rows_of(input, shape), shape, weight, bias, eps);
    return {nested_like(input, out), mean, rstd};
}

static Tensors3 layer_norm_backward(const Tensor &grad, const Tensor &input, IntArrayRef shape,
                                    const Tensor &mean, const Tensor &rstd,
                                    const OptionalTensor &weight, const OptionalTensor &bias,
                                    std::array<bool, 3> wanted)
{
    const auto [dx, dw, db] = at::native_layer_norm_backward(
        rows_of(grad, shape), rows_of(input, shape), shape, mean, rstd, weight, bias, wanted);
    return {dx.defined() ? nested_like(input, dx) : dx, dw, db};
}

static Tensor sum(const Tensor &self, at::OptionalIntArrayRef dims, bool keepdim,
                  std::optional<ScalarType> type)
{
    TORCH_CHECK(dims && dims->size() == 1 && keepdim &&
                    at::maybe_wrap_dim(dims->front(), self.dim()) == self.dim() - 1,
                "A strided nested tensor can only be summed over its last dimension, with keepdim");
    std::vector<Tensor> parts = self.unbind();

    for (Tensor &part : parts)
        part = part.sum(-1, true, type.value_or(self.scalar_type()));
    return parts.empty() ? self.clone() : at::_nested_tensor_from_tensor_list(parts);
}

static Tensor sum_backward(const Tensor &grad, const Tensor &self, at::OptionalIntArrayRef, bool)
{
    const Tensor out = nested_like(self, empty({self.numel()}, self.scalar_type()));
    const std::vector<Tensor> to = out.unbind(), from = grad.unbind();

    for (size_t i = 0; i < to.size(); i++)
        to[i].copy_(from[i]);
    return out;
}

// Each sequence is a batch of its own. The weights come out dense, and padded with zeros.
static Tensors2 multi_head_attention(const Tensor &query, const Tensor &key, const Tensor &value,
                                     int64_t width, int64_t heads, const Tensor &in_weight,
                                     const Tensor &in_bias, const Tensor &out_weight,
                                     const Tensor &out_bias, const OptionalTensor &mask,
                                     bool need_weights, bool average, std::optional<int64_t>)
{
    TORCH_CHECK(!given(mask), "Nested tensors cannot be combined with an attention mask");
    TORCH_CHECK(query.dim() == 3 && query.size(2) == width, "expected a query of [batch, length, ",
                width, "]");
    const Tensor out = nested_like(query, empty({query.numel()}, query.scalar_type()));
    const std::vector<Tensor> q = query.unbind(), k = key.unbind(), v = value.unbind();
    const std::vector<Tensor> results = out.unbind();
    int64_t most_queries = 0, most_keys = 0;
    Tensor weights;

    TORCH_CHECK(k.size() == q.size() && v.size() == q.size(),
                "query, key and value must have the same number of sequences");
    for (size_t i = 0; i < q.size(); i++) {
        most_queries = std::max(most_queries, q[i].size(0));
        most_keys = std::max(most_keys, k[i].size(0));
    }
    if (need_weights) {
        weights = full({query.size(0), average ? 1 : heads, most_queries, most_keys}, 0,
                       query.scalar_type());
    }
    for (size_t i = 0; i < q.size(); i++) {
        if (q[i].numel() == 0)
            continue;
        const auto [result, own_weights] = at::_native_multi_head_attention(
            q[i].unsqueeze(0), k[i].unsqueeze(0), v[i].unsqueeze(0), width, heads, in_weight,
            in_bias, out_weight, out_bias, {}, need_weights, average);

        copy(results[i], result[0]);
        if (need_weights)
            weights[i].narrow(1, 0, q[i].size(0)).narrow(2, 0, k[i].size(0)).copy_(own_weights[0]);
    }
    return {out, need_weights && average ? weights.squeeze(1) : weights};
}

// The dense tensors' kernel knows about nested ones.
static void choose_attention(const c10::OperatorHandle &op, torch::jit::Stack *stack)
{
    op.callBoxedForDispatchKey(c10::DispatchKey::PrivateUse1, *stack);
}

static Tensor only_offsets(TensorList offsets)
{
    TORCH_CHECK(offsets.size() == 1 && offsets[0].dim() == 1 && offsets[0].numel() > 0,
                "expected one jagged dimension, with a vector of offsets");
    return offsets[0].to(at::kLong).contiguous();
}

// A sequence that is longer than the padded length is cut.
static Tensor jagged_to_padded(const Tensor &values, TensorList all_offsets, IntArrayRef lengths,
                               double padding)
{
    const Tensor offsets = only_offsets(all_offsets).unsqueeze(1);

    TORCH_CHECK(lengths.size() == 1 && values.dim() > 0, "expected one jagged dimension");
    at::DimVector sizes{offsets.size(0) - 1, lengths[0]};

    sizes.append(values.sizes().begin() + 1, values.sizes().end());
    if (values.numel() == 0)
        return values.new_full(sizes, padding);
    const Tensor rows = offsets.slice(0, 0, -1).add(arange(lengths[0]));
    const Tensor beyond = rows.ge(offsets.slice(0, 1)).view(-1);
    const Tensor out = values.index_select(0, rows.view(-1).masked_fill_(beyond, 0));

    out.movedim(0, -1).masked_fill_(beyond, padding);
    return out.view(sizes);
}

// The rows that the padding has cut are zeros. It waits for the device if the total is not given.
static Tensor padded_to_jagged(const Tensor &padded, TensorList all_offsets,
                               std::optional<int64_t> total)
{
    const Tensor offsets = only_offsets(all_offsets);

    TORCH_CHECK(padded.dim() >= 2 && padded.size(0) == offsets.numel() - 1, "expected a batch of ",
                offsets.numel() - 1, " padded sequences, but got a tensor of ", padded.sizes());
    const Tensor rows = arange(total ? *total : offsets[-1].item<int64_t>());
    const Tensor sequences = at::searchsorted(offsets.slice(0, 1), rows, false, /*right=*/true);
    at::DimVector sizes(padded.sizes().slice(1));

    sizes[0] = rows.numel();
    if (padded.numel() == 0)
        return padded.new_zeros(sizes);
    const Tensor places = rows.sub(offsets.index_select(0, sequences));
    const Tensor absent = places.ge(padded.size(1))
                              .logical_or_(places.lt(0))
                              .logical_or_(sequences.ge(padded.size(0)));
    const Tensor out =
        padded.index({sequences.masked_fill_(absent, 0), places.masked_fill_(absent, 0)});

    out.movedim(0, -1).masked_fill_(absent, 0);
    return out;
}

constexpr std::string_view kShared = R"(
    abs cos gelu gelu_backward isinf isnan isneginf isposinf logical_not neg relu sgn silu
    silu_backward sin sqrt tanh threshold_backward add div mul sub eq ge gt where masked_fill

    all bmm embedding linear linear_backward matmul matmul_backward native_dropout
    native_dropout_backward _softmax _softmax_backward_data _safe_softmax
    _nested_tensor_softmax_with_shape _transformer_encoder_layer_fwd

    alias cat chunk detach narrow select _nested_select_backward split_with_sizes squeeze transpose
    unbind unsqueeze values view value_selecting_reduction_backward

    clone copy _to_copy empty_like ones_like fill normal zero is_pinned _pin_memory is_same_size
    to_padded_tensor _nested_from_padded_and_nested_example _nested_tensor_size
    _nested_tensor_storage_offsets _nested_tensor_strides)";

TORCH_LIBRARY_IMPL(aten, NestedTensorPrivateUse1, library)
{
    constexpr auto kKey = c10::DispatchKey::NestedTensorPrivateUse1;
    Registry m(library);

    m.add("native_layer_norm", layer_norm);
    m.add("native_layer_norm_backward", layer_norm_backward);
    m.add("sum.dim_IntList", sum);
    m.add("_nested_sum_backward", sum_backward);
    m.add("_native_multi_head_attention", multi_head_attention);
    share_kernels(library, kKey, c10::DispatchKey::NestedTensorCPU, kShared);
    library.impl("_fused_sdp_choice",
                 torch::CppFunction::makeFromBoxedFunction<choose_attention>());
    fall_back_otherwise(library, kKey, c10::DispatchKey::NestedTensorCPU);
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library)
{
    Registry m(library);

    m.add("_jagged_to_padded_dense_forward", jagged_to_padded);
    m.add("_padded_dense_to_jagged_forward", padded_to_jagged);
    share_kernels(library, c10::DispatchKey::PrivateUse1, c10::DispatchKey::CPU,
                  "_nested_from_padded _nested_tensor_from_mask _nested_view_from_buffer "
                  "_nested_tensor_from_mask_left_aligned");
}

} // namespace torch_npu::ops
