// SPDX-License-Identifier: MIT
// libnpu's own records of a profile, which hold more than Kineto's events can.
#pragma once

#include <npu/trace.h>
#include <torch_npu/csrc/core/npu/NPUFunctions.h>

#include <string>
#include <vector>

namespace torch_npu::profiler
{

// The pointers of raw are stale; times are in ns since 1970, like Kineto's.
struct Record {
    npu_trace_record raw;
    std::string name;
    std::string label;
    std::string engine;
};

// Has the next profile keep its records for take_records(), perhaps with the TLB's counters.
TORCH_NPU_API void keep_records(bool counters);
TORCH_NPU_API std::vector<Record> take_records();

} // namespace torch_npu::profiler
