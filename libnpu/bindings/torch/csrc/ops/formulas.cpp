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

void Formula::launch(ScalarType type, const npu_tensor *tensors, size_t outputs, size_t inputs,
                     c10::ArrayRef<Parameter> numbers, uint32_t rows) const
{
    npu_scalar scalars[NPU_FORMULA_MAX_PARAMETERS];
    npu_program_args args = NPU_PROGRAM_ARGS_INIT;
    const npu_dtype dtype = engine_type(type);

    TORCH_CHECK_NOT_IMPLEMENTED(npu_formula_takes(handle, dtype), "\"", npu_formula_name(handle),
                                "_npu\" not implemented for '", type, "'");
    TORCH_INTERNAL_ASSERT(numbers.size() <= std::size(scalars));
    for (size_t i = 0; i < numbers.size(); i++) {
        if (numbers[i].checked)
            check_fits(*numbers[i].checked, inputs + i, type);
        scalars[i] = numbers[i].number;
    }
    args.row_dims = rows;
    args.outputs = tensors;
    args.output_count = outputs;
    args.inputs = tensors + outputs;
    args.input_count = inputs;
    args.scalars = scalars;
    args.scalar_count = numbers.size();
    check(npu_formula_launch(stream(), handle, dtype, &args));
}

void Formula::operator()(const TensorIteratorBase &iter, Parameters numbers, ScalarType type) const
{
    npu_tensor tensors[NPU_FORMULA_MAX_RESULTS + NPU_FORMULA_MAX_PARAMETERS];

    if (type == ScalarType::Undefined)
        type = iter.maybe_common_dtype().value_or(iter.dtype());
    for (int i = 0; i < iter.ntensors(); i++)
        describe(iter, i, tensors[i]);
    launch(type, tensors, iter.noutputs(), iter.ninputs(), numbers, 0);
}

void Formula::operator()(ScalarType type, c10::ArrayRef<Operand> outputs,
                         c10::ArrayRef<Operand> inputs, c10::ArrayRef<Parameter> numbers,
                         uint32_t rows) const
{
    c10::SmallVector<npu_tensor, NPU_FORMULA_MAX_PARAMETERS> tensors;

    for (c10::ArrayRef<Operand> group : {outputs, inputs}) {
        for (const Operand &operand : group) {
            tensors.push_back(operand);
            if (operand.flags & NPU_TENSOR_IMMEDIATE)
                tensors.back().data = const_cast<int64_t *>(&operand.number.value.i64);
        }
    }
    launch(type, tensors.data(), outputs.size(), inputs.size(), numbers, rows);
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
