// SPDX-License-Identifier: MIT
#include "compile/MemoryPlan.h"

#include <npu/pool.h>
#include <torch_npu/csrc/core/npu/NPUCachingAllocator.h>

namespace torch_npu::compile
{
namespace
{

using c10_npu::NPUCachingAllocator::interposer;
using Block = MemoryPlan::Block;

size_t end_of(const Block &block)
{
    return (block.offset + block.size + NPU_POOL_ALIGNMENT - 1) & ~size_t{NPU_POOL_ALIGNMENT - 1};
}

// The lowest offset at which block meets none of the tenants, which are sorted by theirs.
size_t first_fit(const std::vector<const Block *> &tenants, const Block &block)
{
    size_t offset = 0;

    for (const Block *tenant : tenants) {
        if (tenant->offset >= offset + block.size)
            break;
        if (tenant->born < block.died && block.born < tenant->died)
            offset = std::max(offset, end_of(*tenant));
    }
    return offset;
}

} // namespace

void MemoryPlan::arrange()
{
    std::vector<Block *> temporaries;
    std::vector<std::vector<const Block *>> tenants;

    for (Block &block : blocks) {
        if (block.died != kNever) {
            temporaries.push_back(&block);
            continue;
        }
        block.buffer = buffers.size();
        buffers.push_back(block.size);
        tenants.push_back({&block});
    }
    const size_t arena = buffers.size();
    buffers.push_back(0);
    tenants.emplace_back();

    // The large ones go first, and the small ones fill the gaps.
    std::ranges::stable_sort(temporaries, std::greater(), &Block::size);
    for (Block *block : temporaries) {
        for (block->buffer = 0;; block->buffer++) {
            block->offset = first_fit(tenants[block->buffer], *block);
            if (block->buffer == arena || block->offset + block->size <= buffers[block->buffer])
                break;
        }
        std::vector<const Block *> &others = tenants[block->buffer];
        others.insert(std::ranges::upper_bound(others, block->offset, {}, &Block::offset), block);
        if (block->buffer == arena)
            buffers[arena] = std::max(buffers[arena], end_of(*block));
    }
}

// A block that lies in another's buffer owns nothing, but keeps the tenancy and its buffers alive.
struct Tenancy::Lease {
    std::shared_ptr<Tenancy> tenancy;
    size_t block;
    c10::DataPtr owned;
};

Tenancy::Scope::Scope(Tenancy *tenancy) : previous_(std::exchange(interposer, tenancy)) {}

Tenancy::Scope::~Scope()
{
    interposer = previous_;
}

c10::DataPtr Tenancy::allocate(c10::DeviceIndex device, size_t size)
{
    const size_t number = record_.blocks.size();
    const Block *planned =
        plan_ && number < plan_->blocks.size() ? &plan_->blocks[number] : nullptr;
    auto lease = std::make_unique<Lease>(shared_from_this(), number);
    void *pointer = nullptr;

    strayed_ |= !planned || planned->size != size || planned->born != clock_ ||
                buffers_[planned->buffer].device().index() != device;
    if (strayed_) {
        const Scope from_pool(nullptr);

        lease->owned = c10_npu::NPUCachingAllocator::allocate(device, size);
        pointer = lease->owned.get();
    } else {
        pointer = static_cast<char *>(buffers_[planned->buffer].get()) + planned->offset;
        if (planned->died == MemoryPlan::kNever)
            lease->owned = std::move(buffers_[planned->buffer]);
    }
    record_.blocks.push_back({size, clock_++});
    return {pointer, lease.release(), end_lease, c10::Device(c10_npu::kNPU, device)};
}

void Tenancy::end_lease(void *context)
{
    const std::unique_ptr<Lease> lease(static_cast<Lease *>(context));
    Tenancy &self = *lease->tenancy;

    if (interposer != &self)
        return;
    self.strayed_ = self.strayed_ || self.plan_->blocks[lease->block].died != self.clock_;
    self.record_.blocks[lease->block].died = self.clock_++;
}

std::optional<size_t> Tenancy::hand_over(const c10::Storage &storage)
{
    auto *lease = storage.data_ptr().cast_context<Lease>(end_lease);

    if (!lease || lease->tenancy.get() != this)
        return std::nullopt;
    const size_t block = lease->block;
    if (lease->owned)
        storage.set_data_ptr_noswap(std::move(lease->owned));
    return block;
}

bool Tenancy::followed_plan() const
{
    return !strayed_ &&
           std::ranges::equal(record_.blocks, plan_->blocks, {}, &Block::died, &Block::died);
}

} // namespace torch_npu::compile
