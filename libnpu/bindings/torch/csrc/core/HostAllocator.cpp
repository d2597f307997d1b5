// SPDX-License-Identifier: MIT
// Pinned memory. PyTorch's cache holds a block back until the copies that use it are done.
#include <ATen/core/CachingHostAllocator.h>
#include <npu/checker.h>
#include <npu/memory.h>
#include <torch_npu/csrc/core/npu/NPUEvent.h>
#include <torch_npu/csrc/core/npu/NPUGraph.h>

#include "core/HostAccesses.h"

namespace c10_npu
{
namespace
{

void free_pinned(void *block);

// A block that is allocated during a capture is used by every replay, so its tensor and its graph
// share it. PyTorch's own pools for captures would never give such a block back.
struct PinnedCache final : at::CachingHostAllocatorImpl<NPUStream, NPUEvent> {
    std::mutex shares_mutex;
    std::unordered_map<void *, std::shared_ptr<c10::DataPtr>> tensors_shares;

    std::pair<void *, void *> allocate(size_t size) override
    {
        const bool captured = size && !npu_is_forked() && get_current_stream().is_capturing();
        const auto [data, block] = CachingHostAllocatorImpl::allocate(size);

        npu_checker_note_reuse(data, size);
        if (captured) {
            const auto share = std::make_shared<c10::DataPtr>(data, block, free_pinned, c10::kCPU);

            NPUGraph::keep_pinned(current_stream(), share);
            const std::lock_guard lock(shares_mutex);
            tensors_shares[block] = share;
        }
        return {data, block};
    }

    // For a shared block this runs twice: for the tensor, and when the last share has gone.
    void free(void *block) override
    {
        std::unique_lock lock(shares_mutex);
        const auto share = tensors_shares.extract(block);

        lock.unlock();
        if (!share)
            CachingHostAllocatorImpl::free(block);
    }

    void copy_data(void *to, const void *from, size_t size) const override
    {
        std::memcpy(to, from, size);
    }

    void allocate_host_memory(size_t size, void **pointer) override
    {
        NPU_CHECK(npu_memory_alloc_host(size, 0, pointer));
        watch_host_accesses();
    }

    void free_block(at::HostBlock<NPUStream> *block) override { npu_memory_free(block->ptr_); }

    // This runs in a tensor's destructor. It fails on a stopped device or in a forked child, where
    // no copy is running any more, so the block may then be reused at once.
    void record_stream(std::optional<std::vector<NPUEvent>> &events, NPUStream stream) override
    {
        NPUEvent event;

        try {
            event.record(stream);
        } catch (const c10::Error &) {
            event = NPUEvent();
        }
        events->push_back(std::move(event));
    }

    // Any allocation may ask, so the answer orders nothing for the checker.
    bool query_event(NPUEvent &event) override
    {
        const bool ignored = npu_checker_ignore_waits(true);
        const bool is_done = !event.isCreated() || npu_event_query(event) != NPU_NOT_READY;

        npu_checker_ignore_waits(ignored);
        return is_done;
    }

    NPUStream get_current_stream() const override { return getCurrentNPUStream(); }
    bool stream_is_capturing(NPUStream stream) const override { return stream.is_capturing(); }
};

// Never destroyed: tensors with static lifetime may outlive this file's objects.
auto *const allocator = new at::CachingHostAllocatorInterface<PinnedCache, free_pinned>;
const at::HostAllocatorRegistry<kNPU> registered(allocator);

void free_pinned(void *block)
{
    allocator->free(block);
}

} // namespace
} // namespace c10_npu
