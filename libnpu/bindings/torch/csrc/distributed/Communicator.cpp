// SPDX-License-Identifier: MIT
#include "distributed/Communicator.h"

#include <iostream>
#include <set>

#include "core/Internal.h"

namespace c10d_npu
{
namespace
{

// How long calls may still take when a group is dropped without having been shut down.
constexpr uint64_t kGraceNanoseconds = 10'000'000'000;

struct Registry {
    std::mutex mutex;
    std::set<Communicator *> live;
};

// Never destroyed: groups can outlive static destructors.
Registry &registry = *new Registry;

} // namespace

void check_ccl(npu_status status)
{
    if (status == NPU_ERROR_OUT_OF_MEMORY || status == NPU_ERROR_FORKED ||
        status == NPU_ERROR_INTERRUPTED)
        NPU_CHECK(status);
    TORCH_CHECK_WITH(DistBackendError, status == NPU_OK, npu_last_error(), " (",
                     npu_status_name(status), ")");
}

Communicator::Communicator(npu_ccl_comm *handle) : handle_(handle)
{
    const std::lock_guard lock(registry.mutex);

    registry.live.insert(this);
    c10_npu::on_remote_failure = reportAll;
}

npu_status Communicator::destroy()
{
    {
        const std::lock_guard lock(registry.mutex);
        registry.live.erase(this);
    }
    const npu_status status = npu_ccl_comm_destroy(handle_);

    if (status != NPU_ERROR_INTERRUPTED)
        handle_ = nullptr;
    return status;
}

Communicator::~Communicator()
{
    for (const auto &[stream, event] : last_calls_) {
        const npu_status status = npu_event_wait(event, kGraceNanoseconds);

        if (status == NPU_ERROR_TIMEOUT || status == NPU_ERROR_INTERRUPTED)
            npu_ccl_comm_abort(handle_);
    }
    // After an interrupt it is left behind: the device may still be using its memory.
    const npu_status status = destroy();

    if (status == NPU_ERROR_INTERRUPTED)
        npu_ccl_comm_abort(handle_);
    else if (status != NPU_OK && status != NPU_ERROR_FORKED)
        std::cerr << "hccl: a group was dropped whose last calls had failed: " << npu_last_error()
                  << std::endl;
}

// A wait is about to throw. That one exception stands for all the groups that have failed so far.
void Communicator::reportAll()
{
    const std::lock_guard lock(registry.mutex);

    for (Communicator *communicator : registry.live)
        communicator->acknowledge();
}

npu_status Communicator::acknowledge()
{
    const npu_status status = npu_ccl_comm_query(handle_);

    if (status != NPU_OK)
        reported_ = true;
    return status;
}

void Communicator::check()
{
    check_ccl(acknowledge());
}

void Communicator::track(const c10_npu::NPUStream &stream)
{
    const std::lock_guard lock(mutex_);

    if (!stream.is_capturing())
        last_calls_[stream].record(stream);
}

npu_status Communicator::drain()
{
    std::vector<npu_event *> events;
    npu_status result = NPU_OK;
    {
        const std::lock_guard lock(mutex_);

        for (const auto &[stream, event] : last_calls_)
            events.push_back(event);
    }
    for (npu_event *event : events) {
        const npu_status status = npu_event_synchronize(event);

        if (status == NPU_ERROR_INTERRUPTED)
            NPU_CHECK(status);
        if (status != NPU_OK)
            result = status;
    }
    return result;
}

void Communicator::abort()
{
    reported_ = true;
    npu_ccl_comm_abort(handle_);
}

} // namespace c10d_npu
