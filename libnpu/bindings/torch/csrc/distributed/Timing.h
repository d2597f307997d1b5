// SPDX-License-Identifier: MIT
// How long a group's calls took on the device, and the hooks that are told when one has ended.
#pragma once

#include <torch_npu/csrc/core/npu/NPUEvent.h>
#include <torch_npu/csrc/distributed/ProcessGroupHCCL.hpp>

namespace c10d_npu
{

using CompletionHook = ProcessGroupHCCL::Hook;

struct TimedCall {
    c10d::OpType type;
    uint64_t sequence;
    std::chrono::steady_clock::time_point queued = std::chrono::steady_clock::now();
    c10_npu::NPUEvent start{NPU_EVENT_TIMING};
    c10_npu::NPUEvent end{NPU_EVENT_TIMING};
};

// Calls the hook on another thread once the call has ended. It is not called for one that fails.
void report_completion(std::shared_ptr<const TimedCall> call, std::shared_ptr<CompletionHook> hook);

// Blocks until no call is left to report to this hook, or with nullptr to any. The caller must not
// hold Python's lock.
TORCH_NPU_API void await_completions(const CompletionHook *hook);

} // namespace c10d_npu
