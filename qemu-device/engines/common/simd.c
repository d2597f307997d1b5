/* SPDX-License-Identifier: MIT */
#include "common/simd.h"

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

enum npu_simd_level npu_simd_level;
bool npu_simd_bf16;

const char *npu_simd_name(enum npu_simd_level level)
{
    static const char *const names[] = {"baseline", "avx2", "avx512"};

    return names[level];
}

static enum npu_simd_level host_level(void)
{
    __builtin_cpu_init();
    /* Every processor with these three has F16C, which not every compiler can ask about. */
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") ||
        !__builtin_cpu_supports("bmi2"))
        return NPU_SIMD_BASELINE;
    if (!__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512bw") ||
        !__builtin_cpu_supports("avx512dq") || !__builtin_cpu_supports("avx512vl"))
        return NPU_SIMD_AVX2;
    return NPU_SIMD_AVX512;
}

bool npu_simd_select(enum npu_simd_level level)
{
    if (level > host_level())
        return false;
    npu_simd_level = level;
    return true;
}

__attribute__((constructor)) static void choose_level(void)
{
    const char *wanted = getenv("NPU_SIMD");

    npu_simd_level = host_level();
    npu_simd_bf16 = __builtin_cpu_supports("avx512bf16");
    if (!wanted || !*wanted)
        return;
    for (enum npu_simd_level level = 0; level < NPU_SIMD_COUNT; level++) {
        if (!strcasecmp(wanted, npu_simd_name(level)) && npu_simd_select(level))
            return;
    }
    fprintf(stderr, "npu: NPU_SIMD=%s is unknown, or beyond this processor; using %s\n", wanted,
            npu_simd_name(npu_simd_level));
}
