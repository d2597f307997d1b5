/* SPDX-License-Identifier: MIT */
/* The cube kernel for sums in i64, which wrap. */
#include <stdint.h>

typedef uint64_t sum;
typedef int64_t sum_bits;

#define SUM_TYPE    NPU_HW_I64
#define SUM_IS_REAL 0
#define SUM_IS_F32  0
#define KERNEL_NAME npu_cube_i64

#include "cube/kernel.h"
