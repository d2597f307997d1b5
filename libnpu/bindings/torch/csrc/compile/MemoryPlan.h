// SPDX-License-Identifier: MIT
// Where the tensors of a compiled graph lie. A plan comes from watching one run, so it covers what
// operators allocate inside themselves too.
#pragma once

#include <c10/core/Storage.h>

#include "core/Interposer.h"

namespace torch_npu::compile
{

struct MemoryPlan {
    static constexpr size_t kNever = SIZE_MAX;

    // Times count a run's allocations and frees. A block that never dies is a result's.
    struct Block {
        size_t size;
        size_t born;
        size_t died = kNever;
        size_t buffer = 0;
        size_t offset = 0;
    };

    // Gives each result a buffer of its own. The other blocks go into the buffers of results that
    // are born after their death, or else into one more, the arena.
    void arrange();

    std::vector<Block> blocks;   // in order of birth
    std::vector<size_t> buffers; // their sizes; the arena is last
};

// Serves the allocations of one run.
class Tenancy final : public c10_npu::NPUCachingAllocator::Interposer,
                      public std::enable_shared_from_this<Tenancy>
{
public:
    // From the pool, to make a plan.
    Tenancy() = default;

    // From the buffers for as long as the run does what the plan says, and then from the pool.
    Tenancy(const MemoryPlan &plan, std::vector<c10::DataPtr> buffers)
        : plan_(&plan), buffers_(std::move(buffers))
    {
    }

    // Puts a tenancy in charge of this thread's allocations, or with null the pool.
    class Scope
    {
    public:
        explicit Scope(Tenancy *tenancy);
        Scope(const Scope &) = delete;
        ~Scope();

    private:
        Interposer *previous_;
    };

    c10::DataPtr allocate(c10::DeviceIndex device, size_t size) override;

    // Makes a result's storage an ordinary one. Gives its block's number, if it is this run's.
    std::optional<size_t> hand_over(const c10::Storage &storage);

    // Whether the run has done all that the plan says, and nothing else.
    bool followed_plan() const;

    MemoryPlan take_record() { return std::move(record_); }

private:
    struct Lease;

    static void end_lease(void *lease);

    const MemoryPlan *plan_ = nullptr;
    std::vector<c10::DataPtr> buffers_;
    MemoryPlan record_;
    size_t clock_ = 0;
    bool strayed_ = false;
};

} // namespace torch_npu::compile
