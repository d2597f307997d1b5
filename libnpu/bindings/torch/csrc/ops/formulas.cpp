// SPDX-License-Identifier: MIT
#include "ops/formulas.h"

namespace torch_npu::ops
{

Formula::Formula(const char *name) : handle(npu_formula_find(name))
{
    TORCH_CHECK_VALUE(handle, "libnpu has no formula called ", name);
}

void Formula::check_fits(const Scalar &number, uint32_t parameter, ScalarType type) const
{
    const npu_dtype own = engine_type(type), held = npu_formula_number_type(handle, parameter, own);

    if (held != NPU_BOOL && held != NPU_F64)
        ops::check_fits(number, held == own ? type : at::kFloat);
}

void Formula::launch(ScalarType type, LaunchArgs &&args, c10::ArrayRef<Parameter> numbers) const
{
    npu_scalar scalars[NPU_FORMULA_MAX_PARAMETERS];
    const npu_dtype dtype = engine_type(type);

    check_takes(npu_formula_takes(handle, dtype), npu_formula_name(handle), type);
    TORCH_INTERNAL_ASSERT(numbers.size() <= std::size(scalars));
    for (size_t i = 0; i < numbers.size(); i++) {
        if (numbers[i].checked)
            check_fits(*numbers[i].checked, args.input_count + i, type);
        scalars[i] = numbers[i].number;
    }
    args.scalars = scalars;
    args.scalar_count = numbers.size();
    check(npu_formula_launch(stream(), handle, dtype, &args));
}

void Formula::operator()(const TensorIteratorBase &iter, Parameters numbers, ScalarType type) const
{
    if (type == ScalarType::Undefined)
        type = iter.maybe_common_dtype().value_or(iter.dtype());
    launch(type, LaunchArgs(iter), numbers);
}

void Formula::operator()(ScalarType type, c10::ArrayRef<Operand> outputs,
                         c10::ArrayRef<Operand> inputs, c10::ArrayRef<Parameter> numbers,
                         uint32_t rows) const
{
    launch(type, LaunchArgs(outputs, inputs, rows), numbers);
}

// A formula over rows as an operator, for the compile back end's decompositions to stand on. The
// first tensor has the shape that it runs over, and the type.
static Tensor row_formula(TensorList tensors, std::string_view name, at::ArrayRef<double> numbers,
                          IntArrayRef dims, bool reduces)
{
    TORCH_CHECK(!tensors.empty(), "a formula needs a tensor");
    const at_npu::native::OpScope scope("npu::_row_formula", tensors[0].device());
    at::DimVector sizes(tensors[0].sizes());
    uint32_t rows = 0;

    for (int64_t dim : dims) {
        dim = at::maybe_wrap_dim(dim, std::ssize(sizes), false);
        rows |= 1U << dim;
        sizes[dim] = reduces ? 1 : sizes[dim];
    }
    const Tensor result = empty(sizes, tensors[0].scalar_type());
    Formula(std::string(name).c_str())(
        result.scalar_type(), {result}, std::vector<Operand>(tensors.begin(), tensors.end()),
        std::vector<Parameter>(numbers.begin(), numbers.end()), rows);
    return result;
}

TORCH_LIBRARY_FRAGMENT(npu, library)
{
    library.def(
        "_row_formula(Tensor[] tensors, str name, float[] numbers, int[] dims, bool reduces)"
        " -> Tensor");
    library.impl("_row_formula", c10::DispatchKey::PrivateUse1, row_formula);
}

} // namespace torch_npu::ops
