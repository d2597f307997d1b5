// SPDX-License-Identifier: MIT
// libnpu's formulas as ATen's kernels. The compile back end splices the same ones into its
// programs.
#pragma once

#include <ATen/TensorIterator.h>

#include "ops/registry.h"

namespace torch_npu::ops
{

// One of an operator's numbers. As on the CPU, a Scalar must fit the type that it is converted to,
// and a C++ number need not.
struct Parameter {
    Parameter(const Scalar &value)
        : number(value.isComplex() ? Number(value.toComplexDouble().real()) : Number(value)),
          checked(&value)
    {
    }
    Parameter(double value) : number(value) {}
    Parameter(bool value) : number(int64_t{value}) {}

    Number number; // of a complex one, the real part
    const Scalar *checked = nullptr;
};

class TORCH_NPU_API Formula
{
public:
    using Parameters = std::initializer_list<Parameter>;

    // libnpu must have a formula of this name.
    explicit Formula(const char *name);

    // The type is by default the iterator's common one. A complex one runs "complex_NAME".
    void operator()(const TensorIteratorBase &iter, Parameters numbers = {},
                    ScalarType type = ScalarType::Undefined) const;

    // rows has a bit for each dimension, of all the operands broadcast together, to reduce.
    void operator()(ScalarType type, c10::ArrayRef<Operand> outputs, c10::ArrayRef<Operand> inputs,
                    c10::ArrayRef<Parameter> numbers = {}, uint32_t rows = 0) const;

    // Raises the CPU's error if the number is too large for that parameter.
    void check_fits(const Scalar &number, uint32_t parameter, ScalarType type) const;

    const npu_formula *const handle;

private:
    using Scalars = c10::SmallVector<npu_scalar, NPU_FORMULA_MAX_PARAMETERS>;

    Scalars checked(ScalarType type, size_t inputs, c10::ArrayRef<Parameter> numbers) const;
    void launch(ScalarType type, LaunchArgs &&args, const Scalars &scalars) const;
    void launch_on_parts(const TensorIteratorBase &iter, Parameters numbers, ScalarType type) const;
};

// Fits a formula to a stub that takes an iterator, and then the formula's numbers.
template <const Formula &formula, typename Iterator, typename... Numbers>
constexpr auto formula_stub(void (*)(Iterator, Numbers...))
{
    return +[](Iterator iter, Numbers... numbers) { formula(iter, {Parameter(numbers)...}); };
}

// The operators in the group "elementwise" of shared.toml, each with its formula's name.
TORCH_NPU_API extern const std::vector<std::pair<const char *, const char *>> kElementwise;

} // namespace torch_npu::ops

// Implements one of ATen's stubs by the formula of this name.
#define NPU_FORMULA(stub, name)                                                                    \
    static const ::torch_npu::ops::Formula stub##_formula(name);                                   \
    NPU_STUB(stub, formula_stub<stub##_formula>(decltype(at::native::stub)::FnPtr{}))
