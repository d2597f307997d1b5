// SPDX-License-Identifier: MIT
// Streams. Each thread has a current one on each device, which starts as the default stream.
#pragma once

#include <c10/core/Stream.h>
#include <torch_npu/csrc/core/npu/NPUFunctions.h>

using aclrtStream = npu_stream *;

namespace c10_npu
{

// A value that names a stream. It owns nothing, and the pool's streams live as long as the process.
class TORCH_NPU_API NPUStream
{
public:
    enum Unchecked {
        UNCHECKED
    };

    explicit NPUStream(c10::Stream stream) : stream_(stream)
    {
        TORCH_CHECK(stream.device_type() == kNPU, "Expected an npu stream, but got ", stream);
    }
    NPUStream(Unchecked, c10::Stream stream) : stream_(stream) {}

    bool operator==(const NPUStream &other) const noexcept { return stream_ == other.stream_; }
    operator c10::Stream() const { return stream_; }
    operator npu_stream *() const { return stream(); }

    c10::Stream unwrap() const { return stream_; }
    c10::DeviceType device_type() const { return kNPU; }
    c10::DeviceIndex device_index() const { return stream_.device_index(); }
    c10::Device device() const { return stream_.device(); }
    c10::StreamId id() const { return stream_.id(); }

    // The handle that libnpu's calls take.
    npu_stream *stream() const;

    bool query() const;
    void synchronize() const;
    int priority() const;
    bool is_capturing() const;

    c10::StreamData3 pack3() const { return stream_.pack3(); }
    static NPUStream unpack3(c10::StreamId id, c10::DeviceIndex device, c10::DeviceType type)
    {
        return NPUStream(c10::Stream::unpack3(id, device, type));
    }

private:
    c10::Stream stream_;
};

// A device has 32 streams of each priority, which are handed out in turn. -1 is the current device.
TORCH_NPU_API NPUStream getNPUStreamFromPool(c10::DeviceIndex device = -1);
TORCH_NPU_API NPUStream getStreamFromPool(bool isHighPriority, c10::DeviceIndex device = -1);
TORCH_NPU_API NPUStream getStreamFromPool(int priority, c10::DeviceIndex device = -1);

inline NPUStream getNPUStreamFromPool(bool isHighPriority, c10::DeviceIndex device)
{
    return getStreamFromPool(isHighPriority, device);
}

// Wraps a stream from npu_stream_create(), which stays the caller's.
TORCH_NPU_API NPUStream getStreamFromExternal(npu_stream *stream, c10::DeviceIndex device);

TORCH_NPU_API NPUStream getDefaultNPUStream(c10::DeviceIndex device = -1);
TORCH_NPU_API NPUStream getCurrentNPUStream(c10::DeviceIndex device = -1);

// For the stream's own device. The current device stays as it is.
TORCH_NPU_API void setCurrentNPUStream(NPUStream stream);

// getCurrentNPUStream(device).stream(), by a shorter way.
TORCH_NPU_API npu_stream *current_stream(c10::DeviceIndex device = -1);

inline std::ostream &operator<<(std::ostream &out, const NPUStream &stream)
{
    return out << stream.unwrap();
}

} // namespace c10_npu

template <>
struct std::hash<c10_npu::NPUStream> {
    size_t operator()(c10_npu::NPUStream stream) const noexcept
    {
        return std::hash<c10::Stream>{}(stream.unwrap());
    }
};
