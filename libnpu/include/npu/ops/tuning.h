/* SPDX-License-Identifier: MIT */
/*
 * Tuned tilings for matrix products and convolutions: record a program's problems, tune them once,
 * and let later runs plan with the results. The settings are the process's. These calls are not
 * operators: they take effect at once, and may wait for files. So may an operator, when it first
 * meets a problem while recording or plans are on.
 *
 * Tilings are stored in $NPU_TUNING_DIR, or else in npu/tilings under $XDG_CACHE_HOME or ~/.cache.
 */
#ifndef NPU_OPS_TUNING_H
#define NPU_OPS_TUNING_H

#include <npu/ops/matmul.h>

/*
 * From now on, writes a JSON file for each distinct problem. NULL stops. folder is copied, and is
 * made if need be; the call fails if it cannot be written to.
 */
NPU_API npu_status npu_tuning_record(const char *folder);

/*
 * While this is on, each distinct problem gets a cached plan, with its stored tiling if there is
 * one. A tiling in an operator's options comes first. Every call empties the cache.
 */
NPU_API void npu_tuning_use_plans(bool on);

/* The plans in the cache, and how many of them have a stored tiling. Either may be NULL. */
NPU_API void npu_tuning_count_plans(uint64_t *out_plans, uint64_t *out_tuned);

typedef struct npu_tuning_result {
    size_t struct_size;
    npu_tiling tiling; /* zeros if none beats the device's own choice */
    uint64_t default_ns;
    uint64_t best_ns;
} npu_tuning_result;

#define NPU_TUNING_RESULT_INIT NPU_STRUCT_INIT(npu_tuning_result)

/*
 * Times the tilings of the problem in a recorded file, and stores the best. Waits for the stream.
 * Fails with NPU_ERROR_INVALID_STATE while recording or plans are on.
 */
NPU_API npu_status npu_tuning_tune(npu_stream *stream, const char *file,
                                   npu_tuning_result *out_result);

#endif
