// SPDX-License-Identifier: MIT
#include "ops/registry.h"

#include <ATen/core/IListRef.h>
#include <ATen/core/dispatch/Dispatcher.h>

namespace torch_npu::ops
{

bool DeviceFinder::operator()(const at::ITensorListRef &tensors)
{
    for (const Tensor &tensor : tensors)
        if ((*this)(tensor))
            return true;
    return false;
}

bool DeviceFinder::operator()(TensorList tensors)
{
    return (*this)(at::ITensorListRef(tensors));
}

bool DeviceFinder::operator()(const std::optional<at::Device> &device)
{
    found = device.value_or(found);
    return found.is_privateuseone();
}

c10::OperatorHandle find_operator(const char *name)
{
    const char *dot = std::strchr(name, '.');
    std::string base = dot ? std::string(name, dot) : name;
    return c10::Dispatcher::singleton().findSchemaOrThrow(base.c_str(), dot ? dot + 1 : "");
}

const c10::BoxedKernel &fallback_kernel()
{
    static const auto kernel = c10::BoxedKernel::makeFromFunction<at_npu::native::cpu_fallback>();
    return kernel;
}

const char *Registry::qualify(const char *name)
{
    return at_npu::native::intern(std::string("aten::") + name);
}

void Registry::add(const char *name, torch::CppFunction &&function)
{
    library_.impl(name, std::move(function));
}

namespace
{

class CopyToOut final : public c10::OperatorKernel
{
public:
    explicit CopyToOut(const char *functional) : functional_(functional) {}

    void operator()(const c10::OperatorHandle &op, c10::DispatchKeySet, torch::jit::Stack *stack)
    {
        size_t count = op.schema().returns().size();
        std::vector<c10::IValue> outs = torch::jit::pop(*stack, count);

        find_operator(functional_).callBoxed(stack);
        for (size_t i = 0; i < count; i++) {
            c10::IValue &slot = torch::jit::peek(*stack, i, count);
            const Tensor &result = slot.toTensor(), &out = outs[i].toTensor();
            TORCH_CHECK(result.device() == out.device(), "Expected out tensor to have device ",
                        result.device(), ", but got ", out.device(), " instead");
            at_npu::native::OpScope scope(functional_, out.device());
            prepare_out(out, result.sizes(), result.scalar_type());
            out.copy_(result);
            slot = outs[i];
        }
    }

private:
    const char *functional_;
};

} // namespace

void Registry::add_out(const char *name, const char *functional)
{
    auto kernel = std::make_unique<CopyToOut>(qualify(functional));
    add(name, torch::CppFunction::makeFromBoxedFunctor(std::move(kernel)));
}

} // namespace torch_npu::ops
