// SPDX-License-Identifier: MIT
#include <torch_npu/csrc/core/npu/NPUHooksInterface.h>

#include <ATen/core/CachingHostAllocator.h>
#include <npu/npu.h>
#include <torch_npu/csrc/aten/NPUGeneratorImpl.h>
#include <torch_npu/csrc/core/npu/NPUCachingAllocator.h>
#include <torch_npu/csrc/libs/init_npu.h>

#include "core/Internal.h"

namespace c10_npu
{
namespace
{

npu_pointer_info query_pointer(const void *pointer)
{
    npu_pointer_info info = NPU_POINTER_INFO_INIT;

    // In a forked child nothing is the device's any more.
    if (npu_memory_query(pointer, &info) != NPU_OK)
        info.kind = NPU_MEMORY_UNKNOWN;
    return info;
}

const bool registered = [] {
    c10::register_privateuse1_backend("npu");
    at::RegisterPrivateUse1HooksInterface(get_npu_hooks());
    return true;
}();

} // namespace

at::PrivateUse1HooksInterface *get_npu_hooks()
{
    static auto *hooks = new NPUHooksInterface;
    return hooks;
}

bool NPUHooksInterface::isAvailable() const
{
    return device_count() > 0;
}

bool NPUHooksInterface::hasPrimaryContext(c10::DeviceIndex device) const
{
    return npu_device_is_open(device);
}

c10::DeviceIndex NPUHooksInterface::deviceCount() const
{
    return device_count();
}

c10::DeviceIndex NPUHooksInterface::getCurrentDevice() const
{
    return current_device();
}

void NPUHooksInterface::setCurrentDevice(c10::DeviceIndex device) const
{
    set_device(device);
}

c10::DeviceIndex NPUHooksInterface::exchangeDevice(c10::DeviceIndex device) const
{
    return exchange_device(resolve_device(device));
}

c10::DeviceIndex NPUHooksInterface::maybeExchangeDevice(c10::DeviceIndex device) const
{
    return exchangeDevice(device);
}

const at::Generator &NPUHooksInterface::getDefaultGenerator(c10::DeviceIndex device) const
{
    return at_npu::detail::getDefaultNPUGenerator(device);
}

at::Generator NPUHooksInterface::getNewGenerator(c10::DeviceIndex device) const
{
    return at_npu::detail::createNPUGenerator(device);
}

at::Device NPUHooksInterface::getDeviceFromPtr(void *data) const
{
    const npu_pointer_info info = query_pointer(data);

    TORCH_CHECK(info.kind == NPU_MEMORY_DEVICE, "The pointer ", data, " is not in npu memory");
    return {kNPU, static_cast<c10::DeviceIndex>(info.device)};
}

bool NPUHooksInterface::isPinnedPtr(const void *data) const
{
    const npu_memory_kind kind = query_pointer(data).kind;

    return kind == NPU_MEMORY_HOST || kind == NPU_MEMORY_REGISTERED;
}

at::Allocator *NPUHooksInterface::getPinnedMemoryAllocator() const
{
    return at::getHostAllocator(kNPU);
}

void NPUHooksInterface::resizePrivateUse1Bytes(const c10::Storage &storage, size_t size) const
{
    TORCH_CHECK(storage.resizable(), "Trying to resize storage that is not resizable");

    const c10::DeviceIndex device = storage.device().index();
    c10::DataPtr data = NPUCachingAllocator::allocate(device, size);

    if (storage.data()) {
        NPU_CHECK(npu_copy_async(current_stream(device), data.get(), storage.data(),
                                 std::min(size, storage.nbytes())));
        NPUCachingAllocator::recordStream(storage.data_ptr(), getCurrentNPUStream(device));
    }
    storage.set_data_ptr_noswap(std::move(data));
    storage.set_nbytes(size);
}

} // namespace c10_npu

namespace torch_npu
{

void init_npu(c10::DeviceIndex device)
{
    c10_npu::set_device(c10_npu::resolve_device(device));
    c10_npu::current_stream();
}

void init_npu(const std::string &device)
{
    init_npu(c10::Device(device));
}

void init_npu(const c10::Device &device)
{
    TORCH_CHECK(device.type() == c10_npu::kNPU, "Expected an npu device, but got ", device);
    init_npu(device.index());
}

void finalize_npu()
{
    for (c10::DeviceIndex device = 0; device < c10_npu::device_count(); device++) {
        if (npu_device_is_open(device))
            c10_npu::device_synchronize(device);
    }
    c10_npu::NPUCachingAllocator::emptyCache();
    at::getHostAllocator(c10_npu::kNPU)->empty_cache();
}

} // namespace torch_npu

void torch::npu::synchronize(int64_t device)
{
    TORCH_CHECK(device >= -1 && device < c10_npu::device_count(),
                "NPU error: invalid device ordinal ", device);
    c10_npu::device_synchronize(static_cast<c10::DeviceIndex>(device));
}
