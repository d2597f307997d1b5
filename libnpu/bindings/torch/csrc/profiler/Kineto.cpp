// SPDX-License-Identifier: MIT
// Feeds libnpu's tracing to Kineto, and so to torch.profiler.
#define USE_KINETO
#define FMT_HEADER_ONLY

#include <libkineto.h>
#include <npu/device.h>
#include <output_base.h>
#include <torch/csrc/profiler/standalone/privateuse1_profiler.h>
#include <unistd.h>

#include <chrono>
#include <map>

#include "core/Internal.h"
#include "profiler/Records.h"

namespace torch_npu::profiler
{
namespace
{

using libkineto::ActivityType;

struct {
    std::mutex lock;
    bool wanted = false;
    bool counters = false;
    std::vector<Record> records;
} kept;

// The CPU operators that this thread is inside, as Kineto numbers them.
thread_local std::vector<uint64_t> outer_ids;

uint64_t monotonic_to_epoch()
{
    using namespace std::chrono;

    return nanoseconds(system_clock::now().time_since_epoch() -
                       steady_clock::now().time_since_epoch())
        .count();
}

class Session final : public libkineto::IActivityProfilerSession
{
public:
    Session()
    {
        const std::lock_guard guard(kept.lock);

        keep_ = std::exchange(kept.wanted, false);
        if (std::exchange(kept.counters, false))
            kinds_ |= NPU_TRACE_COUNTERS;
    }
    ~Session() override { toggleCollectionDynamic(false); }

    void start() override { toggleCollectionDynamic(true); }
    void stop() override { toggleCollectionDynamic(false); }
    std::vector<std::string> errors() override { return errors_; }

    void toggleCollectionDynamic(bool enable) override
    {
        if (enable && !subscriber_) {
            if (npu_trace_subscribe(kinds_, receive, this, &subscriber_) != NPU_OK)
                errors_.emplace_back(npu_last_error());
        } else if (!enable && subscriber_) {
            // A device that has failed has no more records to give.
            for (int device = 0; device < NPU_MAX_DEVICES; device++)
                if (npu_device_is_open(device))
                    c10_npu::drain_device(device);
            npu_trace_unsubscribe(std::exchange(subscriber_, nullptr));
        }
    }

    void pushCorrelationId(uint64_t id) override
    {
        outer_ids.push_back(npu_trace_set_external_id(id));
    }

    void popCorrelationId() override
    {
        npu_trace_set_external_id(outer_ids.empty() ? 0 : outer_ids.back());
        if (!outer_ids.empty())
            outer_ids.pop_back();
    }

    void processTrace(libkineto::ActivityLogger &logger) override
    {
        processTrace(
            logger, [](int32_t) { return nullptr; }, 0, 0);
    }

    void processTrace(libkineto::ActivityLogger &logger, libkineto::getLinkedActivityCallback find,
                      int64_t start_ns, int64_t) override
    {
        for (const Record &record : records_)
            if (record.raw.kind != NPU_TRACE_MEMORY)
                convert(record, find).log(logger);
        // getDeviceInfo() can name only one.
        for (const auto &[device, _] : streams_)
            if (device != streams_.begin()->first)
                logger.handleDeviceInfo(describe(device), start_ns);
        if (keep_) {
            const std::lock_guard guard(kept.lock);

            kept.records = std::move(records_);
        }
    }

    std::unique_ptr<libkineto::DeviceInfo> getDeviceInfo() override
    {
        if (streams_.empty())
            return nullptr;
        return std::make_unique<libkineto::DeviceInfo>(describe(streams_.begin()->first));
    }

    std::vector<libkineto::ResourceInfo> getResourceInfos() override
    {
        std::vector<libkineto::ResourceInfo> tracks;

        for (const auto &[device, streams] : streams_)
            for (const int64_t id : streams)
                tracks.push_back({id, id, device, "stream " + std::to_string(id)});
        return tracks;
    }

    std::unique_ptr<libkineto::CpuTraceBuffer> getTraceBuffer() override
    {
        return std::move(buffer_);
    }

private:
    static libkineto::DeviceInfo describe(int device)
    {
        // Devices sort after every process id.
        return {device, (1 << 23) + device, "NPU", "NPU " + std::to_string(device)};
    }

