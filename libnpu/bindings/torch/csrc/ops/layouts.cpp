// SPDX-License-Identifier: MIT
#include "ops/layouts.h"

#include <iterator>
#include <set>
#include <sstream>

namespace torch_npu::ops
{
namespace
{

using c10::DispatchKey;

class SharedKernel final : public c10::OperatorKernel
{
public:
    explicit SharedKernel(DispatchKey cpu_key) : cpu_key_(cpu_key) {}

    void operator()(const c10::OperatorHandle &op, c10::DispatchKeySet, torch::jit::Stack *stack)
    {
        DeviceFinder device;

        for (const c10::IValue &value : torch::jit::last(*stack, op.schema().arguments().size())) {
            if ((value.isTensor() && device(value.toTensor())) ||
                (value.isDevice() && device(std::optional(value.toDevice()))))
                break;
        }
        const at_npu::native::OpScope scope(op.schema().name().c_str(), device.found);
        op.callBoxedForDispatchKey(cpu_key_, *stack);
    }

private:
    DispatchKey cpu_key_;
};

// ATen's operators that have a kernel for cpu_key, and none for key.
std::vector<c10::OperatorName> lacking(DispatchKey key, DispatchKey cpu_key)
{
    c10::Dispatcher &dispatcher = c10::Dispatcher::singleton();
    std::vector<c10::OperatorName> names = dispatcher.getRegistrationsForDispatchKey(cpu_key);

    std::erase_if(names, [&](const c10::OperatorName &name) {
        return name.getNamespace() != "aten" ||
               dispatcher.findOp(name)->hasKernelForDispatchKey(key);
    });
    return names;
}

} // namespace

void share_kernels(torch::Library &library, DispatchKey key, DispatchKey cpu_key,
                   std::string_view names)
{
    std::istringstream words{std::string(names)};
    const std::set<std::string> shared(std::istream_iterator<std::string>(words), {});

    for (const c10::OperatorName &name : lacking(key, cpu_key)) {
        std::string root = name.name.substr(std::strlen("aten::"));

        if (root.ends_with('_'))
            root.pop_back();
        if (shared.contains(root)) {
            library.impl(c10::toString(name).c_str(), torch::CppFunction::makeFromBoxedFunctor(
                                                          std::make_unique<SharedKernel>(cpu_key)));
        }
    }
}

void fall_back_otherwise(torch::Library &library, DispatchKey key, DispatchKey cpu_key)
{
    for (const c10::OperatorName &name : lacking(key, cpu_key)) {
        library.impl(c10::toString(name).c_str(),
                     torch::CppFunction::makeFromBoxedFunction<at_npu::native::cpu_fallback>());
    }
}

} // namespace torch_npu::ops
