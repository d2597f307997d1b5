// SPDX-License-Identifier: MIT
// Sampling an image or a volume at given points. Along each axis a point has a few taps: positions,
// their weights, and the weights' derivatives. Its sample is a sum over every combination of them.
#include <ATen/native/GridSamplerUtils.h>

#include "ops/cubic.h"
#include "ops/kernel.h"
#include "ops/pieces.h"

namespace torch_npu::ops
{

using Interpolation = at::native::detail::GridSamplerInterpolation;
using Padding = at::native::detail::GridSamplerPadding;

static constexpr int kModes = 3;                    // of either kind
static constexpr int64_t kTaps[kModes] = {2, 1, 4}; // along one axis, by interpolation

// Brings a coordinate inside the image. Gives it, and its derivative.
static std::pair<Value, Value> pad(Padding padding, Value x, Value size, Value corners)
{
    Value slope = 1.0;

    if (padding == Padding::Zeros)
        return {x, slope};
    if (padding == Padding::Reflection) {
        Value low = select(corners, 0.0, -0.5), span = max(size - corners, 1);
        // This folding is exact. A rounding could move x to the next cell, whose slope differs.
        Value phase = abs(x - low) % (2 * span);
        slope = select((phase < span) == (x >= low), 1.0, -1.0);
        x = low + min(phase, 2 * span - phase);
    }
    return {apply(NPU_OP_FMIN, apply(NPU_OP_FMAX, x, 0), size - 1),
            select(x > 0 && x < size - 1, slope, 0)};
}

// lost is the weight of a point that is at no finite position.
static Kernel axis_taps("grid_taps", kFloats,
                        [](Value point, Value size, Value corners, Value lost) -> Values {
                            auto interpolation = static_cast<Interpolation>(variant() / kModes);
                            auto padding = static_cast<Padding>(variant() % kModes);
                            Value stretch = (size - corners) / 2,
                                  x = (point + 1) * stretch - (1 - corners) / 2,
                                  k = real(coordinate(-1));
                            auto [inside, slope] = pad(padding, x, size, corners);
                            Value tap = round(inside), weight = 1.0, change = 0.0;

                            if (interpolation == Interpolation::Bilinear) {
                                tap = floor(inside) + k;
                                weight = 1 - abs(tap - inside);
                                change = (2 * k - 1) * slope * stretch;
                            } else if (interpolation == Interpolation::Bicubic) {
                                Value neighbour = floor(x) + k - 1;
                                tap = pad(padding, neighbour, size, corners).first;
                                weight = cubic(x - neighbour);
                                change = cubic_slope(x - neighbour) * stretch;
                            }
                            Value valid = tap >= 0 && tap < size;
                            weight = select(valid, weight, 0);
                            if (interpolation != Interpolation::Nearest)
                                weight = select(
                                    isfinite(interpolation == Interpolation::Bicubic ? x : inside),
                                    weight, lost);
                            return {select(valid, tap, 0), valid, weight, select(valid, change, 0)};
                        });

namespace
{

// Each is [N, 1, points, combinations of taps]. There are slopes for each of the grid's
// coordinates. The grid is [N, points, coordinates].
struct Taps {
    Taps(const Tensor &input, const Tensor &grid, int64_t interpolation, int64_t padding,
         bool corners, bool with_slopes);

    // The offsets, for every channel of an image whose positions are flattened.
    Tensor indices(int64_t channels) const { return offsets.flatten(2).expand({-1, channels, -1}); }
    Tensor read(const Tensor &flat) const
    {
        return flat.gather(2, indices(flat.size(1))).unflatten(2, offsets.sizes().slice(2));
    }

