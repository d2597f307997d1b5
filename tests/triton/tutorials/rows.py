# SPDX-License-Identifier: MIT
"""Softmax and layer norm over the last dimension of a matrix."""

import torch
import triton
import triton.language as tl


@triton.jit
def softmax_kernel(x, out, width, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    place, inside = tl.program_id(0) * width + column, column < width
    row = tl.load(x + place, inside, other=-float("inf")).to(tl.float32)
    powers = tl.exp(row - tl.max(row))
    tl.store(out + place, powers / tl.sum(powers), inside)


@triton.jit
def softmax_backward_kernel(y, dy, dx, rows, width, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    inside = column < width
    for row in tl.range(tl.program_id(0), rows, tl.num_programs(0), num_stages=2):
        place = row * width + column
        result = tl.load(y + place, inside, other=0).to(tl.float32)
        gradient = tl.load(dy + place, inside, other=0).to(tl.float32)
        tl.store(dx + place, result * (gradient - tl.sum(result * gradient)), inside)


class Softmax(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        rows, width = x.shape
        out = torch.empty_like(x)
        softmax_kernel[(rows,)](x, out, width, triton.next_power_of_2(width))
        context.save_for_backward(out)
        return out

    @staticmethod
    def backward(context, gradient):
        (y,) = context.saved_tensors
        dx, block = torch.empty_like(y), triton.next_power_of_2(y.shape[1])
        softmax_backward_kernel[(4,)](y, gradient.contiguous(), dx, *y.shape, block)
        return dx


@triton.jit
def layer_norm_kernel(x, out, weight, bias, means, scales, width, epsilon, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    column = tl.arange(0, BLOCK)
    place, inside = row * width + column, column < width
    values = tl.load(x + place, inside, other=0).to(tl.float32)
    mean = tl.sum(values) / width
    centred = tl.where(inside, values - mean, 0)
    scale = tl.rsqrt(tl.sum(centred * centred) / width + epsilon)
    tl.store(means + row, mean)
    tl.store(scales + row, scale)
    result = centred * scale * tl.load(weight + column, inside) + tl.load(bias + column, inside)
    tl.store(out + place, result, inside)


@triton.jit
def layer_norm_backward_kernel(
    x, dy, dx, weight, means, scales, sums, locks, width, GROUPS: tl.constexpr, BLOCK: tl.constexpr
):
    """Rows share `sums`, of the shape [GROUPS, 2, width], with a lock for each group."""
    row = tl.program_id(0)
    column = tl.arange(0, BLOCK)
    place, inside = row * width + column, column < width
    scale = tl.load(scales + row)
    normal = tl.where(inside, (tl.load(x + place, inside) - tl.load(means + row)) * scale, 0)
    gradient = tl.load(dy + place, inside, other=0).to(tl.float32)
    weighted = gradient * tl.load(weight + column, inside, other=0)
    along = (normal * tl.sum(normal * weighted) + tl.sum(weighted)) / width
    tl.store(dx + place, (weighted - along) * scale, inside)

    group = row % GROUPS
    of_weight = sums + group * 2 * width + column
    while tl.atomic_cas(locks + group, 0, 1) == 1:
        pass
    tl.store(of_weight, tl.load(of_weight, inside) + gradient * normal, inside)
    tl.store(of_weight + width, tl.load(of_weight + width, inside) + gradient, inside)
    tl.debug_barrier()
    tl.atomic_xchg(locks + group, 0)


class LayerNorm(torch.autograd.Function):
    GROUPS = 4

    @staticmethod
    def forward(context, x, weight, bias):
        rows, width = x.shape
        out, block = torch.empty_like(x), triton.next_power_of_2(width)
        means, scales = (x.new_empty(rows, dtype=torch.float32) for _ in range(2))
        layer_norm_kernel[(rows,)](x, out, weight, bias, means, scales, width, 1e-5, block)
        context.save_for_backward(x, weight, means, scales)
        return out

    @staticmethod
    def backward(context, gradient):
        x, weight, means, scales = context.saved_tensors
        (rows, width), groups = x.shape, LayerNorm.GROUPS
        dx, block = torch.empty_like(x), triton.next_power_of_2(width)
        sums, locks = means.new_zeros(groups, 2, width), x.new_zeros(groups, dtype=torch.int32)
        layer_norm_backward_kernel[(rows,)](
            x, gradient.contiguous(), dx, weight, means, scales, sums, locks, width, groups, block
        )
        return dx, *sums.sum(0).to(x.dtype)


softmax, layer_norm = Softmax.apply, LayerNorm.apply
