// SPDX-License-Identifier: MIT
#include <torch_npu/csrc/core/npu/NPUEvent.h>

#include <npu/stream.h>

#include "core/Internal.h"

namespace c10_npu
{

NPUEvent::NPUEvent(c10::DeviceIndex device, const npu_ipc_handle &handle)
    : flags_(NPU_EVENT_IPC), recorded_(true), device_(resolve_device(device))
{
    NPU_CHECK(npu_event_import(device_, &handle, &event_));
}

NPUEvent &NPUEvent::operator=(NPUEvent &&other) noexcept
{
    std::swap(flags_, other.flags_);
    std::swap(recorded_, other.recorded_);
    std::swap(device_, other.device_);
    std::swap(event_, other.event_);
    return *this;
}

NPUEvent::~NPUEvent()
{
    if (event_)
        npu_event_destroy(event_);
}

std::optional<c10::Device> NPUEvent::device() const
{
    return event_ ? std::optional(c10::Device(kNPU, device_)) : std::nullopt;
}

void NPUEvent::create(c10::DeviceIndex device)
{
    if (event_)
        return;
    NPU_CHECK(npu_event_create(flags_, &event_));
    device_ = device;
}

void NPUEvent::record(const NPUStream &stream)
{
    create(stream.device_index());
    TORCH_CHECK(device_ == stream.device_index(), "Event device npu:", int(device_),
                " does not match recording stream's device ", stream.device());
    NPU_CHECK(npu_event_record(event_, stream));
    recorded_ = true;
}

void NPUEvent::recordOnce(const NPUStream &stream)
{
    if (!recorded_)
        record(stream);
}

void NPUEvent::block(const NPUStream &stream)
{
    if (event_)
        NPU_CHECK(npu_stream_wait_event(stream, event_));
}

bool NPUEvent::query() const
{
    return !event_ || is_ready(npu_event_query(event_));
}

void NPUEvent::synchronize() const
{
    gave_up_waiting = false;
    if (event_)
        NPU_CHECK(npu_event_synchronize(event_));
}

float NPUEvent::elapsed_time(const NPUEvent &end) const
{
    int64_t nanoseconds = 0;

    TORCH_CHECK_VALUE(flags_ & end.flags_ & NPU_EVENT_TIMING,
                      "Both events must be created with enable_timing=True");
    TORCH_CHECK_VALUE(recorded_ && end.recorded_,
                      "Both events must be recorded before calculating elapsed time");
    TORCH_CHECK(is_ready(npu_event_elapsed(event_, end.event_, &nanoseconds)),
                "Both events must be completed before calculating elapsed time");
    return static_cast<float>(static_cast<double>(nanoseconds) / 1e6);
}

npu_ipc_handle NPUEvent::ipc_handle()
{
    TORCH_CHECK(flags_ & NPU_EVENT_IPC, "Only an interprocess event has a handle");
    if (!event_)
        record();
    return result_of<npu_ipc_handle>(npu_event_export, event_);
}

} // namespace c10_npu
