// SPDX-License-Identifier: MIT
// C++ notation for libnpu's vector programs. It may be used only inside a Kernel's formula.
#pragma once

#include <c10/core/ScalarType.h>
#include <npu/program.h>

#include <limits>
#include <vector>

namespace torch_npu::ops
{

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

// As a formula's parameter, it is loaded in the launch's type.
struct Value {
    Value(double literal);
    Value(int64_t literal);
    Value(int literal) : Value(int64_t{literal}) {}
    explicit Value(npu_value value) : id(value) {}

    npu_value id;
};
using Values = std::vector<Value>;

// Parameters that are loaded in a type of their own.
template <npu_dtype type>
struct Loaded : Value {
    using Value::Value;
    Loaded(Value value) : Value(value) {}
};
using Flag = Loaded<NPU_BOOL>;
using Integer = Loaded<NPU_I64>;
using Wide = Loaded<NPU_F64>;

// A parameter that is read at computed offsets, and is not broadcast.
struct Table {
    Value operator[](Value offset) const;

    int input;
};

// What the program is being built for: the launch's type, and its Kernel::variant().
c10::ScalarType element_type();
bool is_floating();
int variant();

Value apply(npu_op op, Value a);
Value apply(npu_op op, Value a, Value b);
Value muladd(Value a, Value b, Value c);
Value select(Value condition, Value a, Value b);
Value clamp(Value x, Value low, Value high);
Value cast(Value x, c10::ScalarType type);
Value real(Value x); // in the launch's floating-point type, unrounded
Value bitcast(Value x);
Value checked(Value index, Value limit); // faults the device unless 0 <= index < limit

// One of libnpu's formulas. Its arguments count as numbers, so they are not rounded to a half type.
Value formula(const char *name, const Values &values);

// The coefficients begin with the constant.
Value polynomial(Value x, const std::vector<double> &coefficients);

Value position();
Value coordinate(int dim);
Value row_index();
Value row_length();
Value reduce(npu_reduction reduction, Value x);
Value sum(Value x);

#define NPU_UNARY(name, op)                                                                        \
    inline Value name(Value a)                                                                     \
    {                                                                                              \
        return apply(NPU_OP_##op, a);                                                              \
    }
#define NPU_BINARY(name, op)                                                                       \
    inline Value name(Value a, Value b)                                                            \
    {                                                                                              \
        return apply(NPU_OP_##op, a, b);                                                           \
    }

// clang-format off
NPU_UNARY(operator-, NEG)        NPU_UNARY(operator!, LOGICAL_NOT)  NPU_UNARY(abs, ABS)
NPU_UNARY(sign, SIGN)            NPU_UNARY(square, SQUARE)          NPU_UNARY(floor, FLOOR)
NPU_UNARY(ceil, CEIL)            NPU_UNARY(trunc, TRUNC)            NPU_UNARY(round, ROUND)
NPU_UNARY(isnan, ISNAN)          NPU_UNARY(isinf, ISINF)            NPU_UNARY(isfinite, ISFINITE)
NPU_UNARY(sqrt, SQRT)            NPU_UNARY(rsqrt, RSQRT)            NPU_UNARY(exp, EXP)
NPU_UNARY(exp2, EXP2)            NPU_UNARY(expm1, EXPM1)            NPU_UNARY(log, LOG)
NPU_UNARY(log2, LOG2)            NPU_UNARY(log1p, LOG1P)            NPU_UNARY(sin, SIN)
NPU_UNARY(cos, COS)              NPU_UNARY(tan, TAN)                NPU_UNARY(tanh, TANH)
NPU_UNARY(erf, ERF)              NPU_UNARY(erfc, ERFC)              NPU_UNARY(lgamma, LGAMMA)
NPU_UNARY(sigmoid, SIGMOID)

NPU_BINARY(operator+, ADD)       NPU_BINARY(operator-, SUB)         NPU_BINARY(operator*, MUL)
NPU_BINARY(operator/, DIV)       NPU_BINARY(operator%, REMAINDER)   NPU_BINARY(operator==, EQ)
NPU_BINARY(operator!=, NE)       NPU_BINARY(operator<, LT)          NPU_BINARY(operator<=, LE)
NPU_BINARY(operator>, GT)        NPU_BINARY(operator>=, GE)         NPU_BINARY(min, MIN)
NPU_BINARY(max, MAX)             NPU_BINARY(pow, POW)               NPU_BINARY(copysign, COPYSIGN)
NPU_BINARY(floor_div, FLOOR_DIV) NPU_BINARY(operator&&, LOGICAL_AND)
NPU_BINARY(operator||, LOGICAL_OR)
// clang-format on

#undef NPU_UNARY
#undef NPU_BINARY

    // The program that this thread is building.
    class Builder
{
public:
    Builder(const char *name, c10::ScalarType type, int variant, int inputs);
    ~Builder();

    // A formula's parameters are the launch's inputs, and then its scalars.
    Value load(int index, Value *);
    Table load(int index, Table *) { return {index}; }
    template <npu_dtype held>
    Loaded<held> load(int index, Loaded<held> *)
    {
        return load(index, held);
    }

    void store(Value value);
    void store(const Values &values);
    npu_program *finish();

    npu_program *program = nullptr;
    const c10::ScalarType type;
    const int variant;

private:
    Value load(int index, npu_dtype held);

    const int inputs_;
    int outputs_ = 0;
};

} // namespace torch_npu::ops
