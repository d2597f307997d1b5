// SPDX-License-Identifier: MIT
#include "distributed/Timing.h"

#include <npu/device.h>

#include <list>
#include <thread>

namespace c10d_npu
{
namespace
{

using namespace std::chrono_literals;

struct Report {
    std::shared_ptr<const TimedCall> call;
    std::shared_ptr<CompletionHook> hook;
    const CompletionHook *owner; // stays until the hook has been called and let go
};

// A thread runs for as long as there are reports. Only it removes them.
struct Reports {
    std::mutex mutex;
    std::list<Report> pending;
};

Reports &reports = *new Reports;
thread_local bool is_reporting;

// False while the call is still running.
bool deliver(const Report &report)
{
    const TimedCall &call = *report.call;
    const npu_status status = npu_event_query(call.end);

    try {
        if (status == NPU_OK) {
            (*report.hook)(std::make_shared<c10d::WorkInfo>(
                call.type, call.sequence, call.queued, std::chrono::steady_clock::now(),
                std::chrono::duration<float, std::milli>(call.start.elapsed_time(call.end))));
        }
    } catch (const std::exception &error) {
        TORCH_WARN("hccl: a completion hook failed: ", error.what());
    }
    return status != NPU_NOT_READY;
}

// It polls, since a receive that waits for its sender must not hold up the reports behind it.
void deliver_all()
{
    is_reporting = true;
    for (;; std::this_thread::sleep_for(1ms)) {
        std::unique_lock lock(reports.mutex);

        for (auto each = reports.pending.begin(); each != reports.pending.end();) {
            lock.unlock();
            const bool delivered = deliver(*each);

            // Letting go of a Python hook takes Python's lock.
            if (delivered)
                each->hook.reset();
            lock.lock();
            each = delivered ? reports.pending.erase(each) : std::next(each);
        }
        if (reports.pending.empty())
            return;
    }
}

} // namespace

void report_completion(std::shared_ptr<const TimedCall> call, std::shared_ptr<CompletionHook> hook)
{
    const std::lock_guard lock(reports.mutex);
    const CompletionHook *owner = hook.get();

    if (reports.pending.empty())
        std::thread(deliver_all).detach();
    reports.pending.push_back({std::move(call), std::move(hook), owner});
}

void await_completions(const CompletionHook *hook)
{
    const auto is_awaited = [hook](const Report &report) { return !hook || report.owner == hook; };

    for (; !is_reporting && !npu_is_forked(); std::this_thread::sleep_for(1ms)) {
        NPU_CHECK(npu_check_interrupt());
        const std::lock_guard lock(reports.mutex);

        if (std::ranges::none_of(reports.pending, is_awaited))
            return;
    }
}

} // namespace c10d_npu
