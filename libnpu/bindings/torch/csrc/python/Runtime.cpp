// SPDX-License-Identifier: MIT
// Devices, pools, ranges and settings. What torch.accelerator can reach needs no function here.
#include <npu/npu.h>
#include <npu/ops/tuning.h>
#include <pybind11/stl.h>
#include <torch_npu/csrc/core/npu/NPUEvent.h>
#include <torch_npu/csrc/core/npu/NPUGraph.h>

#include <ATen/core/CachingHostAllocator.h>

#include "aten/Fallback.h"
#include "aten/Format.h"
#include "core/Internal.h"
#include "python/Bindings.h"

namespace
{

using namespace c10_npu;
using namespace py::literals;

py::dict device_properties(int device)
{
    npu_device_properties properties = NPU_DEVICE_PROPERTIES_INIT;

    NPU_CHECK(npu_device_get_properties(device, &properties));
    return py::dict(
        "name"_a = properties.name, "total_memory"_a = properties.memory_size,
        "multi_processor_count"_a = properties.compute_units, "backend"_a = properties.backend,
        "node"_a = properties.node, "pci_bus"_a = properties.pci_bus,
        "firmware"_a = properties.firmware,
        "submit_mode"_a = properties.submit_mode == NPU_SUBMIT_DIRECT ? "direct" : "fenced",
        "uuid"_a =
            py::bytes(reinterpret_cast<const char *>(properties.uuid), sizeof(properties.uuid)));
}

py::list processes(int device)
{
    std::vector<npu_process_info> found;
    py::list result;

    NPU_CHECK(npu_device_list_processes(device, torch_npu::collect, &found));
    for (const npu_process_info &process : found)
        result.append(py::make_tuple(process.pid, process.memory_bytes));
    return result;
}

py::dict host_memory_stats()
{
    const at::HostStats stats = at::getHostAllocator(kNPU)->get_stats();
    const auto convert = [](const at::Stat &stat) {
        return py::dict("current"_a = stat.current, "peak"_a = stat.peak,
                        "allocated"_a = stat.allocated, "freed"_a = stat.freed);
    };

    return py::dict("allocations"_a = convert(stats.allocations),
                    "allocated_bytes"_a = convert(stats.allocated_bytes),
                    "active_requests"_a = convert(stats.active_requests),
                    "active_bytes"_a = convert(stats.active_bytes),
                    "num_host_alloc"_a = stats.num_host_alloc,
                    "num_host_free"_a = stats.num_host_free);
}

void define_devices(py::module_ &module)
{
    module.def("library_version", npu_version);
    module.def("is_forked", npu_is_forked);
    module.def("is_open", npu_device_is_open);
    module.def("device_count", [] { return int{device_count()}; });
    module.def("check_device", [](c10::DeviceIndex device) { resolve_device(device); });
    module.def("current_device", [] { return int{current_device()}; });
    module.def("set_device", set_device);
    module.def("device_properties", device_properties);
    module.def("processes", processes);
    module.def("synchronize", device_synchronize, WithoutGil());
    module.def(
        "reset_device", [](int device) { NPU_CHECK(npu_device_reset(device)); }, WithoutGil());
    module.def(
        "utilization",
        [](int device) { return result_of<unsigned int>(npu_device_get_utilization, device); },
        WithoutGil());
    module.def("can_access_peer", [](int device, int peer) {
        return result_of<bool>(npu_device_can_access_peer, device, peer);
    });
    module.def(
        "inject_fault",
        [](int device, const std::string &text) {
            npu_injection injection = NPU_INJECTION_INIT;
            TORCH_CHECK_VALUE(npu_inject_parse(text.c_str(), &injection) == NPU_OK,
                              npu_last_error());
            NPU_CHECK(npu_inject(device, &injection));
        },
        WithoutGil());
}

void define_streams(py::module_ &module)
{
    const auto stream_of = [](c10::DeviceIndex device, c10::StreamId id) {
        return NPUStream::unpack3(id, device, kNPU);
    };

    module.def("current_stream",
               [](c10::DeviceIndex device) { return getCurrentNPUStream(device).id(); });
    module.def("set_stream", [=](c10::DeviceIndex device, c10::StreamId id) {
        setCurrentNPUStream(stream_of(device, id));
    });
    module.def("stream_priority", [=](c10::DeviceIndex device, c10::StreamId id) {
        return stream_of(device, id).priority();
    });
    module.def("external_stream", [](c10::DeviceIndex device, uintptr_t handle) {
        return getStreamFromExternal(reinterpret_cast<npu_stream *>(handle), device).id();
    });
    module.def("delay", [](uint64_t nanoseconds) {
        NPU_CHECK(npu_stream_delay(current_stream(), nanoseconds));
    });
    module.def(
        "read_overflow",
        [] {
            return result_of<unsigned int>(npu_stream_read_overflow, current_stream(), false) != 0;
        },
        WithoutGil());
    module.def("clear_overflow", [] { NPU_CHECK(npu_stream_clear_overflow(current_stream())); });
    module.def("graph_pool_handle", graph_pool_handle);
}

// torch.Event knows nothing of other processes. Its event_id is the address of an NPUEvent, which
// is replaced here, so that a shared event is still one that every stream accepts.
void define_events(py::module_ &module)
{
    const auto event_at = [](uintptr_t id) -> NPUEvent & {
        return *reinterpret_cast<NPUEvent *>(id);
    };

    module.def("elapsed_time", [=](uintptr_t start, uintptr_t end) {
        return event_at(start).elapsed_time(event_at(end));
    });
    module.def("make_event_shareable",
               [=](uintptr_t id) { event_at(id) = NPUEvent(NPU_EVENT_IPC); });
    module.def("export_event",
               [=](uintptr_t id) { return torch_npu::to_bytes(event_at(id).ipc_handle()); });
    module.def("import_event", [=](uintptr_t id, c10::DeviceIndex device, const py::bytes &handle) {
        event_at(id) = NPUEvent(device, torch_npu::to_ipc_handle(handle));
    });
}

void define_memory(py::module_ &module)
{
    module.def("set_memory_limit", [](int device, std::optional<size_t> bytes) {
        NPU_CHECK(npu_pool_set_limit(device, bytes.value_or(SIZE_MAX)));
    });
    module.def("memory_limit", [](int device) {
        npu_pool_stats stats = NPU_POOL_STATS_INIT;
        NPU_CHECK(npu_pool_get_stats(device, &stats));
        return stats.limit;
    });
    module.def("host_memory_stats", host_memory_stats);
    module.def("reset_host_peaks", [] { at::getHostAllocator(kNPU)->reset_peak_stats(); });
    module.def("reset_host_totals", [] { at::getHostAllocator(kNPU)->reset_accumulated_stats(); });
}

void define_ranges(py::module_ &module)
{
    module.def("range_push", [](const std::string &name) {
        return result_of<int>(npu_trace_range_push, name.c_str());
    });
    module.def("range_pop", [] {
        int depth = 0;
        return npu_trace_range_pop(&depth) == NPU_OK ? depth : -1;
    });
    module.def("range_start", [](const std::string &name) {
        return result_of<uint64_t>(npu_trace_range_start, name.c_str());
    });
    module.def("range_end", [](uint64_t id) { NPU_CHECK(npu_trace_range_end(id)); });
    module.def("mark", [](const std::string &name) { NPU_CHECK(npu_trace_mark(name.c_str())); });
}

void define_flag(py::module_ &module, const std::string &name, std::atomic<bool> &flag)
{
    module.def(name.c_str(), [&flag] { return flag.load(); });
    module.def(("set_" + name).c_str(), [&flag](bool value) { flag = value; });
}

void define_settings(py::module_ &module)
{
    define_flag(module, "allow_hf32", options().allow_hf32);
    define_flag(module, "allow_internal_format", options().allow_internal_format);
    module.def("jit_compile", [] { return options().jit_compile.load(); });
    module.def("set_jit_compile", [](bool on) {
        options().jit_compile = on;
        npu_tuning_use_plans(on);
    });
    module.def("plan_counts", [] {
        std::pair<uint64_t, uint64_t> counts;
        npu_tuning_count_plans(&counts.first, &counts.second);
        return counts;
    });
    module.def("record_problems", [](const std::optional<std::string> &folder) {
        NPU_CHECK(npu_tuning_record(folder ? folder->c_str() : nullptr));
    });
    module.def("products_in_nd", at_npu::native::products_in_nd);
    module.def("set_products_in_nd", at_npu::native::set_products_in_nd);
    module.def("sync_debug_mode",
               [] { return static_cast<int>(warning_state().get_sync_debug_mode()); });
    module.def("set_sync_debug_mode", [](int mode) {
        warning_state().set_sync_debug_mode(static_cast<SyncDebugMode>(mode));
    });
    module.def("fallback_counts", at_npu::native::fallback_counts);
    module.def("reset_fallback_counts", at_npu::native::reset_fallback_counts);
}

} // namespace

TORCH_NPU_BINDINGS(module)
{
    define_devices(module);
    define_streams(module);
    define_events(module);
    define_memory(module);
    define_ranges(module);
    define_settings(module);
}
