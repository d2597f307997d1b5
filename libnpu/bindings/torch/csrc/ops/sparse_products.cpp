// SPDX-License-Identifier: MIT
// Matrix products with sparse operands. The rows that the entries name are taken out a piece at a
// time, so time and memory follow the number of entries. The half types are summed in f32.
#include <ATen/native/ReductionType.h>
#include <ATen/ops/_sparse_csr_tensor_unsafe.h>
#include <ATen/ops/repeat_interleave.h>
#include <ATen/ops/searchsorted.h>
#include <ATen/ops/sspaddmm_native.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/where.h>

#include "ops/pieces.h"
#include "ops/sparse.h"

namespace torch_npu::ops
{

using at::native::ReductionType;

namespace
{

struct Entries {
    // The last two indices of a COO tensor are the row and the column.
    explicit Entries(const Tensor &coo)
        : rows(coo._indices()[-2]), columns(coo._indices()[-1]), values(coo._values())
    {
    }

    // Each entry may use two rows of this many sums.
    std::vector<Piece> cut(int64_t width) const
    {
        return pieces(values.sizes(), 2 * std::max<int64_t>(width, 1) * sizeof(double));
    }

    // Their matrix, which is so many rows high, times a dense one. It has the type of sums.
    Tensor times(int64_t height, const Tensor &dense) const
    {
        const ScalarType type = math_type(dense.scalar_type());
        const Tensor sums = full({height, dense.size(1)}, 0, type);

        for (const Piece &piece : cut(dense.size(1))) {
            const Tensor parts = dense.index_select(0, piece.of(columns)).to(type);
            sums.index_add_(0, piece.of(rows), parts.mul_(piece.of(values).unsqueeze(1)));
        }
        return sums;
    }

    // For each entry, the dot product of its row of one matrix and its column's row of another.
    Tensor dots(const Tensor &by_row, const Tensor &by_column) const
    {
        const ScalarType type = math_type(by_row.scalar_type());
        const Tensor sums = empty(values.sizes(), type);

        for (const Piece &piece : cut(by_row.size(1))) {
            const Tensor parts = by_row.index_select(0, piece.of(rows)).to(type);
            copy(piece.of(sums), parts.mul_(by_column.index_select(0, piece.of(columns))).sum(1));
        }
        return sums;
    }

