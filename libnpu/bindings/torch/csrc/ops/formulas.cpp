// SPDX-License-Identifier: MIT
#include "ops/formulas.h"

#include <unordered_map>

#include "ops/chains.h"
#include "ops/complex.h"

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

Formula::Scalars Formula::checked(ScalarType type, size_t inputs,
                                  c10::ArrayRef<Parameter> numbers) const
{
    Scalars scalars;

    check_takes(npu_formula_takes(handle, engine_type(type)), npu_formula_name(handle), type);
    for (size_t i = 0; i < numbers.size(); i++) {
        if (numbers[i].checked && numbers[i].checked->isComplex())
            unsupported("a complex number beside real ones");
        if (numbers[i].checked)
            check_fits(*numbers[i].checked, inputs + i, type);
        scalars.push_back(numbers[i].number);
    }
    return scalars;
}

void Formula::launch(ScalarType type, LaunchArgs &&args, const Scalars &scalars) const
{
    args.scalars = scalars.data();
    args.scalar_count = scalars.size();
    enqueue(npu_formula_launch, handle, engine_type(type), &args);
}

namespace
{

struct ComplexForm {
    Formula formula;
    int results; // 1 if the result is real
};

const ComplexForm &complex_form(const npu_formula *real)
{
    static const auto &forms = *[] {
        constexpr std::string_view kPrefix = "complex_";
        auto *found = new std::unordered_map<const npu_formula *, ComplexForm>;

        for (uint32_t i = 0; const npu_formula *each = npu_formula_at(i); i++) {
            const char *name = npu_formula_name(each);

            if (std::string_view(name).starts_with(kPrefix))
                found->emplace(
                    npu_formula_find(name + kPrefix.size()),
                    ComplexForm{Formula(name), npu_formula_result_count(each) == 2 ? 2 : 1});
        }
        return found;
    }();
    const auto form = forms.find(real);

    if (form == forms.end())
        unsupported(c10::str(npu_formula_name(real), " of complex numbers"));
    return form->second;
}

} // namespace

// The type is complex, or the output is, or both.
void Formula::launch_on_parts(const TensorIteratorBase &iter, Parameters numbers,
                              ScalarType type) const
{
    const int parts = part_count(type);
    const ComplexForm form = parts == 2 ? complex_form(handle) : ComplexForm{*this, 1};
    c10::SmallVector<Operand, NPU_FORMULA_MAX_PARAMETERS> outputs, inputs;
    c10::SmallVector<Parameter, NPU_FORMULA_MAX_PARAMETERS> scalars;

    if (iter.noutputs() != 1 || form.results > part_count(iter.dtype(0)))
        unsupported(c10::str(npu_formula_name(handle), " from ", type, " to ", iter.dtype(0)));
    for (int which = 0; which < form.results; which++)
        outputs.push_back(part(iter, 0, which));
    for (int i = 1; i < iter.ntensors(); i++) {
        if (part_count(iter.dtype(i)) > parts)
            unsupported(c10::str(npu_formula_name(handle), " of ", iter.dtype(i), " in ", type));
        for (int which = 0; which < parts; which++)
            inputs.push_back(part(iter, i, which));
    }
    for (const Parameter &number : numbers) {
        if (parts == 2 && number.checked) {
            ops::check_fits(*number.checked, type);
            for (int which : {0, 1})
                scalars.push_back(part(*number.checked, which).toDouble());
            continue;
        }
        scalars.push_back(number);
        if (parts == 2)
            scalars.push_back(0.0);
    }
    form.formula(c10::toRealValueType(type), outputs, inputs, scalars);
    if (form.results < part_count(iter.dtype(0)))
        fill(part(iter.output(), 1), 0);
}

void Formula::operator()(const TensorIteratorBase &iter, Parameters numbers, ScalarType type) const
{
    if (type == ScalarType::Undefined)
        type = iter.maybe_common_dtype().value_or(iter.dtype());
    if (C10_UNLIKELY(c10::isComplexType(type) || c10::isComplexType(iter.dtype(0))))
        return launch_on_parts(iter, numbers, type);

    const Scalars scalars = checked(type, iter.ninputs(), numbers);
    if (!hold_in_chain(handle, type, iter, scalars))
        launch(type, LaunchArgs(iter), scalars);
}

void Formula::operator()(ScalarType type, c10::ArrayRef<Operand> outputs,
                         c10::ArrayRef<Operand> inputs, c10::ArrayRef<Parameter> numbers,
                         uint32_t rows) const
{
    launch(type, LaunchArgs(outputs, inputs, rows), checked(type, inputs.size(), numbers));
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
