// SPDX-License-Identifier: MIT
// A format belongs to a storage, which remembers the tensor that it was made for: its base. Sizes,
// strides and offsets always refer to the base's plain, row-major layout, so views work unchanged.
// A tensor whose storage is blocked carries kBlockedKey, which its views inherit, and which sends
// operators through FormatDispatch.cpp. Other tensors pay nothing for all this.
#include "aten/Format.h"

#include <ATen/EmptyTensor.h>
#include <npu/memory.h>
#include <npu/ops/copy.h>
#include <torch_npu/csrc/core/npu/NPUCachingAllocator.h>

#include "aten/Kernel.h"

namespace at_npu::native
{
namespace
{

bool is_blocked_format(int64_t format)
{
    switch (format) {
    case NPU_FORMAT_NCHW:
    case NPU_FORMAT_NHWC:
    case NPU_FORMAT_ND:
        return false;
    case NPU_FORMAT_NC1HWC0:
    case NPU_FORMAT_FRACTAL_Z:
    case NPU_FORMAT_FRACTAL_NZ:
        return true;
    default:
        TORCH_CHECK_VALUE(false, "Unknown npu format ", format, ": expected 0 (NCHW), 1 (NHWC), ",
                          "2 (ND), 3 (NC1HWC0), 4 (FRACTAL_Z) or 29 (FRACTAL_NZ)");
    }
}

struct Layout {
    npu_format format;
    std::vector<int64_t> sizes;
    at::ScalarType type;

    npu_tensor plain(void *data) const
    {
        return npu_tensor_dense(data, to_dtype(type), static_cast<int>(sizes.size()), sizes.data());
    }

    npu_tensor blocked(void *data) const
    {
        const npu_tensor logical = plain(nullptr);
        npu_tensor described;

        NPU_CHECK(npu_format_describe(format, &logical, &described));
        described.data = data;
        return described;
    }

    std::vector<int64_t> storage_sizes() const
    {
        if (!is_blocked_format(format))
            return sizes;
        const npu_tensor described = blocked(nullptr);
        return {described.shape, described.shape + described.ndim};
    }

    size_t bytes() const
    {
        return at::detail::computeStorageNbytesContiguous(storage_sizes(), c10::elementSize(type));
    }
};

struct FormatStorage final : c10::StorageImpl {
    FormatStorage(Layout layout_, c10::DataPtr data, bool resizable)
        : StorageImpl(use_byte_size_t(), layout_.bytes(), std::move(data),
                      c10_npu::NPUCachingAllocator::get(), resizable),
          layout(std::move(layout_))
    {
    }

