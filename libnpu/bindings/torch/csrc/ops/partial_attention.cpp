// SPDX-License-Identifier: MIT
// Attention over several sequences of one tensor. torch_npu/_attention/core.py describes these
// operators, and the public ones are built on them.
#include <ATen/ops/empty_permuted.h>
#include <torch_npu/csrc/core/npu/NPUFunctions.h>

#include "ops/registry.h"

namespace torch_npu::ops
{
namespace
{

struct Sequence {
    static constexpr size_t kFields = 7;

    Sequence(IntArrayRef all, size_t index)
        : number(index), alone(all.size() == kFields), fields(all.slice(index * kFields, kFields))
    {
    }

    int64_t query_count() const { return fields[1]; }
    int64_t key_count() const { return fields[3]; }

    Tensor batch(const Tensor &tensor) const
    {
        return alone || tensor.size(0) == 1 ? tensor : tensor.narrow(0, number, 1);
    }

    Tensor queries(const OptionalTensor &tensor) const
    {
        return given(tensor) ? batch(*tensor).narrow(2, fields[0], query_count()) : Tensor();
    }

    Tensor keys(const Tensor &tensor) const
    {
        return batch(tensor).narrow(2, fields[2], key_count());
    }

    // Every sequence starts in the first corner of a mask or a bias.
    Tensor scores(const OptionalTensor &tensor) const
    {
        if (!given(tensor))
            return {};
        Tensor part = batch(*tensor);

        part = part.size(2) == 1 ? part : part.narrow(2, 0, query_count());
        return part.size(3) == 1 ? part : part.narrow(3, 0, key_count());
    }

    size_t number;
    bool alone;
    IntArrayRef fields;
};

// What both passes are given, after their own arguments.
struct Call {
    const Tensor &query, &key, &value;
    const OptionalTensor &mask, &bias, &sink, &state;
    IntArrayRef sequences, order;
    double scale, dropout;
    int64_t seed, offset;

    // Without work for every row, the rest must be filled.
    bool covers(const Tensor &tensor, int64_t (Sequence::*count)() const) const
    {
        int64_t rows = 0;

        for (size_t i = 0; i < sequences.size() / Sequence::kFields; i++) {
            const Sequence sequence(sequences, i);
            rows += (sequence.*count)() * (sequence.alone ? tensor.size(0) : 1);
        }
        return rows == tensor.size(0) * tensor.size(2);
    }

    Tensor make(IntArrayRef sizes, bool covered) const
    {
        Tensor result = at::empty_permuted(sizes, order, query.options());

        return covered ? result : result.zero_();
    }

