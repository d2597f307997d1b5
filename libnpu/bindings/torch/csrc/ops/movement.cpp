// SPDX-License-Identifier: MIT
// Operators that rearrange elements by position: joining, flipping, triangles and sliding windows.
#include <ATen/WrapDimUtilsMulti.h>
#include <ATen/native/TensorTransformations.h>
#include <ATen/native/im2col_shape_check.h>

#include "ops/complex.h"
#include "ops/indexing.h"
#include "ops/kernel.h"
#include "structured/cat.h"
#include "structured/tril.h"
#include "structured/triu.h"

namespace torch_npu::ops
{

void structured::cat::impl(const at::ITensorListRef &tensors, int64_t dim, int64_t, bool, bool,
                           bool, at::MemoryFormat, const Tensor &out)
{
    bool direct = at_npu::native::find_dtype(out.scalar_type()) && out.dim() <= NPU_MAX_DIMS;
    int64_t start = 0;

    for (const Tensor &tensor : tensors) {
        if (tensor.numel() == 0)
            continue;
        int64_t length = tensor.size(dim);
        if (direct) {
            Operand part(out, tensor.sizes(), out.strides());
            part.data =
                static_cast<char *>(part.data) + start * out.stride(dim) * out.element_size();
            enqueue(npu_copy_tensor, part, tensor);
        } else {
            out.narrow(dim, start, length).copy_(tensor);
        }
        start += length;
    }
}

static Tensor flip(const Tensor &self, IntArrayRef dims)
{
    auto flipped = at::dim_list_to_bitset(dims, self.dim());
    Tensor result = empty_like(self);
    Operand source = self.is_complex() ? pairs(self) : Operand(self);

    for (int d = 0; d < self.dim() && self.numel(); d++) {
        if (!flipped[d])
            continue;
        source.data = static_cast<char *>(source.data) +
                      (self.size(d) - 1) * self.stride(d) * self.element_size();
        source.strides[d] = -source.strides[d];
    }
    enqueue(npu_copy_tensor, self.is_complex() ? pairs(result) : Operand(result), source);
    return result;
}

static Tensor roll(const Tensor &self, IntArrayRef shifts, IntArrayRef dims)
{
    if (dims.size() != 1 || shifts.size() != 1)
        return at::native::roll_common(self, shifts, dims);
    if (self.numel() == 0)
        return self.clone();
    int64_t dim = dims[0], size = self.size(dim), shift = (shifts[0] % size + size) % size;
    Tensor result = empty_like(self);

    result.narrow(dim, shift, size - shift).copy_(self.narrow(dim, 0, size - shift));
    result.narrow(dim, 0, shift).copy_(self.narrow(dim, size - shift, shift));
    return result;
}

static void triangle(bool upper, const Tensor &out, const Tensor &self, int64_t diagonal)
{
    static Kernel kernel("triangle", kAnyType, [](Value x, Integer diagonal) {
        Value above = coordinate(-1) - coordinate(-2);
        return select(variant() ? above >= diagonal : above <= diagonal, x, 0);
    });

    at::assert_no_internal_overlap(out);
    for_each_part(
        [&](const Tensor &to, const Tensor &from) {
            kernel.variant(upper)(from.scalar_type(), {to}, {from}, {diagonal});
        },
        out, self);
}

void structured::tril::impl(const Tensor &self, int64_t diagonal, const Tensor &out)
{
    triangle(false, out, self, diagonal);
}

void structured::triu::impl(const Tensor &self, int64_t diagonal, const Tensor &out)
{
    triangle(true, out, self, diagonal);
}

static Tensor unfold_backward(const Tensor &grad, IntArrayRef sizes, int64_t dim, int64_t size,
                              int64_t step)
{
    Tensor result = full(sizes, 0, grad.scalar_type());

    if (step >= size || sizes.empty() || grad.numel() == 0) {
        result.unfold(dim, size, step).copy_(grad);
        return result;
    }
    dim = at::maybe_wrap_dim(dim, result.dim());
    Tensor positions = arange(sizes[dim]).to(sizes[dim] <= INT32_MAX ? at::kInt : at::kLong);
    put_slices(NPU_SCATTER_ADD, result, dim, positions.unfold(0, size, step).flatten(),
               grad.movedim(-1, dim + 1).flatten(dim, dim + 1));
    return result;
}

namespace
{

// The sliding windows of im2col and col2im.
struct Windows {
    Windows(IntArrayRef kernel, IntArrayRef dilation, IntArrayRef padding, IntArrayRef stride)
        : kernel(kernel), dilation(dilation), padding(padding), stride(stride)
    {
        for (IntArrayRef pair : {kernel, dilation, padding, stride})
            TORCH_CHECK(pair.size() == 2,
                        "kernel_size, dilation, padding and stride need 2 values each, but got ",
                        pair);
    }

