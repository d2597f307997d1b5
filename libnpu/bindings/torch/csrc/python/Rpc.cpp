// SPDX-License-Identifier: MIT
// PyTorch's TensorPipe agent, able to carry npu tensors. The base class knows the real devices and
// maps, so their checks, streams and futures are all PyTorch's own; only the wire sees CPU tensors.

// PyTorch's headers hide what its own build enabled unless they are told.
#define USE_DISTRIBUTED
#define USE_RPC
#define USE_TENSORPIPE

#include <c10/core/thread_pool.h>
#include <npu/device.h>
#include <torch/csrc/distributed/autograd/context/container.h>
#include <torch/csrc/distributed/autograd/rpc_messages/propagate_gradients_req.h>
#include <torch/csrc/distributed/rpc/request_callback_impl.h>
#include <torch/csrc/distributed/rpc/tensorpipe_agent.h>

#include "core/Internal.h"
#include "python/Bindings.h"
#include "rpc/Staging.h"

namespace torch_npu::rpc
{
namespace
{

using namespace torch::distributed::rpc;

namespace autograd = torch::distributed::autograd;

// Distributed autograd takes a send node's stream for a CUDA one. The stream comes from the node's
// input metadata, which has no other use: such a node is run with no inputs.
void drop_npu_stream(autograd::PropagateGradientsReq &request)
{
    const auto &ids = request.getAutogradMetadata();
    const auto node = autograd::DistAutogradContainer::getInstance()
                          .retrieveContext(ids.autogradContextId)
                          ->retrieveSendFunction(ids.autogradMessageId);

    if (const auto stream = node->stream(); stream && stream->device().is_privateuseone())
        node->clear_input_metadata();
}

struct Callback final : RequestCallbackImpl {
    c10::intrusive_ptr<JitFuture> processMessage(Message &request,
                                                 std::vector<c10::Stream> streams) const override
    {
        // Gradients arrive on the default streams: autograd assumes that of a node with no stream.
        const bool gradients = request.type() == MessageType::BACKWARD_AUTOGRAD_REQ;

        restore(request, gradients ? c10::ArrayRef<c10::Stream>() : streams);
        return RequestCallbackImpl::processMessage(request, std::move(streams));
    }

    c10::intrusive_ptr<JitFuture>
    processRpcWithErrors(RpcCommandBase &rpc, const MessageType &type,
                         const std::vector<c10::Stream> &streams) const override
    {
        if (type == MessageType::BACKWARD_AUTOGRAD_REQ)
            drop_npu_stream(static_cast<autograd::PropagateGradientsReq &>(rpc));
        return RequestCallbackImpl::processRpcWithErrors(rpc, type, streams);
    }
};

void drain(const std::vector<c10::Device> &devices)
{
    for (const c10::Device device : devices)
        if (device.is_privateuseone())
            c10_npu::drain_device(device.index());
}

// The future of rref.rpc_async() knows no devices, so whoever waits for it follows no stream.
void make_ready(const Message &response)
{
    for (const at::Tensor &tensor : response.tensors()) {
        if (!tensor.is_privateuseone())
            continue;
        c10_npu::getCurrentNPUStream(tensor.device().index()).synchronize();
        tensor.record_stream(c10_npu::getDefaultNPUStream(tensor.device().index()));
    }
}

class Agent final : public TensorPipeAgent
{
public:
    using TensorPipeAgent::TensorPipeAgent;

    ~Agent() override { shutdown(); }

    void shutdownImpl() override
    {
        std::unique_lock lock(senders_mutex_);
        const auto senders = std::exchange(senders_, {});

        stopping_ = true;
        lock.unlock();
        for (const auto &[pipe, sender] : senders)
            sender->waitWorkComplete();
        TensorPipeAgent::shutdownImpl();
    }

    c10::intrusive_ptr<JitFuture> send(const WorkerInfo &to, c10::intrusive_ptr<Message> message,
                                       float timeout, const DeviceMap &map) override
    {
        const auto staged = TensorPipeAgent::send(to, std::move(message), timeout, map);
        const auto restored = staged->createInstance(at::AnyClassType::get());

        // A future runs its callbacks with streams of its own current, and waiters follow those.
        staged->addCallback([restored](JitFuture &done) {
            c10::intrusive_ptr<Message> response;

            try {
                response = done.value().toCustomClass<Message>();
                restore(*response, {});
                make_ready(*response);
            } catch (const std::exception &) {
                restored->setError(std::current_exception());
                return;
            }
            restored->markCompleted(response, response->getStorages());
        });
        return restored;
    }

private:
    using Pipe = std::shared_ptr<tensorpipe::Pipe>;

    void pipeWrite(const Pipe &pipe, const c10::intrusive_ptr<Message> &message,
                   std::vector<c10::Device> &&targets, std::vector<c10::Stream> streams,
                   std::function<void(const tensorpipe::Error &)> written) noexcept override
    {
        // Whoever reads the gradients next follows their streams only on CUDA.
        if (message->type() == MessageType::BACKWARD_AUTOGRAD_RESP)
            drain(getDevices());

        std::function<void()> write = [this, pipe, message, targets = std::move(targets),
                                       streams = std::move(streams),
                                       written = std::move(written)]() mutable {
            const auto staged = stage(message, targets, streams);

            if (staged != message)
                targets.clear();
            TensorPipeAgent::pipeWrite(pipe, staged, std::move(targets), std::move(streams),
                                       std::move(written));
        };

        if (!message->isRequest() || !defer(pipe, *message, write))
            write();
    }

    // Staging waits for the device, and the caller must not. So a pipe's first request with npu
    // tensors starts a thread, which writes all later requests too, to keep them in order.
    bool defer(const Pipe &pipe, const Message &request, std::function<void()> &write)
    {
        const std::lock_guard lock(senders_mutex_);
        const bool waits = std::ranges::any_of(request.tensors(), &at::Tensor::is_privateuseone);

        if (stopping_ || !(waits || senders_.contains(pipe)))
            return false;

        std::unique_ptr<c10::ThreadPool> &sender = senders_[pipe];

        if (!sender)
            sender = std::make_unique<c10::ThreadPool>(1);
        sender->run(std::move(write));
        return true;
    }

    std::mutex senders_mutex_;
    std::map<Pipe, std::unique_ptr<c10::ThreadPool>> senders_;
    bool stopping_ = false;
};

std::shared_ptr<Agent> make_agent(const c10::intrusive_ptr<c10d::Store> &store, std::string name,
                                  worker_id_t rank, std::optional<int> world_size,
                                  TensorPipeRpcBackendOptions options,
                                  std::unordered_map<std::string, DeviceMap> reverse_maps,
                                  std::vector<c10::Device> devices)
{
    // The destructor joins threads that need the GIL.
    return {new Agent(store, std::move(name), rank, world_size, std::move(options),
                      std::move(reverse_maps), std::move(devices), std::make_unique<Callback>()),
            torch::impl::destroy_without_gil<Agent>};
}

} // namespace
} // namespace torch_npu::rpc

TORCH_NPU_BINDINGS(module)
{
    using namespace torch_npu::rpc;

    // That registers the base class.
    py::module_::import("torch.distributed.rpc");
    py::class_<Agent, TensorPipeAgent, std::shared_ptr<Agent>>(module, "TensorPipeAgent")
        .def(py::init(&make_agent), py::arg("store"), py::arg("name"), py::arg("rank"),
             py::arg("world_size"), py::arg("rpc_backend_options"), py::arg("reverse_device_maps"),
             py::arg("devices"));
}
