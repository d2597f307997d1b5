// SPDX-License-Identifier: MIT
// A stream's id is 0 for the default stream, 1 + its slot for one of the pool, or else its handle.
#include <npu/device.h>
#include <npu/graph.h>
#include <npu/stream.h>

#include <algorithm>
#include <mutex>

#include "core/HeldWork.h"
#include "core/Internal.h"

namespace c10_npu
{
namespace
{

constexpr int kPriorities = NPU_PRIORITY_LOW - NPU_PRIORITY_HIGH + 1;
constexpr int kStreamsPerPriority = 32;
constexpr int kSlots = 1 + kPriorities * kStreamsPerPriority;

// No handle lies in the first page, so a smaller id that has no slot is a mistake.
constexpr c10::StreamId kFirstHandle = 4096;

struct DeviceStreams {
    std::atomic<npu_stream *> by_id[kSlots];
    std::atomic<uint32_t> handed_out[kPriorities];
};

DeviceStreams streams[NPU_MAX_DEVICES];
thread_local c10::StreamId current_ids[NPU_MAX_DEVICES];

NPUStream make_stream(c10::DeviceIndex device, c10::StreamId id)
{
    return {NPUStream::UNCHECKED, c10::Stream(c10::Stream::UNSAFE, c10::Device(kNPU, device), id)};
}

C10_NOINLINE npu_stream *create(c10::DeviceIndex device, c10::StreamId id)
{
    static std::mutex mutex;
    const std::lock_guard lock(mutex);
    npu_stream *stream = streams[device].by_id[id];

    if (stream)
        return stream;
    if (id == 0) {
        NPU_CHECK(npu_stream_get_default(device, &stream));
    } else {
        const int priority = NPU_PRIORITY_HIGH + static_cast<int>(id - 1) / kStreamsPerPriority;
        NPU_CHECK(npu_stream_create(device, priority, &stream));
    }
    streams[device].by_id[id] = stream;
    return stream;
}

npu_stream *handle_of(c10::DeviceIndex device, c10::StreamId id)
{
    if (id >= kFirstHandle)
        return reinterpret_cast<npu_stream *>(id);
    TORCH_CHECK(id >= 0 && id < kSlots, "There is no npu stream with the id ", id);

    npu_stream *stream = streams[device].by_id[id].load(std::memory_order_acquire);
    return C10_LIKELY(stream) ? stream : create(device, id);
}

} // namespace

thread_local constinit HeldWork *held_work = nullptr;

npu_stream *NPUStream::stream() const
{
    if (C10_UNLIKELY(held_work))
        held_work->launch();
    return handle_of(resolve_device(device_index()), id());
}

bool NPUStream::query() const
{
    return is_ready(npu_stream_query(stream()));
}

void NPUStream::synchronize() const
{
    stream_synchronize(stream());
}

int NPUStream::priority() const
{
    return result_of<int>(npu_stream_get_priority, stream());
}

bool NPUStream::is_capturing() const
{
    return npu_device_is_open(device_index()) && capture_id_of(stream()) != 0;
}

NPUStream getStreamFromPool(int priority, c10::DeviceIndex device)
{
    const int rank = std::clamp(priority, NPU_PRIORITY_HIGH, NPU_PRIORITY_LOW) - NPU_PRIORITY_HIGH;

    device = resolve_device(device);
    const uint32_t turn = streams[device].handed_out[rank]++ % kStreamsPerPriority;
    return make_stream(device, 1 + rank * kStreamsPerPriority + turn);
}

NPUStream getStreamFromPool(bool isHighPriority, c10::DeviceIndex device)
{
    return getStreamFromPool(isHighPriority ? NPU_PRIORITY_HIGH : NPU_PRIORITY_NORMAL, device);
}

NPUStream getNPUStreamFromPool(c10::DeviceIndex device)
{
    return getStreamFromPool(NPU_PRIORITY_NORMAL, device);
}

NPUStream getStreamFromExternal(npu_stream *stream, c10::DeviceIndex device)
{
    const auto id = reinterpret_cast<c10::StreamId>(stream);
    int owner = -1;

    device = resolve_device(device);
    TORCH_CHECK(id >= kFirstHandle, "Expected a stream's handle, but got ", id);
    NPU_CHECK(npu_stream_get_device(stream, &owner));
    TORCH_CHECK(owner == device, "The stream belongs to npu:", owner, ", not npu:", int(device));
    return make_stream(device, id);
}

NPUStream getDefaultNPUStream(c10::DeviceIndex device)
{
    return make_stream(resolve_device(device), 0);
}

NPUStream getCurrentNPUStream(c10::DeviceIndex device)
{
    device = resolve_device(device);
    return make_stream(device, current_ids[device]);
}

void setCurrentNPUStream(NPUStream stream)
{
    current_ids[resolve_device(stream.device_index())] = stream.id();
}

npu_stream *peek_current_stream(c10::DeviceIndex device)
{
    return handle_of(device, current_ids[device]);
}

npu_stream *current_stream(c10::DeviceIndex device)
{
    if (C10_UNLIKELY(held_work))
        held_work->launch();
    return peek_current_stream(resolve_device(device));
}

} // namespace c10_npu
