// SPDX-License-Identifier: MIT
// Maximum and average pooling, fixed and adaptive. The 1-d operators arrive as 2-d ones.
#include <ATen/native/Pool.h>

#include "structured/adaptive_max_pool2d.h"
#include "structured/adaptive_max_pool2d_backward.h"
#include "structured/adaptive_max_pool3d.h"
#include "structured/adaptive_max_pool3d_backward.h"
#include "structured/avg_pool2d.h"
#include "structured/avg_pool2d_backward.h"
#include "structured/avg_pool3d.h"
#include "structured/avg_pool3d_backward.h"
#include "structured/max_pool2d_with_indices.h"
#include "structured/max_pool2d_with_indices_backward.h"

namespace torch_npu::ops
{

namespace
{

// The windows over the last axes dimensions of a tensor, whose batch dimension is optional.
class Windows
{
public:
    // Adaptive ones.
    explicit Windows(int axes) : axes_(axes) { pooling_.adaptive = true; }

    Windows(int axes, IntArrayRef kernel, IntArrayRef stride, IntArrayRef padding,
            IntArrayRef dilation, bool ceil_mode)
        : axes_(axes)
    {
        expand("kernel_size", kernel, pooling_.kernel);
        expand("stride", stride.empty() ? kernel : stride, pooling_.stride);
        expand("padding", padding, pooling_.padding);
        expand("dilation", dilation, pooling_.dilation);
        pooling_.ceil_mode = ceil_mode;
    }

    Windows &dividing(bool count_padding, std::optional<int64_t> divisor)
    {
        pooling_.count_padding = count_padding;
        pooling_.divisor = divisor.value_or(0);
        return *this;
    }

    // A new tensor for the result. plane is the pooled size of adaptive windows.
    Tensor result(const Tensor &input, ScalarType type, IntArrayRef plane = {}) const
    {
        TORCH_CHECK(input.dim() == axes_ + 1 || input.dim() == axes_ + 2, "Expected ", axes_ + 1,
                    "D or ", axes_ + 2, "D tensor, but got ", input.sizes());
        TORCH_CHECK(!pooling_.adaptive || std::ssize(plane) == axes_, "output_size must have ",
                    axes_, " elements");
        at::DimVector sizes(input.sizes());
        for (int d = 0; d < axes_; d++) {
            int64_t &size = sizes[input.dim() - axes_ + d];
            TORCH_CHECK(size > 0, "Expected input to have non-zero size for non-batch dimensions, ",
                        "but input has sizes ", input.sizes());
            size = pooling_.adaptive
                       ? plane[d]
                       : at::native::pooling_output_shape(size, pooling_.kernel[d],
                                                          pooling_.padding[d], pooling_.stride[d],
                                                          pooling_.dilation[d], pooling_.ceil_mode);
            TORCH_CHECK(size >= !pooling_.adaptive, "Output size is too small for input of size ",
                        input.sizes());
        }
        return empty(sizes, type,
                     input.dim() == axes_ + 2 ? input.suggest_memory_format()
                                              : at::MemoryFormat::Contiguous);
    }

    void maximum(const Tensor &out, const Tensor &indices, const Tensor &input) const
    {
        enqueue(npu_max_pool, batched(out), batched(indices), batched(input), &pooling_);
    }

    void maximum_backward(const Tensor &dx, const Tensor &grad, const Tensor &indices) const
    {
        enqueue(npu_max_pool_backward, batched(dx), batched(grad), batched(indices));
    }

    void average(const Tensor &out, const Tensor &input) const
    {
        enqueue(npu_avg_pool, batched(out), batched(input), &pooling_);
    }

    void average_backward(const Tensor &dx, const Tensor &grad) const
    {
        enqueue(npu_avg_pool_backward, batched(dx), batched(grad), &pooling_);
    }

private:
    void expand(const char *name, IntArrayRef given, int64_t *to) const
    {
        TORCH_CHECK(given.size() == 1 || std::ssize(given) == axes_, name,
                    " must either be a single int, or a tuple of ", axes_, " ints");
        for (int d = 0; d < axes_; d++)
            to[d] = given[given.size() == 1 ? 0 : d];
    }

    Operand batched(const Tensor &tensor) const
    {
        return tensor.dim() == axes_ + 1 ? Operand(tensor.unsqueeze(0)) : Operand(tensor);
    }

