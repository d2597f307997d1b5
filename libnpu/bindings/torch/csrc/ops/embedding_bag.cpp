// SPDX-License-Identifier: MIT
// Sums, means and maxima over bags of an embedding table's rows. The rows are taken out a piece at
// a time, and the half types are summed in f32.
//
// An index counts unless it is the padding index, or lies past the end of the last bag. In the
// second case its bag's number is the number of bags.
#include <ATen/ops/searchsorted.h>

#include "ops/indexing.h"
#include "ops/kernel.h"
#include "ops/pieces.h"

namespace torch_npu::ops
{

enum BagMode {
    kSum,
    kMean,
    kMax
};

static Tensor column(const Tensor &vector)
{
    return vector.unsqueeze(1);
}

static Tensor rows_of(const Tensor &table, const Tensor &indices)
{
    Tensor rows = empty({indices.numel(), table.size(1)}, table.scalar_type());
    take_slices(rows, table, 0, indices);
    return rows;
}

static void check_offsets(const Tensor &offsets, int64_t count)
{
    // A fault's message has the kernel's name, and the offset as the index that is out of range.
    static Kernel kernel("the check that offsets ascend from 0 to the input's length at most",
                         kIntegers, [](Value offset, Table all, Value stride, Value count) {
                             Value i = position(), before = all[max(i - 1, 0) * stride];
                             Value ordered = select(i == 0, offset == 0, offset >= before);
                             return sum(checked(offset, select(ordered, count + 1, 0)));
                         });

    if (offsets.numel())
        kernel(at::kLong, {empty({}, at::kLong)}, {offsets, offsets}, {offsets.stride(0), count},
               1);
}

namespace
{

// Some consecutive indices. One that does not count has row 0, and the bag no_bag.
struct Members {
    Members(const Piece &piece, const Tensor &indices, const Tensor &bag_of, int64_t bag_count,
            int64_t padding, int64_t no_bag = 0)
        : rows(empty(piece.sizes, at::kLong)), bags(empty_like(rows)), counts(empty_like(rows))
    {
        static Kernel kernel(
            "embedding_bag_members", kIntegers,
            [](Value row, Value bag, Value bag_count, Value padding, Value no_bag) -> Values {
                Value counts = bag < bag_count && (padding < 0 || row != padding);
                return {select(counts, row, 0), select(counts, bag, no_bag), counts};
            });
        kernel(at::kLong, {rows, bags, counts}, {piece.of(indices), piece.of(bag_of)},
               {bag_count, padding, no_bag});
    }

    // Each index may use bytes for each of width columns.
    static std::vector<Piece> cut(const Tensor &indices, int64_t width, int64_t bytes)
    {
        return pieces(indices.sizes(), width * bytes + 6 * sizeof(int64_t));
    }

    // Rows of 0 for those that do not count, and otherwise values * factors, in the type of sums.
    Tensor weigh(const Tensor &values, const Operand &factors) const
    {
        static Kernel kernel(
            "embedding_bag_weigh", kFloats,
            [](Value x, Flag counts, Value factor) { return select(counts, x * factor, 0); });
        ScalarType type = math_type(values.scalar_type());
        Tensor out = type == values.scalar_type() ? values : empty_like(values, type);

        kernel(type, {out}, {values, Operand(counts).along(0, 2), factors.along(0, 2)});
        return out;
    }

