// SPDX-License-Identifier: MIT
// Counting values into bins.
#include <ATen/native/Histogram.h>
#include <ATen/ops/searchsorted.h>

#include "ops/indexing.h"
#include "ops/kernel.h"
#include "ops/pieces.h"

namespace torch_npu::ops
{

static Tensor bincount(const Tensor &self, const OptionalTensor &weights, int64_t bins)
{
    TORCH_CHECK(bins >= 0, "minlength should be >= 0");
    if (self.dim() == 1 && self.numel() == 0)
        return full({bins}, 0, at::kLong);
    TORCH_CHECK(self.dim() == 1 && at::isIntegralType(self.scalar_type(), false) &&
                    self.min().item<int64_t>() >= 0,
                "bincount only supports 1-d non-negative integral inputs.");
    TORCH_CHECK(!given(weights) || weights->sizes() == self.sizes(),
                "weights should be 1-d and have the same length as input");
    int64_t greatest = self.max().item<int64_t>();
    TORCH_CHECK(greatest < INT64_MAX, "maximum value of input overflowed");
    ScalarType type = !given(weights)                        ? at::kLong
                      : weights->scalar_type() == at::kFloat ? at::kFloat
                                                             : at::kDouble;
    Tensor out = full({std::max(bins, greatest + 1)}, 0, type);
    Tensor amounts = given(weights) ? *weights : full({}, 1, type).expand(self.sizes());

    for (const Piece &piece : pieces(self.sizes(), 2 * sizeof(int64_t)))
        put_slices(NPU_SCATTER_ADD, out, 0, piece.of(self).to(at::kLong),
                   piece.of(amounts).to(type));
    return out;
}

static Tensor histc(const Tensor &self, int64_t bins, const Scalar &from, const Scalar &to)
{
    static Kernel kernel(
        "histc", kFloats, [](Value x, Value low, Value high, Integer bins) -> Values {
            Value counts = x >= low && x <= high;
            return {min(cast((select(counts, x, low) - low) * real(bins) / (high - low), at::kLong),
                        bins - 1),
                    counts};
        });
    double low = from.toDouble(), high = to.toDouble();
    TORCH_CHECK(bins > 0, "bins must be > 0, but got ", bins);
    if (low == high && self.numel()) {
        low = self.min().item<double>();
        high = self.max().item<double>();
    }
    if (low == high) {
        low--;
        high++;
    }
    TORCH_CHECK(std::isfinite(low) && std::isfinite(high), "torch.histc: range of [", low, ", ",
                high, "] is not finite");
    TORCH_CHECK(low < high, "torch.histc: max must be larger than min");
    Tensor counts = full({bins}, 0, at::kLong);

    for (const Piece &piece : pieces(self.sizes(), 2 * sizeof(int64_t))) {
        Tensor places = empty(piece.sizes, at::kLong), amounts = empty_like(places);

        kernel(self.is_floating_point() ? self.scalar_type() : at::kDouble, {places, amounts},
               {piece.of(self)}, {low, high, bins});
        counts.put_(places, amounts, true);
    }
    return counts.to(self.scalar_type());
}

// The last dimension of points has a coordinate for each set of edges. The last bin is closed.
static void histogram(const Tensor &points, const OptionalTensor &weights, bool density,
                      Tensor &out, const TensorList &edges)
{
    Tensor rows = points.reshape(
        {c10::multiply_integers(points.sizes().slice(0, points.dim() - 1)), points.size(-1)});
    Tensor all_amounts =
        given(weights) ? weights->reshape(-1) : full({}, 1, out.scalar_type()).expand(rows.size(0));
    Tensor sums = full(out.sizes(), 0, at::kDouble);

    for (const Piece &piece : pieces(rows.size(0), 6 * sizeof(int64_t))) {
        Tensor amounts = piece.of(all_amounts), places = full(piece.sizes, 0, at::kLong);

        for (int64_t d = 0; d < std::ssize(edges); d++) {
            Tensor x = piece.of(rows).select(1, d);
            Tensor after = at::searchsorted(edges[d], x, false, true);
            amounts = amounts.where(x.ge(edges[d][0]).logical_and_(x.le(edges[d][-1])), 0);
            places = after.sub_(1).clamp_(0, out.size(d) - 1).add_(places, out.size(d));
        }
        sums.put_(places, amounts.to(at::kDouble), true);
    }
    if (density) {
        sums.div_(sums.sum());
        for (int64_t d = 0; d < std::ssize(edges); d++)
            sums.movedim(d, -1).div_(edges[d].diff());
    }
    copy(out, sums);
}

NPU_STUB(histogramdd_stub, histogram);
NPU_STUB(histogramdd_linear_stub,
         [](const Tensor &points, const OptionalTensor &weights, bool density, Tensor &out,
            const TensorList &edges, bool) { histogram(points, weights, density, out, edges); });

NPU_STUB(histogram_select_outer_bin_edges_stub,
         [](const Tensor &points, int64_t count, std::vector<double> &least,
            std::vector<double> &greatest) {
             auto [low, high] = points.aminmax(0);
             for (int64_t d = 0; d < count; d++) {
                 least[d] = low[d].item<double>();
                 greatest[d] = high[d].item<double>();
             }
         });

NPU_OPERATORS(m)
{
    m.add("bincount", bincount);
    m.add("histc", histc, "out");
}

} // namespace torch_npu::ops
