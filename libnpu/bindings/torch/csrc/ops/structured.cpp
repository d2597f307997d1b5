// SPDX-License-Identifier: MIT
#include "ops/structured.h"

namespace torch_npu::ops
{

void Outputs::use(std::initializer_list<const Tensor *> tensors, bool in_place)
{
    TORCH_INTERNAL_ASSERT(tensors.size() <= kMost);
    std::copy(tensors.begin(), tensors.end(), given_.begin());
    in_place_ = in_place;
}

static void check_in_place(const Tensor &self, IntArrayRef sizes, const at::TensorOptions &options)
{
    auto expect = [](const char *what, const auto &input, const auto &output) {
        TORCH_CHECK(input == output, "Bad in-place call: input tensor ", what, " ", input,
                    " and output tensor ", what, " ", output, " should match");
    };
    expect("dtype", self.dtype(), options.dtype());
    expect("device", self.device(), options.device());
    expect("size", self.sizes(), sizes);
}

void Outputs::set(int64_t index, IntArrayRef sizes, IntArrayRef strides,
                  const at::TensorOptions &options, bool exact)
{
    ScalarType type = c10::typeMetaToScalarType(options.dtype());
    at::MemoryFormat format = options.memory_format_opt().value_or(at::MemoryFormat::Contiguous);
    auto make = [&] {
        return strides.empty() ? empty(sizes, type, format) : empty(sizes, strides, type);
    };

    if (!given_[index]) {
        made_[index] = make();
        return;
    }
    const Tensor &out = *given_[index];
    if (in_place_) {
        check_in_place(out, sizes, options);
    } else {
        // A tensor that had the right size keeps its strides.
        bool resizes = out.sizes() != sizes;
        prepare_out(out, sizes, type);
        if (resizes && strides.empty())
            out.unsafeGetTensorImpl()->empty_tensor_restride(format);
        else if (resizes)
            out.as_strided_(sizes, strides);
    }
    if (exact && out.strides() != strides)
        made_[index] = make();
}

void Outputs::copy_back() const
{
    for (size_t i = 0; i < kMost && given_[i]; i++)
        if (made_[i].defined())
            given_[i]->copy_(made_[i]);
}

} // namespace torch_npu::ops
