// SPDX-License-Identifier: MIT
// Reductions, scans and distances.
#include <ATen/native/Cross.h>
#include <ATen/native/Distance.h>
#include <ATen/native/Normalization.h>
#include <ATen/native/ReduceAllOps.h>
#include <ATen/native/ReduceOps.h>
#include <ATen/native/ReduceOpsUtils.h>
#include <ATen/native/TensorCompare.h>
#include <ATen/ops/dist_native.h>
#include <ATen/ops/logsumexp_native.h>
#include <ATen/ops/mvlgamma_native.h>

#include <numbers>

#include "ops/complex.h"
#include "ops/formulas.h"
#include "ops/kernel.h"
#include "ops/pieces.h"
#include "structured/mean_dim.h"
#include "structured/prod_dim_int.h"
#include "structured/sum_dim_IntList.h"

namespace torch_npu::ops
{

NPU_FORMULA(min_values_stub, "amin");
NPU_FORMULA(max_values_stub, "amax");
NPU_FORMULA(argmin_stub, "argmin");
NPU_FORMULA(argmax_stub, "argmax");
NPU_FORMULA(nansum_stub, "nansum");
NPU_FORMULA(and_stub, "all");
NPU_FORMULA(or_stub, "any");
NPU_FORMULA(renorm_scale_factor_stub, "renorm_scale");

static const Formula totals("sum"), products("prod"), means("mean");

// ATen's own code would first make a copy of self in the result's type, at up to 8 times its size.
// The formula converts each element as it reads it.
static void accumulate(const Formula &formula, const Scalar &of_nothing, const Tensor &out,
                       const Tensor &self, at::OptionalIntArrayRef dims, bool keepdim)
{
    if (self.is_complex() && !out.is_complex())
        return accumulate(formula, of_nothing, out, self.to(out.scalar_type()), dims, keepdim);
    TensorIterator iter = at::meta::make_reduction(self, out, dims, keepdim, self.scalar_type());

    if (iter.numel() == 0)
        out.fill_(of_nothing);
    else
        formula(iter, {}, out.scalar_type());
}

void structured::sum_dim_IntList::impl(const Tensor &self, at::OptionalIntArrayRef dims,
                                       bool keepdim, std::optional<ScalarType>, const Tensor &out)
{
    accumulate(totals, 0, out, self, dims, keepdim);
}

void structured::mean_dim::impl(const Tensor &self, at::OptionalIntArrayRef dims, bool keepdim,
                                std::optional<ScalarType>, const Tensor &out)
{
    accumulate(means, kNaN, out, self, dims, keepdim);
}

static uint32_t one_dim(const Tensor &self, int64_t dim)
{
    return self.dim() ? 1U << at::maybe_wrap_dim(dim, self.dim()) : 0;
}

static void complex_product(const Tensor &out, const Tensor &self, uint32_t dims)
{
    const Tensor factors = self.to(out.scalar_type());
    enqueue(npu_complex_product, pairs(out), pairs(factors), dims);
}

void structured::prod_dim_int::impl(const Tensor &self, int64_t dim, bool keepdim,
                                    std::optional<ScalarType>, const Tensor &out)
{
    if (out.is_complex())
        return complex_product(out, self, one_dim(self, dim));
    accumulate(products, 1, out, self, IntArrayRef(dim), keepdim);
}

static Tensor product_of_all(const Tensor &self, std::optional<ScalarType> type)
{
    Tensor out = empty({}, at::native::get_dtype_from_self(self, type, true));

    if (out.is_complex())
        complex_product(out, self.reshape(-1), 1);
    else
        accumulate(products, 1, out, self, std::nullopt, false);
    return out;
}

static ScalarType floating_type(const Tensor &self)
{
    return self.is_floating_point() ? self.scalar_type() : c10::get_default_dtype_as_scalartype();
}

static Tensor logsumexp(const Tensor &self, IntArrayRef dims, bool keepdim)
{
    static const Formula formula("logsumexp");

    if (dims.empty() || self.is_complex() || self.dim() > NPU_MAX_DIMS)
        return at::native::logsumexp(self, dims, keepdim);
    Tensor out = empty(at::meta::get_reduction_shape(self, dims, keepdim), floating_type(self));

    accumulate(formula, -kInfinity, out, self, dims, keepdim);
    return out;
}

// The sum of p terms, which ATen's formula would hold all at once.
static Tensor mvlgamma(const Tensor &self, int64_t p)
{
    static Kernel kernel("mvlgamma", kFloats, [](Value x, Value term, Value constant) {
        return sum(lgamma(x - term / 2)) + constant;
    });

    if (p < 1 || self.scalar_type() == at::kBool || self.is_complex() || self.dim() >= NPU_MAX_DIMS)
        return at::native::mvlgamma(self, p);
    Tensor out = empty(self.sizes(), floating_type(self));

    kernel(out.scalar_type(), {out.unsqueeze(-1)}, {self.unsqueeze(-1), arange(p)},
           {p * (p - 1) * std::log(std::numbers::pi) / 4}, 1U << self.dim());
    return out;
}

static Tensor &mvlgamma_in_place(Tensor &self, int64_t p)
{
    if (!self.is_floating_point())
        return at::native::mvlgamma_(self, p);
    return self.copy_(mvlgamma(self, p));
}

NPU_STUB(std_var_stub, [](TensorIterator &iter, double correction, bool root) {
    static const Formula formulas[] = {Formula("var"), Formula("std"), Formula("var_mean"),
                                       Formula("std_mean")};
    formulas[root + 2 * (iter.noutputs() == 2)](iter, {correction}, iter.dtype());
});

// The norms that have a form of their own. Their positions are the kernels' variants.
static constexpr double kOrders[] = {0, 1, 2, kInfinity, -kInfinity};

static int norm_variant(double p)
{
    return std::ranges::find(kOrders, p) - kOrders;
}

static Value norm(Value x, Value p)
{
    return formula("norm", {x, variant() < std::ssize(kOrders) ? kOrders[variant()] : p});
}

// The norm's derivative by one element. As on the CPU, it is NaN where the norm is, and for an
// infinite maximum; otherwise a gradient could hide that a distance was not finite.
static Value norm_slope(Value x, Value norm, Value p)
{
    Value ratio = abs(x) / select(norm == 0, 1, norm);
    Value gap = cast(abs(x), element_type()) - norm;
    Value extreme = select(isnan(gap), kNaN, sign(x) * (gap == 0));
    const Value forms[] = {
        x * 0,   sign(x), copysign(ratio, x),
        extreme, extreme, sign(x) * pow(select(x == 0 && !isnan(norm), 1, ratio), p - 1)};
    return forms[variant()];
}

NPU_STUB(norm_stub, [](TensorIterator &iter, const Scalar &order) {
    static const Formula formula("norm");
    double p = order.toDouble();

    if (iter.numel() == 0)
        fill(iter.output(), p < 0 ? kInfinity : 0);
    else
        formula(iter, {p},
                c10::isComplexType(iter.input_dtype()) ? iter.input_dtype() : iter.dtype());
});

// Over the last dimension of a and b, which are broadcast together.
static void distances(const Tensor &result, const Tensor &a, const Tensor &b, double p)
{
    static Kernel kernel("cdist", kFloats,
                         [](Value a, Value b, Value p) { return norm(a - b, p); });
    kernel.variant(norm_variant(p))(a.scalar_type(), {result.unsqueeze(-1)}, {a, b}, {p},
                                    1U << result.dim());
}

// ATen's formula would hold the difference, in the shape that a and b broadcast to.
static Tensor dist(const Tensor &a, const Tensor &b, const Scalar &order)
{
    static Kernel kernel("dist", kFloats, [](Value a, Value b, Value p) {
        return norm(cast(a - b, element_type()), p);
    });
    int64_t rank = at::infer_size_dimvector(a.sizes(), b.sizes()).size();
    ScalarType type = c10::promoteTypes(a.scalar_type(), b.scalar_type());

    if (a.sizes() == b.sizes() || !at::isFloatingType(type) || a.numel() <= 1 || b.numel() <= 1)
        return at::native::dist(a, b, order);
    Tensor out = empty({}, type);
    double p = order.toDouble();

    kernel.variant(norm_variant(p))(type, {out}, {a, b}, {p}, dim_range(0, rank));
    return out;
}

// a is [..., A, D], b is [..., B, D], and the distances and their gradient are [..., A, B].
static void distances_backward(const Tensor &result, const Tensor &grad, const Tensor &a,
                               const Tensor &b, double p, const Tensor &distance)
{
    static Kernel kernel("cdist_backward", kFloats,
                         [](Value grad, Value a, Value b, Value distance, Value p) {
                             return sum(grad * norm_slope(a - b, distance, p));
                         });
    kernel.variant(norm_variant(p))(
        a.scalar_type(), {result.unsqueeze(-2)},
        {grad.unsqueeze(-1), a.unsqueeze(-2), b.unsqueeze(-3), distance.unsqueeze(-1)}, {p},
        1U << (result.dim() - 1));
}

NPU_STUB(cdist_stub, [](Tensor &result, const Tensor &a, const Tensor &b, double p) {
    distances(result.view({a.size(0), a.size(1), b.size(1)}), a.unsqueeze(2), b.unsqueeze(1), p);
});

NPU_STUB(cdist_backward_stub, [](Tensor &result, const Tensor &grad, const Tensor &a,
                                 const Tensor &b, double p, const Tensor &distance) {
    int64_t rows = a.size(-2), columns = b.size(-2), width = a.size(-1);
    distances_backward(result.view({-1, rows, width}), grad.reshape({-1, rows, columns}),
                       a.reshape({-1, rows, width}), b.reshape({-1, columns, width}), p,
                       distance.reshape({-1, rows, columns}));
});

// pdist lists the pairs (i, j) of n rows that have i < j. This many have a lower i.
static int64_t pairs_before(int64_t i, int64_t n)
{
    return i * (2 * n - i - 1) / 2;
}

NPU_STUB(pdist_forward_stub, [](Tensor &result, const Tensor &self, double p) {
    int64_t n = self.size(0);

    for (const Piece &piece : pieces(n - 1, n * (self.element_size() + 1))) {
        int64_t first = piece.position, count = piece.sizes[0];
        Tensor matrix = empty({count, n - first - 1}, self.scalar_type());
        Tensor part = result.slice(0, pairs_before(first, n), pairs_before(first + count, n));

        distances(matrix, piece.of(self).unsqueeze(1), self.slice(0, first + 1), p);
        enqueue(npu_masked_select, part, nullptr, matrix,
                full(matrix.sizes(), true, at::kBool).triu_());
    }
});

NPU_STUB(pdist_backward_stub, [](Tensor &result, const Tensor &grad, const Tensor &self, double p,
                                 const Tensor &distance) {
    // Rows of the symmetric matrices that two lists of pairs stand for.
    static Kernel unfold(
        "pdist_rows", kFloats, [](Table a, Table b, Integer first, Integer n) -> Values {
            Value i = min(coordinate(0) + first, coordinate(1));
            Value j = max(coordinate(0) + first, coordinate(1));
            Value pair = select(i == j, 0, floor_div(i * (2 * n - i - 1), 2) + j - i - 1);
            return {select(i == j, 0, a[pair]), select(i == j, 0, b[pair])};
        });
    int64_t n = self.size(0);

    if (n < 2)
        return fill(result, 0);
    Tensor grads = grad.contiguous(), lengths = distance.contiguous();

    for (const Piece &piece : pieces(n, 2 * n * self.element_size())) {
        Tensor grad_rows = empty({piece.sizes[0], n}, self.scalar_type());
        Tensor length_rows = empty_like(grad_rows);

        unfold(self.scalar_type(), {grad_rows, length_rows}, {grads, lengths}, {piece.position, n});
        distances_backward(piece.of(result), grad_rows, piece.of(self), self, p, length_rows);
    }
});

NPU_STUB(cross_stub, [](const Tensor &result, const Tensor &a, const Tensor &b, int64_t dim) {
    static Kernel kernel("cross", kNumbers,
                         [](Value ax, Value ay, Value az, Value bx, Value by, Value bz) -> Values {
                             return {ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx};
                         });
    std::vector<Tensor> r = result.unbind(dim), u = a.unbind(dim), v = b.unbind(dim);

    if (result.is_complex()) {
        for (int i = 0, j = 1, k = 2; i < 3; i++, j = k, k = (k + 1) % 3)
            r[i].copy_(u[j].mul(v[k])).addcmul_(u[k], v[j], -1);
        return;
    }
    kernel(result.scalar_type(), {r[0], r[1], r[2]}, {u[0], u[1], u[2], v[0], v[1], v[2]});
});

template <npu_reduction reduction>
static void extreme(const Tensor &values, const Tensor &indices, const Tensor &self, int64_t dim,
                    bool)
{
    enqueue(npu_reduce_with_indices, reduction, values, indices, self, one_dim(self, dim));
}
NPU_STUB(min_stub, extreme<NPU_REDUCE_MIN>);
NPU_STUB(max_stub, extreme<NPU_REDUCE_MAX>);

template <npu_reduction reduction>
static void extreme_of_all(Tensor &result, const Tensor &self)
{
    enqueue(npu_reduce, reduction, Operand(result, {}, {}), self.reshape(-1), 1);
}
NPU_STUB(min_all_stub, extreme_of_all<NPU_REDUCE_MIN>);
NPU_STUB(max_all_stub, extreme_of_all<NPU_REDUCE_MAX>);

NPU_STUB(aminmax_allreduce_stub, [](const Tensor &self, Tensor &least, Tensor &greatest) {
    extreme_of_all<NPU_REDUCE_MIN>(least, self);
    extreme_of_all<NPU_REDUCE_MAX>(greatest, self);
});

NPU_STUB(aminmax_stub, [](const Tensor &self, int64_t dim, bool, Tensor &least, Tensor &greatest) {
    enqueue(npu_reduce, NPU_REDUCE_MIN, least, self, one_dim(self, dim));
    enqueue(npu_reduce, NPU_REDUCE_MAX, greatest, self, one_dim(self, dim));
});

static void scan(npu_scan_op op, const Tensor &result, const Tensor &indices, const Tensor &self,
                 int64_t dim)
{
    enqueue(npu_scan, op, Operand(result).at_least_1d(), Operand(indices).at_least_1d(),
            Operand(self).at_least_1d(), at::maybe_wrap_dim(dim, self.dim()));
}

NPU_STUB(cumsum_stub, [](const Tensor &result, const Tensor &self, int64_t dim) {
    for_each_part(
        [&](const Tensor &to, const Tensor &from) { scan(NPU_SCAN_SUM, to, {}, from, dim); },
        result, self);
});
NPU_STUB(cumprod_stub, [](const Tensor &result, const Tensor &self, int64_t dim) {
    if (result.is_complex())
        return enqueue(npu_complex_running_product, pairs(result), pairs(self), dim);
    scan(NPU_SCAN_PRODUCT, result, {}, self, dim);
});

template <npu_scan_op op>
static void running_extreme(const Tensor &self, Tensor &values, Tensor &indices, int64_t dim)
{
    scan(op, values, indices, self, dim);
}

static Tensor logcumsumexp(const Tensor &self, int64_t dim)
{
    check_takes(!at::isIntegralType(self.scalar_type(), true), "logcumsumexp", self.scalar_type());
    Tensor result = empty(self.sizes(), self.scalar_type());
    scan(NPU_SCAN_LOGSUMEXP, result, {}, self, dim);
    return result;
}

static Tensor count_nonzero(const Tensor &self, IntArrayRef dims)
{
    return self.ne(0).sum(dims);
}

static Tensor trace(const Tensor &self)
{
    TORCH_CHECK(self.dim() == 2, "trace: expected a matrix, but got tensor with dim ", self.dim());
    return self.diagonal().sum();
}

static bool equal(const Tensor &self, const Tensor &other)
{
    check_same_device({self, other});
    return self.sizes() == other.sizes() && self.eq(other).all().item<bool>();
}

static void assert_async(const Tensor &self)
{
    TORCH_CHECK(self.numel() == 1, "Boolean value of Tensor with ",
                self.numel() ? "more than one value" : "no values", " is ambiguous");
    assert_on_device(self);
}

// A fault names the operator, but cannot carry the caller's text.
static void assert_async_with_message(const Tensor &self, std::string_view)
{
    assert_async(self);
}

NPU_OPERATORS(m)
{
    m.add("prod", product_of_all);
    m.add("logsumexp", logsumexp);
    m.add("mvlgamma", mvlgamma);
    m.add("mvlgamma_", mvlgamma_in_place);
    m.add("dist", dist);
    m.add("_cummin_helper", running_extreme<NPU_SCAN_MIN>);
    m.add("_cummax_helper", running_extreme<NPU_SCAN_MAX>);
    m.add("_logcumsumexp", logcumsumexp, "out");
    m.add("count_nonzero.dim_IntList", count_nonzero);
    m.add("trace", trace);
    m.add("equal", equal);
    m.add("_assert_async", assert_async);
    m.add("_assert_async.msg", assert_async_with_message);
}

} // namespace torch_npu::ops
