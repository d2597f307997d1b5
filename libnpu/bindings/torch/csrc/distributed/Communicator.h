// SPDX-License-Identifier: MIT
#pragma once

#include <npu/ccl.h>
#include <torch/csrc/distributed/c10d/Store.hpp>
#include <torch_npu/csrc/core/npu/NPUEvent.h>

#include <map>
#include <mutex>

namespace c10d_npu
{

// Throws c10::DistBackendError, or what NPU_CHECK does for a status that any call can have.
void check_ccl(npu_status status);

// Owns a libnpu communicator. A failed call ends like any other, so the host checks for one after
// each of its waits on a device: that is the first point at which it could see an undefined result.
class Communicator
{
public:
    explicit Communicator(npu_ccl_comm *handle);
    Communicator(const Communicator &) = delete;
    ~Communicator();

    npu_ccl_comm *handle() const { return handle_; }

    // Throws its failure, if it has one.
    void check();
    // Notes that a call has just been queued on the stream.
    void track(const c10_npu::NPUStream &stream);
    void drain();
    void abort();

private:
    static void checkAll();
    // Returns a failure that may have spoilt a call and has not been thrown yet.
    npu_status verify();

    npu_ccl_comm *const handle_;
    std::mutex mutex_;
    std::map<npu_stream *, c10_npu::NPUEvent> last_calls_;
    bool unverified_ = false;
    bool captured_ = false; // a replay can run at any time
    bool reported_ = false;
};

// Some of a group's ranks, who find each other through its store. The first of them leads.
class Meeting
{
public:
    // Announces this rank.
    Meeting(c10d::Store &store, std::vector<int> ranks, int rank,
            std::chrono::milliseconds timeout);

    // Waits for the others.
    void barrier();
    npu_ccl_root_info shareRootInfo();

private:
    std::string key(const char *kind, int rank) const;
    void await(const std::vector<std::string> &keys);
    // The leader makes the answer, knowing whether all are on its host.
    std::vector<uint8_t> exchange(const std::function<std::vector<uint8_t>(bool)> &answer);

    c10d::Store &store_;
    const std::vector<int> ranks_;
    const int rank_;
    const std::chrono::milliseconds timeout_;
    std::vector<uint8_t> host_;
};

} // namespace c10d_npu
