// SPDX-License-Identifier: MIT
// The "hccl" back end of torch.distributed, over libnpu's collectives.
#pragma once

#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/Store.hpp>
#include <torch_npu/csrc/core/npu/NPUStream.h>

#include <map>
#include <mutex>
#include <variant>

namespace c10d_npu
{

class Communicator;
struct Operation;

// A group works on one device in each process: the bound one, or that of its first tensor. An
// asynchronous call runs on a stream of the group's, after the current stream's earlier work, and
// Work::wait() makes the current stream wait for it. Any other call runs on the current stream.
class TORCH_NPU_API ProcessGroupHCCL : public c10d::Backend
{
public:
    using Tensors = std::vector<at::Tensor>;
    using TensorLists = std::vector<Tensors>;
    using WorkPtr = c10::intrusive_ptr<c10d::Work>;
    using Hook = std::function<void(std::shared_ptr<c10d::WorkInfo>)>;
    using Config = std::map<std::string, std::variant<int64_t, std::string>>;

    struct TORCH_NPU_API Options : c10d::Backend::Options {
        explicit Options(bool high_priority = false)
            : c10d::Backend::Options("hccl"), is_high_priority_stream(high_priority)
        {
        }
        static c10::intrusive_ptr<Options> create(bool high_priority = false)
        {
            return c10::make_intrusive<Options>(high_priority);
        }
        c10::intrusive_ptr<c10d::Backend::Options> clone() const override
        {
            return c10::make_intrusive<Options>(*this);
        }

        bool is_high_priority_stream;
        Config hccl_config; // checked when a group is made
    };

    // Waits for nobody: the ranks connect in their first call.
    ProcessGroupHCCL(c10::intrusive_ptr<c10d::Store> store, int rank, int size,
                     c10::intrusive_ptr<Options> options = Options::create());
    ~ProcessGroupHCCL() override;

    const std::string getBackendName() const override { return "hccl"; }
    c10::intrusive_ptr<c10d::Backend::Options> getBackendOptions() override { return options_; }
    bool supportsCoalescing() const override { return true; }
    bool supportsSplitting() const override { return true; }
    bool supportsShrinking() const override { return true; }
    uint64_t getSequenceNumberForGroup() override { return sequence_; }

    void setTimeout(std::chrono::milliseconds timeout) override;
    void eagerConnectSingleDevice(at::Device device) override;
    c10::intrusive_ptr<Backend>
    split(const c10::intrusive_ptr<c10d::Store> &store, const std::vector<int> &ranks,
          const c10::intrusive_ptr<c10d::Backend::Options> &options) override;
    c10::intrusive_ptr<Backend>
    shrink(const std::vector<int64_t> &excluded, int flags = 0,
           const c10::intrusive_ptr<c10d::Backend::Options> &options = nullptr) override;
    c10d::ErrorType getError() override;
    // The ranks that have died or lost their device. After a failure it waits for that to settle.
    std::vector<int> lostRanks();
    // The same on every rank. With init_comm it first connects the group, on the current device if
    // it has none yet. Without, a group that has not connected gives an empty name.
    std::string getHcclCommName(int rank, bool init_comm = true);
    // Later calls can be asked for their duration, unless they are captured in a graph.
    void enableCollectivesTiming() override { timed_ = true; }
    // Enables timing. Another thread calls the hook for each later call that ends well.
    void registerOnCompletionHook(Hook &&hook) override;
    // Waits for their hooks too.
    void waitForPendingWorks() override;
    void abort() override;
    void shutdown() override;

    void startCoalescing() override;
    WorkPtr endCoalescing() override;

