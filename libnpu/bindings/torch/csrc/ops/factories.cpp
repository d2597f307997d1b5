// SPDX-License-Identifier: MIT
// Operators that fill a tensor from their arguments alone.
#include <ATen/native/RangeUtils.h>
#include <ATen/native/TensorFactories.h>
#include <ATen/ops/pow.h>

#include "ops/complex.h"
#include "ops/kernel.h"

namespace torch_npu::ops
{

static Tensor &fill_scalar(Tensor &self, const Scalar &value)
{
    // A lone half is let through to infinity, as on the CPU: Python numbers become such tensors.
    if (self.numel() != 1 || math_type(self.scalar_type()) == self.scalar_type())
        check_fits(value, self.scalar_type());
    fill(self, value.isComplex() && !self.is_complex() ? value.toDouble() : value);
    return self;
}

static Tensor &fill_tensor(Tensor &self, const Tensor &value)
{
    TORCH_CHECK(value.dim() == 0,
                "fill_ only supports 0-dimension value tensor but got tensor with ", value.dim(),
                " dimensions.");
    if (value.device() != self.device())
        return self.fill_(value.item());
    return self.copy_(self.is_alias_of(value) ? value.clone() : value);
}

// All bits clear is zero in every type, also those that the engines do not compute in.
static Tensor &zero(Tensor &self)
{
    if (at_npu::native::find_dtype(self.scalar_type()) && self.dim() <= NPU_MAX_DIMS)
        fill(self, 0);
    else if (self.is_non_overlapping_and_dense())
        fill(self.as_strided({self.numel()}, {1}).view(at::kByte), 0);
    else
        fill(self.unsqueeze(-1).view(at::kByte), 0);
    return self;
}

// A caller's tensor with the right number of elements keeps its shape.
static void resize_for_range(const Tensor &out, int64_t count)
{
    if (out.numel() != count)
        at::native::resize_output(out, {count});
}

static Tensor &fill_range(const Scalar &start, const Scalar &step, int64_t count, Tensor &out)
{
    auto number = [&](const Scalar &s) {
        return out.is_floating_point() ? Number(s) : Number(s.toLong());
    };

    check_takes(out.scalar_type() != at::kBool, "arange", at::kBool);
    resize_for_range(out, count);
    enqueue(npu_arange, out, number(start), number(step));
    return out;
}

static Tensor &arange_out(const Scalar &start, const Scalar &end, const Scalar &step, Tensor &out)
{
    int64_t count = out.scalar_type() == at::kLong
                        ? at::native::compute_arange_size<int64_t>(start, end, step)
                        : at::native::compute_arange_size<double>(start, end, step);
    return fill_range(start, step, count, out);
}

static Tensor &range_out(const Scalar &start, const Scalar &end, const Scalar &step, Tensor &out)
{
    at::native::arange_check_bounds(start, end, step);
    double count = (end.toDouble() - start.toDouble()) / step.toDouble() + 1;
    return fill_range(start, step, c10::checked_convert<int64_t>(count, "int64_t"), out);
}

// Each half is counted from its own end, so that both ends are exact.
static Tensor &spaced(Number start, Number end, int64_t steps, std::optional<double> base,
                      Tensor &out)
{
    static Kernel kernel("linspace", kNumbers, [](Wide start, Wide end, Integer steps, Wide base) {
        Value i = position(), step = (end - start) / max(steps - 1, 1);
        Value x =
            select(i < max(floor_div(steps, 2), 1), start + step * i, end - step * (steps - 1 - i));
        return variant() ? pow(base, x) : x;
    });
    TORCH_CHECK(steps >= 0, "number of steps must be non-negative");
    resize_for_range(out, steps);
    kernel.variant(base.has_value())(out.scalar_type(), {out}, {},
                                     {start, end, steps, base.value_or(0)});
    return out;
}

// The ends are first converted to an integer result's type.
static Number end_point(const Scalar &value, const Tensor &out)
{
    return at::isIntegralType(out.scalar_type(), true) ? Number(value.toLong()) : Number(value);
}

static Tensor &linspace_out(const Scalar &start, const Scalar &end, int64_t steps, Tensor &out)
{
    check_fits(start, out.scalar_type());
    if (steps > 1)
        check_fits(end, out.scalar_type());
    if (!out.is_complex())
        return spaced(end_point(start, out), end_point(end, out), steps, {}, out);
    TORCH_CHECK(steps >= 0, "number of steps must be non-negative");
    resize_for_range(out, steps);
    for (int which : {0, 1}) {
        Tensor line = part(out, which);
        spaced(part(start, which), part(end, which), steps, {}, line);
    }
    return out;
}

static Tensor &logspace_out(const Scalar &start, const Scalar &end, int64_t steps, double base,
                            Tensor &out)
{
    if (out.is_complex()) {
        Tensor exponents = empty({0}, at::kComplexDouble);
        linspace_out(start, end, steps, exponents);
        resize_for_range(out, steps);
        return out.copy_(at::pow_out(exponents, base, exponents).view(out.sizes()));
    }
    if (steps == 1)
        return spaced(start, end, steps, base, out);
    return spaced(end_point(start, out), end_point(end, out), steps, base, out);
}

static Tensor &eye_out(int64_t rows, int64_t columns, Tensor &out)
{
    TORCH_CHECK(rows >= 0, "n must be greater or equal to 0, got ", rows);
    TORCH_CHECK(columns >= 0, "m must be greater or equal to 0, got ", columns);
    out.resize_({rows, columns});
    out.zero_().diagonal().fill_(1);
    return out;
}

static Tensor &square_eye_out(int64_t n, Tensor &out)
{
    return eye_out(n, n, out);
}

template <bool upper>
static Tensor triangle_indices(int64_t rows, int64_t columns, int64_t offset,
                               std::optional<ScalarType> type, std::optional<at::Layout> layout,
                               std::optional<at::Device>, std::optional<bool>)
{
    at::native::check_args(rows, columns, layout);
    int64_t count = upper ? rows * columns - at::native::get_tril_size(rows, columns, offset - 1)
                          : at::native::get_tril_size(rows, columns, offset);
    Tensor result = empty({2, count}, at::kLong);

    if (count) {
        // Only the box round the triangle is marked. It starts at row or column skipped.
        int64_t skipped = std::max<int64_t>(upper ? offset : -offset, 0);
        int64_t reach = std::clamp(offset, -rows, columns);
        Tensor ones =
            upper ? full({std::min(rows, columns - reach), columns - skipped}, true, at::kBool)
                        .triu_(reach - skipped)
                  : full({rows - skipped, std::min(columns, rows + reach)}, true, at::kBool)
                        .tril_(reach + skipped);

        enqueue(npu_nonzero, result.t(), nullptr, ones);
        result[upper].add_(skipped);
    }
    return result.to(type.value_or(at::kLong));
}

NPU_OPERATORS(m)
{
    m.add("fill_.Scalar", fill_scalar);
    m.add("fill_.Tensor", fill_tensor);
    m.add("zero_", zero);
    m.add("arange.start_out", arange_out);
    m.add("range.out", range_out);
    m.add("linspace.out", linspace_out);
    m.add("logspace.out", logspace_out);
    m.add("eye.out", square_eye_out);
    m.add("eye.m_out", eye_out);
    m.add("tril_indices", triangle_indices<false>);
    m.add("triu_indices", triangle_indices<true>);
}

} // namespace torch_npu::ops
