// SPDX-License-Identifier: MIT
#include "core/Pools.h"

#include <map>
#include <mutex>

namespace c10_npu
{
namespace
{

struct Registry {
    std::mutex mutex;
    std::map<std::pair<c10::MempoolId_t, c10::DeviceIndex>, std::weak_ptr<npu_pool>> pools;
    // Kept for good, since blocks and their history outlive a pool.
    std::map<uint64_t, c10::MempoolId_t> names;
};

Registry &registry = *new Registry;

} // namespace

std::atomic<PoolCallHooks *> pool_call_hooks;

std::shared_ptr<npu_pool> find_or_create_pool(c10::MempoolId_t name, c10::DeviceIndex device)
{
    const std::lock_guard lock(registry.mutex);

    std::erase_if(registry.pools, [](const auto &entry) { return entry.second.expired(); });
    std::weak_ptr<npu_pool> &known = registry.pools[{name, device}];
    std::shared_ptr<npu_pool> pool = known.lock();
    if (!pool) {
        npu_pool *created = nullptr;

        NPU_CHECK(npu_pool_create(device, &created));
        pool.reset(created, npu_pool_destroy);
        known = pool;
        registry.names[npu_pool_id(created)] = name;
    }
    return pool;
}

c10::MempoolId_t pool_name(uint64_t id)
{
    const std::lock_guard lock(registry.mutex);
    const auto found = registry.names.find(id);

    return found == registry.names.end() ? c10::MempoolId_t{id, 0} : found->second;
}

} // namespace c10_npu
