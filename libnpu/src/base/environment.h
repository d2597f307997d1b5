/* SPDX-License-Identifier: MIT */
/* Every environment variable that the stack reads. A test holds environment.md against the table.
 */
#ifndef NPU_ENVIRONMENT_H
#define NPU_ENVIRONMENT_H

#include <npu/base.h>

enum npu_env {
    NPU_ENV_BACKEND,
    NPU_ENV_SUBMIT,
    NPU_ENV_VISIBLE_DEVICES,
    NPU_ENV_LAUNCH_BLOCKING,
    NPU_ENV_LOG,
    NPU_ENV_TRACE,
    NPU_ENV_STRESS,
    NPU_ENV_CHECK,
    NPU_ENV_CHECK_JSON,
    NPU_ENV_CHECK_SUPPRESSIONS,
    NPU_ENV_INJECT,
    NPU_ENV_TUNING_DIR,
    NPU_ENV_CCL_ADDRESS,
    NPU_ENV_CCL_SECRET,
    NPU_ENV_SIM_DEVICES,
    NPU_ENV_SIM_MEMORY,
    NPU_ENV_THREADS,
    NPU_ENV_FIRMWARE,
    NPU_ENV_GDB_FIRMWARE,
    NPU_ENV_RUN_DIR,
    NPU_ENV_LINE_BUFFERED,

    /* CUDA's and Ascend's names. */
    NPU_ENV_CUDA_VISIBLE_DEVICES,
    NPU_ENV_ASCEND_VISIBLE_DEVICES,
    NPU_ENV_ASCEND_LAUNCH_BLOCKING,
    NPU_ENV_HCCL_CONNECT_TIMEOUT,
    NPU_ENV_HCCL_EXEC_TIMEOUT,
    NPU_ENV_RANK_TABLE_FILE,

    /* The PyTorch binding and the device model read these for themselves. */
    NPU_ENV_FALLBACK,
    NPU_ENV_MIGRATE,
    NPU_ENV_IMITATE_HF32,
    NPU_ENV_SIMD,
    NPU_ENV_ASCEND_HOME_PATH,

    /* Other programs set these. */
    NPU_ENV_HOME,
    NPU_ENV_XDG_CACHE_HOME,
    NPU_ENV_XDG_RUNTIME_DIR,
    NPU_ENV_TORCHRUN_RANKS,
    NPU_ENV_OPEN_MPI_RANKS,
    NPU_ENV_MPICH_RANKS,
    NPU_ENV_COUNT,
};

struct npu_env_variable {
    const char *name;
    bool may_be_empty; /* otherwise an empty value counts as unset */
    uint64_t low;      /* the range of a number */
    uint64_t high;
    const char *choices[8]; /* up to a NULL; readers rely on their order */
};

extern const struct npu_env_variable npu_env_variables[NPU_ENV_COUNT];

/* The value, or NULL if it is unset. */
const char *npu_env(enum npu_env variable);

/* These leave the result alone if the variable is unset, and fail if the table forbids its value.
 */
npu_status npu_env_number(enum npu_env variable, uint64_t *value);
npu_status npu_env_choice(enum npu_env variable, int *index);

/* The index of its value among the choices, in any case. -1 if it is unset or none of them. */
int npu_env_find_choice(enum npu_env variable);

#endif