    int axes_;
    npu_pooling pooling_ = NPU_POOLING_INIT;
};

} // namespace

void structured::max_pool2d_with_indices::impl(const Tensor &self, IntArrayRef kernel,
                                               IntArrayRef stride, IntArrayRef padding,
                                               IntArrayRef dilation, bool ceil_mode,
                                               const Tensor &out, const Tensor &indices)
{
    Windows(2, kernel, stride, padding, dilation, ceil_mode).maximum(out, indices, self);
}

void structured::max_pool2d_with_indices_backward::impl(const Tensor &grad, const Tensor &,
                                                        IntArrayRef, IntArrayRef, IntArrayRef,
                                                        IntArrayRef, bool, const Tensor &indices,
                                                        const Tensor &dx)
{
    Windows(2).maximum_backward(dx, grad, indices);
}

static Tensors2 max_pool3d(const Tensor &self, IntArrayRef kernel, IntArrayRef stride,
                           IntArrayRef padding, IntArrayRef dilation, bool ceil_mode)
{
    Windows windows(3, kernel, stride, padding, dilation, ceil_mode);
    Tensor out = windows.result(self, self.scalar_type()), indices = empty_like(out, at::kLong);

    TORCH_CHECK(self.size(-4) > 0,
                "max_pool3d_with_indices: Expected input's non-batch dimensions ",
                "to have positive length, but input has a shape of ", self.sizes());
    windows.maximum(out, indices, self);
    return {out, indices};
}

static Tensor max_pool3d_backward(const Tensor &grad, const Tensor &self, IntArrayRef, IntArrayRef,
                                  IntArrayRef, IntArrayRef, bool, const Tensor &indices)
{
    Tensor dx = empty_like(self);
    Windows(3).maximum_backward(dx, grad, indices);
    return dx;
}

#define ADAPTIVE_MAX_POOL(axes)                                                                    \
    void structured::adaptive_max_pool##axes##d::impl(const Tensor &self, IntArrayRef,             \
                                                      const Tensor &out, const Tensor &indices)    \
    {                                                                                              \
        Windows(axes).maximum(out, indices, self);                                                 \
    }                                                                                              \
    void structured::adaptive_max_pool##axes##d_backward::impl(                                    \
        const Tensor &grad, const Tensor &, const Tensor &indices, const Tensor &dx)               \
    {                                                                                              \
        Windows(axes).maximum_backward(dx, grad, indices);                                         \
    }
ADAPTIVE_MAX_POOL(2)
ADAPTIVE_MAX_POOL(3)

void structured::avg_pool2d::impl(const Tensor &self, int64_t kernel_h, int64_t kernel_w,
                                  int64_t stride_h, int64_t stride_w, int64_t padding_h,
                                  int64_t padding_w, bool ceil_mode, bool count_padding,
                                  std::optional<int64_t> divisor, const Tensor &out)
{
    Windows(2, {kernel_h, kernel_w}, {stride_h, stride_w}, {padding_h, padding_w}, 1, ceil_mode)
        .dividing(count_padding, divisor)
        .average(out, self);
}

void structured::avg_pool3d::impl(const Tensor &self, IntArrayRef kernel, IntArrayRef stride,
                                  IntArrayRef padding, bool ceil_mode, bool count_padding,
                                  std::optional<int64_t> divisor, const Tensor &out)
{
    Windows(3, kernel, stride, padding, 1, ceil_mode)
        .dividing(count_padding, divisor)
        .average(out, self);
}

#define AVG_POOL_BACKWARD(axes)                                                                    \
    void structured::avg_pool##axes##d_backward::impl(                                             \
        const Tensor &grad, const Tensor &, IntArrayRef kernel, IntArrayRef stride,                \
        IntArrayRef padding, bool ceil_mode, bool count_padding, std::optional<int64_t> divisor,   \
        const Tensor &dx)                                                                          \
    {                                                                                              \
        Windows(axes, kernel, stride, padding, 1, ceil_mode)                                       \
            .dividing(count_padding, divisor)                                                      \
            .average_backward(dx, grad);                                                           \
    }
AVG_POOL_BACKWARD(2)
AVG_POOL_BACKWARD(3)

template <int kAxes>
static Tensor adaptive_avg_pool(const Tensor &self, IntArrayRef plane)
{
    Windows windows(kAxes);
    Tensor out = windows.result(self, self.scalar_type(), plane);

    windows.average(out, self);
    return out;
}

template <int kAxes>
static Tensor adaptive_avg_pool_backward(const Tensor &grad, const Tensor &self)
{
    Tensor dx = empty_like(self);
    Windows(kAxes).average_backward(dx, grad);
    return dx;
}

NPU_OPERATORS(m)
{
    m.add("max_pool3d_with_indices", max_pool3d, "out");
    m.add("max_pool3d_with_indices_backward", max_pool3d_backward, "grad_input");
    m.add("_adaptive_avg_pool2d", adaptive_avg_pool<2>);
    m.add("_adaptive_avg_pool3d", adaptive_avg_pool<3>);
    m.add("_adaptive_avg_pool2d_backward", adaptive_avg_pool_backward<2>);
    m.add("_adaptive_avg_pool3d_backward", adaptive_avg_pool_backward<3>);
    m.add_out("adaptive_avg_pool2d.out", "_adaptive_avg_pool2d");
    m.add_out("adaptive_avg_pool3d.out", "_adaptive_avg_pool3d");
    m.add_out("adaptive_avg_pool3d_backward.grad_input", "_adaptive_avg_pool3d_backward");
}

} // namespace torch_npu::ops
