// SPDX-License-Identifier: MIT
#include "rpc/Staging.h"

#include <ATen/ops/empty.h>
#include <c10/core/StreamGuard.h>

#include <algorithm>
#include <map>
#include <span>

#include "aten/Format.h"

// From <torch/csrc/distributed/rpc/utils.h>, which takes several times longer to compile than all
// the rest. It copies the tensors that view only a small part of their storage.
namespace torch::distributed::rpc
{
TORCH_API c10::List<at::Tensor> cloneSparseTensors(const std::vector<at::Tensor> &tensors);
}

namespace torch_npu::rpc
{
namespace
{

// Ends a staged payload, after a body of this size: an error's text, or a byte for each tensor that
// is its npu index or kOnCpu. PyTorch's own payloads end in a pickle or a length, never like this.
struct Trailer {
    uint32_t size;
    uint32_t is_error;
    char magic[8] = {'n', 'p', 'u', '-', 'r', 'p', 'c', '1'};
};

constexpr char kOnCpu = -1;

void append_trailer(std::vector<char> &payload, std::string_view body, bool is_error)
{
    const Trailer trailer{static_cast<uint32_t>(body.size()), is_error};
    const auto *bytes = reinterpret_cast<const char *>(&trailer);

    payload.insert(payload.end(), body.begin(), body.end());
    payload.insert(payload.end(), bytes, bytes + sizeof(trailer));
}

// Moves tensors storage by storage, so that views keep their strides and go on sharing.
class Mover
{
public:
    at::Tensor move(const at::Tensor &tensor, c10::Device to)
    {
        TORCH_CHECK_NOT_IMPLEMENTED(tensor.layout() == at::kStrided && !tensor.is_quantized(),
                                    "RPC of sparse and quantized tensors is not supported on npu");
        const c10::Storage &source = tensor.storage();
        c10::Storage &storage = moved_[{source.unsafeGetStorageImpl(), to.index()}];

        if (!storage) {
            const auto bytes = at::TensorOptions(at::kByte);
            const at::Tensor copy =
                at::empty({static_cast<int64_t>(source.nbytes())}, bytes.device(to));

            copy.copy_(at::empty({0}, bytes.device(source.device())).set_(source), !to.is_cpu());
            storage = copy.storage();
        }

        at::Tensor result =
            at::empty({0}, at::TensorOptions(tensor.dtype()).device(to))
                .set_(storage, tensor.storage_offset(), tensor.sizes(), tensor.strides());

        result._set_conj(tensor.is_conj());
        result._set_neg(tensor.is_neg());
        result.set_requires_grad(tensor.requires_grad());
        return result;
    }

private:
    std::map<std::pair<const c10::StorageImpl *, c10::DeviceIndex>, c10::Storage> moved_;
};

// TensorPipe may read a tensor with process_vm_readv(), which the driver's pinned memory refuses.
bool is_unreadable(const at::Tensor &tensor)
{
    return tensor.device().is_privateuseone() ||
           (tensor.layout() == at::kStrided && tensor.is_pinned());
}

at::Tensor plain(const at::Tensor &tensor)
{
    if (!at_npu::native::is_blocked(tensor))
        return tensor;
    return at_npu::native::unpack(tensor).detach().set_requires_grad(tensor.requires_grad());
}

std::vector<at::Tensor> to_host(std::vector<at::Tensor> tensors, c10::ArrayRef<c10::Stream> streams)
{
    const c10::MultiStreamGuard guard(streams);
    Mover mover;

    std::ranges::transform(tensors, tensors.begin(), plain);

    // The mover tells storages apart by address, so these must outlive it.
    const auto sources = torch::distributed::rpc::cloneSparseTensors(tensors).vec();

    for (size_t i = 0; i < sources.size(); i++)
        tensors[i] = is_unreadable(sources[i]) ? mover.move(sources[i], at::kCPU) : sources[i];
    return tensors;
}

} // namespace

c10::intrusive_ptr<Message> stage(const c10::intrusive_ptr<Message> &message,
                                  c10::ArrayRef<c10::Device> targets,
                                  c10::ArrayRef<c10::Stream> streams)
{
    if (std::ranges::none_of(targets, &c10::Device::is_privateuseone) &&
        std::ranges::none_of(message->tensors(), is_unreadable))
        return message;

    std::vector<char> payload = std::move(message->payload());
    std::vector<at::Tensor> tensors;
    std::string places(message->tensors().size(), kOnCpu);

    for (size_t i = 0; i < targets.size(); i++)
        if (targets[i].is_privateuseone())
            places[i] = static_cast<char>(std::max<c10::DeviceIndex>(targets[i].index(), 0));
    try {
        tensors = to_host(message->tensors(), streams);
        append_trailer(payload, places, false);
    } catch (const c10::Error &error) {
        append_trailer(payload, error.what_without_backtrace(), true);
    }
    return c10::make_intrusive<Message>(std::move(payload), std::move(tensors), message->type(),
                                        message->id());
}

void restore(Message &message, c10::ArrayRef<c10::Stream> streams)
{
    std::vector<char> &payload = message.payload();
    Trailer trailer;

    if (payload.size() < sizeof(trailer) ||
        !std::ranges::equal(std::span(payload).last(sizeof(trailer.magic)), trailer.magic))
        return;
    std::memcpy(&trailer, &*(payload.end() - sizeof(trailer)), sizeof(trailer));
    payload.resize(payload.size() - sizeof(trailer));
    TORCH_CHECK(trailer.size <= payload.size(), "An RPC message with npu tensors is cut short");

    const std::string body(payload.end() - trailer.size, payload.end());

    payload.resize(payload.size() - trailer.size);
    TORCH_CHECK(!trailer.is_error,
                "The sender of an RPC message could not read its npu tensors: ", body);
    TORCH_CHECK(body.size() == message.tensors().size(), "An RPC message has ",
                message.tensors().size(), " tensors, but devices for ", body.size());

    const c10::MultiStreamGuard guard(streams);
    const std::vector<at::Tensor> sources = message.tensors();
    Mover mover;

    for (size_t i = 0; i < sources.size(); i++)
        if (body[i] != kOnCpu)
            message.tensors()[i] = mover.move(
                sources[i], c10::Device(c10::kPrivateUse1, static_cast<c10::DeviceIndex>(body[i])));
}

} // namespace torch_npu::rpc
