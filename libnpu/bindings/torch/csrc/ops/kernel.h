// SPDX-License-Identifier: MIT
// A formula for one element, launched as one packet. Its program is built when a type is first
// used.
//
//     static Kernel axpy("axpy", kNumbers, [](Value x, Value y, Value a) { return a * x + y; });
//     axpy(out.scalar_type(), {out}, {x, y}, {a});
//     axpy(iter, {a});
#pragma once

#include <ATen/TensorIterator.h>

#include <atomic>

#include "ops/formula.h"
#include "ops/registry.h"

namespace torch_npu::ops
{

// The types that a kernel accepts.
enum Domain : unsigned {
    kBool = 1,
    kIntegers = 2,
    kFloats = 4,
    kBits = kBool | kIntegers,
    kNumbers = kIntegers | kFloats,
    kAnyType = kBool | kNumbers,
    // An iterator's operand of a wider type, such as a Python number, is not rounded to a half
    // first.
    kUnrounded = 8,
    // Nor does anything pass through a narrow integer type: the results may be indices.
    kExact = 16,
};

class Kernel
{
public:
    using Operands = c10::ArrayRef<Operand>;
    using Numbers = std::initializer_list<Number>;

    static constexpr int kVariants = 16;

    template <typename Formula>
    constexpr Kernel(const char *name, unsigned domain, Formula)
        : name_(name), domain_(domain),
          build_([](Builder &builder) { build<Formula>(builder, &Formula::operator()); })
    {
    }

    struct Variant {
        // rows has a bit for each dimension, of all the operands broadcast together, to reduce.
        void operator()(ScalarType type, Operands outputs, Operands inputs, Numbers scalars = {},
                        uint32_t rows = 0) const;

        // The type is by default the iterator's common one. A reduction's rows are the iterator's.
        void operator()(const TensorIteratorBase &iter, Numbers scalars = {},
                        ScalarType type = ScalarType::Undefined) const;

        Kernel &kernel;
        int number;
    };

    // The formula sees number as variant(), and gets a program for each.
    Variant variant(int number) { return {*this, number}; }

    void operator()(ScalarType type, Operands outputs, Operands inputs, Numbers scalars = {},
                    uint32_t rows = 0)
    {
        variant(0)(type, outputs, inputs, scalars, rows);
    }
    void operator()(const TensorIteratorBase &iter, Numbers scalars = {},
                    ScalarType type = ScalarType::Undefined)
    {
        variant(0)(iter, scalars, type);
    }

private:
    template <typename Formula, typename Result, typename... Args>
    static void build(Builder &builder, Result (Formula::*)(Args...) const)
    {
        [&]<size_t... index>(std::index_sequence<index...>)
        {
            builder.store(Formula{}(builder.load(index, static_cast<Args *>(nullptr))...));
        }
        (std::index_sequence_for<Args...>{});
    }

    void launch(ScalarType type, int variant, bool rounds, npu_program_args &launch,
                Numbers scalars);

    const char *name_;
    unsigned domain_;
    void (*build_)(Builder &);
    std::atomic<npu_program *> programs_[kVariants][NPU_F64 + 1][2] = {};
};

// Fits a kernel to a stub that takes an iterator, and then the kernel's scalars.
template <Kernel &kernel, typename Iterator, typename... Scalars>
constexpr auto stub_for(void (*)(Iterator, Scalars...))
{
    return +[](Iterator iter, Scalars... scalars) { kernel(iter, {Number(scalars)...}); };
}

} // namespace torch_npu::ops

// Implements the stub NAME_stub by a formula.
#define NPU_FORMULA(name, domain, ...)                                                             \
    static Kernel name##_formula(#name, domain, __VA_ARGS__);                                      \
    NPU_STUB(name##_stub, stub_for<name##_formula>(decltype(at::native::name##_stub)::FnPtr{}))
