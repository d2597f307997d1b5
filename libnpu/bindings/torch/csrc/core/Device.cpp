// SPDX-License-Identifier: MIT
#include <npu/device.h>
#include <npu/stream.h>
#include <npu/trace.h>

#include <mutex>
#include <set>

#include "aten/Kernel.h"
#include "core/HeldWork.h"
#include "core/Internal.h"

namespace c10_npu
{
namespace
{

thread_local c10::DeviceIndex this_threads_device = 0;
thread_local int open_operators = 0;

// Only a success is remembered, so that each later call reports a failure's cause again.
std::atomic<int> known_count = 0;

npu_status count_devices(int *out_count)
{
    *out_count = known_count.load(std::memory_order_relaxed);
    if (*out_count > 0)
        return NPU_OK;
    const npu_status status = npu_device_count(out_count);
    if (status == NPU_OK)
        known_count = *out_count;
    return status;
}

aclError check_device(c10::DeviceIndex device)
{
    int count = 0;

    if (const npu_status status = count_devices(&count); status != NPU_OK)
        return status;
    if (C10_LIKELY(device >= 0 && device < count))
        return ACL_SUCCESS;
    return fail(NPU_ERROR_NO_DEVICE,
                c10::str("invalid device ordinal ", int(device), ": ", count,
                         count == 1 ? " device is" : " devices are", " visible"));
}

} // namespace

c10::DeviceIndex device_count() noexcept
{
    int count = 0;

    return count_devices(&count) == NPU_OK ? static_cast<c10::DeviceIndex>(count) : 0;
}

bool follow_cuda_visible_devices()
{
    const bool follows = npu_device_follow_cuda();

    known_count = 0;
    return follows;
}

aclError GetDevice(int32_t *device)
{
    if (!device)
        return fail(NPU_ERROR_INVALID_ARGUMENT, "GetDevice() was given a null pointer");
    *device = this_threads_device;
    return ACL_SUCCESS;
}

aclError SetDevice(c10::DeviceIndex device)
{
    const aclError status = check_device(device);

    if (status == ACL_SUCCESS)
        this_threads_device = device;
    return status;
}

c10::DeviceIndex current_device()
{
    return this_threads_device;
}

void set_device(c10::DeviceIndex device)
{
    NPU_CHECK(SetDevice(device));
}

c10::DeviceIndex exchange_device(c10::DeviceIndex device) noexcept
{
    return std::exchange(this_threads_device, device);
}

c10::DeviceIndex resolve_device(c10::DeviceIndex device)
{
    if (device == -1)
        device = this_threads_device;
    NPU_CHECK(check_device(device));
    return device;
}

void device_synchronize(c10::DeviceIndex device)
{
    if (held_work)
        held_work->launch();
    gave_up_waiting = false;
    NPU_CHECK(npu_device_synchronize(resolve_device(device)));
}

void stream_synchronize(npu_stream *stream)
{
    warn_or_error_on_sync();
    NPU_CHECK(npu_stream_synchronize(stream));
}

bool is_operator_nested()
{
    return open_operators > 1;
}

WarningState &warning_state()
{
    static WarningState state;
    return state;
}

void warn_or_error_on_sync()
{
    const SyncDebugMode mode = warning_state().get_sync_debug_mode();

    gave_up_waiting.store(false, std::memory_order_relaxed);
    TORCH_CHECK(mode != SyncDebugMode::L_ERROR, "called a synchronizing NPU operation");
    if (mode == SyncDebugMode::L_WARN)
        TORCH_WARN("called a synchronizing NPU operation");
}

Options &options()
{
    static Options options;
    return options;
}

} // namespace c10_npu

namespace at_npu::native
{

OpScope::OpScope(const char *name, c10::Device device)
    : previous_device_(c10_npu::this_threads_device)
{
    if (device.type() == kNPU && device.has_index() && device.index() != previous_device_)
        c10_npu::set_device(device.index());
    previous_name_ = npu_trace_set_label(name);
    c10_npu::open_operators++;
}

OpScope::~OpScope()
{
    c10_npu::open_operators--;
    c10_npu::this_threads_device = previous_device_;
    npu_trace_set_label(previous_name_);
}

const char *intern(std::string_view name)
{
    static std::mutex mutex;
    static auto *names = new std::set<std::string>;
    const std::lock_guard lock(mutex);

    return names->insert(std::string(name)).first->c_str();
}

} // namespace at_npu::native
