// SPDX-License-Identifier: MIT
// What happens to an operator that has no kernel for the device. It never happens in silence.
#include "aten/Fallback.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/native/CPUFallback.h>
#include <npu/trace.h>
#include <strings.h>
#include <torch/library.h>

#include <set>

#include "aten/Kernel.h"

namespace at_npu::native
{
namespace
{

struct Ledger {
    std::mutex mutex;
    std::map<std::string, uint64_t> counts;
    std::set<std::string> warned;
};

Ledger &ledger = *new Ledger;

// Read each time, so that a program can change it as it runs.
bool fallback_is_an_error()
{
    const char *mode = std::getenv("NPU_FALLBACK");

    if (!mode || !*mode || strcasecmp(mode, "warn") == 0)
        return false;
    TORCH_CHECK_VALUE(strcasecmp(mode, "error") == 0, "NPU_FALLBACK must be warn or error, not '",
                      mode, "'");
    return true;
}

// Accelerators take these arguments from the CPU as well.
bool may_be_on_cpu(const c10::Argument &argument)
{
    const std::string &name = argument.name();

    return name.ends_with("lengths") || name == "batch_sizes" || name == "scalars" ||
           (name == "indices" && argument.type()->kind() == c10::TypeKind::ListType);
}

// On the CPU everything would be on one device, and a user's mistake would go unnoticed.
c10::Device common_device(const c10::FunctionSchema &schema, c10::ArrayRef<c10::IValue> values)
{
    std::optional<c10::Device> common;
    const auto check = [&](const c10::IValue &value) {
        if (!value.isTensor() || !value.toTensor().defined())
            return;
        const at::Tensor &tensor = value.toTensor();
        if (tensor.is_cpu() && tensor.dim() == 0)
            return;
        TORCH_CHECK(!common || *common == tensor.device(),
                    "Expected all tensors to be on the same device, but found at least two ",
                    "devices, ", *common, " and ", tensor.device(), "! (in ", schema.name(), ")");
        common = tensor.device();
    };

    for (size_t i = 0; i < values.size(); i++) {
        if (may_be_on_cpu(schema.arguments()[i]))
            continue;
        if (values[i].isList())
            std::ranges::for_each(values[i].toListRef(), check);
        else
            check(values[i]);
    }
    return common.value_or(kNPU);
}

// A CPU generator that the npu one determines and is advanced by, so that seeding still works.
at::Generator cpu_generator(const c10::IValue &given, c10::Device device)
{
    constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
    const npu_generator state = reserve_random(given.toOptional<at::Generator>(), device.index());
    const uint64_t mixed = (state.seed + state.offset * kGoldenRatio) * kGoldenRatio;

    // Only the low half of a seed counts there.
    return at::detail::createCPUGenerator(mixed ^ (mixed >> 32));
}

void refuse(const c10::OperatorHandle &op, torch::jit::Stack *)
{
    TORCH_CHECK_NOT_IMPLEMENTED(false, "Quantized tensors are not supported on npu (in ",
                                op.schema().name(), ")");
}

// The CPU's key for the layouts of these arguments.
c10::DispatchKey cpu_key(const c10::OperatorHandle &op, const torch::jit::Stack &stack)
{
    using c10::DispatchKey;
    const c10::DispatchKeySet keys =
        c10::DispatchKeyExtractor::make(op.schema()).getDispatchKeySetBoxed(&stack);

    if (keys.has(DispatchKey::NestedTensor))
        return DispatchKey::NestedTensorCPU;
    if (keys.has(DispatchKey::SparseCsr))
        return DispatchKey::SparseCsrCPU;
    return keys.has(DispatchKey::Sparse) ? DispatchKey::SparseCPU : DispatchKey::CPU;
}

} // namespace

void note_fallback(const std::string &name)
{
    TORCH_CHECK_NOT_IMPLEMENTED(!fallback_is_an_error(), name, " has no npu kernel for these ",
                                "arguments, and NPU_FALLBACK=error forbids running it on the CPU");
    std::unique_lock lock(ledger.mutex);
    const bool first = ledger.warned.insert(name).second;

    ledger.counts[name]++;
    lock.unlock();
    npu_trace_count_fallback(name.c_str());
    if (first) {
        TORCH_WARN(name, " has no npu kernel for these arguments, so it runs on the CPU. ",
                   "torch.npu.fallback_counts() counts such calls.");
    }
}

std::map<std::string, uint64_t> fallback_counts()
{
    const std::lock_guard lock(ledger.mutex);
    return ledger.counts;
}

void reset_fallback_counts()
{
    const std::lock_guard lock(ledger.mutex);
    ledger.counts.clear();
}

void cpu_fallback(const c10::OperatorHandle &op, torch::jit::Stack *stack)
{
    const c10::FunctionSchema &schema = op.schema();
    const std::vector<c10::Argument> &arguments = schema.arguments();
    const c10::Device device = common_device(schema, torch::jit::last(*stack, arguments.size()));
    const c10::DispatchKey key = cpu_key(op, *stack);

    TORCH_CHECK_NOT_IMPLEMENTED(op.hasComputedKernelForDispatchKey(key), schema.name(),
                                " is not supported on npu, and PyTorch has no ", key,
                                " kernel to fall back to");
    note_fallback(schema.name());
    for (size_t i = 0; i < arguments.size(); i++) {
        c10::IValue &value = torch::jit::peek(*stack, i, arguments.size());

        if (c10::GeneratorType::get()->isSubtypeOf(*arguments[i].type()) &&
            arguments[i].name() == "generator")
            value = cpu_generator(value, device);
    }
    at::native::cpu_fallback(op, stack, /*error_on_views=*/true, key);
}

TORCH_LIBRARY_IMPL(_, PrivateUse1, m)
{
    m.fallback(torch::CppFunction::makeFromBoxedFunction<cpu_fallback>());
}

TORCH_LIBRARY_IMPL(_, SparsePrivateUse1, m)
{
    m.fallback(torch::CppFunction::makeFromBoxedFunction<cpu_fallback>());
}

TORCH_LIBRARY_IMPL(_, SparseCsrPrivateUse1, m)
{
    m.fallback(torch::CppFunction::makeFromBoxedFunction<cpu_fallback>());
}

TORCH_LIBRARY_IMPL(_, NestedTensorPrivateUse1, m)
{
    m.fallback(torch::CppFunction::makeFromBoxedFunction<cpu_fallback>());
}

TORCH_LIBRARY_IMPL(_, QuantizedPrivateUse1, m)
{
    m.fallback(torch::CppFunction::makeFromBoxedFunction<refuse>());
}

} // namespace at_npu::native
