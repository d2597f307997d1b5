// SPDX-License-Identifier: MIT
// The matrix exponential: a Taylor polynomial of a / 2^s, squared s times. Each matrix has its own
// s, and the host waits for the largest.
#include <ATen/native/LinearAlgebraUtils.h>
#include <ATen/ops/bmm.h>
#include <ATen/ops/linalg_vector_norm.h>
#include <ATen/ops/where.h>

#include "ops/kernel.h"

namespace torch_npu::ops
{

static constexpr int kDegree = 18, kPowers = 3;

// A norm that is not finite gives NaN, with no squaring.
static Kernel scaling("matrix_exp_scaling", kFloats, [](Value norm, Value reach) -> Values {
    Value squarings = select(isfinite(norm), ceil(log2(max(norm / reach, 1))), 0);

    return {squarings, select(isfinite(norm), exp2(-squarings), kNaN)};
});

// Horner's rule in a^kPowers, whose coefficients are short polynomials in a.
static Tensor taylor(const Tensor &a)
{
    const auto coefficient = [](int k) { return 1 / std::tgamma(k + 1); };
    std::array<Tensor, kPowers + 1> powers{Tensor(), a};

    for (int k = 2; k <= kPowers; k++)
        powers[k] = at::bmm(powers[k - 1], a);
    Tensor sum = powers[kPowers].mul(coefficient(kDegree));

    for (int first = kDegree - kPowers;; first -= kPowers) {
        for (int k = kPowers - 1; k > 0; k--)
            sum.add_(powers[k], coefficient(first + k));
        sum.diagonal(0, 1, 2).add_(coefficient(first));
        if (first == 0)
            return sum;
        sum = at::bmm(sum, powers[kPowers]);
    }
}

static Tensor matrix_exp(const Tensor &self)
{
    at::native::squareCheckInputs(self, "linalg.matrix_exp");
    at::native::checkFloatingOrComplex(self, "linalg.matrix_exp");
    if (self.numel() == 0 || self.size(-1) == 1)
        return self.exp();
    const c10::impl::ExcludeDispatchKeyGuard exact(c10::autocast_dispatch_keyset);
    const Tensor a = self.reshape({-1, self.size(-1), self.size(-1)});
    const Tensor wide = a.to(math_type(a.scalar_type()));
    const Tensor norms = at::linalg_vector_norm(wide, 1, {1}, true).amax(2, true);
    const Tensor squarings = ops::empty_like(norms), factors = ops::empty_like(norms);

    // Up to these norms, the terms that are left out are below the type's rounding.
    scaling(norms.scalar_type(), {squarings, factors}, {norms},
            {norms.scalar_type() == at::kDouble ? 1.0 : 2.5});
    Tensor result = taylor(wide.mul(factors));

    for (int64_t done = 0, most = squarings.max().item<int64_t>(); done < most; done++) {
        // A matrix that is finished must not overflow in a product that is then dropped.
        const Tensor goes_on = squarings.gt(done), factor = at::where(goes_on, result, 0);

        result = at::where(goes_on, at::bmm(factor, factor), result);
    }
    return result.to(self.scalar_type()).reshape(self.sizes());
}

NPU_OPERATORS(m)
{
    m.add("linalg_matrix_exp", matrix_exp);
}

} // namespace torch_npu::ops
