// SPDX-License-Identifier: MIT
// Private pools, bare blocks, and pinning memory that exists.
#include <npu/memory.h>
#include <pybind11/stl.h>
#include <torch_npu/csrc/core/npu/NPUStream.h>

#include "core/HostAccesses.h"
#include "core/Interposer.h"
#include "core/Pools.h"
#include "python/Bindings.h"

namespace
{

using namespace c10_npu;
using NPUCachingAllocator::Interposer;
using NPUCachingAllocator::interposer;

struct Pool {
    Pool(c10::MempoolId_t name, c10::DeviceIndex device, bool lends, bool no_split)
        : device(device), handle(find_or_create_pool(name, device))
    {
        NPU_CHECK(npu_pool_set_flags(handle.get(), (lends ? NPU_POOL_LENDS : 0) |
                                                       (no_split ? NPU_POOL_NO_SPLIT : 0)));
    }

    c10::DeviceIndex device;
    std::shared_ptr<npu_pool> handle;
};

// Sends this thread's new tensors on the pool's device there. Routes may end in any order and on
// any thread, as a generator's contexts do, so the thread's chain owns them.
class PoolRoute final : public Interposer
{
public:
    static std::shared_ptr<PoolRoute> begin(const Pool &pool)
    {
        auto route = std::make_shared<PoolRoute>();

        drop_ended();
        route->pool_ = pool;
        route->previous_ = std::exchange(interposer, route.get());
        chain.push_back(route);
        return route;
    }

    void end()
    {
        {
            const std::lock_guard lock(mutex_);
            pool_.reset();
        }
        drop_ended();
    }

    c10::DataPtr allocate(c10::DeviceIndex device, size_t size) override
    {
        // Only a graph's own pool keeps its blocks for the replays.
        if (const auto pool = current();
            pool && pool->device == device && !getCurrentNPUStream(device).is_capturing())
            return NPUCachingAllocator::allocate_in(pool->handle.get(), device, size);
        return previous_ ? previous_->allocate(device, size)
                         : NPUCachingAllocator::allocate_in(nullptr, device, size);
    }

private:
    static inline thread_local std::vector<std::shared_ptr<PoolRoute>> chain;

    static void drop_ended()
    {
        while (!chain.empty() && interposer == chain.back().get() && !chain.back()->current()) {
            interposer = chain.back()->previous_;
            chain.pop_back();
        }
    }

    std::optional<Pool> current()
    {
        const std::lock_guard lock(mutex_);
        return pool_;
    }

    std::mutex mutex_;
    std::optional<Pool> pool_;
    Interposer *previous_ = nullptr;
};

} // namespace

TORCH_NPU_BINDINGS(module)
{
    py::class_<Pool>(module, "Pool")
        .def(py::init<c10::MempoolId_t, c10::DeviceIndex, bool, bool>())
        .def("use_count", [](const Pool &pool) { return pool.handle.use_count(); });
    py::class_<PoolRoute, std::shared_ptr<PoolRoute>>(module, "PoolRoute")
        .def(py::init(&PoolRoute::begin))
        .def("end", &PoolRoute::end);

    module.def("raw_alloc", [](size_t size, uintptr_t stream) {
        return reinterpret_cast<uintptr_t>(
            allocate_from_pool(nullptr, reinterpret_cast<npu_stream *>(stream), size));
    });
    module.def("raw_free", [](uintptr_t pointer) {
        NPU_CHECK(free_to_pool(reinterpret_cast<void *>(pointer)));
    });
    module.def("register_host_memory", [](uintptr_t pointer, size_t size) {
        NPU_CHECK(npu_memory_register(reinterpret_cast<void *>(pointer), size, 0));
        c10_npu::watch_host_accesses();
    });
    module.def(
        "unregister_host_memory",
        [](uintptr_t pointer) {
            NPU_CHECK(npu_memory_unregister(reinterpret_cast<void *>(pointer)));
        },
        WithoutGil());
}
