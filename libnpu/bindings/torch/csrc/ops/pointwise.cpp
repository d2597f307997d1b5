// SPDX-License-Identifier: MIT
// Elementwise arithmetic whose stubs need more than a line in shared.toml.
#include <ATen/Dispatch.h>
#include <ATen/native/BinaryOps.h>
#include <ATen/native/Lerp.h>
#include <ATen/native/Pow.h>
#include <ATen/native/TensorCompare.h>
#include <ATen/native/TensorFactories.h>
#include <ATen/native/UnaryOps.h>

#include "ops/complex.h"
#include "ops/formulas.h"
#include "structured/add_Tensor.h"

namespace torch_npu::ops
{

NPU_FORMULA(add_stub, "add");
NPU_FORMULA(clamp_stub, "clamp");
NPU_FORMULA(clamp_scalar_stub, "clamp");
NPU_FORMULA(clamp_min_scalar_stub, "maximum");
NPU_FORMULA(clamp_max_scalar_stub, "minimum");
NPU_FORMULA(conj_physical_stub, "conj");
NPU_FORMULA(div_true_stub, "div");
NPU_FORMULA(div_floor_stub, "floor_div");
NPU_FORMULA(div_trunc_stub, "trunc_div");
NPU_FORMULA(frexp_stub, "frexp");
NPU_FORMULA(lerp_kernel_scalar_weight, "lerp");
NPU_FORMULA(lerp_kernel_tensor_weight, "lerp");
NPU_FORMULA(pow_tensor_tensor_stub, "pow");

void structured::add_Tensor::impl(const Tensor &, const Tensor &, const Scalar &alpha,
                                  const Tensor &)
{
    add_stub_formula(*this, {alpha});
}

NPU_STUB(where_kernel, [](TensorIterator &iter) {
    static const Formula formula("where");
    formula(iter, {}, iter.dtype());
});

// The CPU takes any exponent for float32.
NPU_STUB(pow_tensor_scalar_stub, [](TensorIteratorBase &iter, const Scalar &exponent) {
    const bool is_free = iter.common_dtype() == at::kFloat && !exponent.isComplex();
    pow_tensor_tensor_stub_formula(
        iter, {is_free ? Parameter(exponent.toDouble()) : Parameter(exponent)});
});

NPU_STUB(round_decimals_stub, [](TensorIteratorBase &iter, int64_t decimals) {
    static const Formula fraction("round_fraction"), whole("round_whole");
    (decimals < 0 ? whole : fraction)(iter, {std::pow(10.0, std::abs(decimals))});
});

NPU_STUB(nan_to_num_stub, [](TensorIteratorBase &iter, std::optional<double> nan,
                             std::optional<double> above, std::optional<double> below) {
    static const Formula formula("nan_to_num");
    const ScalarType type = c10::toRealValueType(iter.dtype());
    engine_type(type);
    double largest =
        AT_DISPATCH_FLOATING_TYPES_AND2(at::kHalf, at::kBFloat16, type, "nan_to_num", [] {
            return static_cast<double>(std::numeric_limits<scalar_t>::max());
        });
    formula(iter, {nan.value_or(0), above.value_or(largest), below.value_or(-largest)});
});

static void make_complex(const Formula &formula, TensorIterator &iter)
{
    formula(c10::toRealValueType(iter.dtype()), {part(iter, 0, 0), part(iter, 0, 1)},
            {part(iter, 1, 0), part(iter, 2, 0)});
}
static const Formula cartesian("cartesian"), polar("polar");
NPU_STUB(complex_stub, [](TensorIterator &iter) { make_complex(cartesian, iter); });
NPU_STUB(polar_stub, [](TensorIterator &iter) { make_complex(polar, iter); });

} // namespace torch_npu::ops
