// SPDX-License-Identifier: MIT
#include <map>

#include "profiler/Records.h"
#include "python/Bindings.h"

static const std::map<npu_trace_kind, const char *> kKinds = {
    {NPU_TRACE_API, "call"},
    {NPU_TRACE_DEVICE, "task"},
    {NPU_TRACE_RANGE, "range"},
    {NPU_TRACE_MEMORY, "memory"},
};

TORCH_NPU_BINDINGS(module)
{
    module.def("keep_profile_records", torch_npu::profiler::keep_records);
    module.def("close_trace_file", npu_trace_close_file, WithoutGil());
    // Each tuple has the fields of torch_npu.profiler._model.Record.
    module.def("take_profile_records", [] {
        py::list records;

        for (const auto &[raw, name, label, engine] : torch_npu::profiler::take_records())
            records.append(py::make_tuple(
                kKinds.at(raw.kind), py::bytes(name).attr("decode")("utf-8", "replace"), label,
                raw.start_ns, raw.end_ns, raw.device, raw.stream_id, raw.thread, raw.correlation,
                raw.external_id, engine, raw.bytes, raw.flops, raw.tlb_hits, raw.tlb_misses,
                reinterpret_cast<uintptr_t>(raw.address), raw.size, raw.allocated_bytes,
                raw.reserved_bytes));
        return records;
    });
}