    Tensor rows, columns, values;
};

} // namespace

static void check_factors(const Tensor &a, const Tensor &b, int64_t rank)
{
    for (const Tensor &factor : {a, b}) {
        TORCH_CHECK(factor.dim() == rank && (is_dense(factor) || factor.dense_dim() == 0),
                    "expected ", rank, "-D factors whose values are scalars, but got a ",
                    factor.layout(), " one of shape ", factor.sizes());
    }
    TORCH_CHECK(a.size(-1) == b.size(-2) && (rank == 2 || a.size(0) == b.size(0)),
                "mat1 and mat2 shapes cannot be multiplied (", a.sizes(), " and ", b.sizes(), ")");
    TORCH_CHECK(a.dtype() == b.dtype(), "mat1 and mat2 must have the same dtype, but got ",
                a.scalar_type(), " and ", b.scalar_type());
    check_same_device({a, b});
    engine_type(a.scalar_type());
}

// Pairs each entry (i, k) of a with every entry (k, j) of b. It waits for the number of pairs.
static Tensor sparse_times_sparse(const Tensor &a, const Tensor &b)
{
    check_factors(a, b, 2);
    const Entries left(a.to_sparse()), right(b.to_sparse().coalesce());
    const Tensor rows = right.rows.contiguous(), wanted = left.columns.contiguous();
    const Tensor ends = at::searchsorted(rows, wanted, false, /*right=*/true);
    const Tensor counts = ends.sub(at::searchsorted(rows, wanted));
    const Tensor i = at::repeat_interleave(counts);
    const Tensor j = ends.sub(counts.cumsum(0)).index_select(0, i).add_(arange(i.numel()));
    const Tensor values = left.values.index_select(0, i).to(math_type(a.scalar_type()));

    return make_coo(at::stack({left.rows.index_select(0, i), right.columns.index_select(0, j)}),
                    values.mul(right.values.index_select(0, j)), {a.size(0), b.size(1)}, false)
        .coalesce()
        .to(a.dtype());
}

static Tensor product(const Tensor &a, const Tensor &b)
{
    if (is_dense(b))
        return Entries(a.to_sparse()).times(a.size(0), b);
    if (!is_dense(a))
        return sparse_times_sparse(a, b);
    Entries transposed(b.to_sparse());

    std::swap(transposed.rows, transposed.columns);
    return transposed.times(b.size(1), a.t()).t();
}

static Tensor &addmm_out(const Tensor &self, const Tensor &a, const Tensor &b, const Scalar &beta,
                         const Scalar &alpha, Tensor &out)
{
    const bool any_dense = is_dense(a) || is_dense(b);
    const bool blocks = out.layout() == at::kSparseBsr || out.layout() == at::kSparseBsc;

    if ((is_dense(a) && is_dense(b)) || (!is_dense(out) && (any_dense || is_dense(self) || blocks)))
        unsupported("this combination of layouts");
    check_factors(a, b, 2);
    check_same_device({a, self, out});
    const at::DimVector sizes{a.size(0), b.size(1)};

    TORCH_CHECK(is_dense(self) ? at::is_expandable_to(self.sizes(), sizes) : self.sizes() == sizes,
                "addmm: cannot add a tensor of shape ", self.sizes(), " to a product of shape ",
                IntArrayRef(sizes));
    TORCH_CHECK(self.dtype() == a.dtype() && out.dtype() == a.dtype(),
                "addmm: expected every tensor to be of type ", a.scalar_type());
    Tensor sum = product(a, b);

    if (!alpha.equal(1))
        sum.mul_(alpha);
    if (!is_dense(out)) {
        if (!beta.equal(0))
            sum = sum.add(self.to_sparse(), beta);
        return assign_sparse(out, sum, index_type_of(a));
    }
    sum = sum.to_dense();
    if (!beta.equal(0))
        sum.add_(self, beta);
    at::native::resize_output(out, sizes);
    return out.copy_(sum);
}

static Tensor addmm(const Tensor &self, const Tensor &a, const Tensor &b, const Scalar &beta,
                    const Scalar &alpha)
{
    Tensor out = is_dense(self) ? self.new_empty({0}) : self.new_empty({0, 0});
    return addmm_out(self, a, b, beta, alpha, out);
}

static Tensor &addmm_(Tensor &self, const Tensor &a, const Tensor &b, const Scalar &beta,
                      const Scalar &alpha)
{
    TORCH_CHECK(self.dim() == 2 && self.size(0) == a.size(0) && self.size(1) == b.size(-1),
                "addmm_: a tensor of shape ", self.sizes(), " cannot hold the product");
    return addmm_out(self, a, b, beta, alpha, self);
}

static Tensor &addmv_out(const Tensor &self, const Tensor &matrix, const Tensor &vector,
                         const Scalar &beta, const Scalar &alpha, Tensor &out)
{
    TORCH_CHECK(vector.dim() == 1 && self.dim() <= 1 && is_dense(vector) && is_dense(self),
                "addmv: expected two dense vectors, but got ", self.sizes(), " and ",
                vector.sizes());
    const Tensor sum = addmm(self.unsqueeze(-1), matrix, vector.unsqueeze(1), beta, alpha);

    prepare_out(out, {matrix.size(0)}, sum.scalar_type());
    return out.copy_(sum.squeeze(1));
}

// The batch's matrices, put along a diagonal, are one matrix.
static Tensor bmm(const Tensor &a, const Tensor &b)
{
    TORCH_CHECK(a.is_sparse() && is_dense(b), "bmm: expected a sparse and then a dense tensor");
    check_factors(a, b, 3);
    const Tensor batch = a._indices()[0];
    Entries entries(a);

    entries.rows = entries.rows.add(batch, a.size(1));
    entries.columns = entries.columns.add(batch, a.size(2));
    return entries.times(a.size(0) * a.size(1), b.flatten(0, 1))
        .view({a.size(0), a.size(1), b.size(2)})
        .to(b.dtype());
}

static Tensor with_values(const Tensor &csr, const Tensor &values)
{
    return at::_sparse_csr_tensor_unsafe(csr.crow_indices().clone(), csr.col_indices().clone(),
                                         values.to(csr.dtype()), csr.sizes(), csr.options());
}

// The product of two dense matrices, only where self has entries.
static Tensor sampled_addmm(const Tensor &self, const Tensor &a, const Tensor &b,
                            const Scalar &beta, const Scalar &alpha)
{
    if (self.layout() != at::kSparseCsr || self.dim() != 2 || a.dim() != 2 || !is_dense(a) ||
        !is_dense(b))
        unsupported("anything but one CSR matrix and two dense ones");
    check_factors(a, b, 2);
    check_same_device({self, a});
    TORCH_CHECK(self.size(0) == a.size(0) && self.size(1) == b.size(1) && self.dtype() == a.dtype(),
                "sampled_addmm: expected self to have the product's shape and type, but got ",
                self.sizes(), " of ", self.scalar_type());
    const Entries entries(self.to_sparse());
    const Tensor sums = entries.dots(a, b.t()).mul_(alpha);

    if (!beta.equal(0))
        sums.add_(entries.values, beta);
    return with_values(self, sums);
}

// As a column, and at least 1.
static Tensor row_lengths(const Tensor &csr)
{
    return csr.crow_indices().diff().clamp_min_(1).unsqueeze(1);
}

// A product whose terms may be averaged, or of which the largest or smallest is kept. For those
// two it also gives the winning entries, or the number of entries where none beats infinity.
static Tensors2 product_by_reduction(const Tensor &a, const Tensor &b, std::string_view reduction)
{
    const ReductionType type = at::native::get_reduction_enum(reduction);

    TORCH_CHECK(a.layout() == at::kSparseCsr && is_dense(b) && type != ReductionType::PROD,
                "sparse.mm: reduce takes a CSR matrix, a dense one, and sum, mean, amax or amin");
    check_factors(a, b, 2);
    check_takes(a.is_floating_point(), "spmm_reduce", a.scalar_type());
    const Entries entries(a.to_sparse());
    const ScalarType index_type = a.col_indices().scalar_type();

    if (type == ReductionType::SUM || type == ReductionType::MEAN) {
        const Tensor sums = entries.times(a.size(0), b);

        return {(type == ReductionType::MEAN ? sums.div_(row_lengths(a)) : sums).to(b.dtype()),
                empty({0}, index_type)};
    }
    const int64_t count = entries.values.numel();
    const double identity = type == ReductionType::MAX ? -INFINITY : INFINITY;
    const Tensor out = full({a.size(0), b.size(1)}, identity, b.scalar_type());
    const Tensor winners = full(out.sizes(), count, index_type);

    for (bool has_extremes : {false, true}) {
        for (const Piece &piece : entries.cut(b.size(1))) {
            const Tensor terms = b.index_select(0, piece.of(entries.columns))
                                     .mul_(piece.of(entries.values).unsqueeze(1));
            const Tensor rows = piece.of(entries.rows).unsqueeze(1).expand(terms.sizes());

            if (!has_extremes) {
                out.scatter_reduce_(0, rows, terms, type == ReductionType::MAX ? "amax" : "amin");
                continue;
            }
            const Tensor wins = terms.eq(out.gather(0, rows))
                                    .logical_and_(terms.ne(identity))
                                    .logical_or_(terms.isnan());
            const Tensor numbers = arange(terms.size(0)).add_(piece.position).to(index_type);

            winners.scatter_reduce_(0, rows, at::where(wins, numbers.unsqueeze(1), count), "amin");
        }
    }
    return {out.masked_fill_(a.crow_indices().diff().eq(0).unsqueeze(1), 0), winners};
}

static Tensors2 product_by_reduction_backward(const Tensor &a, const Tensor &grad, const Tensor &b,
                                              std::string_view reduction, const Tensor &winners,
                                              std::array<bool, 2> wanted)
{
    const ReductionType type = at::native::get_reduction_enum(reduction);
    Entries entries(a.to_sparse());
    const int64_t count = entries.values.numel();
    Tensor grad_values, grad_b;

    check_same_device({a, grad, b, winners});
    if (type == ReductionType::SUM || type == ReductionType::MEAN || count == 0) {
        const Tensor shares = type == ReductionType::MEAN ? grad.div(row_lengths(a)) : grad;

        if (wanted[0])
            grad_values = entries.dots(shares, b);
        std::swap(entries.rows, entries.columns);
        if (wanted[1])
            grad_b = entries.times(b.size(0), shares);
    } else {
        const Tensor none = winners.eq(count), chosen = winners.to(at::kLong).clamp_max(count - 1);
        const Tensor columns = entries.columns.take(chosen);

        if (wanted[0])
            grad_values = full({count}, 0, b.scalar_type())
                              .put_(chosen, b.gather(0, columns).mul_(grad).masked_fill_(none, 0),
                                    /*accumulate=*/true);
        if (wanted[1])
            grad_b =
                full(b.sizes(), 0, b.scalar_type())
                    .scatter_add_(0, columns,
                                  entries.values.take(chosen).mul_(grad).masked_fill_(none, 0));
    }
    return {wanted[0] ? with_values(a, grad_values) : Tensor(),
            wanted[1] ? grad_b.to(b.dtype()) : Tensor()};
}

// Only the CPU has this. smm() passes one tensor as self and out, and counts on that.
static Tensor &sspaddmm_out(const Tensor &self, const Tensor &a, const Tensor &b,
                            const Scalar &beta, const Scalar &alpha, Tensor &out)
{
    check_same_device({self, a, b, out});
    at_npu::native::note_fallback("aten::sspaddmm");
    Tensor sum = out.cpu();

    at::native::_sspaddmm_out_cpu(out.is_same(self) ? sum : self.cpu(), a.cpu(), b.cpu(), beta,
                                  alpha, sum);
    return assign_sparse(out, sum.to(out.device()));
}

void add_coo_products(Registry &m)
{
    m.add("addmm", addmm);
    m.add("addmm_", addmm_);
    m.add("addmm.out", addmm_out);
    m.add("bmm", bmm);
    m.add_out("bmm.out", "bmm");
    m.add("sspaddmm.out", sspaddmm_out);
    m.add("_sparse_sparse_matmul", sparse_times_sparse);
}

void add_compressed_products(Registry &m)
{
    m.add("addmm", addmm);
    m.add("addmm.out", addmm_out);
    m.add("addmv.out", addmv_out);
    m.add("sparse_sampled_addmm", sampled_addmm);
    m.add("_sparse_mm_reduce_impl", product_by_reduction);
    m.add("_sparse_mm_reduce_impl_backward", product_by_reduction_backward);
}

} // namespace torch_npu::ops
