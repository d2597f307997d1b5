// SPDX-License-Identifier: MIT
// The operators that allocate, resize or view memory, and compute nothing.
#include "aten/Storage.h"

#include <ATen/native/Resize.h>
#include <ATen/native/ResizeCommon.h>
#include <ATen/native/TensorFactories.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/is_set_to_native.h>
#include <ATen/ops/set_native.h>
#include <ATen/ops/unfold_native.h>
#include <ATen/ops/view_as_complex_native.h>
#include <ATen/ops/view_as_real_native.h>
#include <ATen/ops/view_native.h>
#include <c10/core/RefcountedDeleter.h>
#include <torch/library.h>
#include <torch_npu/csrc/core/npu/NPUCachingAllocator.h>

#include "aten/Format.h"
#include "aten/Kernel.h"

namespace at_npu::native
{
namespace
{

bool fills_new_memory()
{
    const at::Context &context = at::globalContext();

    return context.deterministicAlgorithms() && context.deterministicFillUninitializedMemory();
}

at::Tensor finish_empty(at::Tensor tensor, std::optional<bool> pin_memory)
{
    TORCH_CHECK(!pin_memory.value_or(false), "Only dense CPU tensors can be pinned");
    if (C10_UNLIKELY(fills_new_memory()))
        at::native::fill_empty_deterministic_(tensor);
    return tensor;
}

at::Tensor empty(at::IntArrayRef sizes, std::optional<at::ScalarType> type,
                 std::optional<at::Layout>, std::optional<at::Device> device,
                 std::optional<bool> pin_memory, std::optional<at::MemoryFormat> format)
{
    return finish_empty(
        empty_npu(sizes, c10::dtype_or_default(type), device.value_or(kNPU), format), pin_memory);
}

at::Tensor empty_strided(at::IntArrayRef sizes, at::IntArrayRef strides,
                         std::optional<at::ScalarType> type, std::optional<at::Layout>,
                         std::optional<at::Device> device, std::optional<bool> pin_memory)
{
    return finish_empty(
        empty_strided_npu(sizes, strides, c10::dtype_or_default(type), device.value_or(kNPU)),
        pin_memory);
}

at::Tensor zero_tensor(at::IntArrayRef sizes, std::optional<at::ScalarType> type,
                       std::optional<at::Layout>, std::optional<at::Device> device,
                       std::optional<bool>)
{
    const c10::DeviceIndex index = c10_npu::resolve_device(device ? device->index() : -1);
    const c10::DispatchKeySet keys{c10::DispatchKey::PrivateUse1, c10::DispatchKey::ZeroTensor};
    at::native::ZeroTensorAllocator allocator(c10::Device(kNPU, index));

    return at::detail::empty_generic(sizes, &allocator, keys, c10::dtype_or_default(type), {});
}

const at::Tensor &resize_(const at::Tensor &self, at::IntArrayRef sizes,
                          std::optional<at::MemoryFormat> format)
{
    TORCH_CHECK(format != at::MemoryFormat::Preserve, "Unsupported memory format ", *format);
    if (is_blocked(self) && self.sizes() != sizes)
        replace_storage(self, unpack(self));

    const auto old_bytes = static_cast<int64_t>(self.storage().nbytes());
    resize_npu(self, sizes);
    if (format)
        self.unsafeGetTensorImpl()->empty_tensor_restride(*format);
    if (C10_UNLIKELY(fills_new_memory()))
        at::native::fill_resize_deterministic_(self, old_bytes);
    return self;
}

// A storage is plain bytes here, also one that holds a blocked format.
at::Tensor &set_storage(at::Tensor &self, at::Storage storage, int64_t offset,
                        at::IntArrayRef sizes, at::IntArrayRef strides)
{
    at::native::checkSetStorage(self, std::move(storage), offset, sizes, strides);
    mark_blocked(self, false);
    self.unsafeGetTensorImpl()->set_storage_offset(offset);
    resize_npu(self, sizes, strides.data() ? at::OptionalIntArrayRef(strides) : std::nullopt);
    return self;
}

at::Tensor &set_tensor(at::Tensor &self, const at::Tensor &source)
{
    if (!self.is_same(source)) {
        set_storage(self, source.storage(), source.storage_offset(), source.sizes(),
                    source.strides());
        mark_blocked(self, is_blocked(source));
    }
    return self;
}

at::Tensor &set_empty(at::Tensor &self)
{
    return set_tensor(self, empty_npu({0}, self.scalar_type(), self.device()));
}

void record_stream(at::Tensor &self, c10::Stream stream)
{
    c10_npu::NPUCachingAllocator::recordStream(self.storage().data_ptr(),
                                               c10_npu::NPUStream(stream));
}

// PyTorch's own answer lists the dense back ends by name, and leaves this one out. Module.to() then
// replaces each parameter, which unties those that were tied.
bool has_compatible_shallow_copy_type(const at::Tensor &self, const at::Tensor &from)
{
    const auto is_dense = [](const at::Tensor &tensor) {
        return tensor.key_set().has(c10::DispatchKey::Dense) &&
               (tensor.is_cpu() || tensor.is_privateuseone());
    };

    return (is_dense(self) && is_dense(from)) ||
           self.unsafeGetTensorImpl()->has_compatible_shallow_copy_type(from.key_set());
}

} // namespace

void place_storage(const c10::Storage &part, const c10::Storage &whole, size_t offset, size_t bytes)
{
    TORCH_CHECK(part.device() == whole.device(), "The storages are on ", part.device(), " and ",
                whole.device());
    TORCH_CHECK(offset <= whole.nbytes() && bytes <= whole.nbytes() - offset,
                "The part reaches beyond the whole");
    c10::maybeApplyRefcountedDeleter(whole);

    auto *owner = static_cast<c10::RefcountedDeleterContext *>(whole.data_ptr().get_context());
    // torch.save() would take an empty part for a view of whatever starts at its address.
    char *data = bytes ? static_cast<char *>(whole.mutable_data()) + offset : nullptr;

    owner->refcount++;
    part.set_data_ptr_noswap({data, owner, c10::refcounted_deleter, whole.device()});
    part.set_nbytes(bytes);
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m)
{
    m.impl("empty.memory_format", TORCH_FN(empty));
    m.impl("empty_strided", TORCH_FN(empty_strided));
    m.impl("_efficientzerotensor", TORCH_FN(zero_tensor));
    m.impl("resize_", TORCH_FN(resize_));
    m.impl("set_", TORCH_FN(set_empty));
    m.impl("set_.source_Tensor", TORCH_FN(set_tensor));
    m.impl("set_.source_Storage_storage_offset", TORCH_FN(set_storage));
    m.impl("set_.source_Storage",
           static_cast<at::Tensor &(*)(at::Tensor &, at::Storage)>(at::native::set_));
    m.impl("is_set_to", TORCH_FN(at::native::is_set_to));
    m.impl("record_stream", TORCH_FN(record_stream));
    m.impl("_has_compatible_shallow_copy_type", TORCH_FN(has_compatible_shallow_copy_type));

    m.impl("as_strided", TORCH_FN(at::native::as_strided_tensorimpl));
    m.impl("view", TORCH_FN(at::native::view));
    m.impl("_reshape_alias", TORCH_FN(at::native::_reshape_alias));
    m.impl("unfold", TORCH_FN(at::native::unfold));
    m.impl("view_as_real", TORCH_FN(at::native::view_as_real));
    m.impl("view_as_complex", TORCH_FN(at::native::view_as_complex));
}

} // namespace at_npu::native