    // [N, C, kernel..., positions...] for an image [N, C, H, W].
    at::DimVector shape(IntArrayRef image) const
    {
        auto count = [&](int d) {
            return (image[2 + d] + 2 * padding[d] - dilation[d] * (kernel[d] - 1) - 1) / stride[d] +
                   1;
        };
        return {image[0], image[1], kernel[0], kernel[1], count(0), count(1)};
    }

    IntArrayRef kernel, dilation, padding, stride;
};

} // namespace

static Tensor im2col(const Tensor &self, IntArrayRef kernel, IntArrayRef dilation,
                     IntArrayRef padding, IntArrayRef stride)
{
    Windows windows(kernel, dilation, padding, stride);
    at::native::im2col_shape_check(self, Tensor(), kernel[0], kernel[1], dilation[0], dilation[1],
                                   padding[0], padding[1], stride[0], stride[1]);
    Tensor image = self.dim() == 3 ? self.unsqueeze(0) : self;
    Tensor result = empty(windows.shape(image.sizes()), self.scalar_type());

    for_each_part(
        [&](const Tensor &to, const Tensor &from) {
            enqueue(npu_unfold, to, from, stride.data(), padding.data(), dilation.data());
        },
        result, image);
    result = result.flatten(4).flatten(1, 3);
    return self.dim() == 3 ? result.squeeze(0) : result;
}

static Tensor col2im(const Tensor &self, IntArrayRef size, IntArrayRef kernel, IntArrayRef dilation,
                     IntArrayRef padding, IntArrayRef stride)
{
    Windows windows(kernel, dilation, padding, stride);
    TORCH_CHECK(size.size() == 2, "It is expected output_size equals to 2, but got size ",
                size.size());
    at::native::col2im_shape_check(self, Tensor(), size[0], size[1], kernel[0], kernel[1],
                                   dilation[0], dilation[1], padding[0], padding[1], stride[0],
                                   stride[1]);
    int64_t batch = self.dim() == 2 ? 1 : self.size(0),
            channels = self.size(-2) / (kernel[0] * kernel[1]);
    Tensor columns = self.reshape(windows.shape({batch, channels, size[0], size[1]}));
    Tensor padded = full({batch, channels, size[0] + 2 * padding[0], size[1] + 2 * padding[1]}, 0,
                         math_type(self.scalar_type()));
    IntArrayRef step = padded.strides();

    // Windows overlap, but one position within them never meets an element twice.
    for (int64_t y = 0; y < kernel[0]; y++) {
        for (int64_t x = 0; x < kernel[1]; x++) {
            Tensor part = columns.select(3, x).select(2, y);
            padded
                .as_strided(part.sizes(), {step[0], step[1], step[2] * stride[0], stride[1]},
                            y * dilation[0] * step[2] + x * dilation[1])
                .add_(part);
        }
    }
    Tensor result = empty({batch, channels, size[0], size[1]}, self.scalar_type());
    copy(result, padded.narrow(2, padding[0], size[0]).narrow(3, padding[1], size[1]));
    return self.dim() == 2 ? result.squeeze(0) : result;
}

NPU_OPERATORS(m)
{
    m.add("flip", flip);
    m.add("roll", roll);
    m.add_out("narrow_copy.out", "narrow_copy");
    m.add("unfold_backward", unfold_backward);
    m.add("im2col", im2col, "out");
    m.add("col2im", col2im, "out");
}

} // namespace torch_npu::ops
