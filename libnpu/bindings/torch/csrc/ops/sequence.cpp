// SPDX-License-Identifier: MIT
// The fused steps that PyTorch's recurrent and transformer modules call on an accelerator.
#include <ATen/ops/linear.h>
#include <ATen/ops/scaled_dot_product_attention.h>

#include "ops/kernel.h"
#include "ops/pieces.h"

namespace torch_npu::ops
{

// The gates lie side by side in the last dimension.
static std::vector<Tensor> gates(const Tensor &tensor, int64_t count)
{
    return tensor.tensor_split(count, -1);
}

static Tensor with_bias(const Tensor &tensor, const OptionalTensor &bias)
{
    return given(bias) ? tensor.add(*bias) : tensor;
}

static void check_cell(const Tensor &from_input, const Tensor &from_hidden, const Tensor &state,
                       int64_t count)
{
    TORCH_CHECK(state.dim() == 2 && from_input.sizes() == from_hidden.sizes() &&
                    from_input.sizes().equals({state.size(0), count * state.size(1)}),
                "gates of sizes ", from_input.sizes(), " and ", from_hidden.sizes(),
                " do not fit a state of size ", state.sizes());
}

// The third result holds the activated gates.
static Tensors3 lstm_cell(const Tensor &from_input, const Tensor &from_hidden, const Tensor &cell,
                          const OptionalTensor &input_bias, const OptionalTensor &hidden_bias)
{
    static Kernel add("lstm_gates", kFloats,
                      [](Value a, Value b, Value c, Value d) { return a + b + c + d; });
    static Kernel kernel(
        "lstm_cell", kFloats, [](Value i, Value f, Value g, Value o, Value cell) -> Values {
            Value next = sigmoid(f) * cell + sigmoid(i) * tanh(g);
            return {sigmoid(o) * tanh(next), next, sigmoid(i), sigmoid(f), tanh(g), sigmoid(o)};
        });
    check_cell(from_input, from_hidden, cell, 4);
    ScalarType type = from_input.scalar_type();
    Tensor saved = empty(from_input.sizes(), type), hidden = empty(cell.sizes(), type),
           next = empty(cell.sizes(), type);
    std::vector<Tensor> g = gates(saved, 4);

    add(type, {saved}, {from_input, from_hidden, {input_bias, 0}, {hidden_bias, 0}});
    kernel(type, {hidden, next, g[0], g[1], g[2], g[3]}, {g[0], g[1], g[2], g[3], cell});
    return {hidden, next, saved};
}

static Tensors3 lstm_cell_backward(const OptionalTensor &grad_hidden,
                                   const OptionalTensor &grad_next, const Tensor &cell,
                                   const Tensor &next, const Tensor &saved, bool has_bias)
{
    static Kernel kernel("lstm_cell_backward", kFloats,
                         [](Value dh, Value dnext, Value cell, Value next, Value i, Value f,
                            Value g, Value o) -> Values {
                             Value t = tanh(next), dc = dh * o * (1 - t * t) + dnext;
                             return {dc * g * i * (1 - i), dc * cell * f * (1 - f),
                                     dc * i * (1 - g * g), dh * t * o * (1 - o), dc * f};
                         });
    if (!given(grad_hidden) && !given(grad_next))
        return {};
    Tensor grad_gates = empty_like(saved), grad_cell = empty_like(next);
    std::vector<Tensor> g = gates(saved, 4), d = gates(grad_gates, 4);

    kernel(saved.scalar_type(), {d[0], d[1], d[2], d[3], grad_cell},
           {{grad_hidden, 0}, {grad_next, 0}, cell, next, g[0], g[1], g[2], g[3]});
    return {grad_gates, grad_cell, has_bias ? grad_gates.sum(0) : Tensor()};
}

// The second result holds the three activated gates, the old state, and the new gate's hidden part.
static Tensors2 gru_cell(const Tensor &from_input, const Tensor &from_hidden, const Tensor &state,
                         const OptionalTensor &input_bias, const OptionalTensor &hidden_bias)
{
    static Kernel kernel(
        "gru_cell", kFloats,
        [](Value ir, Value iz, Value in, Value hr, Value hz, Value hn, Value h) -> Values {
            Value r = sigmoid(ir + hr), z = sigmoid(iz + hz), n = tanh(in + r * hn);
            return {n + z * (h - n), r, z, n, h, hn};
        });
    check_cell(from_input, from_hidden, state, 3);
    ScalarType type = from_input.scalar_type();
    Tensor next = empty(state.sizes(), type),
           saved = empty({state.size(0), 5 * state.size(1)}, type);
    std::vector<Tensor> i = gates(with_bias(from_input, input_bias), 3),
                        h = gates(with_bias(from_hidden, hidden_bias), 3), s = gates(saved, 5);

    kernel(type, {next, s[0], s[1], s[2], s[3], s[4]}, {i[0], i[1], i[2], h[0], h[1], h[2], state});
    return {next, saved};
}

static std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor>
gru_cell_backward(const Tensor &grad, const Tensor &saved, bool has_bias)
{
    static Kernel kernel("gru_cell_backward", kFloats,
                         [](Value grad, Value r, Value z, Value n, Value h, Value hn) -> Values {
                             Value dn = grad * (1 - z) * (1 - n * n), dr = dn * hn * r * (1 - r),
                                   dz = grad * (h - n) * z * (1 - z);
                             return {dr, dz, dn, dr, dz, dn * r, grad * z};
                         });
    Tensor to_input = empty({grad.size(0), 3 * grad.size(1)}, saved.scalar_type()),
           to_hidden = empty_like(to_input);
    Tensor to_state = empty(grad.sizes(), saved.scalar_type());
    std::vector<Tensor> i = gates(to_input, 3), h = gates(to_hidden, 3), s = gates(saved, 5);

    kernel(saved.scalar_type(), {i[0], i[1], i[2], h[0], h[1], h[2], to_state},
           {grad, s[0], s[1], s[2], s[3], s[4]});
    return {to_input, to_hidden, to_state, has_bias ? to_input.sum(0) : Tensor(),
            has_bias ? to_hidden.sum(0) : Tensor()};
}

// A mask is true where attention is forbidden. Type 1 is [batch, keys]; the others broadcast.
static Tensor forbidden(const Tensor &mask, std::optional<int64_t> type, int64_t rank)
{
    Tensor flags = mask.to(at::kBool);
    return type == 1 && mask.dim() == 2 && rank == 4 ? flags.unsqueeze(1).unsqueeze(1) : flags;
}

static Tensor masked_softmax(const Tensor &self, const Tensor &mask, std::optional<int64_t> dim,
                             std::optional<int64_t> type)
{
    return self.masked_fill(forbidden(mask, type, self.dim()), -kInfinity)
        .softmax(dim.value_or(-1));
}

static Tensors2 multi_head_attention(const Tensor &query, const Tensor &key, const Tensor &value,
                                     int64_t width, int64_t heads, const Tensor &in_weight,
                                     const Tensor &in_bias, const Tensor &out_weight,
                                     const Tensor &out_bias, const OptionalTensor &mask,
                                     bool need_weights, bool average,
                                     std::optional<int64_t> mask_type)
{
    TORCH_CHECK(query.dim() == 3 && query.size(2) == width, "expected a query of [batch, length, ",
                width, "], but got ", query.sizes());
    TORCH_CHECK(heads > 0 && width % heads == 0, "`embed_dim` must divide evenly by `num_heads`");
    auto project = [&](const Tensor &x, int64_t part) {
        Tensor y = at::linear(x, in_weight.narrow(0, part * width, width),
                              in_bias.narrow(0, part * width, width));
        return y.unflatten(2, {heads, width / heads}).transpose(1, 2);
    };
    Tensor q = project(query, 0), k = project(key, 1), v = project(value, 2), context, weights;

    if (!need_weights && !given(mask)) {
        context = at::scaled_dot_product_attention(q, k, v);
    } else {
        int64_t batch = q.size(0), length = q.size(2), keys = k.size(2);
        Tensor flags = given(mask)
                           ? forbidden(*mask, mask_type, 4).expand({batch, heads, length, keys})
                           : Tensor();

        context = empty({batch, length, heads, v.size(3)}, q.scalar_type()).transpose(1, 2);
        if (need_weights)
            weights = empty({batch, average ? 1 : heads, length, keys}, q.scalar_type());
        for (const Piece &piece : pieces({batch, length}, 2 * heads * keys * q.element_size())) {
            auto queries = [&](const Tensor &x) {
                return piece.of(x.transpose(1, 2)).transpose(1, 2);
            };
            Tensor scores =
                queries(q).mul(1 / std::sqrt(width / heads)).matmul(piece.of(k, 1).mT());

            if (flags.defined())
                scores.masked_fill_(queries(flags), -kInfinity);
            scores = scores.softmax(-1);
            copy(queries(context), scores.matmul(piece.of(v, 1)));
            if (need_weights)
                copy(queries(weights), average ? scores.mean(1, true) : scores);
        }
    }
    return {at::linear(context.transpose(1, 2).flatten(2), out_weight, out_bias),
            need_weights && average ? weights.squeeze(1) : weights};
}

NPU_OPERATORS(m)
{
    m.add("_thnn_fused_lstm_cell", lstm_cell);
    m.add("_thnn_fused_lstm_cell_backward_impl", lstm_cell_backward);
    m.add("_thnn_fused_gru_cell", gru_cell);
    m.add("_thnn_fused_gru_cell_backward", gru_cell_backward);
    m.add("_masked_softmax", masked_softmax);
    m.add("_native_multi_head_attention", multi_head_attention);
}

} // namespace torch_npu::ops
