// SPDX-License-Identifier: MIT
// The element of a given rank in each row, and the commonest. The order is that of a stable sort,
// in which NaN is the greatest value.
#include <ATen/native/ReduceOpsUtils.h>

#include "ops/kernel.h"
#include "ops/pieces.h"

namespace torch_npu::ops
{

// What sorting takes for each element at most: its work area, the values and their positions.
static constexpr int64_t kSortBytes = 80;

static Tensor for_each_row(const Tensor &rows)
{
    return empty(rows.narrow(-1, 0, 1).sizes(), at::kLong);
}

static uint32_t last_dim(const Tensor &rows)
{
    return 1U << (rows.dim() - 1);
}

static std::vector<Piece> row_pieces(const Tensor &rows)
{
    return pieces(rows.sizes().slice(0, rows.dim() - 1), rows.size(-1) * kSortBytes);
}

static Value count(Value condition)
{
    return sum(cast(condition, at::kLong));
}

static Value same(Value a, Value b)
{
    return is_floating() ? a == b || (isnan(a) && isnan(b)) : a == b;
}

// Keys are integers that are ordered as the values are. A float's is its sign and magnitude.
static Value value_of(Value key)
{
    if (!is_floating())
        return cast(key, element_type() == at::kLong ? at::kLong : at::kInt);
    Value magnitude = bitcast(cast(abs(key), element_type() == at::kDouble ? at::kLong : at::kInt));
    return select(key < 0, -magnitude, magnitude);
}

// How many of the row come before the key's value.
static Value count_below(Value x, Value key)
{
    Value bound = value_of(key);
    return count(is_floating() ? select(key > 0 && isnan(bound), !isnan(x), x < bound) : x < bound);
}

// Finds the value bit by bit, as the greatest that has no more than rank elements before it, and
// then its position among its equals in the same way. Each bit is one pass over the rows.
static Tensor position_by_bisection(const Tensor &rows, const Tensor &rank)
{
    static Kernel raise_key("select_value", kAnyType,
                            [](Value x, Integer rank, Integer key, Integer step) {
                                return select(count_below(x, key + step) <= rank, key + step, key);
                            });
    static Kernel among_equals("select_rank", kAnyType, [](Value x, Integer rank, Integer key) {
        return rank - count_below(x, key);
    });
    static Kernel raise_position("select_position", kAnyType,
                                 [](Value x, Integer rank, Integer key, Integer at, Integer step) {
                                     Value before =
                                         count(same(x, value_of(key)) && row_index() < at + step);
                                     return select(before <= rank, at + step, at);
                                 });
    ScalarType type = rows.scalar_type();
    int bits = 8 * c10::elementSize(math_type(type));
    Tensor key = for_each_row(rows), at = for_each_row(rows), next = for_each_row(rows);
    Tensor rest = for_each_row(rows);

    fill(key, c10::isSignedType(type) ? int64_t{-1} << (bits - 1) : 0);
    for (int bit = bits - 1; bit >= 0; bit--) {
        raise_key(type, {next}, {rows, rank, key}, {int64_t{1} << bit}, last_dim(rows));
        std::swap(key, next);
    }
    among_equals(type, {rest}, {rows, rank, key}, {}, last_dim(rows));
    fill(at, 0);
    for (int64_t step = std::bit_floor<uint64_t>(rows.size(-1)); step; step /= 2) {
        raise_position(type, {next}, {rows, rest, key, at}, {step}, last_dim(rows));
        std::swap(at, next);
    }
    return at;
}

static Tensor position_of_rank(const Tensor &rows, const Tensor &rank)
{
    static constexpr int64_t kLongestSorted = 1 << 16;

    if (rows.size(-1) > kLongestSorted)
        return position_by_bisection(rows, rank);
    Tensor at = for_each_row(rows);

    for (const Piece &piece : row_pieces(rows)) {
        Tensor part = piece.of(rows), order = empty(part.sizes(), at::kLong);
        enqueue(npu_sort, nullptr, order, part, -1, false);
        enqueue(npu_gather, piece.of(at), order, -1, piece.of(rank));
    }
    return at;
}

// Takes from each row along dim the element at the position that choose(rows) gives.
template <typename Choose>
static Tensors2 order_statistic(const char *name, const Tensor &self, int64_t dim, bool keepdim,
                                Choose choose)
{
    dim = at::maybe_wrap_dim(dim, self.dim());
    at::native::zero_numel_check_dims(self, dim, name);
    if (self.dim() == 0)
        return {self.clone(), full({}, 0, at::kLong)};
    Tensor rows = self.movedim(dim, -1), at = choose(rows);
    auto shaped = [&](const Tensor &column) {
        return keepdim ? column.squeeze(-1).unsqueeze(dim) : column.squeeze(-1);
    };
    return {shaped(rows.gather(-1, at)), shaped(at)};
}

static Tensors2 kthvalue(const Tensor &self, int64_t k, int64_t dim, bool keepdim)
{
    int64_t size = self.dim() ? self.size(dim) : 1;
    TORCH_CHECK(size == 0 || (k >= 1 && k <= size),
                "kthvalue(): selected number k out of range for dimension ", dim);
    return order_statistic("kthvalue()", self, dim, keepdim, [&](const Tensor &rows) {
        return position_of_rank(rows, for_each_row(rows).fill_(k - 1));
    });
}

// Unless NaN is ignored, the first one is the median.
template <bool ignore_nan>
static Tensors2 median(const Tensor &self, int64_t dim, bool keepdim)
{
    return order_statistic("median()", self, dim, keepdim, [](const Tensor &rows) {
        static Kernel kernel("median", kAnyType, [](Value x) {
            Value numbers = count(!isnan(x)), middle = floor_div(max(numbers - 1, 0), 2);
            return ignore_nan ? middle : select(numbers < row_length(), numbers, middle);
        });
        Tensor rank = for_each_row(rows);
        kernel(rows.scalar_type(), {rank}, {rows}, {}, last_dim(rows));
        return position_of_rank(rows, rank);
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
    static Kernel longest("mode", kAnyType, [](Integer run_start) {
        return reduce(NPU_REDUCE_ARGMAX, row_index() - run_start);
    });
    static Kernel last("mode_position", kAnyType, [](Value x, Value mode) {
        return reduce(NPU_REDUCE_MAX, select(same(x, mode), row_index(), 0));
    });

    return order_statistic("mode()", self, dim, keepdim, [](const Tensor &rows) {
        Tensor at = for_each_row(rows);

        for (const Piece &piece : row_pieces(rows)) {
            Tensor part = piece.of(rows), sorted = empty(part.sizes(), part.scalar_type());
            enqueue(npu_sort, sorted, nullptr, part, -1, false);
            Tensor starts = empty(part.sizes(), at::kLong), rank = for_each_row(part);
            enqueue(npu_searchsorted, starts, sorted, sorted, false);
            longest(at::kLong, {rank}, {starts}, {}, last_dim(rows));
            last(rows.scalar_type(), {piece.of(at)}, {part, sorted.gather(-1, rank)}, {},
                 last_dim(rows));
        }
        return at;
    });
}

NPU_OPERATORS(m)
{
    m.add("kthvalue", kthvalue, "values");
    m.add("median", median_of_all<false>);
    m.add("median.dim", median<false>, "dim_values");
    m.add("nanmedian", median_of_all<true>);
    m.add("nanmedian.dim", median<true>, "dim_values");
    m.add("mode", mode);
}

} // namespace torch_npu::ops
