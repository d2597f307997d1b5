// SPDX-License-Identifier: MIT
#pragma once

#include <npu/ccl.h>
#include <torch/csrc/distributed/c10d/Store.hpp>

namespace c10d_npu
{

// Some of a group's ranks, who find each other through its store. The first of them leads.
class StoreRendezvous
{
public:
    // Announces this rank.
    StoreRendezvous(c10d::Store &store, std::vector<int> ranks, int rank,
                    std::chrono::milliseconds timeout);

    // Waits for the others.
    void barrier();
    // The same, but HCCL_CONNECT_TIMEOUT does not shorten the wait.
    void barrier(std::chrono::milliseconds timeout)
    {
        timeout_ = timeout;
        barrier();
    }
    npu_ccl_root_info shareRootInfo();

private:
    std::string key(const char *kind, int rank) const;
    void await(const std::vector<std::string> &keys);
    void timeOut();
    // The leader makes the answer, knowing whether all are on its host.
    std::vector<uint8_t> exchange(const std::function<std::vector<uint8_t>(bool)> &answer);

    c10d::Store &store_;
    const std::vector<int> ranks_;
    const int rank_;
    std::chrono::milliseconds timeout_;
    std::vector<uint8_t> host_;
};

} // namespace c10d_npu
