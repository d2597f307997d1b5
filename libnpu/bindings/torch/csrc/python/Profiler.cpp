// SPDX-License-Identifier: MIT
#include "profiler/Records.h"
#include "python/Bindings.h"

namespace
{

const char *kind_name(npu_trace_kind kind)
{
    switch (kind) {
    case NPU_TRACE_API:
        return "call";
    case NPU_TRACE_DEVICE:
        return "task";
    case NPU_TRACE_RANGE:
        return "range";
    default:
        return "memory";
    }
}

} // namespace

TORCH_NPU_BINDINGS(module)
{
    module.def("keep_profile_records", torch_npu::profiler::keep_records);
    module.def("close_trace_file", npu_trace_close_file, py::call_guard<py::gil_scoped_release>());
    // Each tuple has the fields of torch_npu.profiler._model.Record.
    module.def("take_profile_records", [] {
        py::list records;

        for (const auto &[raw, name, label, engine] : torch_npu::profiler::take_records())
            records.append(py::make_tuple(
                kind_name(raw.kind), py::bytes(name).attr("decode")("utf-8", "replace"), label,
                raw.start_ns, raw.end_ns, raw.device, raw.stream_id, raw.thread, raw.correlation,
                raw.external_id, engine, raw.bytes, raw.flops, raw.tlb_hits, raw.tlb_misses,
                reinterpret_cast<uintptr_t>(raw.address), raw.size, raw.allocated_bytes,
                raw.reserved_bytes));
        return records;
    });
}
