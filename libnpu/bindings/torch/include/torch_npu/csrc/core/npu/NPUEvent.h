// SPDX-License-Identifier: MIT
#pragma once

#include <npu/event.h>
#include <torch_npu/csrc/core/npu/NPUStream.h>

constexpr unsigned int ACL_EVENT_TIME_LINE = NPU_EVENT_TIMING;

namespace c10_npu
{

// Owns an event. It is created by its first record, and belongs to that stream's device.
struct TORCH_NPU_API NPUEvent {
    // flags is a set of NPU_EVENT_*. elapsed_time() needs NPU_EVENT_TIMING.
    explicit NPUEvent(unsigned int flags = 0) noexcept : flags_(flags) {}
    NPUEvent(c10::DeviceIndex device, const npu_ipc_handle &handle);
    NPUEvent(NPUEvent &&other) noexcept { *this = std::move(other); }
    NPUEvent &operator=(NPUEvent &&other) noexcept;
    ~NPUEvent();

    operator npu_event *() const { return event_; }
    npu_event *event() const { return event_; }
    bool isCreated() const { return event_ != nullptr; }
    c10::DeviceIndex device_index() const { return device_; }
    std::optional<c10::Device> device() const;

    void record() { record(getCurrentNPUStream()); }
    void record(const NPUStream &stream);
    void recordOnce(const NPUStream &stream);

    // Makes the stream's later work wait for the current record.
    void block(const NPUStream &stream);

    bool query() const;
    void synchronize() const;

    // In milliseconds. Both events must be complete.
    float elapsed_time(const NPUEvent &end) const;

    // Needs NPU_EVENT_IPC.
    npu_ipc_handle ipc_handle();

private:
    void create(c10::DeviceIndex device);

    unsigned int flags_ = 0;
    bool recorded_ = false;
    c10::DeviceIndex device_ = -1;
    npu_event *event_ = nullptr;
};

} // namespace c10_npu
