// SPDX-License-Identifier: MIT
// Special functions that need more than a formula.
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

} // namespace torch_npu::ops
