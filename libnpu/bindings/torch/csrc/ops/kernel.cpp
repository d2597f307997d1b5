// SPDX-License-Identifier: MIT
#include "ops/kernel.h"

namespace torch_npu::ops
{

static Domain domain_of(ScalarType type)
{
    return type == at::kBool ? kBool : at::isFloatingType(type) ? kFloats : kIntegers;
}

void Kernel::launch(ScalarType type, int variant, LaunchArgs &&launch, Numbers scalars)
{
    static_assert(sizeof(Number) == sizeof(npu_scalar));
    const npu_dtype own = engine_type(type);
    // PyTorch defines next to no arithmetic in the later types, and the fallback has its errors.
    if (C10_UNLIKELY(own > NPU_F64))
        unsupported(c10::str(name_, " in ", type));
    std::atomic<npu_program *> &slot = programs_[variant][own];
    npu_program *program = slot.load(std::memory_order_acquire);

    if (C10_UNLIKELY(!program)) {
        check_takes(domain_ & domain_of(type), name_, type);
        Builder builder(name_, type, variant, static_cast<int>(launch.input_count));
        build_(builder);
        npu_program *built = builder.finish();
        if (slot.compare_exchange_strong(program, built))
            program = built;
        else
            npu_program_destroy(built);
    }
    launch.scalars = scalars.begin();
    launch.scalar_count = scalars.size();
    enqueue(npu_program_launch, program, &launch);
}

void Kernel::Variant::operator()(ScalarType type, Operands outputs, Operands inputs,
                                 Numbers scalars, uint32_t rows) const
{
    kernel.launch(type, number, LaunchArgs(outputs, inputs, rows), scalars);
}

void Kernel::Variant::operator()(const TensorIteratorBase &iter, Numbers scalars) const
{
    const ScalarType type = iter.maybe_common_dtype().value_or(iter.dtype());

    kernel.launch(type, number, LaunchArgs(iter), scalars);
}

} // namespace torch_npu::ops
