// SPDX-License-Identifier: MIT
// How PyTorch's device-neutral code reaches devices, streams and events.
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <npu/graph.h>
#include <torch_npu/csrc/core/npu/NPUCachingAllocator.h>
#include <torch_npu/csrc/core/npu/NPUEvent.h>

#include "aten/Kernel.h"
#include "core/Internal.h"

namespace c10_npu
{
namespace
{

// PyTorch holds an event as a void pointer, which is null until the first record.
NPUEvent &as_event(void *event)
{
    static NPUEvent unrecorded;
    return event ? *static_cast<NPUEvent *>(event) : unrecorded;
}

class GuardImpl final : public c10::impl::DeviceGuardImplInterface
{
    c10::DeviceType type() const override { return kNPU; }
    c10::DeviceIndex deviceCount() const noexcept override { return device_count(); }
    c10::Device getDevice() const override { return {kNPU, current_device()}; }
    void setDevice(c10::Device device) const override { exchangeDevice(device); }
    void synchronizeDevice(c10::DeviceIndex device) const override { device_synchronize(device); }

    c10::Device exchangeDevice(c10::Device device) const override
    {
        return {kNPU, exchange_device(resolve_device(device.index()))};
    }

    void uncheckedSetDevice(c10::Device device) const noexcept override
    {
        exchange_device(device.index());
    }

    c10::DeviceCapability getDeviceCapability(c10::Device) const override
    {
        c10::DeviceCapability capability;

        capability.capability_data.capability_bits = 0;
        for (int type = 0; type < c10::NumScalarTypes; type++) {
            if (at_npu::native::find_dtype(
                    c10::toRealValueType(static_cast<c10::ScalarType>(type))))
                capability.capability_data.capability_bits |= uint64_t{1} << type;
        }
        return capability;
    }

    c10::Stream getStream(c10::Device device) const override
    {
        return getCurrentNPUStream(device.index());
    }

    c10::Stream getDefaultStream(c10::Device device) const override
    {
        return getDefaultNPUStream(device.index());
    }

    c10::Stream getStreamFromGlobalPool(c10::Device device, bool high_priority) const override
    {
        return getStreamFromPool(high_priority, device.index());
    }

    c10::Stream getNewStream(c10::Device device, int priority) const override
    {
        return getStreamFromPool(priority, device.index());
    }

    c10::Stream exchangeStream(c10::Stream stream) const override
    {
        const NPUStream previous = getCurrentNPUStream(stream.device_index());

        setCurrentNPUStream(NPUStream(stream));
        return previous;
    }

    void *getStreamNativeHandle(c10::Stream stream) const override
    {
        return NPUStream(stream).stream();
    }

    bool queryStream(const c10::Stream &stream) const override { return NPUStream(stream).query(); }

    void synchronizeStream(const c10::Stream &stream) const override
    {
        NPUStream(stream).synchronize();
    }

    bool isStreamCapturing(const c10::Stream &stream) const override
    {
        return NPUStream(stream).is_capturing();
    }

    // These two override nothing in PyTorch 2.14, but later releases call them.
    uint64_t getStreamCaptureId(const c10::Stream &stream) const
    {
        return isStreamCapturing(stream) ? capture_id_of(NPUStream(stream)) : 0;
    }

    void waitStream(const c10::Stream &waiter, const c10::Stream &source) const
    {
        NPUEvent event;

        event.record(NPUStream(source));
        event.block(NPUStream(waiter));
    }

    void recordDataPtrOnStream(const c10::DataPtr &pointer,
                               const c10::Stream &stream) const override
    {
        NPUCachingAllocator::recordStream(pointer, NPUStream(stream));
    }

    void record(void **event, const c10::Stream &stream, c10::DeviceIndex,
                c10::EventFlag flag) const override
    {
        if (!*event)
            *event = new NPUEvent(flag == c10::EventFlag::PYTORCH_DEFAULT ? 0 : NPU_EVENT_TIMING);
        as_event(*event).record(NPUStream(stream));
    }

    void destroyEvent(void *event, c10::DeviceIndex) const noexcept override
    {
        delete static_cast<NPUEvent *>(event);
    }

    void block(void *event, const c10::Stream &stream) const override
    {
        as_event(event).block(NPUStream(stream));
    }

    bool queryEvent(void *event) const override { return as_event(event).query(); }
    void synchronizeEvent(void *event) const override { as_event(event).synchronize(); }

    double elapsedTime(void *start, void *end, c10::DeviceIndex) const override
    {
        return as_event(start).elapsed_time(as_event(end));
    }
};

C10_REGISTER_GUARD_IMPL(PrivateUse1, GuardImpl);

} // namespace
} // namespace c10_npu