    Tensor offsets, inside, weights;
    std::vector<Tensor> slopes;
};

Taps::Taps(const Tensor &input, const Tensor &grid, int64_t interpolation, int64_t padding,
           bool corners, bool with_slopes)
{
    Tensor points = grid.unsqueeze(1);
    auto product = [](const Tensor &a, const Tensor &b) {
        return a.unsqueeze(-1).mul(b.unsqueeze(-2)).flatten(-2);
    };
    // On the CPU, such a point's sample is NaN in an image, and 0 in a volume.
    double lost = grid.size(-1) == 2 && !with_slopes ? kNaN : 0;
    int64_t stride = 1;

    offsets = full({1}, 0, at::kLong);
    inside = full({1}, true, at::kBool);
    weights = full({1}, 1, math_type(input.scalar_type()));
    for (int64_t axis = 0; axis < grid.size(-1); axis++) {
        int64_t size = input.size(-1 - axis);
        Tensor position =
            empty({points.size(0), 1, points.size(2), kTaps[interpolation]}, at::kLong);
        Tensor weight = empty_like(position, weights.scalar_type()), slope = empty_like(weight);
        Tensor valid = empty_like(position, at::kBool);

        axis_taps.variant(interpolation * kModes +
                          padding)(input.scalar_type(), {position, valid, weight, slope},
                                   {points.narrow(-1, axis, 1)}, {size, corners, lost});
        offsets = offsets.unsqueeze(-2).add(position.unsqueeze(-1), stride).flatten(-2);
        for (Tensor &earlier : slopes)
            earlier = product(weight, earlier);
        if (with_slopes)
            slopes.push_back(product(slope, weights));
        inside = product(valid, inside);
        weights = product(weight, weights);
        stride *= size;
    }
}

} // namespace

// A tap outside the image must not bring in a NaN from where it points instead.
static Kernel weighted_sum("grid_sampler", kFloats,
                           [](Value x, Flag inside, Value weight, Value factor) {
                               return sum(select(inside, x, 0) * weight * factor);
                           });

template <int axes>
static void check_arguments(const Tensor &input, const Tensor &grid, int64_t interpolation,
                            int64_t padding)
{
    at::native::check_grid_sampler_common(input, grid);
    // ATen's own checks of these change their arguments between releases.
    TORCH_CHECK(input.dim() == axes + 2 && grid.dim() == input.dim(), "grid_sampler(): expected ",
                axes + 2,
                "D input and grid with same number of dimensions, but got input with sizes ",
                input.sizes(), " and grid with sizes ", grid.sizes());
    TORCH_CHECK(axes == 2 ||
                    interpolation !=
                        static_cast<int64_t>(at::native::detail::GridSamplerInterpolation::Bicubic),
                "grid_sampler(): bicubic interpolation only supports 4D input");
    TORCH_CHECK(interpolation >= 0 && interpolation < kModes && padding >= 0 && padding < kModes,
                "grid_sampler(): unknown interpolation or padding mode");
    TORCH_CHECK(input.scalar_type() == grid.scalar_type(),
                "grid_sampler(): expected input and grid to have same dtype");
}

// Boxes of a grid's [N, points]. Each combination of taps needs an offset, a flag and per_tap
// numbers.
static std::vector<Piece> point_pieces(const Tensor &points, int64_t interpolation, int64_t per_tap)
{
    int64_t bytes = sizeof(int64_t) + sizeof(bool) +
                    per_tap * c10::elementSize(math_type(points.scalar_type()));

    for (int64_t axis = 0; axis < points.size(2); axis++)
        bytes *= kTaps[interpolation];
    return pieces(points.sizes().slice(0, 2), bytes);
}

// A piece's points of a tensor [N, C, points], as [N, C, points, 1].
static Tensor channels_of(const Piece &piece, const Tensor &tensor)
{
    return piece.of(tensor.mT()).mT().unsqueeze(-1);
}

template <int axes>
static Tensor sample(const Tensor &input, const Tensor &grid, int64_t interpolation,
                     int64_t padding, bool corners)
{
    check_arguments<axes>(input, grid, interpolation, padding);
    at::DimVector sizes{input.size(0), input.size(1)};
    sizes.append(grid.sizes().begin() + 1, grid.sizes().end() - 1);
    Tensor out = empty(sizes, input.scalar_type());
    Tensor flat = input.flatten(2), points = grid.flatten(1, -2);

    for (const Piece &piece : point_pieces(points, interpolation, input.size(1) + 8)) {
        Taps taps(input, piece.of(points), interpolation, padding, corners, false);
        weighted_sum(input.scalar_type(), {channels_of(piece, out.flatten(2))},
                     {taps.read(piece.of(flat, 1)), taps.inside, taps.weights, Operand(Number(1))},
                     {}, 1U << 3);
    }
    return out;
}

template <int axes>
static Tensors2 sample_backward(const Tensor &grad, const Tensor &input, const Tensor &grid,
                                int64_t interpolation, int64_t padding, bool corners,
                                std::array<bool, 2> wanted)
{
    check_arguments<axes>(input, grid, interpolation, padding);
    ScalarType type = input.scalar_type();
    Tensor flat = input.flatten(2), points = grid.flatten(1, -2), grads = grad.flatten(2);
    Tensor sums = wanted[0] ? full(input.sizes(), 0, math_type(type)) : Tensor();
    // The nearest pixel has no slope, whatever its value.
    const bool is_flat = interpolation == static_cast<int64_t>(Interpolation::Nearest);
    Tensor grad_grid = is_flat ? full(grid.sizes(), 0, type) : empty(grid.sizes(), type);

    for (const Piece &piece : point_pieces(points, interpolation, input.size(1) + 12)) {
        Taps taps(input, piece.of(points), interpolation, padding, corners, true);
        Tensor per_point = channels_of(piece, grads);

        if (wanted[0])
            piece.of(sums, 1).flatten(2).scatter_add_(2, taps.indices(input.size(1)),
                                                      per_point.mul(taps.weights).flatten(2));
        if (is_flat)
            continue;
        Tensor values = taps.read(piece.of(flat, 1));
        Tensor results = piece.of(grad_grid.flatten(1, -2)).unsqueeze(1);
        for (int axis = 0; axis < axes; axis++)
            weighted_sum(type, {results.narrow(-1, axis, 1)},
                         {values, taps.inside, taps.slopes[axis], per_point}, {},
                         1U << 1 | 1U << 3);
    }
    return {wanted[0] ? sums.to(type) : sums, grad_grid};
}

NPU_OPERATORS(m)
{
    m.add("grid_sampler_2d", sample<2>);
    m.add("grid_sampler_3d", sample<3>);
    m.add("grid_sampler_2d_backward", sample_backward<2>);
    m.add("grid_sampler_3d_backward", sample_backward<3>);
}

} // namespace torch_npu::ops
