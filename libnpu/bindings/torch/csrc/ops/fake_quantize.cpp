// SPDX-License-Identifier: MIT
// Rounding floats to a grid of integers, for quantisation-aware training.
#include "ops/kernel.h"

namespace torch_npu::ops
{

// Gives the rounded values, and where the gradient passes: wherever nothing was clamped.
static Tensors2 fake_quantize(const Tensor &self, Operand scale, Operand zero, Operand enabled,
                              int64_t low, int64_t high)
{
    static Kernel kernel(
        "fake_quantize", kFloats,
        [](Value x, Value scale, Value zero, Flag enabled, Value low, Value high) -> Values {
            Value level = variant() ? round(x * (1 / scale) + zero) : round(x * (1 / scale)) + zero;
            return {select(enabled, (clamp(level, low, high) - zero) * scale, x),
                    !enabled || (level >= low && level <= high)};
        });
    TORCH_CHECK(low <= high, "`quant_min` should be less than or equal to `quant_max`.");
    Tensor out = empty_like(self), mask = empty_like(self, at::kBool);

    kernel.variant(zero.dtype >= NPU_F16)(self.scalar_type(), {out, mask},
                                          {self, scale, zero, enabled}, {low, high});
    return {out, mask};
}

static Tensors2 per_tensor(const Tensor &self, double scale, int64_t zero, int64_t low,
                           int64_t high)
{
    TORCH_CHECK(zero >= low && zero <= high,
                "`zero_point` must be between `quant_min` and `quant_max`.");
    return fake_quantize(self, Operand(Number(scale)), Operand(Number(zero)), Operand(Number(1)),
                         low, high);
}

static Tensors2 per_tensor_on_device(const Tensor &self, const Tensor &scale, const Tensor &zero,
                                     const Tensor &enabled, int64_t low, int64_t high)
{
    auto single = [](const Tensor &tensor) { return tensor.reshape(IntArrayRef{}); };
    return fake_quantize(self, single(scale), single(zero), single(enabled), low, high);
}

static Tensors2 per_channel(const Tensor &self, const Tensor &scale, const Tensor &zero,
                            int64_t axis, int64_t low, int64_t high)
{
    TORCH_CHECK(axis >= 0 && axis < self.dim(),
                "`axis` must be between 0 and number of dimensions of input");
    TORCH_CHECK(scale.sizes().equals(self.size(axis)) && zero.sizes() == scale.sizes(),
                "dimensions of scale and zero-point are not consistent with input tensor");
    return fake_quantize(self, Operand(scale).along(axis, self.dim()),
                         Operand(zero).along(axis, self.dim()), Operand(Number(1)), low, high);
}

NPU_OPERATORS(m)
{
    m.add("fake_quantize_per_tensor_affine_cachemask", per_tensor);
    m.add("_fake_quantize_per_tensor_affine_cachemask_tensor_qparams", per_tensor_on_device);
    m.add("fake_quantize_per_channel_affine_cachemask", per_channel);
}

} // namespace torch_npu::ops
