// SPDX-License-Identifier: MIT
// Reductions over runs of elements along one axis. Each element is scattered into its segment's
// result, in order. Those outside all segments go to a spare one at the end.
#include <ATen/native/SegmentReduce.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/searchsorted.h>
#include <ATen/ops/where.h>

#include "ops/kernel.h"

namespace torch_npu::ops
{

using at::native::ReductionType;
using Initial = std::optional<Scalar>;

namespace
{

// Tensors are seen as [outer, positions or segments, inner].
class Segments
{
public:
    Segments(const Tensor &data, const Tensor &offsets)
        : axis_(offsets.dim() - 1), count_(offsets.size(-1) - 1), sizes_(data.sizes()),
          type_(math_type(data.scalar_type()))
    {
        check_same_device({data, offsets});
        check_takes(data.is_floating_point(), "segment_reduce", data.scalar_type());
        TORCH_CHECK(count_ >= 0 && offsets.sizes().slice(0, axis_) == data.sizes().slice(0, axis_),
                    "segment_reduce: segments of shape ", offsets.sizes(),
                    " do not go with data of shape ", data.sizes());
        const Tensor flat = view(data), bounds = view(offsets).squeeze(2).contiguous();
        const Tensor positions = arange(flat.size(1)).expand({flat.size(0), -1}).contiguous();

        lengths = bounds.diff().unsqueeze(2);
        assert_on_device(lengths.ge(0));
        assert_on_device(bounds.ge(0).logical_and_(bounds.le(flat.size(1))));
        owners_ = at::searchsorted(bounds, positions, false, /*right=*/true)
                      .add_(count_)
                      .remainder_(count_ + 1)
                      .unsqueeze(2)
                      .expand(flat.sizes());
    }

    Tensor view(const Tensor &tensor) const
    {
        return tensor.reshape({c10::multiply_integers(tensor.sizes().slice(0, axis_)),
                               tensor.size(axis_),
                               c10::multiply_integers(tensor.sizes().slice(axis_ + 1))});
    }

    // In the type of sums.
    Tensor reduce(const Tensor &values, const char *how, const Scalar &initial) const
    {
        return full({values.size(0), count_ + 1, values.size(2)}, initial, type_)
            .scatter_reduce_(1, owners_, values.to(type_), how)
            .narrow(1, 0, count_);
    }

    // Each position gets its segment's value, or 0.
    Tensor spread(const Tensor &values) const
    {
        return at::constant_pad_nd(values, {0, 0, 0, 1}).gather(1, owners_);
    }

    // Whether each position is in a segment.
    Tensor covered() const { return owners_.lt(count_); }

    at::DimVector result_sizes() const
    {
        at::DimVector sizes = sizes_;

        sizes[axis_] = count_;
        return sizes;
    }

    Tensor lengths;

private:
    int64_t axis_, count_;
    at::DimVector sizes_;
    ScalarType type_;
    Tensor owners_;
};

} // namespace

static Tensor reduce_segments(ReductionType type, const Tensor &data, const Tensor &offsets,
                              int64_t, const Initial &initial)
{
    const Segments segments(data, offsets);
    const auto [how, identity] = type == ReductionType::MAX    ? std::pair("amax", -kInfinity)
                                 : type == ReductionType::MIN  ? std::pair("amin", kInfinity)
                                 : type == ReductionType::PROD ? std::pair("prod", 1.0)
                                                               : std::pair("sum", 0.0);
    Tensor result = segments.reduce(segments.view(data), how, initial.value_or(identity));

    // An empty segment's mean is the initial value, or NaN.
    if (type == ReductionType::MEAN)
        result.div_(initial ? segments.lengths.clamp_min(1) : segments.lengths);
    return result.to(data.scalar_type()).contiguous().view(segments.result_sizes());
}

// The product of an element's fellows, for one that a quotient cannot take out of the whole.
static Kernel product_slope("segment_product_backward", kFloats,
                            [](Value x, Value whole, Value ordinary, Value zeros, Value nans) {
                                Value special = x == 0 || isnan(x);
                                Value others = select(zeros > (x == 0), 0, 1) * ordinary;

                                return select(special, select(nans > isnan(x), kNaN, others),
                                              whole / select(special, 1, x));
                            });

static Tensor segments_backward(const Tensor &grad, const Tensor &output, const Tensor &data,
                                ReductionType type, const Tensor &offsets, int64_t,
                                const Initial &initial)
{
    const Segments segments(data, offsets);
    const Tensor x = segments.view(data), given_grad = segments.view(grad);
    const auto count = [&](const Tensor &which) { return segments.reduce(which, "sum", 0); };
    Tensor result;

    if (type == ReductionType::SUM) {
        result = segments.spread(given_grad);
    } else if (type == ReductionType::MEAN) {
        result = segments.spread(given_grad.div(segments.lengths.clamp_min(1)));
    } else if (type == ReductionType::PROD) {
        const Tensor zeros = x.eq(0), nans = x.isnan();
        const Tensor ordinary =
            segments.reduce(x.masked_fill(zeros.logical_or(nans), 1), "prod", initial.value_or(1));

        result = empty(x.sizes(), x.scalar_type());
        product_slope(x.scalar_type(), {result},
                      {x, segments.spread(segments.view(output)), segments.spread(ordinary),
                       segments.spread(count(zeros)), segments.spread(count(nans))});
        result = at::where(segments.covered(), result.mul_(segments.spread(given_grad)), 0);
    } else {
        // Equal extremes share the gradient.
        const Tensor wins = x.eq(segments.spread(segments.view(output))).logical_or_(x.isnan());

        result = at::where(wins, segments.spread(given_grad.div(count(wins).clamp_min_(1))), 0);
    }
    return result.to(data.scalar_type()).view(data.sizes());
}

static Tensor offsets_of(const Tensor &lengths)
{
    return at::constant_pad_nd(lengths.cumsum(-1), {1, 0});
}

NPU_STUB(_segment_reduce_offsets_stub, reduce_segments);
NPU_STUB(_segment_reduce_offsets_backward_stub, segments_backward);
NPU_STUB(_segment_reduce_lengths_stub,
         [](ReductionType type, const Tensor &data, const Tensor &lengths, int64_t axis,
            const Initial &initial) {
             return reduce_segments(type, data, offsets_of(lengths), axis, initial);
         });
NPU_STUB(_segment_reduce_lengths_backward_stub,
         [](const Tensor &grad, const Tensor &output, const Tensor &data, ReductionType type,
            const Tensor &lengths, int64_t axis, const Initial &initial) {
             return segments_backward(grad, output, data, type, offsets_of(lengths), axis, initial);
         });

} // namespace torch_npu::ops
