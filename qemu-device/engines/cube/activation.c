/* SPDX-License-Identifier: MIT */
#include <math.h>

#include "cube/cube.h"

static double activate(enum npu_cube_activation activation, double x)
{
    switch (activation) {
    case NPU_CUBE_RELU:
        return isless(x, 0) ? 0 : x;
    case NPU_CUBE_GELU:
        return x * erfc(-x * M_SQRT1_2) / 2;
    case NPU_CUBE_GELU_TANH:
        return x * (1 + tanh(M_2_SQRTPI * M_SQRT1_2 * (x + 0.044715 * x * x * x))) / 2;
    case NPU_CUBE_SILU:
        return x * (1 + tanh(x / 2)) / 2;
    case NPU_CUBE_SIGMOID:
        return (1 + tanh(x / 2)) / 2;
    default:
        return tanh(x);
    }
}

void npu_cube_activate(enum npu_cube_activation activation, unsigned int type, void *values,
                       size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (type == NPU_HW_F32)
            ((float *)values)[i] = (float)activate(activation, ((float *)values)[i]);
        else
            ((double *)values)[i] = activate(activation, ((double *)values)[i]);
    }
}
