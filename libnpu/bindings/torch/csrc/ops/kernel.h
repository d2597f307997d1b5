// SPDX-License-Identifier: MIT
// A step of an operator that only PyTorch has, written for one element and launched as one packet.
// Its program is built when a type is first used. Arithmetic that another binding or the compile
// back end could use belongs among libnpu's formulas; see formulas.h.
//
//     static Kernel axpy("axpy", kNumbers, [](Value x, Value y, Value a) { return a * x + y; });
//     axpy(out.scalar_type(), {out}, {x, y}, {a});
//     axpy(iter, {a});
#pragma once

#include <ATen/TensorIterator.h>

#include <atomic>

#include "ops/notation.h"
#include "ops/registry.h"

namespace torch_npu::ops
{

// The types that a kernel accepts.
enum Domain : unsigned {
    kBool = 1,
    kIntegers = 2,
    kFloats = 4,
    kNumbers = kIntegers | kFloats,
    kAnyType = kBool | kNumbers,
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

        // The type is the iterator's common one. A reduction's rows are the iterator's.
        void operator()(const TensorIteratorBase &iter, Numbers scalars = {}) const;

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
    void operator()(const TensorIteratorBase &iter, Numbers scalars = {})
    {
        variant(0)(iter, scalars);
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

    void launch(ScalarType type, int variant, LaunchArgs &&launch, Numbers scalars);

    const char *name_;
    unsigned domain_;
    void (*build_)(Builder &);
    std::atomic<npu_program *> programs_[kVariants][NPU_F64 + 1] = {};
};

} // namespace torch_npu::ops