    Tensor rows, bags, counts;
};

} // namespace

static Operand factors_of(const Piece &piece, const OptionalTensor &factors)
{
    return given(factors) ? Operand(piece.of(*factors)) : Operand(Number(1));
}

static void check_factors(const OptionalTensor &factors, const Tensor &indices, const Tensor &like,
                          int64_t mode)
{
    if (!given(factors))
        return;
    TORCH_CHECK(mode == kSum, "embedding_bag: per_sample_weights only supported with mode='sum'");
    TORCH_CHECK(factors->sizes().equals(indices.numel()) && factors->dtype() == like.dtype(),
                "embedding_bag: expected per_sample_weights to be a vector of ", indices.numel(),
                " elements of type ", like.scalar_type(), ", but got ", factors->sizes(), " of ",
                factors->scalar_type());
}

// Gives, for each bag and column, the row that has the greatest value. As on the CPU, the first of
// equals wins, and a NaN wins only if it comes first in its bag. An empty bag gives row 0.
static Tensor greatest_rows(const Tensor &weight, const Tensor &indices, const Tensor &bag_of,
                            int64_t bags, int64_t padding)
{
    static Kernel number("embedding_bag_positions", kIntegers, [](Flag counts, Value first) {
        return select(counts, first + position(), INT64_MAX);
    });
    static Kernel compete("embedding_bag_max", kFloats, [](Value x, Integer at, Integer opener) {
        return select(at == INT64_MAX || (isnan(x) && at != opener), -kInfinity, x);
    });
    static Kernel wins("embedding_bag_winners", kFloats, [](Value x, Value greatest, Integer at) {
        return select(x == greatest || isnan(x), at, INT64_MAX);
    });
    static Kernel name("embedding_bag_rows", kIntegers, [](Value at, Table rows, Value stride) {
        return select(at == INT64_MAX, 0, rows[select(at == INT64_MAX, 0, at) * stride]);
    });
    ScalarType type = weight.scalar_type();
    int64_t width = weight.size(1);
    Tensor openers = full({bags}, INT64_MAX, at::kLong);
    Tensor greatest = full({bags, width}, -kInfinity, type);
    Tensor winners = full({bags, width}, INT64_MAX, at::kLong);

    for (bool settled : {false, true}) {
        for (const Piece &piece : Members::cut(indices, width, 3 * sizeof(int64_t))) {
            Members members(piece, indices, bag_of, bags, padding);
            Tensor at = empty_like(members.rows), x = rows_of(weight, members.rows);

            number(at::kLong, {at}, {members.counts}, {piece.position});
            if (!settled)
                put_slices(NPU_SCATTER_MIN, openers, 0, members.bags, at);
            compete(type, {x}, {x, column(at), rows_of(column(openers), members.bags)});
            if (!settled) {
                put_slices(NPU_SCATTER_MAX, greatest, 0, members.bags, x);
                continue;
            }
            Tensor candidates = empty(x.sizes(), at::kLong);
            wins(type, {candidates}, {x, rows_of(greatest, members.bags), column(at)});
            put_slices(NPU_SCATTER_MIN, winners, 0, members.bags, candidates);
        }
    }
    name(at::kLong, {winners}, {winners, indices}, {indices.stride(0)});
    return winners;
}

// Gives the bags, each index's bag, the bags' sizes, and for kMax the rows of their greatest
// values.
static Tensors4 embedding_bag(const Tensor &weight, const Tensor &given_indices,
                              const Tensor &offsets, bool, int64_t mode, bool,
                              const OptionalTensor &factors, bool last_offset, int64_t padding)
{
    TORCH_CHECK(weight.dim() == 2, "weight has to be a 2D Tensor, but got Tensor of dimension ",
                weight.dim());
    check_takes(!at::isIntegralType(weight.scalar_type(), true), "embedding_bag",
                weight.scalar_type());
    TORCH_CHECK(offsets.dim() == 1 && offsets.size(0) >= last_offset,
                "offsets has to be a 1D Tensor, with an element for include_last_offset");
    check_index_type(given_indices, "embedding_bag");
    check_index_type(offsets, "embedding_bag");
    check_factors(factors, given_indices, weight, mode);
    Tensor indices = given_indices.reshape(-1);
    int64_t bags = offsets.size(0) - last_offset, count = indices.numel(), width = weight.size(1);
    ScalarType type = weight.scalar_type();
    ScalarType index_type = c10::promoteTypes(indices.scalar_type(), offsets.scalar_type());

    check_offsets(offsets, count);
    Tensor bag_of =
        at::searchsorted(offsets.slice(0, 1), arange(count), index_type == at::kInt, true);
    Tensor sizes = full(offsets.sizes(), 0, at::kLong);
    Tensor out = full({bags, width}, 0, mode == kMax ? type : math_type(type));
    Tensor winners = mode == kMax ? full(out.sizes(), 0, index_type) : empty({0}, index_type);

    if (bags == 0 || count == 0)
        return {out.to(type), bag_of, sizes.to(index_type), winners};
    bool plain = padding < 0 && !last_offset && !given(factors) && type == out.scalar_type();

    for (const Piece &piece :
         Members::cut(indices, mode == kMax ? 0 : width, weight.element_size() + sizeof(float))) {
        Members members(piece, indices, bag_of, bags, padding);

        put_slices(NPU_SCATTER_ADD, sizes, 0, members.bags, members.counts);
        if (mode == kMax)
            continue;
        Tensor rows = rows_of(weight, members.rows);
        put_slices(NPU_SCATTER_ADD, out, 0, members.bags,
                   plain ? rows : members.weigh(rows, factors_of(piece, factors)));
    }
    Tensor bag_sizes = column(sizes.narrow(0, 0, bags));

    if (mode == kMean)
        out.div_(bag_sizes.clamp_min(1));
    if (mode == kMax) {
        copy(winners, greatest_rows(weight, indices, bag_of, bags, padding));
        enqueue(npu_gather, out, weight, 0, winners);
        out.masked_fill_(bag_sizes.eq(0), 0);
    }
    return {out.to(type), bag_of, sizes.to(index_type), winners};
}

static Tensor embedding_bag_backward(const Tensor &grad, const Tensor &given_indices,
                                     const Tensor &bag_of, const Tensor &sizes,
                                     const Tensor &winners, int64_t rows, bool by_frequency,
                                     int64_t mode, const OptionalTensor &factors, int64_t padding)
{
    Tensor indices = given_indices.reshape(-1);
    int64_t bags = grad.size(0), width = grad.size(1);
    Tensor sums = full({rows, width}, 0, math_type(grad.scalar_type()));

    check_factors(factors, indices, grad, mode);
    if (bags == 0 || indices.numel() == 0)
        return sums.to(grad.scalar_type());
    if (mode == kMax) {
        Tensor shares = grad.masked_fill(column(sizes.narrow(0, 0, bags)).eq(0), 0);
        return sums.scatter_add_(0, winners, shares.to(sums.scalar_type())).to(grad.scalar_type());
    }
    Tensor uses = by_frequency ? full({rows}, 0, at::kLong) : Tensor();

    // What each bag gives to a member. The last row, of zeros, is for those that do not count.
    Tensor shares = full({bags + 1, width}, 0, sums.scalar_type());

    copy(shares.narrow(0, 0, bags), grad);
    if (mode == kMean)
        shares.narrow(0, 0, bags).div_(column(sizes.narrow(0, 0, bags)).clamp_min(1));
    for (const Piece &piece : Members::cut(indices, width, shares.element_size())) {
        Members members(piece, indices, bag_of, bags, padding, bags);
        Tensor parts = rows_of(shares, members.bags);

        if (given(factors))
            parts = members.weigh(parts, factors_of(piece, factors));
        put_slices(NPU_SCATTER_ADD, sums, 0, members.rows, parts);
        if (by_frequency)
            put_slices(NPU_SCATTER_ADD, uses, 0, members.rows, members.counts);
    }
    if (by_frequency)
        sums.div_(column(uses.clamp_min_(1)));
    return sums.to(grad.scalar_type());
}

static Tensor embedding_bag_factors_backward(const Tensor &grad, const Tensor &weight,
                                             const Tensor &given_indices, const Tensor &,
                                             const Tensor &bag_of, int64_t, int64_t padding)
{
    static Kernel kernel(
        "embedding_bag_factors_backward", kFloats,
        [](Value grad, Value row, Flag counts) { return select(counts, sum(grad * row), 0); });
    Tensor indices = given_indices.reshape(-1), out = full(indices.sizes(), 0, grad.scalar_type());

    if (grad.numel() == 0)
        return out;
    for (const Piece &piece : Members::cut(indices, grad.size(1), 2 * grad.element_size())) {
        Members members(piece, indices, bag_of, grad.size(0), padding);

        kernel(grad.scalar_type(), {column(piece.of(out))},
               {rows_of(grad, members.bags), rows_of(weight, members.rows), column(members.counts)},
               {}, 2);
    }
    return out;
}

NPU_OPERATORS(m)
{
    m.add("_embedding_bag", embedding_bag);
    m.add("_embedding_bag_forward_only", embedding_bag);
    m.add("_embedding_bag_dense_backward", embedding_bag_backward);
    m.add("_embedding_bag_per_sample_weights_backward", embedding_bag_factors_backward);
}

} // namespace torch_npu::ops
