# SPDX-License-Identifier: MIT
import torch
import triton
import triton.language as tl

BLOCK = 1024


@triton.jit
def add_kernel(a, b, out, count, BLOCK: tl.constexpr):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = index < count
    tl.store(out + index, tl.load(a + index, inside) + tl.load(b + index, inside), inside)


def add(a, b):
    out = torch.empty_like(a)
    add_kernel[(triton.cdiv(a.numel(), BLOCK),)](a, b, out, a.numel(), BLOCK)
    return out


@triton.jit
def dropout_kernel(x, out, count, probability, seed, BLOCK: tl.constexpr):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = index < count
    kept = tl.rand(seed, index) > probability
    tl.store(out + index, tl.where(kept, tl.load(x + index, inside) / (1 - probability), 0), inside)


class Dropout(torch.autograd.Function):
    """It keeps no mask: the gradient's is drawn again from the seed."""

    @staticmethod
    def forward(context, x, probability, seed):
        context.settings = probability, seed
        x = x.contiguous()
        out = torch.empty_like(x)
        grid = (triton.cdiv(x.numel(), BLOCK),)
        dropout_kernel[grid](x, out, x.numel(), probability, seed, BLOCK)
        return out

    @staticmethod
    def backward(context, gradient):
        return Dropout.apply(gradient, *context.settings), None, None


dropout = Dropout.apply
