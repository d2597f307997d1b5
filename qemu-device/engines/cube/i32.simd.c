/* SPDX-License-Identifier: MIT */
/* The cube kernel for sums in i32, which wrap. */
#include <stdint.h>

typedef uint32_t sum;
typedef int32_t sum_bits;

#define SUM_TYPE    NPU_HW_I32
#define SUM_IS_REAL 0
#define SUM_IS_F32  0
#define KERNEL_NAME npu_cube_i32

#include "cube/kernel.h"
