// SPDX-License-Identifier: MIT
// Runs a compiled graph by replaying its launches.
//
// The first call with some shapes is watched, to plan its memory. The second is captured in planned
// memory, and the rest are replays. A caller brings any tensors, and keeps the results for as long
// as it likes. So each call takes its results and its arena from the pool, and the graph is moved
// there and to the inputs. Nothing is copied, and no tensor's memory is held between calls.
#pragma once

#include <ATen/core/ivalue.h>
#include <torch_npu/csrc/core/npu/NPUStream.h>

#include <list>
#include <map>
#include <mutex>

namespace torch_npu::compile
{

class TORCH_NPU_API Replayer
{
public:
    using Values = std::vector<c10::IValue>; // tensors, numbers and None

    // All that it does is to queue work on the device's current stream, and which work depends only
    // on its arguments' shapes, strides and numbers. A CPU tensor among those is 0-d.
    using Function = std::function<Values(Values)>;

    struct Counts {
        std::atomic<uint64_t> plans, captures, replays;
    };
    static Counts counts; // of all replayers

    // Unless the function reads its inputs' storages beyond their elements, inputs that are
    // different slices of something can share a plan.
    Replayer(c10::DeviceIndex device, bool reads_storages);
    ~Replayer();

    // The function is the same in each call.
    Values run(const Function &function, Values inputs);

private:
    struct Call;
    struct Plan;

    Values watch(const Call &call, const Function &function, Values inputs);
    std::optional<Values> capture(Plan &plan, const Call &call, const Function &function,
                                  const Values &inputs, std::vector<c10::DataPtr> buffers);

    const c10::DeviceIndex device_;
    const bool reads_storages_;
    std::mutex mutex_;
    unsigned int failures_ = 0;
    std::list<Plan> plans_; // the most recently used first

    // For what libnpu allocates by itself. The graphs of one stream never run at the same time.
    std::map<c10::StreamId, c10::MempoolId_t> scratch_;
};

} // namespace torch_npu::compile
