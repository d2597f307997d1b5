/* SPDX-License-Identifier: MIT */
/* The cube kernel for sums in f64. */
#include <stdint.h>

typedef double sum;
typedef int64_t sum_bits;

#define SUM_TYPE    NPU_HW_F64
#define SUM_IS_REAL 1
#define SUM_IS_F32  0
#define KERNEL_NAME npu_cube_f64

#include "cube/kernel.h"
