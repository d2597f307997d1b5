// SPDX-License-Identifier: MIT
#pragma once

#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <torch_npu/csrc/core/npu/NPUException.h>

namespace c10_npu
{

// What ATen asks of an accelerator. Loading the library registers one.
struct TORCH_NPU_API NPUHooksInterface : at::PrivateUse1HooksInterface {
    bool isBuilt() const override { return true; }
    bool isAvailable() const override;
    bool hasPrimaryContext(c10::DeviceIndex device) const override;

    c10::DeviceIndex deviceCount() const override;
    c10::DeviceIndex getCurrentDevice() const override;
    void setCurrentDevice(c10::DeviceIndex device) const override;
    c10::DeviceIndex exchangeDevice(c10::DeviceIndex device) const override;
    c10::DeviceIndex maybeExchangeDevice(c10::DeviceIndex device) const override;

    const at::Generator &getDefaultGenerator(c10::DeviceIndex device) const override;
    at::Generator getNewGenerator(c10::DeviceIndex device = -1) const override;

    at::Device getDeviceFromPtr(void *data) const override;
    bool isPinnedPtr(const void *data) const override;
    at::Allocator *getPinnedMemoryAllocator() const override;
    void resizePrivateUse1Bytes(const c10::Storage &storage, size_t size) const override;
};

struct NPUHooksArgs : at::PrivateUse1HooksArgs {
};

TORCH_NPU_API at::PrivateUse1HooksInterface *get_npu_hooks();

} // namespace c10_npu
