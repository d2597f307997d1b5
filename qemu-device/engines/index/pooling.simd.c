/* SPDX-License-Identifier: MIT */
#include "index/pooling.h"

NPU_INLINE void offer(float *restrict best, int32_t *restrict winners, const float *restrict values,
                      int64_t step, int32_t position, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        float value = values[(int64_t)i * step];
        bool wins = (value > best[i]) | (value != value);

        best[i] = wins ? value : best[i];
        winners[i] = wins ? position : winners[i];
    }
}

void NPU_SIMD_NAME(npu_pool_offer)(float *best, int32_t *winners, const float *values, int64_t step,
                                   int32_t position, size_t count)
{
    if (step == 1)
        offer(best, winners, values, 1, position, count);
    else if (step == 2)
        offer(best, winners, values, 2, position, count);
    else
        offer(best, winners, values, step, position, count);
}
