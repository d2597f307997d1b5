// SPDX-License-Identifier: MIT
// Eigenvalues of Hermitian matrices, singular values, and least squares. ATen builds pinv, the
// spectral norms, matrix_rank and others from the first two.
#include <ATen/native/BatchLinearAlgebra.h>
#include <ATen/ops/linalg_lstsq_native.h>
#include <ATen/ops/linalg_svd.h>
#include <ATen/ops/linalg_svdvals.h>
#include <ATen/ops/linalg_vector_norm.h>

#include "ops/linalg.h"

namespace torch_npu::ops
{

// For a matrix that is not finite, LAPACK fails to converge. Up to order 2 it needs no iteration,
// and gives NaN.
static void eigh(const Tensor &values, const Tensor &a, const Tensor &info, bool upper,
                 bool with_vectors)
{
    Batch batch("linalg_eigh", a);

    enqueue(npu_eigh, batch.vectors(values), batch.matrices(with_vectors ? a : Tensor()),
            batch.numbers(info), batch.matrices(a), batch.flags(upper));
    if (a.size(-1) > 2)
        info.ne_(0);
    else
        info.gt_(0);
}

// LAPACK refuses a NaN with this info, and gives NaN for a matrix with an infinity.
static constexpr int kRefused = -4;

static void svd(const Tensor &given_a, bool, bool with_vectors,
                const std::optional<std::string_view> &, const Tensor &u, const Tensor &values,
                const Tensor &vh, const Tensor &info)
{
    const Tensor a = given_a.resolve_conj().resolve_neg();
    Batch batch("linalg_svd", a);

    enqueue(npu_svd, batch.matrices(with_vectors ? u : Tensor()), batch.vectors(values),
            batch.matrices(with_vectors ? vh : Tensor()), batch.numbers(info), batch.matrices(a),
            batch.flags());
    info.masked_fill_(info.eq(NPU_SPECTRAL_HAS_NAN), kRefused);
    info.masked_fill_(info.eq(NPU_SPECTRAL_HAS_INFINITY), 0);
}

// b has max(m, n) rows, of which the first m are given, and the first n become the solution.
static void least_squares(const Tensor &a, Tensor &b, Tensor &rank, Tensor &, Tensor &info,
                          double rcond, std::string driver)
{
    const c10::impl::ExcludeDispatchKeyGuard exact(c10::autocast_dispatch_keyset);

    if (a.numel() == 0) {
        rank.zero_();
        return;
    }
    if (driver == "gels")
        return least_squares_by_qr(a, b, info);

    const auto [u, values, vh] = at::linalg_svd(a, false);
    const double rounding = values.scalar_type() == at::kDouble ? DBL_EPSILON : FLT_EPSILON;
    const Tensor dropped = values.le(values.narrow(-1, 0, 1).mul(rcond < 0 ? rounding : rcond));
    const Tensor divisors = values.masked_fill(dropped, INFINITY).unsqueeze(-1);

    rank.copy_(dropped.logical_not().sum(-1));
    b.narrow(-2, 0, a.size(-1))
        .copy_(vh.mH().matmul(u.mH().matmul(b.narrow(-2, 0, a.size(-2))).div_(divisors)));
}

// Off the CPU, ATen takes only gels by name, and gelsy as the default. gelsd and gelss find the
// same solution as gelsy, and also give the singular values and the residuals.
static std::tuple<Tensor &, Tensor &, Tensor &, Tensor &>
lstsq_out(const Tensor &a, const Tensor &b, std::optional<double> rcond,
          std::optional<std::string_view> driver, Tensor &solution, Tensor &residuals, Tensor &rank,
          Tensor &values)
{
    const c10::impl::ExcludeDispatchKeyGuard exact(c10::autocast_dispatch_keyset);
    std::string name(driver.value_or("gelsy"));

    std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
    const bool by_svd = name == "gelsd" || name == "gelss";

    TORCH_CHECK(by_svd || name == "gels" || name == "gelsy",
                "torch.linalg.lstsq: parameter `driver` should be one of "
                "(gels, gelsy, gelsd, gelss)");
    const auto results = at::native::linalg_lstsq_out(
        a, b, rcond, name == "gels" ? driver : std::nullopt, solution, residuals, rank, values);
    const auto store = [](const Tensor &out, const Tensor &result) {
        at::native::resize_output(out, result.sizes());
        out.copy_(result);
    };

    if (by_svd)
        store(values, at::linalg_svdvals(a));
    if (by_svd && a.size(-2) > a.size(-1) && rank.eq(a.size(-1)).all().item<bool>()) {
        const bool vector = solution.dim() < a.dim();
        const Tensor x = (vector ? solution.unsqueeze(-1) : solution).to(a.scalar_type());
        const Tensor errors = a.matmul(x).sub_(vector ? b.unsqueeze(-1) : b);

        store(residuals, at::linalg_vector_norm(errors, 2, {-2}).square_());
    }
    return results;
}

NPU_STUB(linalg_eigh_stub, eigh);
NPU_STUB(svd_stub, svd);
NPU_STUB(lstsq_stub, least_squares);

NPU_OPERATORS(m)
{
    m.add("linalg_lstsq.out", lstsq_out);
}

} // namespace torch_npu::ops