    WorkPtr broadcast(Tensors &tensors, const c10d::BroadcastOptions &options = {}) override;
    WorkPtr allreduce(Tensors &tensors, const c10d::AllreduceOptions &options = {}) override;
    WorkPtr allreduce_coalesced(Tensors &tensors,
                                const c10d::AllreduceCoalescedOptions &options = {}) override;
    WorkPtr reduce(Tensors &tensors, const c10d::ReduceOptions &options = {}) override;
    WorkPtr allgather(TensorLists &outputs, Tensors &inputs,
                      const c10d::AllgatherOptions &options = {}) override;
    WorkPtr allgather_coalesced(TensorLists &outputs, Tensors &inputs,
                                const c10d::AllgatherOptions &options = {}) override;
    WorkPtr all_gather_single(at::Tensor &output, at::Tensor &input,
                              const c10d::AllgatherOptions &options = {}) override;
    WorkPtr all_gather_single_coalesced(Tensors &outputs, Tensors &inputs,
                                        const c10d::AllgatherOptions &options = {}) override;
    WorkPtr gather(TensorLists &outputs, Tensors &inputs,
                   const c10d::GatherOptions &options = {}) override;
    WorkPtr gather_single(at::Tensor &output, at::Tensor &input,
                          const c10d::GatherOptions &options = {}) override;
    WorkPtr scatter(Tensors &outputs, TensorLists &inputs,
                    const c10d::ScatterOptions &options = {}) override;
    WorkPtr reduce_scatter(Tensors &outputs, TensorLists &inputs,
                           const c10d::ReduceScatterOptions &options = {}) override;
    WorkPtr reduce_scatter_single(at::Tensor &output, at::Tensor &input,
                                  const c10d::ReduceScatterOptions &options = {}) override;
    WorkPtr
    reduce_scatter_single_coalesced(Tensors &outputs, Tensors &inputs,
                                    const c10d::ReduceScatterOptions &options = {}) override;
    WorkPtr alltoall(Tensors &outputs, Tensors &inputs,
                     const c10d::AllToAllOptions &options = {}) override;
    WorkPtr all_to_all_single(at::Tensor &output, at::Tensor &input,
                              std::vector<int64_t> &output_splits,
                              std::vector<int64_t> &input_splits,
                              const c10d::AllToAllOptions &options = {}) override;
    WorkPtr barrier(const c10d::BarrierOptions &options = {}) override;
    // The hosts meet through the store. At a time-out the error names every rank that has not come.
    void monitoredBarrier(const c10d::BarrierOptions &options, bool wait_all_ranks) override;

    // Messages between two ranks match in order. If their tags then differ, the group fails.
    WorkPtr send(Tensors &tensors, int peer, int tag) override;
    WorkPtr recv(Tensors &tensors, int peer, int tag) override;
    // Blocks until some rank has begun to send with this tag.
    WorkPtr recvAnysource(Tensors &tensors, int tag) override;
    // Each kind is "isend" or "irecv". The transfers run side by side.
    WorkPtr batch_isend_irecv(std::vector<std::string> &kinds, Tensors &tensors,
                              const std::vector<uint32_t> &peers);

private:
    using CommunicatorPtr = std::shared_ptr<Communicator>;

    WorkPtr submit(Operation operation);
    WorkPtr launch(Operation &operation);
    WorkPtr allreduceSparse(at::Tensor &tensor, const c10d::ReduceOp &op);
    std::shared_ptr<Hook> completionHook();
    void limitWaits(const Communicator &communicator) const;
    void useDevice(c10::Device device);
    void connect(const Operation &operation);
    const CommunicatorPtr &communicatorFor(int peer) const;
    std::vector<CommunicatorPtr> communicators();
    c10_npu::NPUStream streamFor(int channel);
    std::string name() const;

    const c10::intrusive_ptr<c10d::Store> store_;
    const c10::intrusive_ptr<Options> options_;
    std::atomic<uint64_t> sequence_ = 0;
    std::atomic<bool> closed_ = false;
    std::atomic<bool> timed_ = false;
    std::atomic<uint64_t> monitored_barriers_ = 0;

    std::recursive_timed_mutex mutex_; // held through a call, which may wait for peers
    c10::DeviceIndex device_ = -1;
    std::unique_ptr<Operation> coalesced_;
    std::map<int, c10_npu::NPUStream> streams_;

    std::mutex communicators_mutex_; // to change them, or to read them without mutex_
    // By peer, for two ranks that exchanged messages before the whole group connected.
    std::map<int, CommunicatorPtr> communicators_;
    std::shared_ptr<Hook> hook_; // communicators_mutex_ guards this too
};

} // namespace c10d_npu
