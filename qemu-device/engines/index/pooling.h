/* SPDX-License-Identifier: MIT */
#ifndef NPU_INDEX_POOLING_H
#define NPU_INDEX_POOLING_H

#include <stddef.h>
#include <stdint.h>

#include "common/simd.h"

/*
 * Where values[i * step] is NaN or above best[i], it replaces that, and winners[i] becomes
 * position. This may set the host's flags.
 */
typedef void npu_pool_offer_fn(float *best, int32_t *winners, const float *values, int64_t step,
                               int32_t position, size_t count);
NPU_SIMD_DECLARE(npu_pool_offer_fn, npu_pool_offer);

#endif
