// SPDX-License-Identifier: MIT
#include "ops/kernel.h"

namespace torch_npu::ops
{

static Domain domain_of(ScalarType type)
{
    return type == at::kBool ? kBool : at::isFloatingType(type) ? kFloats : kIntegers;
}

void Kernel::launch(ScalarType type, int variant, npu_program_args &launch, Numbers scalars)
{
    static_assert(sizeof(Number) == sizeof(npu_scalar));
    std::atomic<npu_program *> &slot = programs_[variant][engine_type(type)];
    npu_program *program = slot.load(std::memory_order_acquire);

    if (C10_UNLIKELY(!program)) {
        TORCH_CHECK_NOT_IMPLEMENTED(domain_ & domain_of(type), "\"", name_,
                                    "_npu\" not implemented for '", type, "'");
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
    check(npu_program_launch(stream(), program, &launch));
}

void Kernel::Variant::operator()(ScalarType type, Operands outputs, Operands inputs,
                                 Numbers scalars, uint32_t rows) const
{
    npu_tensor tensors[NPU_PROGRAM_MAX_TENSORS];
    npu_tensor *next = tensors;

    TORCH_INTERNAL_ASSERT(outputs.size() + inputs.size() <= std::size(tensors));
    for (Operands group : {outputs, inputs}) {
        for (const Operand &operand : group) {
            *next = operand;
            if (operand.flags & NPU_TENSOR_IMMEDIATE)
                next->data = const_cast<int64_t *>(&operand.number.value.i64);
            next++;
        }
    }
    npu_program_args launch = NPU_PROGRAM_ARGS_INIT;
    launch.row_dims = rows;
    launch.outputs = tensors;
    launch.output_count = outputs.size();
    launch.inputs = tensors + outputs.size();
    launch.input_count = inputs.size();
    kernel.launch(type, number, launch, scalars);
}

void Kernel::Variant::operator()(const TensorIteratorBase &iter, Numbers scalars,
                                 ScalarType type) const
{
    npu_tensor tensors[NPU_PROGRAM_MAX_TENSORS];

    if (type == ScalarType::Undefined)
        type = iter.maybe_common_dtype().value_or(iter.dtype());
    for (int i = 0; i < iter.ntensors(); i++)
        describe(iter, i, tensors[i]);

    npu_program_args launch = NPU_PROGRAM_ARGS_INIT;
    launch.outputs = tensors;
    launch.output_count = iter.noutputs();
    launch.inputs = tensors + iter.noutputs();
    launch.input_count = iter.ninputs();
    kernel.launch(type, number, launch, scalars);
}

} // namespace torch_npu::ops
