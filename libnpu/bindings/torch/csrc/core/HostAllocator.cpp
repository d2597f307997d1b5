// SPDX-License-Identifier: MIT
// Pinned memory. PyTorch's cache holds a block back until the copies that use it are done.
#include <ATen/core/CachingHostAllocator.h>
#include <npu/memory.h>
#include <torch_npu/csrc/core/npu/NPUEvent.h>

namespace c10_npu
{
namespace
{

struct PinnedCache final : at::CachingHostAllocatorImpl<NPUStream, NPUEvent> {
    void copy_data(void *to, const void *from, size_t size) const override
    {
        std::memcpy(to, from, size);
    }

    void allocate_host_memory(size_t size, void **pointer) override
    {
        NPU_CHECK(npu_memory_alloc_host(size, 0, pointer));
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

    bool query_event(NPUEvent &event) override
    {
        return !event.isCreated() || npu_event_query(event) != NPU_NOT_READY;
    }

    NPUStream get_current_stream() const override { return getCurrentNPUStream(); }
    bool stream_is_capturing(NPUStream stream) const override { return stream.is_capturing(); }
};

void free_pinned(void *block);

// Never destroyed: tensors with static lifetime may outlive this file's objects.
auto *const allocator = new at::CachingHostAllocatorInterface<PinnedCache, free_pinned>;
const at::HostAllocatorRegistry<kNPU> registered(allocator);

void free_pinned(void *block)
{
    allocator->free(block);
}

} // namespace
} // namespace c10_npu