    const Layout layout;
};

// Null for a tensor that has no format, or that looks at a blocked storage as plain bytes.
const Layout *find_layout(const at::TensorBase &tensor)
{
    TORCH_CHECK(tensor.is_privateuseone(), "Expected an npu tensor, but got one on ",
                tensor.device());
    const auto *storage = dynamic_cast<FormatStorage *>(tensor.storage().unsafeGetStorageImpl());

    if (!storage || is_blocked_format(storage->layout.format) != is_blocked(tensor))
        return nullptr;
    return &storage->layout;
}

const Layout &blocked_layout(const at::TensorBase &tensor)
{
    const Layout *layout = find_layout(tensor);

    TORCH_INTERNAL_ASSERT(layout);
    TORCH_CHECK(tensor.storage().nbytes() >= layout->bytes(), "The storage of a tensor in format ",
                layout->format, " has been shrunk");
    return *layout;
}

at::Tensor view_like(const at::Tensor &model, c10::Storage storage)
{
    at::Tensor view = at::detail::make_tensor<c10::TensorImpl>(
        std::move(storage), c10::DispatchKeySet(c10::DispatchKey::PrivateUse1), model.dtype());

    view.unsafeGetTensorImpl()->set_sizes_and_strides(model.sizes(), model.strides(),
                                                      model.storage_offset());
    view._set_conj(model.is_conj());
    view._set_neg(model.is_neg());
    return view;
}

at::Tensor contiguous_over(c10::Storage storage, at::IntArrayRef sizes, at::ScalarType type)
{
    at::Tensor tensor = at::detail::make_tensor<c10::TensorImpl>(
        std::move(storage), c10::DispatchKeySet(c10::DispatchKey::PrivateUse1),
        c10::scalarTypeToTypeMeta(type));

    tensor.unsafeGetTensorImpl()->set_sizes_contiguous(sizes);
    return tensor;
}

// TensorImpl has setters for its own keys only.
struct KeyAccess : c10::TensorImpl {
    static constexpr auto keys = &KeyAccess::key_set_;
};

std::atomic<void (*)()> pending_preparation;

} // namespace

void before_first_blocked(void (*prepare)())
{
    pending_preparation = prepare;
}

void mark_blocked(const at::TensorBase &tensor, bool blocked)
{
    c10::DispatchKeySet &keys = tensor.unsafeGetTensorImpl()->*KeyAccess::keys;

    if (const auto prepare = pending_preparation.load(); prepare && blocked) {
        prepare();
        pending_preparation = nullptr;
    }
    keys = blocked ? keys.add(kBlockedKey) : keys.remove(kBlockedKey);
}

void replace_storage(const at::TensorBase &tensor, const at::TensorBase &source)
{
    tensor.unsafeGetTensorImpl()->set_storage_keep_dtype(source.storage());
    mark_blocked(tensor, is_blocked(source));
}

at::Tensor unpack(const at::Tensor &blocked)
{
    const OpScope scope("npu::format_unpack", blocked.device());
    const Layout &layout = blocked_layout(blocked);
    const at::Tensor base = empty_npu(layout.sizes, layout.type, blocked.device());
    const npu_tensor to = layout.plain(base.mutable_data_ptr());
    const npu_tensor from = layout.blocked(blocked.storage().mutable_data());

    TORCH_CHECK(at::detail::computeStorageNbytes(blocked.sizes(), blocked.strides(),
                                                 blocked.element_size(),
                                                 blocked.storage_offset()) <= base.nbytes(),
                "The view reaches beyond the tensor that its blocked storage holds");
    NPU_CHECK(npu_format_unpack(current_stream(), layout.format, &to, &from));
    return view_like(blocked, base.storage());
}

void copy_into_blocked(const at::Tensor &blocked, const at::Tensor &source, bool non_blocking)
{
    const Layout &layout = blocked_layout(blocked);
    const bool covers_base = blocked.is_contiguous() && blocked.sizes() == layout.sizes &&
                             blocked.scalar_type() == layout.type && !blocked.storage_offset();
    const at::Tensor plain =
        covers_base
            ? view_like(blocked, empty_npu(layout.sizes, layout.type, blocked.device()).storage())
            : unpack(blocked);

    plain.copy_(source, non_blocking);

    const OpScope scope("npu::format_pack", blocked.device());
    const npu_tensor to = layout.blocked(blocked.storage().mutable_data());
    const npu_tensor from = layout.plain(plain.storage().mutable_data());
    NPU_CHECK(npu_format_pack(current_stream(), layout.format, &to, &from));
}

std::pair<std::vector<int64_t>, at::ScalarType> blocked_base(const at::Tensor &view)
{
    const Layout &layout = blocked_layout(view);

    return {layout.sizes, layout.type};
}

void adopt_format(const at::Tensor &view, int64_t format, at::IntArrayRef sizes,
                  at::ScalarType type)
{
    const bool blocked = is_blocked_format(format);
    const Layout layout{static_cast<npu_format>(format), sizes.vec(), type};

    TORCH_CHECK(view.storage().nbytes() >= layout.bytes(), "The storage is too small");
    c10::DataPtr data(
        view.storage().mutable_data(), new c10::Storage(view.storage()),
        [](void *owner) { delete static_cast<c10::Storage *>(owner); }, view.device());
    view.unsafeGetTensorImpl()->set_storage_keep_dtype(
        c10::Storage(c10::make_intrusive<FormatStorage>(layout, std::move(data), false)));
    mark_blocked(view, blocked);
}

int64_t get_npu_format(const at::Tensor &self)
{
    if (const Layout *layout = find_layout(self))
        return layout->format;
    return self.dim() == 4 ? NPU_FORMAT_NCHW : NPU_FORMAT_ND;
}

std::vector<int64_t> get_npu_storage_sizes(const at::Tensor &self)
{
    const Layout *layout = find_layout(self);

    return layout && is_blocked(self) ? layout->storage_sizes() : self.sizes().vec();
}

at::Tensor empty_with_format(c10::IntArrayRef sizes, const c10::TensorOptions &options,
                             int64_t format, bool)
{
    TORCH_CHECK(options.device().type() == kNPU, "Expected an npu device, but got ",
                options.device());
    at::detail::check_size_nonnegative(sizes);
    if (is_blocked_format(format) && !c10_npu::options().allow_internal_format) {
        TORCH_WARN_ONCE("allow_internal_format is False, so tensors keep their plain format");
        format = format == NPU_FORMAT_FRACTAL_NZ ? NPU_FORMAT_ND : NPU_FORMAT_NCHW;
    }

    const Layout layout{static_cast<npu_format>(format), sizes.vec(),
                        options.dtype().toScalarType()};
    auto storage = c10::make_intrusive<FormatStorage>(
        layout, c10_npu::NPUCachingAllocator::allocate(options.device().index(), layout.bytes()),
        true);
    at::Tensor tensor = contiguous_over(c10::Storage(std::move(storage)), sizes, layout.type);

    mark_blocked(tensor, is_blocked_format(format));
    return tensor;
}

at::Tensor npu_format_cast(const at::Tensor &self, int64_t format)
{
    if (get_npu_format(self) == format)
        return self;
    return empty_with_format(self.sizes(), self.options(), format).copy_(self);
}

at::Tensor empty_with_swapped_memory(c10::IntArrayRef sizes, std::optional<at::ScalarType> type,
                                     std::optional<c10::Device> device)
{
    TORCH_CHECK(!device || device->type() == kNPU, "Expected an npu device, but got ", *device);
    at::detail::check_size_nonnegative(sizes);

    const c10::Device where(kNPU, c10_npu::resolve_device(device ? device->index() : -1));
    const at::ScalarType element = c10::dtype_or_default(type);
    const size_t bytes =
        at::detail::computeStorageNbytesContiguous(sizes, c10::elementSize(element));
    void *pages = nullptr;

    NPU_CHECK(npu_memory_alloc_host(bytes, 0, &pages));
    c10::DataPtr data(
        pages, pages, [](void *pointer) { npu_memory_free(pointer); }, where);
    return contiguous_over(c10::Storage(c10::Storage::use_byte_size_t(), bytes, std::move(data),
                                        c10_npu::NPUCachingAllocator::get()),
                           sizes, element);
}

} // namespace at_npu::native
