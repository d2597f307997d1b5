// SPDX-License-Identifier: MIT
// New tensors, and tensors as libnpu sees them. Nearly every operator passes through here.
#include <ATen/EmptyTensor.h>
#include <torch_npu/csrc/core/npu/NPUCachingAllocator.h>
#include <torch_npu/csrc/core/npu/NPUHooksInterface.h>

#include "aten/Kernel.h"

namespace at_npu::native
{
namespace
{

at::Tensor allocate_tensor(size_t bytes, caffe2::TypeMeta type, c10::Device device)
{
    auto storage = c10::make_intrusive<c10::StorageImpl>(
        c10::StorageImpl::use_byte_size_t(), bytes,
        c10_npu::NPUCachingAllocator::allocate(device.index(), bytes),
        c10_npu::NPUCachingAllocator::get(), /*resizable=*/true);

    return at::detail::make_tensor<c10::TensorImpl>(
        std::move(storage), c10::DispatchKeySet(c10::DispatchKey::PrivateUse1), type);
}

} // namespace

npu_dtype to_dtype(at::ScalarType type)
{
    const std::optional<npu_dtype> found = find_dtype(type);

    TORCH_CHECK_NOT_IMPLEMENTED(found, "This operation is not supported on npu for ", type);
    return *found;
}

npu_tensor describe(const at::TensorBase &tensor)
{
    const at::IntArrayRef sizes = tensor.sizes();
    const at::IntArrayRef strides = tensor.strides();
    npu_tensor described;

    TORCH_CHECK_NOT_IMPLEMENTED(sizes.size() <= NPU_MAX_DIMS, "This operation is not supported on ",
                                "npu for more than ", NPU_MAX_DIMS, " dimensions");
    described.data = tensor.mutable_data_ptr();
    described.dtype = to_dtype(tensor.scalar_type());
    described.ndim = static_cast<int32_t>(sizes.size());
    described.flags = 0;
    for (size_t dim = 0; dim < sizes.size(); dim++) {
        described.shape[dim] = sizes[dim];
        described.strides[dim] = strides[dim];
    }
    return described;
}

at::Tensor empty_npu(at::IntArrayRef sizes, at::ScalarType type, c10::Device device,
                     std::optional<at::MemoryFormat> format)
{
    const caffe2::TypeMeta meta = c10::scalarTypeToTypeMeta(type);

    at::detail::check_size_nonnegative(sizes);
    at::Tensor tensor = allocate_tensor(
        at::detail::computeStorageNbytesContiguous(sizes, meta.itemsize()), meta, device);
    tensor.unsafeGetTensorImpl()->set_sizes_contiguous(sizes);
    if (format && *format != at::MemoryFormat::Contiguous)
        tensor.unsafeGetTensorImpl()->empty_tensor_restride(*format);
    return tensor;
}

at::Tensor empty_strided_npu(at::IntArrayRef sizes, at::IntArrayRef strides, at::ScalarType type,
                             c10::Device device)
{
    const caffe2::TypeMeta meta = c10::scalarTypeToTypeMeta(type);

    at::detail::check_size_nonnegative(sizes);
    at::Tensor tensor = allocate_tensor(
        at::detail::computeStorageNbytes(sizes, strides, meta.itemsize()), meta, device);
    tensor.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides);
    return tensor;
}

void resize_npu(const at::TensorBase &tensor, at::IntArrayRef sizes,
                at::OptionalIntArrayRef strides)
{
    if (tensor.sizes() == sizes && (!strides || tensor.strides() == *strides))
        return;

    const size_t width = tensor.element_size();
    const size_t offset = tensor.storage_offset();

    // The storage grows first, so that a tensor stays as it was when memory runs out.
    at::detail::check_size_nonnegative(sizes);
    const size_t bytes = strides ? at::detail::computeStorageNbytes(sizes, *strides, width, offset)
                                 : at::detail::computeStorageNbytesContiguous(sizes, width, offset);
    if (bytes > tensor.storage().nbytes() && c10::multiply_integers(sizes) > 0)
        c10_npu::get_npu_hooks()->resizePrivateUse1Bytes(tensor.storage(), bytes);

    if (strides)
        tensor.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, *strides);
    else
        tensor.unsafeGetTensorImpl()->set_sizes_contiguous(sizes);
}

} // namespace at_npu::native
