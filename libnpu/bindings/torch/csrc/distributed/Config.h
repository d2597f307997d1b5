// SPDX-License-Identifier: MIT
// A group's Options::hccl_config.
#pragma once

#include <torch_npu/csrc/distributed/ProcessGroupHCCL.hpp>

namespace c10d_npu
{

// Throws for an unknown key or a value of the wrong kind, and warns of a key that has no effect.
void check_config(const ProcessGroupHCCL::Config &config);

// The value of a key in a config that has been checked.
template <typename T>
std::optional<T> configured(const ProcessGroupHCCL::Config &config, const char *key)
{
    const auto found = config.find(key);
    return found == config.end() ? std::nullopt : std::optional(std::get<T>(found->second));
}

} // namespace c10d_npu
