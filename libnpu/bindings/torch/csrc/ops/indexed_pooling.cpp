// SPDX-License-Identifier: MIT
// Unpooling and fractional pooling, whose windows are data. Indices count through a flattened
// plane.
#include "ops/kernel.h"
#include "ops/pieces.h"
#include "structured/fractional_max_pool2d.h"
#include "structured/fractional_max_pool2d_backward.h"
#include "structured/fractional_max_pool3d.h"

namespace torch_npu::ops
{

static Tensor unpool(const Tensor &self, const Tensor &indices, IntArrayRef plane, int64_t axes)
{
    TORCH_CHECK(indices.scalar_type() == at::kLong,
                "elements in indices should be type int64 but got: ", indices.scalar_type());
    TORCH_CHECK(std::ssize(plane) == axes, "There should be exactly ", axes,
                " elements in output_size, but got ", plane.size());
    TORCH_CHECK(self.dim() == axes + 1 || self.dim() == axes + 2,
                "Input to max_unpooling should be a ", axes + 1, "d or ", axes + 2,
                "d Tensor, but got a tensor with ", self.dim(), " dimensions.");
    TORCH_CHECK(self.sizes() == indices.sizes(),
                "Expected shape of indices to be same as that of the input tensor (", self.sizes(),
                ") but got indices tensor with shape: ", indices.sizes());
    at::DimVector sizes(self.sizes());
    std::ranges::copy(plane, sizes.end() - axes);
    Tensor out = full(sizes, 0, self.scalar_type());

    out.flatten(-axes).scatter_(-1, indices.flatten(-axes), self.flatten(-axes));
    return out;
}

static Tensor unpool2d(const Tensor &self, const Tensor &indices, IntArrayRef plane)
{
    return unpool(self, indices, plane, 2);
}

static Tensor unpool3d(const Tensor &self, const Tensor &indices, IntArrayRef plane,
                       IntArrayRef stride, IntArrayRef)
{
    TORCH_CHECK(std::ranges::all_of(stride, [](int64_t step) { return step > 0; }),
                "strides should be greater than zero, but got stride: ", stride);
    return unpool(self, indices, plane, 3);
}

// samples has a number in [0, 1) for each plane and axis, which shifts that axis's windows.
static void fractional_pool(const Tensor &out, const Tensor &indices, const Tensor &self,
                            IntArrayRef window, const Tensor &samples)
{
    static Kernel kernel(
        "fractional_windows", kFloats, [](Value sample, Value room, Value last, Integer first) {
            Value i = real(first + coordinate(1)), step = cast(room / max(last, 1), element_type());
            auto narrow = [](Value x) { return cast(x, element_type()); };
            return select(i == last, room,
                          trunc(narrow(narrow(i + sample) * step)) - trunc(narrow(sample * step))) +
                   real(coordinate(2));
        });
    // As in max_pool, the first of equal numbers wins, but the last NaN.
    static Kernel maximum("fractional_maximum", kFloats, [](Value x) -> Values {
        Value last_nan = reduce(NPU_REDUCE_MAX, select(isnan(x), row_index(), -1));
        return {reduce(NPU_REDUCE_MAX, x),
                select(last_nan >= 0, last_nan, reduce(NPU_REDUCE_ARGMAX, x))};
    });
    int64_t axes = window.size();
    if (out.numel() == 0)
        return;
    int64_t leading = self.dim() - axes;
    Tensor all_planes = self.flatten(-axes);
    int64_t plane_count = all_planes.numel() / all_planes.size(-1);
    TORCH_CHECK(
        samples.dim() == 3 && samples.size(2) == axes && samples.size(1) == self.size(-axes - 1) &&
            samples.size(0) * samples.size(1) >= plane_count,
        "Expect _random_samples to be [batch, channels, ", axes, "], but got ", samples.sizes());
    Tensor all_shifts = leading == 1 ? samples[0] : samples;

    for (const Piece &piece :
         pieces(out.sizes(), (3 * c10::multiply_integers(window) + 3) * sizeof(int64_t))) {
        Tensor planes = piece.of(all_planes, dim_range(0, leading)).flatten(0, -2);
        Tensor shifts = piece.of(all_shifts, dim_range(0, leading)).reshape({-1, 1, axes});
        Tensor offsets = full({1, 1, 1}, 0, at::kLong); // [planes, windows, elements of a window]

        for (int64_t axis = 0; axis < axes; axis++) {
            int64_t dim = leading + axis, size = self.size(dim);
            Tensor along = empty({planes.size(0), piece.sizes[dim], window[axis]}, at::kLong);
            kernel(self.scalar_type(), {along}, {shifts.narrow(2, axis, 1)},
                   {size - window[axis], out.size(dim) - 1, piece.start[dim]});
            offsets = along.unsqueeze(1)
                          .unsqueeze(3)
                          .add(offsets.unsqueeze(2).unsqueeze(4), size)
                          .flatten(3)
                          .flatten(1, 2);
        }
        Tensor greatest = empty({offsets.size(0), offsets.size(1), 1}, self.scalar_type()),
               where = empty_like(greatest, at::kLong);
        maximum(self.scalar_type(), {greatest, where},
                {planes.gather(1, offsets.flatten(1)).view_as(offsets)}, {}, 1U << 2);
        copy(piece.of(out), greatest.view(piece.sizes));
        copy(piece.of(indices), offsets.gather(2, where).view(piece.sizes));
    }
}

template <int axes>
static Tensor fractional_backward(const Tensor &grad, const Tensor &self, IntArrayRef, IntArrayRef,
                                  const Tensor &indices)
{
    Tensor out = full(self.sizes(), 0, self.scalar_type());
    out.flatten(-axes).scatter_add_(-1, indices.flatten(-axes), grad.flatten(-axes));
    return out;
}

// In two dimensions the width's sample comes first.
void structured::fractional_max_pool2d::impl(const Tensor &self, IntArrayRef window, IntArrayRef,
                                             const Tensor &samples, const Tensor &out,
                                             const Tensor &indices)
{
    fractional_pool(out, indices, self, window, samples.flip(-1));
}

void structured::fractional_max_pool3d::impl(const Tensor &self, int64_t depth, int64_t height,
                                             int64_t width, int64_t, int64_t, int64_t,
                                             const Tensor &samples, int64_t, int64_t, int64_t,
                                             int64_t, int64_t, const Tensor &out,
                                             const Tensor &indices)
{
    fractional_pool(out, indices, self, {depth, height, width}, samples);
}

void structured::fractional_max_pool2d_backward::impl(const Tensor &grad, const Tensor &self,
                                                      IntArrayRef window, IntArrayRef size,
                                                      const Tensor &indices, const Tensor &out)
{
    copy(out, fractional_backward<2>(grad, self, window, size, indices));
}

NPU_OPERATORS(m)
{
    m.add("max_unpool2d", unpool2d, "out");
    m.add("max_unpool3d", unpool3d, "out");
    m.add("fractional_max_pool3d_backward", fractional_backward<3>, "grad_input");
}

} // namespace torch_npu::ops
