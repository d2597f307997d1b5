// SPDX-License-Identifier: MIT
// Sorting, and what rests on it: searching and distinct values.
#include <ATen/native/BucketizationUtils.h>
#include <ATen/native/Sorting.h>

#include "ops/kernel.h"
#include "ops/pieces.h"
#include "structured/isin_Tensor_Tensor.h"
#include "structured/topk.h"

namespace torch_npu::ops
{

NPU_STUB(sort_stub, [](const TensorBase &self, const TensorBase &values, const TensorBase &indices,
                       int64_t dim, bool descending, bool) {
    Tensor input(self);
    if (input.is_alias_of(values))
        input = input.clone();
    enqueue(npu_sort, values, indices, input, at::maybe_wrap_dim(dim, self.dim()), descending);
});

void structured::topk::impl(const Tensor &self, int64_t, int64_t dim, bool largest, bool,
                            const Tensor &values, const Tensor &indices)
{
    enqueue(npu_topk, Operand(values).at_least_1d(), Operand(indices).at_least_1d(),
            Operand(self).at_least_1d(), at::maybe_wrap_dim(dim, self.dim()), largest);
}

static Tensor search(const Tensor &sorted, const Tensor &values, bool right,
                     ScalarType type = at::kLong)
{
    Tensor out = empty(values.sizes(), type);
    enqueue(npu_searchsorted, out, sorted, values, right);
    return out;
}

static Tensor sorted_vector(const Tensor &vector, const Tensor &order = {})
{
    Tensor out = empty(vector.sizes(), vector.scalar_type());
    enqueue(npu_sort, out, order, vector, 0, false);
    return out;
}

// The result is the same whether or not the caller promises that the elements are distinct.
void structured::isin_Tensor_Tensor::impl(const Tensor &elements, const Tensor &test_elements, bool,
                                          bool invert, const Tensor &out)
{
    static constexpr int64_t kFew = 64; // up to here, comparing every pair beats a search
    static Kernel compare("isin", kAnyType, [](Value x, Value test, Flag invert) {
        return reduce(NPU_REDUCE_ANY, cast(x, element_type()) == cast(test, element_type())) !=
               invert;
    });
    static Kernel found("isin_sorted", kAnyType,
                        [](Value x, Integer place, Table sorted, Integer last, Flag invert) {
                            return (sorted[min(place, last)] == x) != invert;
                        });
    ScalarType type = at::result_type(elements, test_elements);

    if (std::min(elements.numel(), test_elements.numel()) <= kFew) {
        // A number arrives as a tensor of the CPU.
        Operand x = elements.dim() ? Operand(elements.unsqueeze(-1)) : Operand(elements);
        Tensor tests = test_elements.dim() ? test_elements.reshape(-1) : test_elements;
        return compare(type, {out.unsqueeze(-1)}, {x, tests}, {invert}, 1U << out.dim());
    }
    Tensor sorted = sorted_vector(test_elements.reshape(-1).to(type));

    for (const Piece &piece : pieces(out.sizes(), 2 * sizeof(int64_t))) {
        Tensor x = piece.of(elements).to(type);
        found(type, {piece.of(out)}, {x, search(sorted, x, false), sorted},
              {sorted.numel() - 1, invert});
    }
}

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

// Which of the rows differ from the one before, and so open a group.
static Tensor group_openers(const Tensor &rows)
{
    static Kernel kernel("unique", kAnyType,
                         [](Value x, Value before) { return reduce(NPU_REDUCE_ANY, x != before); });
    Tensor opens = full({rows.size(0), 1}, true, at::kBool);

    kernel(rows.scalar_type(), {opens.slice(0, 1)}, {rows.slice(0, 1), rows.slice(0, 0, -1)}, {},
           2);
    return opens.squeeze(1);
}

static Tensor group_sizes(const Tensor &opens)
{
    return opens.nonzero().squeeze(1).diff(1, 0, {}, full({1}, opens.numel(), at::kLong));
}

// order, if it is given, has the position that each row came from.
static Tensor group_numbers(const Tensor &opens, const Tensor &order)
{
    Tensor groups = opens.cumsum(0).sub_(1);
    return order.defined() ? empty_like(groups).put_(order, groups) : groups;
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
    Tensor opens = group_openers(sort ? rows.index_select(0, order) : rows);
    return {self.index_select(dim, order.masked_select(opens)), group_numbers(opens, order),
            group_sizes(opens)};
}

// For integers of one or two bytes, a count of every value is smaller and faster than a sort.
static Tensors3 distinct_by_counting(const Tensor &self, bool inverse, bool counts)
{
    int64_t lowest =
        c10::isSignedType(self.scalar_type()) ? -(1 << (8 * self.element_size() - 1)) : 0;
    Tensor keys = empty(self.sizes(), self.element_size() == 1 ? at::kShort : at::kInt);

    copy(keys, self);
    Tensor tally = keys.sub_(lowest).view(-1).bincount(), present = tally.nonzero().squeeze(1);
    Tensor values = present.add(lowest).to(self.scalar_type());
    return {values, inverse ? search(values, self, false) : empty({0}, at::kLong),
            counts ? tally.take(present) : empty({0}, at::kLong)};
}

static Tensors3 distinct_values(const Tensor &self, bool sort, bool inverse, bool counts)
{
    static constexpr int64_t kWorthCounting = 1 << 14;
    int64_t n = self.numel();

    if (sort && n > kWorthCounting && !self.is_floating_point() && self.element_size() <= 2)
        return distinct_by_counting(self, inverse, counts);
    Tensor order = sort && inverse ? empty({n}, at::kLong) : Tensor();
    Tensor line = sort ? sorted_vector(self.reshape(-1), order) : self.reshape(-1);
    Tensor opens = group_openers(line.unsqueeze(1));

    return {line.masked_select(opens),
            inverse ? group_numbers(opens, order).view(self.sizes()) : empty({0}, at::kLong),
            counts ? group_sizes(opens) : empty({0}, at::kLong)};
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
    m.add("searchsorted.Tensor", searchsorted, "Tensor_out");
    m.add("searchsorted.Scalar", searchsorted_scalar, "Scalar_out");
    m.add("bucketize.Tensor", bucketize, "Tensor_out");
    m.add("bucketize.Scalar", bucketize_scalar);
    m.add("_unique", unique);
    m.add("_unique2", unique_with_counts);
    m.add("unique_dim", unique_dim);
    m.add("unique_consecutive", unique_consecutive);
    m.add("unique_dim_consecutive", unique_dim_consecutive);
}

} // namespace torch_npu::ops