    static void receive(const npu_trace_record *raw, void *user)
    {
        auto &self = *static_cast<Session *>(user);
        const auto text = [](const char *chars) { return chars ? chars : ""; };

        // This comes on the allocating thread, which is how PyTorch finds the operator.
        if (raw->kind == NPU_TRACE_MEMORY)
            c10::reportMemoryUsageToProfiler(
                const_cast<void *>(raw->address), raw->size, raw->allocated_bytes,
                raw->reserved_bytes,
                c10::Device(c10::kPrivateUse1, static_cast<c10::DeviceIndex>(raw->device)));

        Record &record =
            self.records_.emplace_back(*raw, text(raw->name), text(raw->label), text(raw->engine));

        record.raw.start_ns += self.to_epoch_;
        record.raw.end_ns += self.to_epoch_;
    }

    libkineto::GenericTraceActivity &convert(const Record &record,
                                             const libkineto::getLinkedActivityCallback &find)
    {
        const npu_trace_record &raw = record.raw;
        const bool on_device = raw.kind == NPU_TRACE_DEVICE;
        // Ranges too: PyTorch drops the annotations that it did not make itself.
        const auto type =
            on_device ? ActivityType::CONCURRENT_KERNEL : ActivityType::PRIVATEUSE1_RUNTIME;

        buffer_->emplace_activity(buffer_->span, type,
                                  raw.kind == NPU_TRACE_API && raw.correlation ? "npu_launch"
                                                                               : record.name);

        libkineto::GenericTraceActivity &activity = *buffer_->activities.back();

        activity.startTime = static_cast<int64_t>(raw.start_ns);
        activity.endTime = static_cast<int64_t>(raw.end_ns);
        activity.device = on_device ? raw.device : getpid();
        activity.resource = on_device ? static_cast<int64_t>(raw.stream_id) : raw.thread;
        activity.threadId = raw.thread;
        if (raw.external_id && raw.kind != NPU_TRACE_RANGE)
            activity.linked = find(static_cast<int32_t>(raw.external_id));
        if (raw.correlation) {
            activity.id = static_cast<int32_t>(raw.correlation);
            activity.flow.id = static_cast<uint32_t>(raw.correlation);
            activity.flow.type = libkineto::kLinkAsyncCpuGpu;
            activity.flow.start = !on_device;
            activity.addTypedMetadata("correlation", raw.correlation);
        }
        if (on_device) {
            streams_[raw.device].insert(activity.resource);
            activity.addTypedMetadata("stream", raw.stream_id);
            activity.addTypedMetadata("engine", record.engine);
            activity.addTypedMetadata("bytes", raw.bytes);
            activity.addTypedMetadata("flops", raw.flops);
        }
        return activity;
    }

    unsigned int kinds_ = NPU_TRACE_API | NPU_TRACE_DEVICE | NPU_TRACE_RANGE | NPU_TRACE_MEMORY;
    bool keep_;
    const uint64_t to_epoch_ = monotonic_to_epoch();
    npu_subscriber *subscriber_ = nullptr;
    std::vector<Record> records_;
    std::vector<std::string> errors_;
    std::map<int, std::set<int64_t>> streams_;
    std::unique_ptr<libkineto::CpuTraceBuffer> buffer_ =
        std::make_unique<libkineto::CpuTraceBuffer>();
};

class Profiler final : public libkineto::IActivityProfiler
{
public:
    const std::string &name() const override { return name_; }
    const std::set<ActivityType> &availableActivities() const override { return activities_; }

    std::unique_ptr<libkineto::IActivityProfilerSession>
    configure(const std::set<ActivityType> &wanted, const libkineto::Config &) override
    {
        if (!wanted.contains(ActivityType::PRIVATEUSE1_RUNTIME))
            return nullptr;
        return std::make_unique<Session>();
    }

    std::unique_ptr<libkineto::IActivityProfilerSession>
    configure(int64_t, int64_t, const std::set<ActivityType> &wanted,
              const libkineto::Config &config) override
    {
        return configure(wanted, config);
    }

private:
    const std::string name_ = "npu";
    const std::set<ActivityType> activities_ = {ActivityType::CONCURRENT_KERNEL,
                                                ActivityType::PRIVATEUSE1_RUNTIME};
};

REGISTER_PRIVATEUSE1_PROFILER(Profiler);

} // namespace

void keep_records(bool counters)
{
    const std::lock_guard guard(kept.lock);

    kept.wanted = true;
    kept.counters = counters;
}

std::vector<Record> take_records()
{
    const std::lock_guard guard(kept.lock);

    return std::exchange(kept.records, {});
}

} // namespace torch_npu::profiler
