/* SPDX-License-Identifier: MIT */
/* The cube kernel for sums in f32. */
#include <stdint.h>

typedef float sum;
typedef int32_t sum_bits;

#define SUM_TYPE    NPU_HW_F32
#define SUM_IS_REAL 1
#define SUM_IS_F32  1
#define KERNEL_NAME npu_cube_f32

#include "cube/kernel.h"
