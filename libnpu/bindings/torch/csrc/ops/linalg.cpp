// SPDX-License-Identifier: MIT
// Factorisations and solvers. ATen checks the arguments, copies them into the results, and builds
// solve, inv, det and the like from these stubs, which all work in place.
#include "ops/linalg.h"

#include <ATen/native/BatchLinearAlgebra.h>
#include <ATen/native/LinearAlgebraUtils.h>
#include <ATen/ops/view_as_real.h>

namespace torch_npu::ops
{

using at::native::TransposeType;

Batch::Batch(const char *name, const Tensor &matrices)
    : sizes_(matrices.sizes().slice(0, matrices.dim() - 2)), complex_(matrices.is_complex())
{
    const ScalarType real = c10::toRealValueType(matrices.scalar_type());

    check_takes(real == at::kFloat || real == at::kDouble, name, matrices.scalar_type());
}

Operand Batch::operand(const Tensor &tensor, int own)
{
    if (!tensor.defined())
        return tensor;
    Tensor stored = tensor;

    if (tensor.is_complex() || tensor.is_neg()) {
        stored = tensor.alias();
        stored._set_conj(false);
        stored._set_neg(false);
    }
    if (sizes_.size() + 2 + complex_ > NPU_MAX_DIMS) {
        at::DimVector whole = sizes_, flat{c10::multiply_integers(sizes_)};

        for (at::DimVector *sizes : {&whole, &flat})
            sizes->append(tensor.sizes().end() - own, tensor.sizes().end());
        stored = flattened_.emplace_back(stored.expand(whole).reshape(flat));
    }
    return stored.is_complex() ? at::view_as_real(stored) : stored;
}

static uint32_t orientation(bool left, TransposeType type)
{
    return (left ? 0 : NPU_LINALG_RIGHT) |
           (type == TransposeType::NoTranspose ? 0 : NPU_LINALG_TRANSPOSE) |
           (type == TransposeType::ConjTranspose ? NPU_LINALG_CONJUGATE : 0);
}

static void solve_triangular(const Tensor &a, const Tensor &b, bool left, bool upper,
                             TransposeType type, bool unit)
{
    Batch batch("triangular_solve", b);
    const Operand x = batch.matrices(b);
    // The other arguments describe a's memory as BLAS reads it, by columns, whatever its strides.
    const Operand stored = batch.matrices(a.stride(-2) > a.stride(-1) ? a.mT() : a);

    enqueue(npu_solve_triangular, x, stored, x,
            batch.flags(upper) | orientation(left, type) | (unit ? NPU_LINALG_UNIT : 0));
}

static void cholesky(const Tensor &a, const Tensor &info, bool upper)
{
    Batch batch("cholesky", a);
    const Operand factor = batch.matrices(a);

    enqueue(npu_cholesky, factor, batch.numbers(info), factor, batch.flags(upper));
}

static Tensor cholesky_solve(const Tensor &b, const Tensor &factor, bool upper)
{
    check_same_device({b, factor});
    const Tensor result = at::native::cloneBatchedColumnMajor(b);
    Batch batch("cholesky_solve", result);
    const Operand x = batch.matrices(result);

    enqueue(npu_cholesky_solve, x, batch.matrices(factor), x, batch.flags(upper));
    return result;
}

// ATen keeps this info on the CPU, as a vector that is never empty.
static Tensor &cholesky_inverse(Tensor &factor, Tensor &info, bool upper)
{
    Batch batch("cholesky_inverse", factor);
    const Tensor found = empty(factor.sizes().slice(0, factor.dim() - 2), at::kInt);
    const Operand inverse = batch.matrices(factor);

    enqueue(npu_cholesky_inverse, inverse, batch.numbers(found), inverse, batch.flags(upper));
    info.narrow(0, 0, found.numel()).copy_(found.flatten());
    return factor;
}

static void lu_factor(const Tensor &a, const Tensor &pivots, const Tensor &info, bool exchanges)
{
    Batch batch("lu_factor", a);
    const Operand lu = batch.matrices(a);

    if (!exchanges)
        pivots.copy_(arange(pivots.size(-1)).add_(1));
    enqueue(npu_lu, lu, batch.vectors(exchanges ? pivots : Tensor()), batch.numbers(info), lu,
            batch.flags());
}

static void lu_solve(const Tensor &lu, const Tensor &pivots, const Tensor &b, TransposeType type)
{
    Batch batch("lu_solve", b);
    const Operand x = batch.matrices(b);

    enqueue(npu_lu_solve, x, batch.matrices(lu), batch.vectors(pivots), x,
            batch.flags() | orientation(true, type));
}

static void unpack_pivots(TensorIterator &iter, int64_t count, int64_t height)
{
    const Tensor order = iter.output(), pivots = iter.input();

    TORCH_CHECK(pivots.size(-1) >= count && pivots.numel() / std::max<int64_t>(count, 1) * height ==
                                                (count ? order.numel() : 0),
                "lu_unpack: pivots of shape ", pivots.sizes(), " do not go with the factors");
    if (pivots.numel() == 0)
        return;
    const Tensor found = empty({order.numel() / height, height}, at::kInt);

    enqueue(npu_lu_order, found, pivots.view({-1, count}));
    copy(order.view(found.sizes()), found);
}

static void geqrf(const Tensor &a, const Tensor &tau)
{
    Batch batch("geqrf", a);
    const Operand qr = batch.matrices(a);

    enqueue(npu_qr, qr, batch.vectors(tau), qr, batch.flags());
}

static Tensor &orgqr(Tensor &qr, const Tensor &tau)
{
    Batch batch("orgqr", qr);
    const Operand q = batch.matrices(qr);

    enqueue(npu_qr_form, q, q, batch.vectors(tau), batch.flags());
    return qr;
}

static void ormqr(const Tensor &qr, const Tensor &tau, const Tensor &b, bool left, bool adjoint)
{
    Batch batch("ormqr", b);
    const Operand output = batch.matrices(b);
    const auto type = adjoint ? TransposeType::ConjTranspose : TransposeType::NoTranspose;

    enqueue(npu_qr_multiply, output, batch.matrices(qr), batch.vectors(tau), output,
            batch.flags() | orientation(left, type));
}

static void ldl_factor(const Tensor &a, const Tensor &pivots, const Tensor &info, bool upper,
                       bool hermitian)
{
    Batch batch("ldl_factor", a);
    const Operand ld = batch.matrices(a);

    enqueue(npu_ldl, ld, batch.vectors(pivots), batch.numbers(info), ld,
            batch.flags(upper) | (hermitian ? NPU_LINALG_HERMITIAN : 0));
}

static void ldl_solve(const Tensor &ld, const Tensor &pivots, const Tensor &b, bool upper,
                      bool hermitian)
{
    Batch batch("ldl_solve", b);
    const Tensor narrowed = pivots.to(at::kInt);
    const Operand x = batch.matrices(b);

    enqueue(npu_ldl_solve, x, batch.matrices(ld), batch.vectors(narrowed), x,
            batch.flags(upper) | (hermitian ? NPU_LINALG_HERMITIAN : 0));
}

// A wide matrix is factorised through its adjoint, which gives the solution of least norm.
void least_squares_by_qr(const Tensor &a, const Tensor &b, const Tensor &info)
{
    const bool tall = a.size(-2) >= a.size(-1);
    const Tensor qr = tall ? a : at::native::cloneBatchedColumnMajor(a.mH());
    const int64_t count = qr.size(-1);
    const Tensor r = qr.narrow(-2, 0, count), top = b.narrow(-2, 0, count);
    const Tensor tau = empty(r.sizes().slice(0, r.dim() - 1), a.scalar_type());

    geqrf(qr, tau);
    const auto [singular, where] = r.diagonal(0, -2, -1).eq(0).max(-1);

    info.copy_(where.add_(1).mul_(singular).flatten());
    if (tall) {
        ormqr(qr, tau, b, true, true);
        solve_triangular(r, top, true, true, TransposeType::NoTranspose, false);
    } else {
        solve_triangular(r, top, true, true, TransposeType::ConjTranspose, false);
        b.slice(-2, count).zero_();
        ormqr(qr, tau, b, true, false);
    }
}

NPU_STUB(triangular_solve_stub, solve_triangular);
NPU_STUB(cholesky_stub, cholesky);
NPU_STUB(cholesky_inverse_stub, cholesky_inverse);
NPU_STUB(lu_factor_stub, lu_factor);
NPU_STUB(lu_solve_stub, lu_solve);
NPU_STUB(unpack_pivots_stub, unpack_pivots);
NPU_STUB(geqrf_stub, geqrf);
NPU_STUB(orgqr_stub, orgqr);
NPU_STUB(ormqr_stub, ormqr);
NPU_STUB(ldl_factor_stub, ldl_factor);
NPU_STUB(ldl_solve_stub, ldl_solve);

NPU_OPERATORS(m)
{
    m.add("_cholesky_solve_helper", cholesky_solve);
}

} // namespace torch_npu::ops
