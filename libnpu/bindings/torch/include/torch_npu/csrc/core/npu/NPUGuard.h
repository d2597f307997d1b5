// SPDX-License-Identifier: MIT
// Set the current device or stream for a scope.
#pragma once

#include <c10/core/DeviceGuard.h>
#include <c10/core/StreamGuard.h>
#include <torch_npu/csrc/core/npu/NPUStream.h>

namespace c10_npu
{

class NPUGuard
{
public:
    explicit NPUGuard(c10::DeviceIndex device) : guard_(c10::Device(kNPU, device)) {}
    explicit NPUGuard(c10::Device device) : guard_(checked(device)) {}

    void set_device(c10::Device device) { guard_.reset_device(checked(device)); }
    void reset_device(c10::Device device) { set_device(device); }
    void set_index(c10::DeviceIndex device) { guard_.set_index(device); }
    c10::Device original_device() const { return guard_.original_device(); }
    c10::Device current_device() const { return guard_.current_device(); }

private:
    static c10::Device checked(c10::Device device)
    {
        TORCH_CHECK(device.type() == kNPU, "Expected an npu device, but got ", device);
        return device;
    }

    c10::DeviceGuard guard_;
};

using OptionalNPUGuard = c10::OptionalDeviceGuard;

// Makes the stream current on its device, and that device the current one.
class NPUStreamGuard
{
public:
    explicit NPUStreamGuard(c10::Stream stream) : guard_(NPUStream(stream)) {}

    // Restores the stream that was replaced, then guards this one.
    void reset_stream(c10::Stream stream) { guard_.reset_stream(NPUStream(stream)); }

    NPUStream original_stream() const { return NPUStream(guard_.original_stream()); }
    NPUStream current_stream() const { return NPUStream(guard_.current_stream()); }
    c10::Device original_device() const { return guard_.original_device(); }
    c10::Device current_device() const { return guard_.current_device(); }

private:
    c10::StreamGuard guard_;
};

using OptionalNPUStreamGuard = c10::OptionalStreamGuard;
using NPUMultiStreamGuard = c10::MultiStreamGuard;

} // namespace c10_npu
