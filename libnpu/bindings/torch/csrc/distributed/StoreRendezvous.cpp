// SPDX-License-Identifier: MIT
#include "distributed/StoreRendezvous.h"

#include <thread>

#include "distributed/Communicator.h"

namespace c10d_npu
{
namespace
{

template <typename T>
std::vector<uint8_t> to_bytes(const T &value)
{
    const auto *bytes = reinterpret_cast<const uint8_t *>(&value);
    return {bytes, bytes + sizeof(value)};
}

// To a store 0 means no limit, but to libnpu the default.
std::chrono::milliseconds join_timeout(std::chrono::milliseconds given)
{
    uint64_t join_ms, wait_ms;

    if (given == c10d::Store::kNoTimeout)
        given = std::chrono::milliseconds::max();
    check_ccl(npu_ccl_get_timeouts(std::max<int64_t>(given.count(), 1), &join_ms, &wait_ms));
    return std::chrono::milliseconds(join_ms);
}

} // namespace

StoreRendezvous::StoreRendezvous(c10d::Store &store, std::vector<int> ranks, int rank,
                                 std::chrono::milliseconds timeout)
    : store_(store), ranks_(std::move(ranks)), rank_(rank), timeout_(join_timeout(timeout))
{
    uint64_t host;

    check_ccl(npu_ccl_host_id(&host));
    host_ = to_bytes(host);
    store_.set(key("host", rank_), host_);
}

std::string StoreRendezvous::key(const char *kind, int rank) const
{
    return c10::str("hccl/", ranks_.front(), "-", ranks_.back(), "-", ranks_.size(), "/", kind, "/",
                    rank);
}

// It polls, since nothing can interrupt a store's own wait.
void StoreRendezvous::await(const std::vector<std::string> &keys)
{
    using std::chrono::microseconds;
    const auto start = std::chrono::steady_clock::now();

    for (microseconds nap(50); !store_.check(keys); nap = std::min(2 * nap, microseconds(10000))) {
        const auto waited = std::chrono::steady_clock::now() - start;

        NPU_CHECK(npu_check_interrupt());
        if (std::chrono::floor<std::chrono::milliseconds>(waited) >= timeout_)
            timeOut();
        std::this_thread::sleep_for(nap);
    }
}

void StoreRendezvous::timeOut()
{
    std::vector<int> missing;

    std::ranges::copy_if(ranks_, std::back_inserter(missing),
                         [this](int rank) { return !store_.check({key("host", rank)}); });
    // The leader deletes all these keys once everyone has come.
    const bool all_came = missing.empty() || missing.size() == ranks_.size();

    TORCH_CHECK_WITH(DistBackendError, false, "hccl: timed out after ", timeout_.count(), " ms: ",
                     all_came ? "a rank stopped while it was joining"
                              : c10::str("rank ", c10::Join(", rank ", missing), " never joined"));
}

// Whoever reads a key deletes it, so a group that is made again under its name finds none.
std::vector<uint8_t>
StoreRendezvous::exchange(const std::function<std::vector<uint8_t>(bool)> &answer)
{
    std::vector<uint8_t> result;

    if (rank_ != ranks_.front()) {
        await({key("answer", rank_)});
        result = store_.get(key("answer", rank_));
        store_.deleteKey(key("answer", rank_));
        return result;
    }
    std::vector<std::string> keys;
    bool one_host = true;

    for (const int rank : ranks_)
        keys.push_back(key("host", rank));
    await(keys);
    for (const std::string &each : keys) {
        one_host &= store_.get(each) == host_;
        store_.deleteKey(each);
    }
    result = answer(one_host);
    for (size_t i = 1; i < ranks_.size(); i++)
        store_.set(key("answer", ranks_[i]), result);
    return result;
}

// The store may be in the leader's process, which must not leave before the others have read it.
void StoreRendezvous::barrier()
{
    exchange([](bool) { return std::vector<uint8_t>{1}; });
    if (rank_ != ranks_.front()) {
        store_.set(key("left", rank_), host_);
        return;
    }
    for (size_t i = 1; i < ranks_.size(); i++) {
        await({key("left", ranks_[i])});
        store_.deleteKey(key("left", ranks_[i]));
    }
}

npu_ccl_root_info StoreRendezvous::shareRootInfo()
{
    npu_ccl_root_info info;
    // The answer is a root info after a 0, or else the leader's error.
    const std::vector<uint8_t> answer = exchange([&info](bool one_host) {
        const char *chosen = std::getenv("NPU_CCL_ADDRESS");
        const char *address = chosen && *chosen ? chosen : "auto";
        std::vector<uint8_t> bytes;

        if (npu_ccl_root_info_create(one_host ? "" : address, &info) != NPU_OK) {
            const std::string_view error = npu_last_error();
            return std::vector<uint8_t>(error.begin(), error.end());
        }
        bytes = to_bytes(info);
        bytes.insert(bytes.begin(), 0);
        return bytes;
    });

    TORCH_CHECK_WITH(DistBackendError, answer.size() == 1 + sizeof(info) && !answer[0],
                     "hccl: rank ", ranks_.front(),
                     " cannot start the root: ", std::string(answer.begin(), answer.end()));
    std::memcpy(&info, answer.data() + 1, sizeof(info));
    return info;
}

} // namespace c10d_npu
