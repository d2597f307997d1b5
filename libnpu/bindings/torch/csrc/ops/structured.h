// SPDX-License-Identifier: MIT
// Output handling for ATen's structured operators, whose meta() checks the arguments and sizes the
// results. generate.py writes a header for each. Including it registers all the operator's forms:
//
//     #include "structured/triu.h"
//     void torch_npu::ops::structured::triu::impl(const Tensor &self, int64_t k, const Tensor &out)
#pragma once

#include <ATen/TensorIterator.h>
#include <ATen/TensorMeta.h>

#include "ops/registry.h"

namespace torch_npu::ops
{

class Outputs
{
public:
    void use(std::initializer_list<const Tensor *> tensors, bool in_place);

    // With exact, a caller's tensor of other strides is computed in a stand-in.
    void set(int64_t index, IntArrayRef sizes, IntArrayRef strides,
             const at::TensorOptions &options, bool exact);
    const Tensor &operator[](int64_t index) const
    {
        return given_[index] && !made_[index].defined() ? *given_[index] : made_[index];
    }
    Tensor take(int64_t index) { return std::move(made_[index]); }
    void copy_back() const;

private:
    static constexpr size_t kMost = 4;

    std::array<const Tensor *, kMost> given_{};
    std::array<Tensor, kMost> made_;
    bool in_place_ = false;
};

template <typename Base>
struct Structured final : Base {
    void set_output_strided(int64_t index, IntArrayRef sizes, IntArrayRef strides,
                            at::TensorOptions options) override
    {
        set(index, sizes, strides, options, true);
    }
    void set_output_raw_strided(int64_t index, IntArrayRef sizes, IntArrayRef strides,
                                at::TensorOptions options) override
    {
        set(index, sizes, strides, options, false);
    }
    const Tensor &maybe_get_output(int64_t index) override { return outputs[index]; }

    Outputs outputs;

private:
    void set(int64_t index, IntArrayRef sizes, IntArrayRef strides, at::TensorOptions options,
             bool exact)
    {
        outputs.set(index, sizes, strides, options, exact);
        if constexpr (std::is_base_of_v<TensorIteratorBase, Base>)
            Base::set_output_raw_strided(index, sizes, strides, options);
    }
};

} // namespace torch_npu::ops
