// SPDX-License-Identifier: MIT
#include "distributed/Communicator.h"

#include <set>

#include "core/Internal.h"

namespace c10d_npu
{
namespace
{

// How long calls may still take when a group is dropped without having been shut down.
constexpr uint64_t kGraceNanoseconds = 10'000'000'000;

struct Registry {
    std::mutex mutex;
    std::set<Communicator *> live;
};

// Never destroyed: groups can outlive static destructors.
Registry &registry()
{
    static auto *const registry = new Registry;
    return *registry;
}

template <typename T>
std::vector<uint8_t> to_bytes(const T &value)
{
    const auto *bytes = reinterpret_cast<const uint8_t *>(&value);
    return {bytes, bytes + sizeof(value)};
}

} // namespace

void check_ccl(npu_status status)
{
    if (status == NPU_ERROR_OUT_OF_MEMORY || status == NPU_ERROR_FORKED)
        NPU_CHECK(status);
    TORCH_CHECK_WITH(DistBackendError, status == NPU_OK, npu_last_error(), " (",
                     npu_status_name(status), ")");
}

Communicator::Communicator(npu_ccl_comm *handle) : handle_(handle)
{
    const std::lock_guard lock(registry().mutex);

    registry().live.insert(this);
    c10_npu::after_wait = checkAll;
}

Communicator::~Communicator()
{
    {
        const std::lock_guard lock(registry().mutex);
        registry().live.erase(this);
    }
    for (const auto &[stream, event] : last_calls_) {
        if (npu_event_wait(event, kGraceNanoseconds) == NPU_ERROR_TIMEOUT)
            npu_ccl_comm_abort(handle_);
    }
    npu_ccl_comm_destroy(handle_);
}

npu_status Communicator::verify()
{
    const std::lock_guard lock(mutex_);

    if (reported_ || !(unverified_ || captured_))
        return NPU_OK;
    // In this order: a call that had finished before a good answer is good.
    unverified_ = std::ranges::any_of(
        last_calls_, [](const auto &call) { return npu_event_query(call.second) != NPU_OK; });
    const npu_status status = npu_ccl_comm_query(handle_);

    reported_ = status != NPU_OK;
    return status;
}

// One exception stands for all the groups that have failed so far.
void Communicator::checkAll()
{
    const std::lock_guard lock(registry().mutex);
    Communicator *failed = nullptr;

    for (Communicator *communicator : registry().live) {
        if (communicator->verify() != NPU_OK)
            failed = communicator;
    }
    if (failed)
        failed->check();
}

void Communicator::check()
{
    const npu_status status = npu_ccl_comm_query(handle_);

    if (status != NPU_OK) {
        const std::lock_guard lock(mutex_);

        reported_ = true;
        check_ccl(status);
    }
}

void Communicator::track(const c10_npu::NPUStream &stream)
{
    const std::lock_guard lock(mutex_);

    if (stream.is_capturing()) {
        captured_ = true;
        return;
    }
    last_calls_[stream].record(stream);
    unverified_ = true;
}

void Communicator::drain()
{
    std::vector<npu_event *> events;
    {
        const std::lock_guard lock(mutex_);

        for (const auto &[stream, event] : last_calls_)
            events.push_back(event);
    }
    // A wait that fails has ended too.
    for (npu_event *event : events)
        npu_event_synchronize(event);
}

void Communicator::abort()
{
    const std::lock_guard lock(mutex_);

    reported_ = true;
    npu_ccl_comm_abort(handle_);
}

Meeting::Meeting(c10d::Store &store, std::vector<int> ranks, int rank,
                 std::chrono::milliseconds timeout)
    : store_(store), ranks_(std::move(ranks)), rank_(rank), timeout_(timeout)
{
    uint64_t host;

    check_ccl(npu_ccl_host_id(&host));
    host_ = to_bytes(host);
    store_.set(key("host", rank_), host_);
}

std::string Meeting::key(const char *kind, int rank) const
{
    return c10::str("hccl/", ranks_.front(), "-", ranks_.back(), "-", ranks_.size(), "/", kind, "/",
                    rank);
}

void Meeting::await(const std::vector<std::string> &keys)
{
    try {
        store_.wait(keys, timeout_);
    } catch (const c10::Error &) { // each kind of store has its own for a time-out
        std::vector<int> missing;

        std::ranges::copy_if(ranks_, std::back_inserter(missing),
                             [this](int rank) { return !store_.check({key("host", rank)}); });
        if (missing.empty())
            throw;
        TORCH_CHECK_WITH(DistBackendError, false, "hccl: timed out after ", timeout_.count(),
                         " ms: rank ", c10::Join(", rank ", missing), " never joined");
    }
}

// Whoever reads a key deletes it, so a group that is made again under its name finds none.
std::vector<uint8_t> Meeting::exchange(const std::function<std::vector<uint8_t>(bool)> &answer)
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
void Meeting::barrier()
{
    exchange([](bool) { return std::vector<uint8_t>{1}; });
    if (rank_ != ranks_.front()) {
        store_.set(key("left", rank_), host_);
        return;
    }
    for (size_t i = 1; i < ranks_.size(); i++) {
        store_.wait({key("left", ranks_[i])}, timeout_);
        store_.deleteKey(key("left", ranks_[i]));
    }
}

npu_ccl_root_info Meeting::shareRootInfo()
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
                     " cannot open a meeting place: ", std::string(answer.begin(), answer.end()));
    std::memcpy(&info, answer.data() + 1, sizeof(info));
    return info;
}

} // namespace c10d_npu
