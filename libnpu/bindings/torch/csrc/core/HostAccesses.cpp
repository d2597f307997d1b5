// SPDX-License-Identifier: MIT
// Tells libnpu's checker which tensors the CPU's operators read and write.
#include "core/HostAccesses.h"

#include <ATen/record_function.h>
#include <npu/checker.h>

#include <mutex>
#include <set>
#include <unordered_map>

namespace c10_npu
{
namespace
{

// Tensors and PyTorch's caches live until the process ends.
const bool ignores_leaks = (npu_checker_ignore_leaks(), true);

struct Operator {
    std::string name;
    bool is_exact = false;                          // it touches every element of its tensors
    std::vector<std::pair<size_t, bool>> arguments; // those that it touches, and whether it writes
};

// Only kernels count. Other operators make views, look at shapes, or call those that do count.
Operator describe(const c10::OperatorHandle &handle)
{
    static const std::set<std::string_view> whole = {"aten::copy_", "aten::_local_scalar_dense",
                                                     "aten::fill_", "aten::zero_"};
    static const std::set<std::string_view> untouched = {"aten::set_", "aten::is_set_to",
                                                         "aten::resize_", "aten::record_stream"};
    const c10::FunctionSchema &schema = handle.schema();
    Operator described{schema.name(), false, {}};

    described.is_exact = whole.contains(schema.name()) || handle.hasTag(at::Tag::pointwise);
    if (!schema.name().starts_with("aten::") || untouched.contains(schema.name()) ||
        handle.hasTag(at::Tag::inplace_view) ||
        !(whole.contains(schema.name()) || handle.hasKernelForDispatchKey(c10::DispatchKey::CPU)))
        return described;
    for (size_t i = 0; i < schema.arguments().size(); i++) {
        const c10::AliasInfo *alias = schema.arguments()[i].alias_info();

        if (!alias || alias->isWrite())
            described.arguments.emplace_back(i, alias != nullptr);
    }
    return described;
}

const Operator &look_up(const c10::OperatorName &name)
{
    // Never destroyed: the checker keeps the names, and operators may run during the exit.
    static auto *const known = new std::unordered_map<c10::OperatorName, Operator>;
    static std::mutex mutex;
    const std::optional<c10::OperatorHandle> handle = c10::Dispatcher::singleton().findSchema(name);
    const std::lock_guard lock(mutex);
    const auto [entry, is_new] = known->try_emplace(name);

    if (is_new && handle)
        entry->second = describe(*handle);
    return entry->second;
}

template <typename Visit>
void for_each_tensor(const c10::IValue &value, Visit visit)
{
    if (value.isTensor() && value.toTensor().defined()) {
        visit(value.toTensor());
    } else if (value.isTensorList()) {
        for (const c10::IValue &element : value.toListRef())
            for_each_tensor(element, visit);
    }
}

// A subclass or a wrapper may have no memory. It calls the operator again with what it holds.
bool is_plain_cpu(const at::Tensor &tensor)
{
    static constexpr c10::DispatchKeySet plain =
        c10::DispatchKeySet({c10::DispatchKey::CPU, c10::DispatchKey::AutogradCPU,
                             c10::DispatchKey::AutocastCPU, c10::DispatchKey::ADInplaceOrView,
                             c10::DispatchKey::Conjugate, c10::DispatchKey::Negative});

    return tensor.is_cpu() && plain.isSupersetOf(tensor.key_set()) && tensor.has_storage() &&
           !tensor.unsafeGetTensorImpl()->has_symbolic_sizes_strides();
}

void note(const Operator &called, const at::Tensor &tensor, bool writes)
{
    npu_host_access access = NPU_HOST_ACCESS_INIT;

    access.name = called.name.c_str();
    access.flags =
        (writes ? NPU_HOST_ACCESS_WRITES : 0) | (called.is_exact ? 0 : NPU_HOST_ACCESS_PARTLY);
    access.element_size = tensor.itemsize();
    // Not through data_ptr(), which may throw.
    access.data =
        static_cast<const char *>(
            tensor.storage().unsafeGetStorageImpl()->_mutable_data_ptr_no_checks().get()) +
        tensor.storage_offset() * tensor.element_size();
    access.ndim = tensor.dim();
    access.shape = tensor.sizes().data();
    access.strides = tensor.strides().data();
    NPU_CHECK(npu_checker_note_host_access(&access));
}

std::unique_ptr<at::ObserverContext> observe(const at::RecordFunction &call)
{
    const c10::ArrayRef<const c10::IValue> inputs = call.inputs();
    bool has_tensor = false, is_on_cpu = true;

    for (const c10::IValue &input : inputs) {
        for_each_tensor(input, [&](const at::Tensor &tensor) {
            has_tensor = true;
            is_on_cpu = is_on_cpu && is_plain_cpu(tensor);
        });
    }

    const auto name = has_tensor && is_on_cpu ? call.operator_name() : std::nullopt;

    if (!name)
        return nullptr;

    const Operator &called = look_up(*name);

    for (const auto &[index, writes] : called.arguments) {
        if (index < inputs.size())
            for_each_tensor(inputs[index], [&, writes = writes](const at::Tensor &tensor) {
                note(called, tensor, writes);
            });
    }
    return nullptr;
}

} // namespace

void watch_host_accesses()
{
    static std::once_flag once;

    if (npu_checker_is_on()) {
        std::call_once(once, [] {
            at::addGlobalCallback(at::RecordFunctionCallback(observe).needsInputs(true).scopes(
                {at::RecordScope::FUNCTION}));
        });
    }
}

} // namespace c10_npu
