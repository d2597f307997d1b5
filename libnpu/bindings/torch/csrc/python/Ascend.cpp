// SPDX-License-Identifier: MIT
// What the names that only Ascend's package has need of libnpu.
#include <ATen/core/CachingHostAllocator.h>
#include <c10/util/ScopeExit.h>
#include <npu/ccl.h>
#include <npu/npu.h>
#include <pybind11/stl.h>
#include <torch/csrc/utils/pybind.h>
#include <torch_npu/csrc/core/npu/NPUStream.h>

#include "aten/Kernel.h"
#include "core/HostAccesses.h"
#include "python/Bindings.h"

namespace
{

// AscendCL's flags for registered memory. Ours is always both mapped and pinned.
constexpr unsigned int kRegisterMapped = 0x2;
constexpr unsigned int kRegisterPinned = 0x10000000;

// The tensor is one pinned int64, which is not reused until the stream has passed this point.
void use_word(const at::Tensor &word, bool wait, uint64_t value)
{
    const c10_npu::NPUStream stream = c10_npu::getCurrentNPUStream();

    NPU_CHECK(wait ? npu_stream_wait_value(stream, word.data_ptr(), 8, NPU_UNTIL_EQUAL, value)
                   : npu_stream_write_value(stream, word.data_ptr(), 8, value));
    at::getHostAllocator(c10::kPrivateUse1)
        ->record_event(word.data_ptr(), word.storage().data_ptr().get_context(), stream);
}

py::object with_label(const std::string &label, const py::function &function, const py::args &args)
{
    const char *previous = npu_trace_set_label(at_npu::native::intern(label));
    const auto restore = c10::make_scope_exit([previous] { npu_trace_set_label(previous); });

    return function(*args);
}

// Each returns 0, or else libnpu's status.
void define_runtime_calls(py::module_ module)
{
    module.def("npuHostRegister", [](uintptr_t address, size_t size, unsigned int flags) -> int {
        if (flags & ~(kRegisterMapped | kRegisterPinned))
            return NPU_ERROR_NOT_SUPPORTED;
        c10_npu::watch_host_accesses();
        return npu_memory_register(reinterpret_cast<void *>(address), size, 0);
    });
    module.def(
        "npuHostUnregister",
        [](uintptr_t address) -> int {
            return npu_memory_unregister(reinterpret_cast<void *>(address));
        },
        WithoutGil());
    module.def("npuStreamCreate", [](uintptr_t out_stream) -> int {
        return npu_stream_create(c10_npu::current_device(), NPU_PRIORITY_NORMAL,
                                 reinterpret_cast<npu_stream **>(out_stream));
    });
    module.def("npuStreamDestroy", [](uintptr_t stream) -> int {
        return npu_stream_destroy(reinterpret_cast<npu_stream *>(stream));
    });
}

} // namespace

TORCH_NPU_BINDINGS(module)
{
    module.attr("_storage_Use_Count") = py::module_::import("torch._C").attr("_storage_Use_Count");
    module.def(
        "stop_device", [](int device) { NPU_CHECK(npu_device_stop(device)); }, WithoutGil());
    module.def("device_failure", [](int device) {
        return std::string(npu_device_check(device) == NPU_OK ? "" : npu_last_error());
    });
    module.def("use_word", use_word, WithoutGil());
    module.def("with_label", with_label);
    module.def("rank_table_entry", [](int rank) {
        npu_ccl_table_entry entry = NPU_CCL_TABLE_ENTRY_INIT;

        TORCH_CHECK_VALUE(npu_ccl_table_look_up(nullptr, rank, &entry) == NPU_OK,
                          "RANK_TABLE_FILE: ", npu_last_error());
        return std::pair(entry.rank_count, std::string(entry.host_ip));
    });
    define_runtime_calls(module.def_submodule("_npurt"));
}
