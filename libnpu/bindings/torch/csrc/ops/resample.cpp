// SPDX-License-Identifier: MIT
// Upsampling and non-constant padding. Both are separable: along one axis at a time, each output
// position is a weighted sum of a few input positions, its taps. A gradient runs the taps
// backwards.
#include <ATen/native/Padding.h>

#include "ops/complex.h"
#include "ops/cubic.h"
#include "ops/indexing.h"
#include "ops/kernel.h"
#include "ops/pieces.h"
#include "structured/_upsample_bicubic2d_aa.h"
#include "structured/_upsample_bicubic2d_aa_backward.h"
#include "structured/_upsample_bilinear2d_aa.h"
#include "structured/_upsample_bilinear2d_aa_backward.h"
#include "structured/_upsample_nearest_exact1d.h"
#include "structured/_upsample_nearest_exact1d_backward.h"
#include "structured/_upsample_nearest_exact2d.h"
#include "structured/_upsample_nearest_exact2d_backward.h"
#include "structured/_upsample_nearest_exact3d.h"
#include "structured/_upsample_nearest_exact3d_backward.h"
#include "structured/reflection_pad1d.h"
#include "structured/reflection_pad1d_backward.h"
#include "structured/reflection_pad3d.h"
#include "structured/reflection_pad3d_backward.h"
#include "structured/replication_pad1d.h"
#include "structured/replication_pad1d_backward.h"
#include "structured/replication_pad2d.h"
#include "structured/replication_pad3d.h"
#include "structured/upsample_bicubic2d.h"
#include "structured/upsample_bicubic2d_backward.h"
#include "structured/upsample_bilinear2d.h"
#include "structured/upsample_bilinear2d_backward.h"
#include "structured/upsample_linear1d.h"
#include "structured/upsample_linear1d_backward.h"
#include "structured/upsample_nearest1d.h"
#include "structured/upsample_nearest1d_backward.h"
#include "structured/upsample_nearest2d.h"
#include "structured/upsample_nearest2d_backward.h"
#include "structured/upsample_nearest3d.h"
#include "structured/upsample_nearest3d_backward.h"
#include "structured/upsample_trilinear3d.h"
#include "structured/upsample_trilinear3d_backward.h"

