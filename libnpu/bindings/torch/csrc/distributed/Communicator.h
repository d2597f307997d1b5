// SPDX-License-Identifier: MIT
#pragma once

#include <npu/ccl.h>
#include <torch_npu/csrc/core/npu/NPUEvent.h>

#include <atomic>
#include <map>
#include <mutex>

namespace c10d_npu
{

// Throws c10::DistBackendError, or what NPU_CHECK does for a status that any call can have.
void check_ccl(npu_status status);

// Owns a libnpu communicator, and knows the last call on each stream.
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
    // Waits for its calls. Returns the status of one that did not end well, or NPU_OK.
    npu_status drain();
    void abort();
    // For its last owner. Also waits for replayed graphs, and returns what libnpu's destroy does.
    npu_status destroy();
    // Notes that the program knows of its failure, if it has one, and returns that.
    npu_status acknowledge();
    bool reported() const { return reported_; }

private:
    static void reportAll();

    npu_ccl_comm *handle_;
    std::mutex mutex_;
    std::map<npu_stream *, c10_npu::NPUEvent> last_calls_;
    std::atomic<bool> reported_ = false;
};

} // namespace c10d_npu
