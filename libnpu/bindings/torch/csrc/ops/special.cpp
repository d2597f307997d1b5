// SPDX-License-Identifier: MIT
// Special functions that need more than a formula.
#include <ATen/native/BinaryOps.h>
#include <ATen/native/UnaryOps.h>

#include <numbers>

#include "ops/formulas.h"
#include "ops/kernel.h"

namespace torch_npu::ops
{

using std::numbers::pi;

// Derivatives of digamma. For x <= 0 the reflection formula needs the same derivative of
// pi * cot(pi * x), which is a polynomial in the cotangent.
NPU_STUB(polygamma_stub, [](TensorIteratorBase &iter, int64_t order) {
    static Kernel kernel("polygamma", kFloats, [](Wide x) {
        int n = variant();
        std::vector<double> cot{0, pi};
        for (int i = 0; i < n; i++) {
            std::vector<double> next(cot.size() + 1);
            for (size_t k = 1; k < cot.size(); k++) {
                next[k - 1] -= pi * k * cot[k];
                next[k + 1] -= pi * k * cot[k];
            }
            cot = next;
        }
        double parity = n % 2 ? 1 : -1;
        Value direct = parity * std::tgamma(n + 1) *
                       formula("hurwitz_zeta", {n + 1.0, select(x > 0, x, 1 - x)});
        Value fraction = select(x > 0, 0.25, select(isinf(x), 0, x - trunc(x)));
        Value reflected = -parity * direct - polynomial(1 / tan(pi * fraction), cot);
        return select(x > 0, direct, select(fraction == 0, parity * kInfinity, reflected));
    });
    static const Formula digamma("digamma");

    if (order == 0)
        return digamma(iter);
    if (order >= Kernel::kVariants)
        unsupported("polygamma of so high an order");
    kernel.variant(order)(iter);
});

NPU_STUB(kaiser_window_stub, [](TensorIteratorBase &iter, int64_t length, double beta) {
    static Kernel kernel("kaiser_window", kFloats, [](Wide n, Wide middle, Wide beta) {
        return beta * sqrt(abs(1 - square(n / middle - 1)));
    });
    // ATen calls this stub from a factory, with no kernel of ours round it to set the device.
    const at_npu::native::OpScope scope("aten::kaiser_window", iter.device());

    kernel(iter, {(length - 1) / 2.0, beta});
    iter.output().i0_().div_(std::cyl_bessel_i(0.0, std::abs(beta)));
});

// libnpu's integrals take a dimension for themselves.
static void check_integral(const TensorIteratorBase &iter, const char *name)
{
    check_takes(at::isFloatingType(iter.common_dtype()), name, iter.common_dtype());
    if (iter.ndim() >= NPU_MAX_DIMS)
        unsupported(c10::str(name, " in ", iter.ndim(), " dimensions"));
}

NPU_STUB(special_airy_ai_stub, [](TensorIteratorBase &iter) {
    check_integral(iter, "airy_ai");
    const LaunchArgs args(iter);
    enqueue(npu_airy_ai, args.outputs, args.inputs);
});

template <auto function>
static void incomplete_gamma(TensorIteratorBase &iter)
{
    check_integral(iter, "igamma");
    const LaunchArgs args(iter);
    enqueue(function, args.outputs, &args.inputs[0], &args.inputs[1]);
}
NPU_STUB(igamma_stub, incomplete_gamma<npu_lower_gamma>);
NPU_STUB(igammac_stub, incomplete_gamma<npu_upper_gamma>);

// Waits for the device, unless the degree is a number.
static int64_t highest_degree(const Tensor &degrees)
{
    static Kernel kernel("highest_degree", kFloats,
                         [](Wide n) { return reduce(NPU_REDUCE_MAX, select(n < 0x1p63, n, 0)); });
    Tensor highest = degrees;

    if (!degrees.is_cpu()) {
        highest = empty({}, at::kDouble);
        kernel(at::kDouble, {highest}, {degrees}, {}, dim_range(0, degrees.dim()));
    }
    const double degree = highest.item<double>();
    return degree > 0 && degree < 0x1p63 ? static_cast<int64_t>(degree) : 0;
}

template <npu_polynomial_family family>
static void orthogonal_polynomial(TensorIteratorBase &iter)
{
    const LaunchArgs args(iter);
    const bool has_closed_form = family <= NPU_SHIFTED_CHEBYSHEV_W;

    check_takes(at::isFloatingType(iter.common_dtype()), "polynomial", iter.common_dtype());
    int64_t highest =
        has_closed_form && !iter.is_cpu_scalar(2) ? INT64_MAX : highest_degree(iter.input(1));

    // PyTorch defines the higher ones, which overflow, as NaN.
    if (family == NPU_HERMITE_H || family == NPU_HERMITE_HE)
        highest = std::min<int64_t>(highest, iter.common_dtype() == at::kDouble ? 512 : 128);
    if (!has_closed_form && highest > NPU_POLYNOMIAL_MAX_DEGREE)
        unsupported("a polynomial of so high a degree");
    enqueue(npu_polynomial, family, args.outputs, &args.inputs[0], &args.inputs[1], highest);
}
NPU_STUB(chebyshev_polynomial_t_stub, orthogonal_polynomial<NPU_CHEBYSHEV_T>);
NPU_STUB(chebyshev_polynomial_u_stub, orthogonal_polynomial<NPU_CHEBYSHEV_U>);
NPU_STUB(chebyshev_polynomial_v_stub, orthogonal_polynomial<NPU_CHEBYSHEV_V>);
NPU_STUB(chebyshev_polynomial_w_stub, orthogonal_polynomial<NPU_CHEBYSHEV_W>);
NPU_STUB(shifted_chebyshev_polynomial_t_stub, orthogonal_polynomial<NPU_SHIFTED_CHEBYSHEV_T>);
NPU_STUB(shifted_chebyshev_polynomial_u_stub, orthogonal_polynomial<NPU_SHIFTED_CHEBYSHEV_U>);
NPU_STUB(shifted_chebyshev_polynomial_v_stub, orthogonal_polynomial<NPU_SHIFTED_CHEBYSHEV_V>);
NPU_STUB(shifted_chebyshev_polynomial_w_stub, orthogonal_polynomial<NPU_SHIFTED_CHEBYSHEV_W>);
NPU_STUB(hermite_polynomial_h_stub, orthogonal_polynomial<NPU_HERMITE_H>);
NPU_STUB(hermite_polynomial_he_stub, orthogonal_polynomial<NPU_HERMITE_HE>);
NPU_STUB(laguerre_polynomial_l_stub, orthogonal_polynomial<NPU_LAGUERRE_L>);
NPU_STUB(legendre_polynomial_p_stub, orthogonal_polynomial<NPU_LEGENDRE_P>);

} // namespace torch_npu::ops