namespace torch_npu::ops
{

namespace
{

enum Method {
    kNearest,
    kNearestExact,
    kLinear,
    kCubic,
    kLinearSmooth,
    kCubicSmooth
};

// Both are [outputs, taps]. There are no weights if there is one tap. Where windows differ in
// width, the taps past a window's end have the weight NaN, and must not bring in an infinity.
struct Taps {
    Tensor positions, weights;
};

// How the outputs along one axis are made.
struct Axis {
    int64_t taps;                                         // for each output
    std::function<Taps(int64_t first, int64_t count)> of; // some consecutive outputs
};

using Scale = std::optional<double>;

} // namespace

// Calls work(piece, taps) for boxes of the outputs. It may use bytes for each tap of each element.
template <typename Work>
static void for_each_piece(const Tensor &outputs, int64_t dim, const Axis &axis, int64_t bytes,
                           Work work)
{
    for (const Piece &stretch : pieces(outputs.size(dim), axis.taps * 2 * sizeof(int64_t))) {
        Taps all = axis.of(stretch.position, stretch.sizes[0]);
        at::DimVector sizes(outputs.sizes());
        sizes[dim] = stretch.sizes[0];

        for (Piece &piece : pieces(sizes, axis.taps * bytes)) {
            Piece rows{{piece.start[dim]}, {piece.sizes[dim]}, 0};
            piece.start[dim] += stretch.position;
            work(piece, Taps{rows.of(all.positions),
                             all.weights.defined() ? rows.of(all.weights) : Tensor()});
        }
    }
}

static Value weighted(Value x, Value weight)
{
    return select(isnan(weight), 0, x * weight);
}

// An element for each tap of a piece's outputs.
static Tensor for_taps(const Piece &piece, int64_t dim, const Taps &taps, ScalarType type)
{
    at::DimVector sizes(piece.sizes);
    sizes[dim] = taps.positions.numel();
    return empty(sizes, type);
}

static void gather_axis(const Tensor &out, const Tensor &input, int64_t dim, const Axis &axis)
{
    static Kernel blend("interpolate", kFloats,
                        [](Value x, Value weight) { return sum(weighted(x, weight)); });
    int64_t bytes = axis.taps > 1 ? input.element_size() : 0;

    for_each_piece(out, dim, axis, bytes, [&](const Piece &piece, const Taps &taps) {
        Tensor lines = piece.of(input, ~(1U << dim));

        if (!taps.weights.defined())
            return take_slices(piece.of(out), lines, dim, taps.positions.view(-1));
        Tensor taken = for_taps(piece, dim, taps, input.scalar_type());
        take_slices(taken, lines, dim, taps.positions.view(-1));
        blend(taps.weights.scalar_type(), {piece.of(out).movedim(dim, -1).unsqueeze(-1)},
              {taken.movedim(dim, -1).unflatten(-1, taps.positions.sizes()), taps.weights}, {},
              1U << input.dim());
    });
}

// out has the type that sums are kept in.
static void spread_axis(const Tensor &out, const Tensor &grad, int64_t dim, const Axis &axis)
{
    static Kernel share("interpolate_backward", kFloats,
                        [](Value grad, Value weight) { return weighted(grad, weight); });
    bool direct = axis.taps == 1 && grad.scalar_type() == out.scalar_type();

    fill(out, 0);
    for_each_piece(grad, dim, axis, direct ? 0 : out.element_size(),
                   [&](const Piece &piece, const Taps &taps) {
                       Tensor part = piece.of(grad), shares;

                       if (taps.weights.defined()) {
                           shares = for_taps(piece, dim, taps, out.scalar_type());
                           share(out.scalar_type(),
                                 {shares.movedim(dim, -1).unflatten(-1, taps.positions.sizes())},
                                 {part.movedim(dim, -1).unsqueeze(-1), taps.weights});
                       } else {
                           shares = part.to(out.scalar_type());
                       }
                       put_slices(NPU_SCATTER_ADD, piece.of(out, ~(1U << dim)), dim,
                                  taps.positions.view(-1), shares);
                   });
}

// Fills to from from, over their last dimensions. make_axis(axis, input size, output size) is as in
// the forward direction, which backward reverses.
template <typename MakeAxis>
static void resample(const Tensor &to, const Tensor &from, int64_t axes, bool backward,
                     MakeAxis make_axis)
{
    if (to.numel() == 0)
        return;

    // The axes that shrink go first, so that no step's result is larger than both ends.
    at::DimVector dims;
    for (int64_t axis = 0; axis < axes; axis++)
        dims.push_back(from.dim() - 1 - axis);
    std::ranges::stable_partition(dims, [&](int64_t dim) { return to.size(dim) < from.size(dim); });
    Tensor current = from;

    for (int64_t dim : dims) {
        int64_t in = (backward ? to : from).size(dim), out = (backward ? from : to).size(dim);
        Axis axis = make_axis(dim - (from.dim() - axes), in, out);
        ScalarType type =
            backward || axis.taps > 1 ? math_type(to.scalar_type()) : current.scalar_type();
        at::DimVector sizes(current.sizes());
        sizes[dim] = to.size(dim);
        bool direct = dim == dims.back() && to.is_contiguous() &&
                      (type == to.scalar_type() || (!backward && axis.taps > 1));
        Tensor next = direct ? to : empty(sizes, type);

        (backward ? spread_axis : gather_axis)(next, current, dim, axis);
        current = next;
    }
    if (!current.is_same(to))
        copy(to, current);
}

static Axis interpolation_axis(Method method, bool corners, Scale factor, int64_t in, int64_t out,
                               ScalarType type)
{
    static Kernel nearest(
        "nearest_taps", kFloats, [](Value scale, Value offset, Integer last, Integer first) {
            return min(cast((real(first + coordinate(0)) + offset) * scale, at::kLong), last);
        });
    static Kernel plain("interpolation_taps", kFloats,
                        [](Value scale, Value offset, Integer last, Integer first) -> Values {
                            Value at = (real(first + coordinate(0)) + offset) * scale - offset;
                            Value base = min(floor(variant() ? at : max(at, 0)), real(last)),
                                  t = clamp(at - base, 0, 1);
                            Value tap = real(coordinate(1)) - variant();
                            return {clamp(cast(base + tap, at::kLong), 0, last),
                                    variant() ? cubic(tap - t) : 1 - abs(tap - t)};
                        });
    // When shrinking, the filter is stretched to cover every input position.
    static Kernel smooth(
        "antialias_taps", kFloats,
        [](Value scale, Value reach, Integer last, Integer first) -> Values {
            Value centre = (real(first + coordinate(0)) + 0.5) * scale;
            Value tap = max(trunc(centre - reach + 0.5), 0) + real(coordinate(1));
            Value distance = (tap - centre + 0.5) / max(scale, 1);
            Value inside = tap <= real(last) && tap < trunc(centre + reach + 0.5);
            Value weight =
                select(inside, variant() ? cubic(distance, -0.5) : max(1 - abs(distance), 0), 0);
            Value total = sum(weight);
            return {min(cast(tap, at::kLong), last),
                    select(inside, weight / select(total == 0, 1, total), kNaN)};
        });
    double scale = corners      ? (out > 1 ? (in - 1.0) / (out - 1) : 0)
                   : factor > 0 ? 1 / *factor
                                : static_cast<double>(in) / out;
    bool is_cubic = method == kCubic || method == kCubicSmooth;
    double reach = (is_cubic ? 2 : 1) * (method >= kLinearSmooth ? std::max(scale, 1.0) : 1);
    int64_t count = method < kLinear
                        ? 1
                        : 2 * static_cast<int64_t>(std::ceil(reach)) + (method >= kLinearSmooth);

    if (method >= kLinearSmooth)
        count = std::min(count, std::max<int64_t>(in, 2));
    return {count, [=](int64_t first, int64_t outputs) {
                Taps taps{empty({outputs, count}, at::kLong),
                          count > 1 ? empty({outputs, count}, math_type(type)) : Tensor()};

                if (method < kLinear)
                    nearest(at::kFloat, {taps.positions}, {},
                            {scale, method == kNearestExact ? 0.5 : 0, in - 1, first});
                else if (method < kLinearSmooth)
                    plain.variant(is_cubic)(type, {taps.positions, taps.weights}, {},
                                            {method == kLinear && in == out ? 1 : scale,
                                             corners ? 0 : 0.5, in - 1, first});
                else
                    smooth.variant(is_cubic)(type, {taps.positions, taps.weights}, {},
                                             {scale, reach, in - 1, first}, 2);
                return taps;
            }};
}

static void upsample(Method method, const Tensor &to, const Tensor &from, bool backward,
                     bool corners, c10::ArrayRef<Scale> factors)
{
    if (method >= kLinear && from.scalar_type() == at::kByte)
        unsupported("interpolation of bytes");
    resample(to, from, factors.size(), backward, [&](int64_t axis, int64_t in, int64_t out) {
        // The CPU does not filter along an axis that keeps its size, whatever the scale.
        if (method >= kLinearSmooth && in == out && !backward)
            return interpolation_axis(kNearest, false, {}, in, out, from.scalar_type());
        return interpolation_axis(method, corners, factors[axis], in, out, from.scalar_type());
    });
}

#define SCALES_1  Scale w
#define SCALES_2  Scale h, Scale w
#define SCALES_3  Scale d, Scale h, Scale w
#define FACTORS_1 w
#define FACTORS_2 h, w
#define FACTORS_3 d, h, w
#define UPSAMPLE(name, method, axes, corners, ...)                                                 \
    void structured::name::impl(const Tensor &self, IntArrayRef, __VA_ARGS__ SCALES_##axes,        \
                                const Tensor &out)                                                 \
    {                                                                                              \
        upsample(method, out, self, false, corners, {FACTORS_##axes});                             \
    }                                                                                              \
    void structured::name##_backward::impl(const Tensor &grad, IntArrayRef, IntArrayRef,           \
                                           __VA_ARGS__ SCALES_##axes, const Tensor &out)           \
    {                                                                                              \
        upsample(method, out, grad, true, corners, {FACTORS_##axes});                              \
    }
#define NEAREST(name, method, axes)     UPSAMPLE(name, method, axes, false, )
#define INTERPOLATE(name, method, axes) UPSAMPLE(name, method, axes, corners, bool corners, )

NEAREST(upsample_nearest1d, kNearest, 1)
NEAREST(upsample_nearest2d, kNearest, 2)
NEAREST(upsample_nearest3d, kNearest, 3)
NEAREST(_upsample_nearest_exact1d, kNearestExact, 1)
NEAREST(_upsample_nearest_exact2d, kNearestExact, 2)
NEAREST(_upsample_nearest_exact3d, kNearestExact, 3)
INTERPOLATE(upsample_linear1d, kLinear, 1)
INTERPOLATE(upsample_bilinear2d, kLinear, 2)
INTERPOLATE(upsample_trilinear3d, kLinear, 3)
INTERPOLATE(upsample_bicubic2d, kCubic, 2)
INTERPOLATE(_upsample_bilinear2d_aa, kLinearSmooth, 2)
INTERPOLATE(_upsample_bicubic2d_aa, kCubicSmooth, 2)

// amounts has a pair for each axis, the last axis first.
static void pad(npu_pad_mode mode, const Tensor &to, const Tensor &from, IntArrayRef amounts,
                bool backward)
{
    static Kernel kernel("padding_taps", kIntegers, [](Value before, Value last) {
        Value at = position() - before;
        return clamp(variant() ? last - abs(last - abs(at)) : at, 0, last);
    });
    int64_t axes = amounts.size() / 2;

    if (to.is_complex()) {
        for (int which : {0, 1})
            pad(mode, part(to, which), part(from, which), amounts, backward);
        return;
    }
    if (!backward && std::ranges::min(amounts) >= 0) {
        at::DimVector before(from.dim(), 0);
        for (int64_t axis = 0; axis < axes; axis++)
            before[from.dim() - 1 - axis] = amounts[2 * axis];
        return enqueue(npu_pad, to, from, before.data(), mode, Number(0));
    }
    resample(to, from, axes, backward, [&](int64_t axis, int64_t in, int64_t) {
        return Axis{1, [=](int64_t first, int64_t count) {
                        Taps taps{empty({count, 1}, at::kLong), {}};
                        kernel.variant(mode == NPU_PAD_REFLECT)(
                            at::kLong, {taps.positions}, {},
                            {amounts[2 * (axes - 1 - axis)] - first, in - 1});
                        return taps;
                    }};
    });
}

#define PAD(name, mode)                                                                            \
    void structured::name::impl(const Tensor &self, IntArrayRef amounts, const Tensor &out)        \
    {                                                                                              \
        pad(mode, out, self, amounts, false);                                                      \
    }
#define PAD_BACKWARD(name, mode)                                                                   \
    void structured::name::impl(const Tensor &grad, const Tensor &, IntArrayRef amounts,           \
                                const Tensor &out)                                                 \
    {                                                                                              \
        pad(mode, out, grad, amounts, true);                                                       \
    }

PAD(reflection_pad1d, NPU_PAD_REFLECT)
PAD(reflection_pad3d, NPU_PAD_REFLECT)
PAD(replication_pad1d, NPU_PAD_REPLICATE)
PAD(replication_pad2d, NPU_PAD_REPLICATE)
PAD(replication_pad3d, NPU_PAD_REPLICATE)
PAD_BACKWARD(reflection_pad1d_backward, NPU_PAD_REFLECT)
PAD_BACKWARD(reflection_pad3d_backward, NPU_PAD_REFLECT)
PAD_BACKWARD(replication_pad1d_backward, NPU_PAD_REPLICATE)

// ATen has no structured form of the remaining ones.
static at::DimVector padded_sizes(const Tensor &self, IntArrayRef amounts)
{
    at::DimVector sizes(self.sizes());
    TORCH_CHECK(amounts.size() % 2 == 0 && amounts.size() / 2 < sizes.size(), "padding ", amounts,
                " does not fit input ", self.sizes());
    for (size_t i = 0; i < amounts.size(); i++)
        sizes[sizes.size() - 1 - i / 2] += amounts[i];
    return sizes;
}

static Tensor reflection_pad2d(const Tensor &self, IntArrayRef amounts)
{
    TORCH_CHECK(amounts.size() == 4, "padding size is expected to be 4, but got: ", amounts.size());
    TORCH_CHECK((self.dim() == 3 || self.dim() == 4) && self.size(-3) && self.size(-2) &&
                    self.size(-1),
                "Expected 3D or 4D (batch mode) tensor with possibly 0 batch size and other "
                "non-zero dimensions for input, but got: ",
                self.sizes());
    TORCH_CHECK(
        std::max(amounts[0], amounts[1]) < self.size(-1) &&
            std::max(amounts[2], amounts[3]) < self.size(-2),
        "Padding size should be less than the corresponding input dimension, but got: padding ",
        amounts, " for input ", self.sizes());
    Tensor out =
        empty(padded_sizes(self, amounts), self.scalar_type(), self.suggest_memory_format());

    pad(NPU_PAD_REFLECT, out, self, amounts, false);
    return out;
}

template <npu_pad_mode mode>
static Tensor pad_backward(const Tensor &grad, const Tensor &self, IntArrayRef amounts)
{
    TORCH_CHECK(grad.sizes().equals(padded_sizes(self, amounts)),
                "grad_output has the unexpected size ", grad.sizes());
    Tensor out = empty_like(self);

    pad(mode, out, grad, amounts, true);
    return out;
}

NPU_OPERATORS(m)
{
    m.add("reflection_pad2d", reflection_pad2d, "out");
    m.add("reflection_pad2d_backward", pad_backward<NPU_PAD_REFLECT>, "grad_input");
    m.add("replication_pad2d_backward", pad_backward<NPU_PAD_REPLICATE>, "grad_input");
    m.add("replication_pad3d_backward", pad_backward<NPU_PAD_REPLICATE>, "grad_input");
}

} // namespace torch_npu::ops
