// SPDX-License-Identifier: MIT
#include "ops/notation.h"

#include "ops/support.h"

namespace torch_npu::ops
{

static thread_local Builder *current;

Builder::Builder(const char *name, ScalarType type, int variant, int inputs)
    : type(type), variant(variant), inputs_(inputs)
{
    check(npu_program_create(name, &program));
    current = this;
}

Builder::~Builder()
{
    npu_program_destroy(program);
    current = nullptr;
}

Value Builder::load(int index, npu_dtype held)
{
    return Value(index < inputs_ ? npu_program_input(program, index, held)
                                 : npu_program_scalar(program, index - inputs_, held));
}

Value Builder::load(int index, Value *)
{
    return load(index, engine_type(math_type(type)));
}

void Builder::store(Value value)
{
    npu_program_output(program, outputs_++, value.id);
}

void Builder::store(const Values &values)
{
    for (Value value : values)
        store(value);
}

npu_program *Builder::finish()
{
    check(npu_program_finish(program));
    return std::exchange(program, nullptr);
}

Value::Value(double literal) : id(npu_program_float(current->program, literal)) {}

Value::Value(int64_t literal) : id(npu_program_int(current->program, literal)) {}

Value Table::operator[](Value offset) const
{
    npu_dtype held = engine_type(math_type(current->type));
    return Value(npu_program_lookup(current->program, input, offset.id, held));
}

ScalarType element_type()
{
    return current->type;
}

bool is_floating()
{
    return at::isFloatingType(current->type);
}

int variant()
{
    return current->variant;
}

Value apply(npu_op op, Value a)
{
    return Value(npu_program_unary(current->program, op, a.id));
}

Value apply(npu_op op, Value a, Value b)
{
    return Value(npu_program_binary(current->program, op, a.id, b.id));
}

Value muladd(Value a, Value b, Value c)
{
    return Value(npu_program_muladd(current->program, a.id, b.id, c.id));
}

Value select(Value condition, Value a, Value b)
{
    return Value(npu_program_select(current->program, condition.id, a.id, b.id));
}

Value clamp(Value x, Value low, Value high)
{
    return min(max(x, low), high);
}

Value cast(Value x, ScalarType type)
{
    return Value(npu_program_cast(current->program, x.id, engine_type(type)));
}

Value real(Value x)
{
    return cast(x, current->type == at::kDouble ? at::kDouble : at::kFloat);
}

Value bitcast(Value x)
{
    return Value(npu_program_bitcast(current->program, x.id));
}

Value checked(Value index, Value limit)
{
    return Value(npu_program_check_index(current->program, index.id, limit.id));
}

Value formula(const char *name, const Values &values)
{
    const npu_dtype type = engine_type(math_type(current->type));
    std::vector<npu_formula_argument> arguments;

    for (Value value : values)
        arguments.push_back({value.id, NPU_FORMULA_NUMBER, type});
    return Value(npu_program_formula(current->program, npu_formula_find(name), type,
                                     arguments.data(), arguments.size(), 0));
}

Value polynomial(Value x, const std::vector<double> &coefficients)
{
    Value result = coefficients.back();
    for (auto next = coefficients.rbegin() + 1; next != coefficients.rend(); ++next)
        result = muladd(result, x, *next);
    return result;
}

Value position()
{
    return Value(npu_program_index(current->program));
}

Value coordinate(int dim)
{
    return Value(npu_program_coordinate(current->program, dim));
}

Value row_index()
{
    return Value(npu_program_row_index(current->program));
}

Value row_length()
{
    return Value(npu_program_row_length(current->program));
}

Value reduce(npu_reduction reduction, Value x)
{
    return Value(npu_program_reduce(current->program, reduction, x.id));
}

Value sum(Value x)
{
    return reduce(NPU_REDUCE_SUM, x);
}

} // namespace torch_npu::ops