    template <typename Function>
    void for_each(Function function) const
    {
        TORCH_CHECK_VALUE(!given(state) || (state->scalar_type() == at::kLong &&
                                            state->numel() == 2 && state->is_contiguous()),
                          "The generator's state must be two int64 numbers");
        const Operand sinks(sink), generator(state);

        for (size_t i = 0; i < sequences.size() / Sequence::kFields; i++) {
            const Sequence sequence(sequences, i);
            const Tensor own_mask = sequence.scores(mask), own_bias = sequence.scores(bias);
            const Operand masks(own_mask), biases(own_bias);
            npu_attention_options options = NPU_ATTENTION_OPTIONS_INIT;
            npu_attention_pattern pattern = NPU_ATTENTION_PATTERN_INIT;

            options.mask = masks;
            options.has_scale = true;
            options.scale = scale;
            options.dropout = dropout;
            // Sequences take different keys of the generator, so a call uses up only one offset.
            options.generator = {seed + i * UINT64_C(0xd1b54a32d192ed03),
                                 static_cast<uint64_t>(offset),
                                 given(state) ? static_cast<uint64_t *>(generator.data) : nullptr};
            pattern.first_diagonal = sequence.fields[4];
            pattern.last_diagonal = sequence.fields[5];
            pattern.prefix = sequence.fields[6];
            pattern.bias = biases;
            pattern.sink = sinks;
            function(sequence, options, pattern);
        }
    }
};

Tensors3 forward(const Tensor &query, const Tensor &key, const Tensor &value,
                 const OptionalTensor &mask, const OptionalTensor &bias, const OptionalTensor &sink,
                 const OptionalTensor &state, IntArrayRef sequences, IntArrayRef order,
                 double scale, double dropout, int64_t seed, int64_t offset, std::string_view name)
{
    const at_npu::native::OpScope scope(at_npu::native::intern(name), query.device());
    const Call call{query,     key,   value, mask,    bias, sink,  state,
                    sequences, order, scale, dropout, seed, offset};
    const bool covered = call.covers(query, &Sequence::query_count);
    const Tensor out =
        call.make({query.size(0), query.size(1), query.size(2), value.size(3)}, covered);
    const Tensor max = empty(query.sizes().slice(0, 3), math_type(query.scalar_type()));
    const Tensor sum = empty_like(max);

    if (!covered) {
        fill(max, -FLT_MAX);
        fill(sum, 0);
    }
    call.for_each([&](const Sequence &s, const auto &options, const auto &pattern) {
        enqueue(npu_partial_attention, s.queries(out), s.queries(max), s.queries(sum),
                s.queries(query), s.keys(key), s.keys(value), &options, &pattern);
    });
    return {out, max, sum};
}

std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor>
backward(const Tensor &grad, const Tensor &out, const Tensor &max, const OptionalTensor &sum,
         bool wants_bias, const Tensor &query, const Tensor &key, const Tensor &value,
         const OptionalTensor &mask, const OptionalTensor &bias, const OptionalTensor &sink,
         const OptionalTensor &state, IntArrayRef sequences, IntArrayRef order, double scale,
         double dropout, int64_t seed, int64_t offset, std::string_view name)
{
    const at_npu::native::OpScope scope(at_npu::native::intern(name), query.device());
    const Call call{query,     key,   value, mask,    bias, sink,  state,
                    sequences, order, scale, dropout, seed, offset};
    const ScalarType type = math_type(query.scalar_type());
    const bool keys_covered = call.covers(key, &Sequence::key_count);
    const Tensor dq = call.make(query.sizes(), call.covers(query, &Sequence::query_count));
    const Tensor dk = call.make(key.sizes(), keys_covered);
    const Tensor dv = call.make(value.sizes(), keys_covered);
    const Tensor dbias = wants_bias ? full(bias.value().sizes(), 0, type) : empty({0}, type);
    const Tensor dsinks = given(sink) ? full(max.sizes(), 0, type) : Tensor();

    call.for_each([&](const Sequence &s, const auto &options, const auto &pattern) {
        const Tensor q = s.queries(query);
        const Tensor dscores =
            wants_bias ? empty({q.size(0), q.size(1), q.size(2), s.key_count()}, type) : Tensor();

        enqueue(npu_partial_attention_backward, s.queries(dq), s.keys(dk), s.keys(dv), dscores,
                s.queries(dsinks), s.queries(grad), s.queries(out), s.queries(max), s.queries(sum),
                q, s.keys(key), s.keys(value), &options, &pattern);
        if (wants_bias) {
            const Tensor part = s.scores(dbias);
            part.add_(at::sum_to(dscores, part.sizes()));
        }
    });
    return {dq, dk, dv, dbias, given(sink) ? dsinks.sum({0, 2}) : empty({0}, type)};
}

// The seed and the offset of one draw from the device's generator. Not for use under capture.
std::tuple<int64_t, int64_t> reserve_random(int64_t device)
{
    const npu_generator generator = at_npu::native::reserve_random({}, device);

    return {generator.seed, generator.offset};
}

} // namespace

#define CALL                                                                                       \
    "Tensor query, Tensor key, Tensor value, Tensor? mask, Tensor? bias, Tensor? sink, "           \
    "Tensor? state, SymInt[] sequences, int[] order, float scale, float dropout, int seed, "       \
    "int offset, str name"

TORCH_LIBRARY_FRAGMENT(npu, library)
{
    library.def("_attention(" CALL ") -> (Tensor, Tensor, Tensor)");
    library.def("_attention_backward(Tensor grad, Tensor out, Tensor row_max, Tensor? row_sum, "
                "bool wants_bias, " CALL ") -> (Tensor, Tensor, Tensor, Tensor, Tensor)");
    library.def("_reserve_random(int device) -> (int, int)", reserve_random);
    library.impl("_attention", c10::DispatchKey::PrivateUse1, forward);
    library.impl("_attention_backward", c10::DispatchKey::PrivateUse1, backward);
}

} // namespace torch_npu::ops
