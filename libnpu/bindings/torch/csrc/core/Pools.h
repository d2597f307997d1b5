// SPDX-License-Identifier: MIT
// libnpu's pools under PyTorch's names for them, and the calls that take and return blocks.
#pragma once

#include <c10/core/Allocator.h>
#include <npu/pool.h>
#include <torch_npu/csrc/core/npu/NPUException.h>

#include <atomic>

namespace c10_npu
{

// A private pool lives as long as a graph or a MemPool holds it.
TORCH_NPU_API std::shared_ptr<npu_pool> find_or_create_pool(c10::MempoolId_t name,
                                                            c10::DeviceIndex device);

// The name of the pool with that npu_pool_id(). One that C code has made is {id, 0}.
TORCH_NPU_API c10::MempoolId_t pool_name(uint64_t id);

// Runs around this thread's calls of the pools, while libnpu holds no lock.
class PoolCallHooks
{
public:
    virtual void before(bool is_free) noexcept = 0;
    // Throws only after an allocation that has failed.
    virtual void after() = 0;

protected:
    ~PoolCallHooks() = default;
};

extern TORCH_NPU_API std::atomic<PoolCallHooks *> pool_call_hooks;

template <typename Call>
npu_status call_pool(bool is_free, Call call)
{
    PoolCallHooks *hooks = pool_call_hooks.load(std::memory_order_acquire);

    if (C10_LIKELY(!hooks))
        return call();
    hooks->before(is_free);
    const npu_status status = call();
    hooks->after();
    return status;
}

inline void *allocate_from_pool(npu_pool *pool, npu_stream *stream, size_t size)
{
    void *pointer = nullptr;

    NPU_CHECK(call_pool(false, [&] { return npu_pool_alloc(pool, stream, size, &pointer); }));
    return pointer;
}

inline npu_status free_to_pool(void *pointer)
{
    return call_pool(true, [&] { return npu_pool_free(pointer); });
}

namespace NPUCachingAllocator
{

// allocate() from the given pool, or with null from the stream's own. It asks no Interposer.
TORCH_NPU_API c10::DataPtr allocate_in(npu_pool *pool, c10::DeviceIndex device, size_t size);

} // namespace NPUCachingAllocator
} // namespace c10_npu
