// SPDX-License-Identifier: MIT
#pragma once

#include <torch_npu/csrc/distributed/ProcessGroupHCCL.hpp>

#include "distributed/Communicator.h"

namespace c10d_npu
{

// One call of libnpu's. A message names its peer by the rank that it has in the communicator.
struct Step {
    static constexpr int kEveryone = -1;

    std::function<npu_status(npu_stream *, npu_ccl_comm *, int peer)> call;
    int peer = kEveryone;
};

// A checked call, or several that were coalesced.
struct Operation {
    Operation(c10d::OpType type, const char *title, bool asynchronous)
        : type(type), title(title), asynchronous(asynchronous)
    {
    }

    c10d::OpType type;
    const char *title;
    bool asynchronous;
    std::optional<c10::Device> device;
    std::vector<Step> steps;
    std::vector<at::Tensor> used; // whatever the steps and copies touch
    std::vector<at::Tensor> results;
    std::vector<std::pair<at::Tensor, at::Tensor>> copies; // to and from, after the steps
};

} // namespace c10d_npu
