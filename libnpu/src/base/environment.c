// SPDX-License-Identifier: MIT
#include "base/environment.h"

#include <inttypes.h>
#include <npu/device.h>
#include <stdio.h>
#include <string.h>

#include "base/support.h"

const struct npu_env_variable npu_env_variables[NPU_ENV_COUNT] = {
    [NPU_ENV_BACKEND] = {.name = "NPU_BACKEND", .choices = {"drm", "sim"}},
    [NPU_ENV_SUBMIT] =
        {.name = "NPU_SUBMIT",
         .choices = {[NPU_SUBMIT_DIRECT] = "direct", [NPU_SUBMIT_FENCED] = "fenced"}},
    [NPU_ENV_VISIBLE_DEVICES] = {.name = "NPU_VISIBLE_DEVICES", .may_be_empty = true},
    [NPU_ENV_LAUNCH_BLOCKING] = {.name = "NPU_LAUNCH_BLOCKING",
                                 .choices = {"0", "1", "false", "true", "off", "on"}},
    [NPU_ENV_LOG] = {.name = "NPU_LOG", .choices = {"error", "warn", "info", "debug", "off"}},
    [NPU_ENV_TRACE] = {.name = "NPU_TRACE"},
    [NPU_ENV_STRESS] = {.name = "NPU_STRESS", .high = UINT64_MAX},
    [NPU_ENV_CHECK] = {.name = "NPU_CHECK",
                       .choices = {"0", "1", "false", "true", "off", "on", "stop"}},
    [NPU_ENV_CHECK_JSON] = {.name = "NPU_CHECK_JSON"},
    [NPU_ENV_CHECK_SUPPRESSIONS] = {.name = "NPU_CHECK_SUPPRESSIONS"},
    [NPU_ENV_INJECT] = {.name = "NPU_INJECT"},
    [NPU_ENV_TUNING_DIR] = {.name = "NPU_TUNING_DIR"},
    [NPU_ENV_CCL_ADDRESS] = {.name = "NPU_CCL_ADDRESS"},
    [NPU_ENV_CCL_SECRET] = {.name = "NPU_CCL_SECRET"},
    [NPU_ENV_SIM_DEVICES] = {.name = "NPU_SIM_DEVICES", .high = NPU_MAX_DEVICES},
    [NPU_ENV_SIM_MEMORY] = {.name = "NPU_SIM_MEMORY", .low = 16, .high = 1 << 18},
    [NPU_ENV_THREADS] = {.name = "NPU_THREADS", .low = 1, .high = 256},
    [NPU_ENV_FIRMWARE] = {.name = "NPU_FIRMWARE"},
    [NPU_ENV_GDB_FIRMWARE] = {.name = "NPU_GDB_FIRMWARE"},
    [NPU_ENV_RUN_DIR] = {.name = "NPU_RUN_DIR"},
    [NPU_ENV_LINE_BUFFERED] = {.name = "NPU_LINE_BUFFERED", .choices = {"0", "1"}},
    [NPU_ENV_CUDA_VISIBLE_DEVICES] = {.name = "CUDA_VISIBLE_DEVICES", .may_be_empty = true},
    [NPU_ENV_ASCEND_VISIBLE_DEVICES] = {.name = "ASCEND_RT_VISIBLE_DEVICES", .may_be_empty = true},
    [NPU_ENV_ASCEND_LAUNCH_BLOCKING] = {.name = "ASCEND_LAUNCH_BLOCKING", .choices = {"0", "1"}},
    [NPU_ENV_HCCL_CONNECT_TIMEOUT] = {.name = "HCCL_CONNECT_TIMEOUT", .low = 1, .high = INT32_MAX},
    [NPU_ENV_HCCL_EXEC_TIMEOUT] = {.name = "HCCL_EXEC_TIMEOUT", .high = INT32_MAX},
    [NPU_ENV_RANK_TABLE_FILE] = {.name = "RANK_TABLE_FILE"},
    [NPU_ENV_FALLBACK] = {.name = "NPU_FALLBACK", .choices = {"warn", "error"}},
    [NPU_ENV_MIGRATE] = {.name = "NPU_MIGRATE", .choices = {"cuda"}},
    [NPU_ENV_IMITATE_HF32] = {.name = "NPU_IMITATE_HF32", .choices = {"0", "1"}},
    [NPU_ENV_SIMD] = {.name = "NPU_SIMD", .choices = {"baseline", "avx2", "avx512"}},
    [NPU_ENV_ASCEND_HOME_PATH] = {.name = "ASCEND_HOME_PATH"},
    [NPU_ENV_HOME] = {.name = "HOME"},
    [NPU_ENV_XDG_CACHE_HOME] = {.name = "XDG_CACHE_HOME"},
    [NPU_ENV_XDG_RUNTIME_DIR] = {.name = "XDG_RUNTIME_DIR"},
    [NPU_ENV_TORCHRUN_RANKS] = {.name = "LOCAL_WORLD_SIZE"},
    [NPU_ENV_OPEN_MPI_RANKS] = {.name = "OMPI_COMM_WORLD_LOCAL_SIZE"},
    [NPU_ENV_MPICH_RANKS] = {.name = "MPI_LOCALNRANKS"},
};

const char *npu_env(enum npu_env variable)
{
    const char *value = secure_getenv(npu_env_variables[variable].name);

    return value && (*value || npu_env_variables[variable].may_be_empty) ? value : NULL;
}

npu_status npu_env_number(enum npu_env variable, uint64_t *value)
{
    const struct npu_env_variable *entry = &npu_env_variables[variable];
    const char *text = npu_env(variable);

    if (text && (!npu_parse_number(text, value) || *value < entry->low || *value > entry->high))
        return npu_fail(NPU_ERROR_INVALID_ARGUMENT,
                        "%s is \"%s\", not a number from %" PRIu64 " to %" PRIu64, entry->name,
                        text, entry->low, entry->high);
    return NPU_OK;
}

int npu_env_find_choice(enum npu_env variable)
{
    const char *const *choices = npu_env_variables[variable].choices;
    const char *text = npu_env(variable);

    for (int i = 0; text && choices[i]; i++)
        if (strcasecmp(text, choices[i]) == 0)
            return i;
    return -1;
}

npu_status npu_env_choice(enum npu_env variable, int *index)
{
    const struct npu_env_variable *entry = &npu_env_variables[variable];
    const char *text = npu_env(variable);
    int found = npu_env_find_choice(variable);
    char list[128] = "";

    if (found >= 0)
        *index = found;
    if (found >= 0 || !text)
        return NPU_OK;
    for (int i = 0; entry->choices[i]; i++) {
        size_t length = strlen(list);

        snprintf(list + length, sizeof(list) - length, "%s%s", i ? ", " : "", entry->choices[i]);
    }
    return npu_fail(NPU_ERROR_INVALID_ARGUMENT, "%s is \"%s\", not one of: %s", entry->name, text,
                    list);
}
