// SPDX-License-Identifier: MIT
#include <torch_npu/csrc/core/npu/NPUCachingAllocator.h>

#include <c10/core/RefcountedDeleter.h>
#include <npu/copy.h>
#include <npu/device.h>
#include <npu/pool.h>

#include "core/HeldWork.h"
#include "core/Internal.h"
#include "core/Interposer.h"
#include "core/Pools.h"

namespace c10_npu::NPUCachingAllocator
{
namespace
{

using c10::CachingAllocator::StatArray;

// This fails only in a forked child, which has no memory to give back.
void free_block(void *pointer)
{
    if (C10_UNLIKELY(held_work))
        held_work->before_free(pointer);
    free_to_pool(pointer);
}

// Both sides order their size classes as all, small, large.
StatArray convert(const npu_counter (&counters)[3])
{
    StatArray stats;

    for (size_t i = 0; i < stats.size(); i++) {
        stats[i].current = static_cast<int64_t>(counters[i].current);
        stats[i].peak = static_cast<int64_t>(counters[i].peak);
        stats[i].allocated = static_cast<int64_t>(counters[i].added);
        stats[i].freed = static_cast<int64_t>(counters[i].removed);
    }
    return stats;
}

class Allocator final : public c10::DeviceAllocator
{
public:
    c10::DataPtr allocate(size_t size) override { return NPUCachingAllocator::allocate(-1, size); }
    c10::DeleterFnPtr raw_deleter() const override { return free_block; }
    bool initialized() override { return true; }
    void emptyCache(c10::MempoolId_t) override { NPUCachingAllocator::emptyCache(); }

    void copy_data(void *to, const void *from, size_t size) const override
    {
        NPU_CHECK(npu_copy_async(current_stream(), to, from, size));
    }

    void recordStream(const c10::DataPtr &pointer, c10::Stream stream) override
    {
        NPUCachingAllocator::recordStream(pointer, NPUStream(stream));
    }

    c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex device) override
    {
        npu_pool_stats pool = NPU_POOL_STATS_INIT;
        c10::CachingDeviceAllocator::DeviceStats stats;

        // Asking must not open the device, or a logger would keep the process from forking.
        device = resolve_device(device);
        if (npu_device_is_open(device))
            NPU_CHECK(npu_pool_get_stats(device, &pool));
        stats.allocation = convert(pool.allocations);
        stats.allocated_bytes = convert(pool.allocated_bytes);
        stats.requested_bytes = convert(pool.requested_bytes);
        stats.active = convert(pool.active);
        stats.active_bytes = convert(pool.active_bytes);
        stats.segment = convert(pool.segments);
        stats.reserved_bytes = convert(pool.reserved_bytes);
        stats.inactive_split = convert(pool.split);
        stats.inactive_split_bytes = convert(pool.split_bytes);
        stats.num_alloc_retries = static_cast<int64_t>(pool.retries);
        stats.num_ooms = static_cast<int64_t>(pool.failures);
        stats.num_device_alloc = stats.segment[NPU_SIZE_ALL].allocated;
        stats.num_device_free = stats.segment[NPU_SIZE_ALL].freed;
        stats.max_split_size = -1;
        return stats;
    }

    void resetAccumulatedStats(c10::DeviceIndex device) override
    {
        if (device = resolve_device(device); npu_device_is_open(device))
            NPU_CHECK(npu_pool_reset_totals(device));
    }

    void resetPeakStats(c10::DeviceIndex device) override
    {
        if (device = resolve_device(device); npu_device_is_open(device))
            NPU_CHECK(npu_pool_reset_peaks(device));
    }

    std::pair<size_t, size_t> getMemoryInfo(c10::DeviceIndex device) override
    {
        uint64_t free = 0;
        uint64_t total = 0;

        NPU_CHECK(npu_device_get_memory(resolve_device(device), &free, &total));
        return {free, total};
    }
};

const c10::AllocatorRegisterer<kNPU> registered(get());

} // namespace

// Never destroyed: tensors with static lifetime may outlive this file's objects.
c10::DeviceAllocator *get()
{
    static auto *allocator = new Allocator;
    return allocator;
}

thread_local constinit Interposer *interposer = nullptr;

c10::DataPtr allocate_in(npu_pool *pool, c10::DeviceIndex device, size_t size)
{
    void *pointer = allocate_from_pool(pool, peek_current_stream(device), size);

    return {pointer, pointer, free_block, c10::Device(kNPU, device)};
}

c10::DataPtr allocate(c10::DeviceIndex device, size_t size)
{
    device = resolve_device(device);
    if (C10_UNLIKELY(interposer) && size)
        return interposer->allocate(device, size);
    return allocate_in(nullptr, device, size);
}

void recordStream(const c10::DataPtr &pointer, NPUStream stream)
{
    void *block = pointer.get_context();
    c10::DeleterFnPtr deleter = pointer.get_deleter();

    // Several storages may each hold a part of one block.
    if (deleter == c10::refcounted_deleter) {
        const auto &owner = static_cast<c10::RefcountedDeleterContext *>(block)->other_ctx;

        block = owner.get();
        deleter = owner.get_deleter();
    }
    // Imported and swapped memory is not cached, and its free waits for every stream.
    if (block && deleter == free_block)
        NPU_CHECK(npu_pool_record_stream(block, stream));
}

void emptyCache()
{
    for (int device = 0; device < NPU_MAX_DEVICES; device++) {
        if (npu_device_is_open(device))
            NPU_CHECK(npu_pool_trim(device, 0));
    }
}

} // namespace c10_npu::NPUCachingAllocator
