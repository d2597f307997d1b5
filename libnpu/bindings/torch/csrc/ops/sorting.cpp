// SPDX-License-Identifier: MIT
// Sorting, and what rests on it: order statistics, searching and distinct values.
#include <ATen/native/BucketizationUtils.h>
#include <ATen/native/ReduceOpsUtils.h>
#include <ATen/native/Sorting.h>
#include <ATen/native/TensorCompare.h>

#include "ops/kernel.h"
#include "structured/topk.h"

namespace torch_npu::ops
{

NPU_STUB(sort_stub, [](const TensorBase &self, const TensorBase &values, const TensorBase &indices,
                       int64_t dim, bool descending, bool) {
    Tensor input(self);
    if (input.is_alias_of(values))
        input = input.clone();
    check(npu_sort(stream(), Operand(values), Operand(indices), Operand(input),
                   at::maybe_wrap_dim(dim, self.dim()), descending));
});

void structured::topk::impl(const Tensor &self, int64_t, int64_t dim, bool largest, bool,
                            const Tensor &values, const Tensor &indices)
{
    check(npu_topk(stream(), Operand(values).at_least_1d(), Operand(indices).at_least_1d(),
                   Operand(self).at_least_1d(), at::maybe_wrap_dim(dim, self.dim()), largest));
}

static Tensor search(const Tensor &sorted, const Tensor &values, bool right,
                     ScalarType type = at::kLong)
{
    Tensor out = empty(values.sizes(), type);
    check(npu_searchsorted(stream(), Operand(out), Operand(sorted), Operand(values), right));
    return out;
}

// Sorts along dim, and takes from each row the element at the rank that choose(sorted rows) gives.
template <typename Choose>
static Tensors2 order_statistic(const char *name, const Tensor &self, int64_t dim, bool keepdim,
                                Choose choose)
{
    dim = at::maybe_wrap_dim(dim, self.dim());
    at::native::zero_numel_check_dims(self, dim, name);
    if (self.dim() == 0)
        return {self.clone(), full({}, 0, at::kLong)};
    auto [sorted, order] = self.movedim(dim, -1).sort(true, -1, false);
    Tensor rank = choose(sorted);
    auto pick = [&](const Tensor &rows) {
        Tensor chosen = rows.gather(-1, rank).squeeze(-1);
        return keepdim ? chosen.unsqueeze(dim) : chosen;
    };
    return {pick(sorted), pick(order)};
}

static Tensors2 kthvalue(const Tensor &self, int64_t k, int64_t dim, bool keepdim)
{
    int64_t size = self.dim() ? self.size(dim) : 1;
    TORCH_CHECK(size == 0 || (k >= 1 && k <= size),
                "kthvalue(): selected number k out of range for dimension ", dim);
    return order_statistic("kthvalue()", self, dim, keepdim, [&](const Tensor &sorted) {
        return full(sorted.narrow(-1, 0, 1).sizes(), k - 1, at::kLong);
    });
}

// NaN sorts last. Unless it is ignored, the first one is the median.
template <bool ignore_nan>
static Tensors2 median(const Tensor &self, int64_t dim, bool keepdim)
{
    return order_statistic("median()", self, dim, keepdim, [](const Tensor &sorted) {
        static Kernel kernel("median", kAnyType, [](Value x) {
            Value numbers = sum(cast(!isnan(x), at::kLong)),
                  middle = floor_div(max(numbers - 1, 0), 2);
            return ignore_nan ? middle : select(numbers < row_length(), numbers, middle);
        });
        Tensor rank = empty(sorted.narrow(-1, 0, 1).sizes(), at::kLong);
        kernel(sorted.scalar_type(), {rank}, {sorted}, {}, 1U << (sorted.dim() - 1));
        return rank;
    });
}

template <bool ignore_nan>
static Tensor median_of_all(const Tensor &self)
{
    if (self.numel() == 0)
        return full({}, kNaN, at::kFloat).to(self.scalar_type());
    return std::get<0>(median<ignore_nan>(self.reshape(-1), 0, false));
}

// The last element of the first longest run.
static Tensors2 mode(const Tensor &self, int64_t dim, bool keepdim)
{
    return order_statistic("mode()", self, dim, keepdim, [](const Tensor &sorted) {
        return arange(sorted.size(-1)).sub(search(sorted, sorted, false)).argmax(-1, true);
    });
}

NPU_STUB(isin_default_stub, [](const Tensor &elements, const Tensor &tests, bool invert,
                               const Tensor &out) {
    static Kernel kernel("isin", kAnyType, [](Value x, Value test, Flag invert) {
        return reduce(NPU_REDUCE_ANY, x == test) != invert;
    });
    ScalarType type = at::result_type(elements, tests);
    kernel(type, {out.unsqueeze(-1)}, {elements.to(type).unsqueeze(-1), tests.to(type).reshape(-1)},
           {invert}, 1U << out.dim());
});

static Tensor searchsorted(const Tensor &sequence, const Tensor &values, bool int32, bool right,
                           std::optional<std::string_view> side, const OptionalTensor &sorter)
{
    ScalarType index_type = int32 ? at::kInt : at::kLong, type = at::result_type(sequence, values);
    at::native::searchsorted_pre_check(sequence, values, empty({0}, index_type), int32, right, side,
                                       sorter.value_or(Tensor()));
    Tensor sorted = given(sorter) ? sequence.gather(-1, *sorter) : sequence;
    return search(sorted.to(type), values.to(type), side ? *side == "right" : right, index_type);
}

static Tensor searchsorted_scalar(const Tensor &sequence, const Scalar &value, bool int32,
                                  bool right, std::optional<std::string_view> side,
                                  const OptionalTensor &sorter)
{
    return searchsorted(sequence, full({}, value, at::result_type(sequence, value)), int32, right,
                        side, sorter);
}

static Tensor bucketize(const Tensor &self, const Tensor &boundaries, bool int32, bool right)
{
    TORCH_CHECK(boundaries.dim() == 1, "boundaries tensor must be 1 dimension, but got dim(",
                boundaries.dim(), ")");
    return searchsorted(boundaries, self, int32, right, {}, {});
}

static Tensor bucketize_scalar(const Scalar &value, const Tensor &boundaries, bool int32,
                               bool right)
{
    return bucketize(full({}, value, at::result_type(boundaries, value)), boundaries, int32, right);
}

// Merges equal neighbours among the slices along dim, after putting them in order if sort is set.
// Gives the distinct slices, each slice's place among them, and their counts.
static Tensors3 distinct(const Tensor &self, int64_t dim, bool sort)
{
    dim = at::maybe_wrap_dim(dim, self.dim(), false);
    int64_t n = self.size(dim);
    if (n == 0)
        return {self.clone(), empty({0}, at::kLong), empty({0}, at::kLong)};
    TORCH_CHECK(
        self.numel(),
        "There are 0 sized dimensions, and they aren't selected, so unique cannot be applied");
    Tensor rows = self.movedim(dim, 0).reshape({n, -1}), order = arange(n);

    for (int64_t column = rows.size(1) - 1; sort && column >= 0; column--)
        order = order.take(rows.select(1, column).take(order).argsort(true, 0, false));
    rows = rows.index_select(0, order);
    Tensor opens = full({n}, true, at::kBool);
    copy(opens.slice(0, 1), rows.slice(0, 1).ne(rows.slice(0, 0, -1)).any(1));
    Tensor firsts = order.masked_select(opens), group = opens.cumsum(0).sub_(1);
    Tensor counts = full(firsts.sizes(), 0, at::kLong).put_(group, full({n}, 1, at::kLong), true);
    return {self.index_select(dim, firsts), empty_like(group).put_(order, group), counts};
}

static Tensors3 distinct_values(const Tensor &self, bool sort, bool inverse, bool counts)
{
    auto [values, places, sizes] = distinct(self.reshape(-1), 0, sort);
    return {values, inverse ? places.view(self.sizes()) : empty({0}, at::kLong),
            counts ? sizes : empty({0}, at::kLong)};
}

static Tensors3 unique_with_counts(const Tensor &self, bool, bool inverse, bool counts)
{
    return distinct_values(self, true, inverse, counts);
}

static Tensors2 unique(const Tensor &self, bool, bool inverse)
{
    auto [values, places, counts] = distinct_values(self, true, inverse, false);
    return {values, places};
}

static Tensors3 unique_dim(const Tensor &self, int64_t dim, bool, bool, bool)
{
    return distinct(self, dim, true);
}

static Tensors3 unique_dim_consecutive(const Tensor &self, int64_t dim, bool, bool)
{
    return distinct(self, dim, false);
}

static Tensors3 unique_consecutive(const Tensor &self, bool inverse, bool counts,
                                   std::optional<int64_t> dim)
{
    return dim && self.dim() ? distinct(self, *dim, false)
                             : distinct_values(self, false, inverse, counts);
}

NPU_OPERATORS(m)
{
    m.add("kthvalue", kthvalue);
    m.add_out("kthvalue.values", "kthvalue");
    m.add("median", median_of_all<false>);
    m.add("median.dim", median<false>);
    m.add_out("median.dim_values", "median.dim");
    m.add("nanmedian", median_of_all<true>);
    m.add("nanmedian.dim", median<true>);
    m.add_out("nanmedian.dim_values", "nanmedian.dim");
    m.add("mode", mode);
    m.add("searchsorted.Tensor", searchsorted);
    m.add_out("searchsorted.Tensor_out", "searchsorted.Tensor");
    m.add("searchsorted.Scalar", searchsorted_scalar);
    m.add_out("searchsorted.Scalar_out", "searchsorted.Scalar");
    m.add("bucketize.Tensor", bucketize);
    m.add_out("bucketize.Tensor_out", "bucketize.Tensor");
    m.add("bucketize.Scalar", bucketize_scalar);
    m.add("_unique", unique);
    m.add("_unique2", unique_with_counts);
    m.add("unique_dim", unique_dim);
    m.add("unique_consecutive", unique_consecutive);
    m.add("unique_dim_consecutive", unique_dim_consecutive);
}

} // namespace torch_npu::ops
