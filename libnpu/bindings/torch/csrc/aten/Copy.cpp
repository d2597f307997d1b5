// SPDX-License-Identifier: MIT
// copy_() within a device, between devices, and to and from the host. A transfer moves dense bytes;
// layouts and types are converted on the device, which is far faster than a guest's CPU.
#include <ATen/MemoryOverlap.h>
#include <ATen/TensorIterator.h>
#include <ATen/core/CachingHostAllocator.h>
#include <ATen/ops/_local_scalar_dense_native.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/imag.h>
#include <ATen/ops/real.h>
#include <ATen/ops/view_as_real.h>
#include <npu/copy.h>
#include <npu/ops/copy.h>
#include <npu/stream.h>
#include <torch/library.h>
#include <torch_npu/csrc/core/npu/NPUEvent.h>

#include "aten/Format.h"
#include "aten/Kernel.h"
#include "core/Internal.h"

namespace at_npu::native
{
namespace
{

void copy(const at::Tensor &to, const at::Tensor &from, bool non_blocking = false);

// Whether one run of bytes is the whole copy.
bool have_same_bytes(const at::Tensor &a, const at::Tensor &b)
{
    if (a.dtype() != b.dtype() || a.sizes() != b.sizes() || a.is_conj() != b.is_conj() ||
        a.is_neg() != b.is_neg())
        return false;
    return (a.is_contiguous() && b.is_contiguous()) ||
           (a.strides() == b.strides() && a.is_non_overlapping_and_dense());
}

// A new tensor on device that can exchange bytes with model, if that is dense.
at::Tensor dense_like(const at::Tensor &model, c10::Device device)
{
    at::Tensor dense = at::empty_like(model, model.options().device(device));

    dense._set_conj(model.is_conj());
    dense._set_neg(model.is_neg());
    return dense;
}

bool converts_on_device(at::ScalarType to, at::ScalarType from)
{
    return to == from ||
           (find_dtype(c10::toRealValueType(to)) && find_dtype(c10::toRealValueType(from)));
}

// The tensor's stored numbers, whatever its conjugate and negative bits say of them.
at::Tensor stored(const at::Tensor &tensor)
{
    if (!tensor.is_conj() && !tensor.is_neg())
        return tensor;

    at::Tensor alias = tensor.tensor_data();
    alias._set_conj(false);
    alias._set_neg(false);
    return alias;
}

// A type that the engines lack is moved as integers of its size.
npu_dtype carrier(const at::TensorIterator &iter, int operand)
{
    if (const std::optional<npu_dtype> type = find_dtype(iter.dtype(operand)))
        return *type;
    switch (iter.element_size(operand)) {
    case 1:
        return NPU_U8;
    case 2:
        return NPU_I16;
    case 4:
        return NPU_I32;
    default:
        return NPU_I64;
    }
}

// Launches the iterator's lowest dims dimensions, looping over those that one launch cannot hold.
void launch_strided(const at::TensorIterator &iter, int dims, std::array<char *, 2> data)
{
    if (dims > NPU_MAX_DIMS) {
        for (int64_t i = 0; i < iter.shape()[dims - 1]; i++) {
            launch_strided(
                iter, dims - 1,
                {data[0] + i * iter.strides(0)[dims - 1], data[1] + i * iter.strides(1)[dims - 1]});
        }
        return;
    }

    npu_tensor operands[2];
    for (int operand = 0; operand < 2; operand++) {
        npu_tensor &tensor = operands[operand];

        tensor.data = data[operand];
        tensor.dtype = carrier(iter, operand);
        tensor.ndim = dims;
        tensor.flags = 0;
        for (int dim = 0; dim < dims; dim++) {
            tensor.shape[dims - 1 - dim] = iter.shape()[dim];
            tensor.strides[dims - 1 - dim] =
                iter.strides(operand)[dim] / iter.element_size(operand);
        }
    }
    NPU_CHECK(npu_copy_tensor(current_stream(), &operands[0], &operands[1]));
}

// Neither tensor has its conjugate or negative bit set.
void copy_elements(const at::Tensor &to, const at::Tensor &from)
{
    if (to.is_complex() && from.is_complex())
        return copy_elements(at::view_as_real(to), at::view_as_real(from));
    if (from.is_complex() && to.scalar_type() == at::kBool)
        return copy_elements(to, from.ne(0));
    if (from.is_complex()) {
        TORCH_WARN_ONCE("Casting complex values to real discards the imaginary part");
        return copy_elements(to, at::real(from));
    }
    if (to.is_complex()) {
        copy_elements(at::real(to), from);
        at::imag(to).zero_();
        return;
    }

    const at::TensorIterator iter = at::TensorIteratorConfig()
                                        .add_output(to)
                                        .add_const_input(from)
                                        .resize_outputs(false)
                                        .check_all_same_dtype(false)
                                        .build();
    launch_strided(iter, iter.ndim(),
                   {static_cast<char *>(iter.data_ptr(0)), static_cast<char *>(iter.data_ptr(1))});
}

void copy_within_device(const at::Tensor &to, const at::Tensor &from)
{
    if (have_same_bytes(to, from)) {
        if (to.const_data_ptr() != from.const_data_ptr()) {
            NPU_CHECK(npu_copy_async(current_stream(), to.mutable_data_ptr(), from.const_data_ptr(),
                                     to.nbytes()));
        }
        return;
    }
    // Interleaved views of one storage pass PyTorch's overlap check, but not the engine's.
    if (to.is_alias_of(from)) {
        const at::Tensor staged = dense_like(from, from.device());

        copy_within_device(staged, from);
        return copy_within_device(to, staged);
    }
    if (!converts_on_device(to.scalar_type(), from.scalar_type())) {
        note_fallback("aten::copy_");
        return copy(to, from.cpu());
    }

    const at::Tensor result = stored(to);
    copy_elements(result, stored(from));
    if (to.is_complex() && from.is_complex() && to.is_conj() != from.is_conj())
        at::imag(result).neg_();
    if (to.is_neg() != from.is_neg())
        result.neg_();
}

// The source's stream does the work, between what the destination's has queued and will queue.
void copy_between_devices(const at::Tensor &to, const at::Tensor &from)
{
    if (!have_same_bytes(to, from)) {
        const at::Tensor sent = dense_like(from, from.device());
        const at::Tensor received = dense_like(sent, to.device());

        copy(sent, from);
        copy(received, sent);
        return copy(to, received);
    }

    const c10_npu::NPUStream source = c10_npu::getCurrentNPUStream(from.device().index());
    const c10_npu::NPUStream destination = c10_npu::getCurrentNPUStream(to.device().index());
    c10_npu::NPUEvent writable;
    c10_npu::NPUEvent written;

    writable.record(destination);
    writable.block(source);
    NPU_CHECK(npu_copy_async(source, to.mutable_data_ptr(), from.const_data_ptr(), to.nbytes()));
    written.record(source);
    written.block(destination);
}

void transfer(const at::Tensor &to, const at::Tensor &from, bool non_blocking)
{
    const c10_npu::NPUStream stream = c10_npu::getCurrentNPUStream();
    const at::Tensor &host = to.is_cpu() ? to : from;

    if (!non_blocking)
        c10_npu::warn_or_error_on_sync();
    NPU_CHECK(npu_copy_async(stream, to.mutable_data_ptr(), from.const_data_ptr(), to.nbytes()));

    // A copy whose wait was interrupted is still queued, like one that nobody waits for.
    const npu_status status = non_blocking ? NPU_OK : npu_stream_synchronize(stream);
    if (non_blocking || status == NPU_ERROR_INTERRUPTED) {
        const c10::DataPtr &block = host.storage().data_ptr();
        at::getHostAllocator(kNPU)->record_event(block.get(), block.get_context(), stream);
    }
    if (!non_blocking)
        NPU_CHECK(status);
}

void upload(const at::Tensor &to, const at::Tensor &from, bool non_blocking)
{
    if (have_same_bytes(to, from))
        return transfer(to, from, non_blocking);
    if (!converts_on_device(to.scalar_type(), from.scalar_type()))
        return upload(to, from.to(to.scalar_type()), non_blocking);
    if (!from.is_non_overlapping_and_dense())
        return upload(to, from.contiguous(), non_blocking);

    const at::Tensor received = dense_like(from, to.device());
    transfer(received, from, /*non_blocking=*/true);
    copy_within_device(to, received);
    if (!non_blocking)
        c10_npu::stream_synchronize(current_stream());
}

void download(const at::Tensor &to, const at::Tensor &from, bool non_blocking)
{
    if (have_same_bytes(to, from))
        return transfer(to, from, non_blocking);
    if (to.is_non_overlapping_and_dense() &&
        converts_on_device(to.scalar_type(), from.scalar_type())) {
        const at::Tensor sent = dense_like(to, from.device());

        copy_within_device(sent, from);
        return transfer(to, sent, non_blocking);
    }

    const at::Tensor received = dense_like(from, at::kCPU);
    download(received, from, /*non_blocking=*/false);
    to.copy_(received);
}

void copy(const at::Tensor &to, const at::Tensor &from, bool non_blocking)
{
    if (to.is_same(from))
        return;
    if (is_blocked(to))
        return copy_into_blocked(to, from, non_blocking);
    if (is_blocked(from))
        return copy(to, unpack(from), non_blocking);

    TORCH_CHECK(!to._is_zerotensor(), "ZeroTensors are immutable. Please materialize the tensor "
                                      "using `.clone()`, if you want a mutable zero tensor.");
    if (from._is_zerotensor()) {
        to.zero_();
        return;
    }
    if (to.sizes() != from.sizes()) {
        const at::DimVector shape = at::infer_size_dimvector(to.sizes(), from.sizes());
        TORCH_CHECK(to.sizes() == shape, "output with shape ", to.sizes(),
                    " doesn't match the broadcast shape ", at::IntArrayRef(shape));
    }
    if (to.numel() == 0)
        return;
    at::assert_no_internal_overlap(to);
    at::assert_no_partial_overlap(to, from);

    const OpScope scope("aten::copy_", to.is_privateuseone() ? to.device() : from.device());
    if (to.device() == from.device())
        copy_within_device(to, from);
    else if (to.is_privateuseone() && from.is_privateuseone())
        copy_between_devices(to, from);
    else if (from.is_cpu())
        upload(to, from, non_blocking);
    else if (to.is_cpu())
        download(to, from, non_blocking);
    else
        to.copy_(from.cpu());
}

at::Tensor &copy_(at::Tensor &self, const at::Tensor &source, bool non_blocking)
{
    copy(self, source, non_blocking);
    return self;
}

at::Tensor copy_from(const at::Tensor &source, const at::Tensor &to, bool non_blocking)
{
    copy(to, source, non_blocking);
    return to;
}

// The CPU fallback hands results back with this.
at::Tensor copy_from_and_resize(const at::Tensor &source, const at::Tensor &to)
{
    if (to.is_cpu())
        return to.resize_(source.sizes()).copy_(source);
    if (to.sizes() != source.sizes()) {
        const bool dense = source.is_non_overlapping_and_dense();
        resize_npu(to, source.sizes(),
                   dense ? at::OptionalIntArrayRef(source.strides()) : std::nullopt);
    }
    return copy_from(source, to, false);
}

at::Scalar local_scalar(const at::Tensor &self)
{
    TORCH_CHECK(self.numel() > 0, "_local_scalar_dense: Empty tensor not supported");

    const OpScope scope("aten::item", self.device());
    const at::Tensor host = at::detail::empty_cpu({}, self.scalar_type());

    transfer(host, self, /*non_blocking=*/false);
    return at::native::_local_scalar_dense_cpu(host);
}

} // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m)
{
    m.impl("copy_", TORCH_FN(copy_));
    m.impl("_copy_from", TORCH_FN(copy_from));
    m.impl("_copy_from_and_resize", TORCH_FN(copy_from_and_resize));
    m.impl("_local_scalar_dense", TORCH_FN(local_scalar));
}

} // namespace at_npu::native
