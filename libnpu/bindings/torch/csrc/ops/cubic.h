// SPDX-License-Identifier: MIT
// Keys's cubic convolution filter. PyTorch's sharpness is -0.75, except where it follows Pillow.
#pragma once

#include "ops/notation.h"

namespace torch_npu::ops
{

inline Value cubic(Value distance, double a = -0.75)
{
    Value x = abs(distance);
    return select(x < 1, polynomial(x, {1, 0, -(a + 3), a + 2}),
                  select(x < 2, a * polynomial(x, {-4, 8, -5, 1}), 0));
}

inline Value cubic_slope(Value distance, double a = -0.75)
{
    Value x = abs(distance);
    return sign(distance) * select(x < 1, polynomial(x, {0, -2 * (a + 3), 3 * (a + 2)}),
                                   select(x < 2, a * polynomial(x, {8, -10, 3}), 0));
}

} // namespace torch_npu::ops
