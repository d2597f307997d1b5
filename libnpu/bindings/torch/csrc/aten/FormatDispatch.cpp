// SPDX-License-Identifier: MIT
// Lets every operator take blocked tensors: it runs on plain copies, and what it wrote is copied
// back. This happens above autograd, which sees ordinary copies.
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/empty_like.h>
#include <torch/library.h>

#include "aten/Format.h"
#include "aten/Kernel.h"

namespace at_npu::native
{
namespace
{

constexpr c10::DispatchKeySet kBelowBlocked(c10::DispatchKeySet::FULL_AFTER, kBlockedKey);

bool is_written(const c10::Argument &argument)
{
    return argument.alias_info() && argument.alias_info()->isWrite();
}

// True for an operator that reads no element itself: a view, or one made of other operators.
bool leaves_elements_alone(const c10::OperatorHandle &op)
{
    const auto is_view = [](const c10::Argument &result) {
        return result.alias_info() && !is_written(result);
    };

    if (op.hasTag(at::Tag::inplace_view) || std::ranges::any_of(op.schema().returns(), is_view))
        return true;
    return op.hasKernelForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd) &&
           op.operator_name().getNamespace() == "aten" &&
           !op.hasKernelForDispatchKey(c10::DispatchKey::PrivateUse1) &&
           !op.hasKernelForDispatchKey(c10::DispatchKey::AutogradPrivateUse1);
}

class PlainCopies
{
public:
    c10::IValue substitute(const c10::IValue &value, bool written)
    {
        if (value.isTensor())
            return substitute(value.toTensor(), written);
        if (!value.isTensorList() && !value.isOptionalTensorList())
            return value;

        const c10::impl::GenericList list = value.toList().copy();
        for (size_t i = 0; i < list.size(); i++)
            list.set(i, substitute(list.get(i), written));
        return list;
    }

    void write_back() const
    {
        for (const Copy &copy : copies_) {
            if (!copy.written)
                continue;
            if (copy.blocked.sizes() != copy.plain.sizes())
                copy.blocked.resize_(copy.plain.sizes());
            copy.blocked.copy_(copy.plain);
        }
    }

    // An in-place operator returns its argument, not our copy of it.
    void restore(c10::IValue &result) const
    {
        for (const Copy &copy : copies_) {
            if (copy.written && result.isTensor() && result.toTensor().is_same(copy.plain))
                result = copy.blocked;
        }
    }

private:
    struct Copy {
        at::Tensor blocked;
        at::Tensor plain;
        bool written;
    };

    at::Tensor substitute(const at::Tensor &tensor, bool written)
    {
        if (!tensor.defined() || !is_blocked(tensor))
            return tensor;
        copies_.push_back({tensor, at::empty_like(tensor).copy_(tensor), written});
        return copies_.back().plain;
    }

    std::vector<Copy> copies_;
};

void run_on_plain_copies(const c10::OperatorHandle &op, c10::DispatchKeySet keys,
                         torch::jit::Stack *stack)
{
    if (leaves_elements_alone(op))
        return op.redispatchBoxed(keys & kBelowBlocked, stack);

    const std::vector<c10::Argument> &arguments = op.schema().arguments();
    const size_t first = stack->size() - arguments.size();
    PlainCopies copies;

    for (size_t i = 0; i < arguments.size(); i++)
        (*stack)[first + i] = copies.substitute((*stack)[first + i], is_written(arguments[i]));
    op.callBoxed(stack);
    copies.write_back();
    for (size_t i = first; i < stack->size(); i++)
        copies.restore((*stack)[i]);
}

void product_in_nz(const c10::OperatorHandle &op, c10::DispatchKeySet keys,
                   torch::jit::Stack *stack)
{
    op.redispatchBoxed(keys.remove(c10::DispatchKey::BackendSelect), stack);

    const at::Tensor product = stack->back().toTensor();
    if (product.is_privateuseone() && find_dtype(product.scalar_type()) &&
        c10_npu::options().allow_internal_format)
        stack->back() = npu_format_cast(product, ACL_FORMAT_FRACTAL_NZ);
}

// Exists only while the mode is on, so that products otherwise take the short way.
std::unique_ptr<torch::Library> products_in_nz;

} // namespace

void set_products_in_nd(bool nd)
{
    if (nd) {
        products_in_nz.reset();
    } else if (!products_in_nz) {
        products_in_nz = std::make_unique<torch::Library>(
            torch::Library::IMPL, "aten", c10::DispatchKey::BackendSelect, __FILE__, __LINE__);
        for (const char *name : {"mm", "bmm"})
            products_in_nz->impl(name, torch::CppFunction::makeFromBoxedFunction<product_in_nz>());
    }
}

bool products_in_nd()
{
    return !products_in_nz;
}

TORCH_LIBRARY_IMPL(_, DeferredInit, m)
{
    m.fallback(torch::CppFunction::makeFromBoxedFunction<run_on_plain_copies>());
}

// These read no element, or know about formats.
TORCH_LIBRARY_IMPL(aten, DeferredInit, m)
{
    for (const char *name :
         {"copy_", "empty_like", "new_empty", "new_empty_strided", "new_zeros", "zeros_like",
          "is_set_to", "is_pinned", "is_same_size", "record_stream",
          "_has_compatible_shallow_copy_type", "_has_same_storage_numel"})
        m.impl(name, torch::CppFunction::makeFallthrough());
}

} // namespace at_npu::native
