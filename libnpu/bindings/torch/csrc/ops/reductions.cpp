// SPDX-License-Identifier: MIT
// Reductions, scans and distances.
#include <ATen/native/Cross.h>
#include <ATen/native/Distance.h>
#include <ATen/native/Normalization.h>
#include <ATen/native/ReduceAllOps.h>
#include <ATen/native/ReduceOps.h>
#include <ATen/native/TensorCompare.h>
#include <ATen/ops/triu_indices.h>

#include "ops/kernel.h"

namespace torch_npu::ops
{

#define REDUCTION(name, domain, reduction)                                                         \
    NPU_FORMULA(name, domain | kExact, [](Value x) { return reduce(reduction, x); })

REDUCTION(sum, kAnyType, NPU_REDUCE_SUM);
REDUCTION(prod, kAnyType, NPU_REDUCE_PROD);
REDUCTION(mean, kFloats, NPU_REDUCE_MEAN);
REDUCTION(min_values, kAnyType, NPU_REDUCE_MIN);
REDUCTION(max_values, kAnyType, NPU_REDUCE_MAX);
REDUCTION(argmin, kNumbers, NPU_REDUCE_ARGMIN);
REDUCTION(argmax, kNumbers, NPU_REDUCE_ARGMAX);
NPU_FORMULA(nansum, kAnyType | kExact, [](Value x) { return sum(select(isnan(x), 0, x)); });

static Kernel all("all", kAnyType | kExact, [](Flag x) { return reduce(NPU_REDUCE_ALL, x); });
static Kernel any("any", kAnyType | kExact, [](Flag x) { return reduce(NPU_REDUCE_ANY, x); });
NPU_STUB(and_stub, [](TensorIterator &iter) { all(iter); });
NPU_STUB(or_stub, [](TensorIterator &iter) { any(iter); });

NPU_STUB(std_var_stub, [](TensorIterator &iter, double correction, bool root) {
    enum {
        kRoot = 1,
        kWithMean = 2
    };
    static Kernel kernel("var", kFloats | kExact, [](Value x, Value correction) {
        Value mean = reduce(NPU_REDUCE_MEAN, x);
        Value variance = sum(square(x - mean)) / max(real(row_length()) - correction, 0);
        Value spread = variant() & kRoot ? sqrt(variance) : variance;
        return variant() & kWithMean ? Values{spread, mean} : Values{spread};
    });
    kernel.variant(root * kRoot | (iter.noutputs() == 2) * kWithMean)(iter, {correction});
});

// The norms that have a formula of their own. Their positions are the kernels' variants.
static constexpr double kOrders[] = {0, 1, 2, kInfinity, -kInfinity};

static int norm_variant(double p)
{
    return std::ranges::find(kOrders, p) - kOrders;
}

static Value norm(Value x, Value p)
{
    const Value forms[] = {sum(real(x != 0)),
                           reduce(NPU_REDUCE_NORM1, x),
                           reduce(NPU_REDUCE_NORM2, x),
                           max(reduce(NPU_REDUCE_MAX, abs(x)), 0),
                           reduce(NPU_REDUCE_MIN, abs(x)),
                           pow(sum(pow(abs(x), p)), 1 / p)};
    return forms[variant()];
}

// The norm's derivative by one element.
static Value norm_slope(Value x, Value norm, Value p)
{
    Value ratio = abs(x) / select(norm == 0, 1, norm);
    Value extreme = sign(x) * (cast(abs(x), element_type()) == norm);
    const Value forms[] = {x * 0,   sign(x), copysign(ratio, x),
                           extreme, extreme, sign(x) * pow(select(x == 0, 1, ratio), p - 1)};
    return forms[variant()];
}

NPU_STUB(norm_stub, [](TensorIterator &iter, const Scalar &order) {
    static Kernel kernel("norm", kFloats | kExact, [](Value x, Value p) { return norm(x, p); });
    double p = order.toDouble();

    if (iter.numel() == 0)
        fill(iter.output(), p < 0 ? kInfinity : 0);
    else
        kernel.variant(norm_variant(p))(iter, {p});
});

NPU_FORMULA(renorm_scale_factor, kFloats,
            [](Value norm, Value limit) { return select(norm > limit, limit / (norm + 1e-7), 1); });

// Over the last dimension of a and b, which are broadcast together.
static void distances(const Tensor &result, const Tensor &a, const Tensor &b, double p)
{
    static Kernel kernel("cdist", kFloats,
                         [](Value a, Value b, Value p) { return norm(a - b, p); });
    kernel.variant(norm_variant(p))(a.scalar_type(), {result.unsqueeze(-1)}, {a, b}, {p},
                                    1U << result.dim());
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

// Where each pair of n rows lies in a flat n by n matrix.
static Tensor pair_offsets(const Tensor &rows)
{
    int64_t n = rows.size(0);
    Tensor pairs = at::triu_indices(n, n, 1, rows.options().dtype(at::kLong));
    return pairs[1].add(pairs[0], n);
}

NPU_STUB(pdist_forward_stub, [](Tensor &result, const Tensor &self, double p) {
    Tensor matrix = empty({self.size(0), self.size(0)}, self.scalar_type());
    distances(matrix, self.unsqueeze(1), self, p);
    copy(result, matrix.take(pair_offsets(self)));
});

NPU_STUB(pdist_backward_stub, [](Tensor &result, const Tensor &grad, const Tensor &self, double p,
                                 const Tensor &distance) {
    auto symmetric = [&, offsets = pair_offsets(self)](const Tensor &condensed) {
        Tensor upper =
            full({self.size(0), self.size(0)}, 0, self.scalar_type()).put_(offsets, condensed);
        return upper.add(upper.t());
    };
    distances_backward(result, symmetric(grad), self, self, p, symmetric(distance));
});

NPU_STUB(cross_stub, [](const Tensor &result, const Tensor &a, const Tensor &b, int64_t dim) {
    static Kernel kernel("cross", kNumbers,
                         [](Value ax, Value ay, Value az, Value bx, Value by, Value bz) -> Values {
                             return {ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx};
                         });
    std::vector<Tensor> r = result.unbind(dim), u = a.unbind(dim), v = b.unbind(dim);
    kernel(result.scalar_type(), {r[0], r[1], r[2]}, {u[0], u[1], u[2], v[0], v[1], v[2]});
});

static uint32_t one_dim(const Tensor &self, int64_t dim)
{
    return self.dim() ? 1U << at::maybe_wrap_dim(dim, self.dim()) : 0;
}

template <npu_reduction reduction>
static void extreme(const Tensor &values, const Tensor &indices, const Tensor &self, int64_t dim,
                    bool)
{
    check(npu_reduce_with_indices(stream(), reduction, Operand(values), Operand(indices),
                                  Operand(self), one_dim(self, dim)));
}
NPU_STUB(min_stub, extreme<NPU_REDUCE_MIN>);
NPU_STUB(max_stub, extreme<NPU_REDUCE_MAX>);

template <npu_reduction reduction>
static void extreme_of_all(Tensor &result, const Tensor &self)
{
    check(npu_reduce(stream(), reduction, Operand(result, {}, {}), Operand(self.reshape(-1)), 1));
}
NPU_STUB(min_all_stub, extreme_of_all<NPU_REDUCE_MIN>);
NPU_STUB(max_all_stub, extreme_of_all<NPU_REDUCE_MAX>);

NPU_STUB(aminmax_allreduce_stub, [](const Tensor &self, Tensor &least, Tensor &greatest) {
    extreme_of_all<NPU_REDUCE_MIN>(least, self);
    extreme_of_all<NPU_REDUCE_MAX>(greatest, self);
});

NPU_STUB(aminmax_stub, [](const Tensor &self, int64_t dim, bool, Tensor &least, Tensor &greatest) {
    check(npu_reduce(stream(), NPU_REDUCE_MIN, Operand(least), Operand(self), one_dim(self, dim)));
    check(
        npu_reduce(stream(), NPU_REDUCE_MAX, Operand(greatest), Operand(self), one_dim(self, dim)));
});

static void scan(npu_scan_op op, const Tensor &result, const Tensor &indices, const Tensor &self,
                 int64_t dim)
{
    check(npu_scan(stream(), op, Operand(result).at_least_1d(), Operand(indices).at_least_1d(),
                   Operand(self).at_least_1d(), at::maybe_wrap_dim(dim, self.dim())));
}

NPU_STUB(cumsum_stub, [](const Tensor &result, const Tensor &self, int64_t dim) {
    scan(NPU_SCAN_SUM, result, {}, self, dim);
});
NPU_STUB(cumprod_stub, [](const Tensor &result, const Tensor &self, int64_t dim) {
    scan(NPU_SCAN_PRODUCT, result, {}, self, dim);
});

template <npu_scan_op op>
static void running_extreme(const Tensor &self, Tensor &values, Tensor &indices, int64_t dim)
{
    scan(op, values, indices, self, dim);
}

static Tensor logcumsumexp(const Tensor &self, int64_t dim)
{
    TORCH_CHECK_NOT_IMPLEMENTED(!at::isIntegralType(self.scalar_type(), true),
                                "\"logcumsumexp_npu\" not implemented for '", self.scalar_type(),
                                "'");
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
    TORCH_CHECK(self.device() == other.device(),
                "Expected all tensors to be on the same device, but found at least two devices, ",
                self.device(), " and ", other.device(), "!");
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
    m.add("_cummin_helper", running_extreme<NPU_SCAN_MIN>);
    m.add("_cummax_helper", running_extreme<NPU_SCAN_MAX>);
    m.add("_logcumsumexp", logcumsumexp);
    m.add_out("_logcumsumexp.out", "_logcumsumexp");
    m.add("count_nonzero.dim_IntList", count_nonzero);
    m.add("trace", trace);
    m.add("equal", equal);
    m.add("_assert_async", assert_async);
    m.add("_assert_async.msg", assert_async_with_message);
}

} // namespace torch_npu::ops
