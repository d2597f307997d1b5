// SPDX-License-Identifier: MIT
#include "distributed/Config.h"

namespace c10d_npu
{
namespace
{

struct Key {
    std::string_view name;
    bool is_text;
    bool has_effect = false; // the others tune parts of Huawei's library that libnpu lacks
};

constexpr Key kKeys[] = {
    {"group_name", true, true},
    {"hccl_exec_timeout", false, true},
    {"hccl_algo", true},
    {"hccl_buffer_name", true},
    {"hccl_buffer_size", false},
    {"hccl_job_id", false},
    {"hccl_op_expansion_mode", false},
    {"hccl_retry_enable", true},
    {"hccl_retry_params", true},
    {"hccl_sdma_qos", false},
    {"hccl_world_rank_id", false},
    {"qos_service_level", false},
    {"qos_traffic_class", false},
};

} // namespace

void check_config(const ProcessGroupHCCL::Config &config)
{
    for (const auto &[name, value] : config) {
        const Key *key = std::ranges::find(kKeys, name, &Key::name);
        const int64_t *number = std::get_if<int64_t>(&value);

        TORCH_CHECK_VALUE(key != std::end(kKeys), "hccl_config has no key '", name, "'");
        TORCH_CHECK_TYPE(key->is_text == !number, "hccl_config['", name, "'] must be ",
                         key->is_text ? "a string" : "an integer");
        TORCH_CHECK_VALUE(!number || *number >= 0, "hccl_config['", name, "'] cannot be negative");
        if (!key->has_effect)
            TORCH_WARN("hccl_config['", name, "'] tunes Huawei's library, and has no effect here");
    }
}

} // namespace c10d_npu
