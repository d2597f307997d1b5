# SPDX-License-Identifier: MIT
"""Matrix products: by pointers, by block pointers, persistent with descriptors, and grouped."""

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor


@triton.jit
def place_of(tile, M, N, BM: tl.constexpr, BN: tl.constexpr, BAND: tl.constexpr):
    """Tiles go down a band of rows first, so that neighbours share their operands."""
    in_band = BAND * tl.cdiv(N, BN)
    top = tile // in_band * BAND
    height = min(tl.cdiv(M, BM) - top, BAND)
    return (top + tile % in_band % height) * BM, tile % in_band // height * BN


@triton.jit
def matmul_kernel(
    a, b, c, M, N, K, a_strides, b_strides, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr
):
    top, left = place_of(tl.program_id(0), M, N, BM, BN, 8)
    row, column, depth = top + tl.arange(0, BM), left + tl.arange(0, BN), tl.arange(0, BK)
    # Rows and columns past the end wrap round, so that only the depth needs a mask.
    a += (row % M)[:, None] * a_strides[0] + depth[None, :] * a_strides[1]
    b += depth[:, None] * b_strides[0] + (column % N)[None, :] * b_strides[1]
    total = tl.zeros((BM, BN), tl.float32)
    for done in range(0, K, BK):
        left_part = tl.load(a, depth[None, :] < K - done, other=0.0)
        right_part = tl.load(b, depth[:, None] < K - done, other=0.0)
        total = tl.dot(left_part, right_part, total)
        a += BK * a_strides[1]
        b += BK * b_strides[0]
    inside = (row[:, None] < M) & (column[None, :] < N)
    tl.store(c + row[:, None] * N + column[None, :], total, inside)


def tiles_of(M, N):
    return lambda blocks: (triton.cdiv(M, blocks["BM"]) * triton.cdiv(N, blocks["BN"]),)


def multiply(a, b, kernel=matmul_kernel, **blocks):
    (M, K), N = a.shape, b.shape[1]
    c = a.new_empty(M, N)
    kernel[tiles_of(M, N)](a, b, c, M, N, K, a.stride(), b.stride(), **blocks)
    return c


BLOCKS = {"BM": 32, "BN": 32, "BK": 16}


class Matmul(torch.autograd.Function):
    @staticmethod
    def forward(context, a, b):
        context.save_for_backward(a, b)
        return multiply(a, b, **BLOCKS)

    @staticmethod
    def backward(context, gradient):
        a, b = context.saved_tensors
        return multiply(gradient, b.T, **BLOCKS), multiply(a.T, gradient, **BLOCKS)


matmul = Matmul.apply


@triton.jit
def block_pointer_kernel(
    a, b, c, M, N, K, a_strides, b_strides, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr
):
    top, left = place_of(tl.program_id(0), M, N, BM, BN, 2)
    a_block = tl.make_block_ptr(a, (M, K), a_strides, (top, 0), (BM, BK), (1, 0))
    b_block = tl.make_block_ptr(b, (K, N), b_strides, (0, left), (BK, BN), (1, 0))
    total = tl.zeros((BM, BN), tl.float32)
    for _ in range(0, K, BK):
        left_part = tl.load(a_block, boundary_check=(0, 1), padding_option="zero")
        total += tl.dot(left_part, tl.load(b_block, boundary_check=(0, 1), padding_option="zero"))
        a_block, b_block = tl.advance(a_block, (0, BK)), tl.advance(b_block, (BK, 0))
    c_block = tl.make_block_ptr(c, (M, N), (N, 1), (top, left), (BM, BN), (1, 0))
    tl.store(c_block, total.to(c.dtype.element_ty), boundary_check=(0, 1))


def block_pointer_matmul(a, b):
    return multiply(a, b, block_pointer_kernel, **BLOCKS)


@triton.jit
def persistent_kernel(a, b, c, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    """The host describes a and b, and the kernel c."""
    out = tl.make_tensor_descriptor(c, [M, N], [N, 1], [BM, BN])
    tiles = tl.cdiv(M, BM) * tl.cdiv(N, BN)
    for tile in tl.range(tl.program_id(0), tiles, tl.num_programs(0), flatten=True):
        top, left = place_of(tile, M, N, BM, BN, 2)
        total = tl.zeros((BM, BN), tl.float32)
        for done in range(0, K, BK):
            total = tl.dot(a.load([top, done]), b.load([left, done]).T, total)
        out.store([top, left], total)


def _units(tensor):
    properties = triton.runtime.driver.active.utils.get_device_properties(tensor.device.index)
    return properties["multiprocessor_count"]


def persistent_matmul(a, b):
    (M, K), N = a.shape, b.shape[1]
    c = a.new_empty(M, N)
    first = TensorDescriptor.from_tensor(a, [BLOCKS["BM"], BLOCKS["BK"]])
    second = TensorDescriptor.from_tensor(b.T.contiguous(), [BLOCKS["BN"], BLOCKS["BK"]])
    persistent_kernel[(_units(a),)](first, second, c, M, N, K, **BLOCKS)
    return c


@triton.jit
def grouped_kernel(
    table, count, TYPE: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr
):
    """A row of the table has a product's three addresses, then M, N and K."""
    tile, first = tl.program_id(0), 0
    for group in range(count):
        entry = table + 6 * group
        a = tl.load(entry).to(tl.pointer_type(TYPE))
        b = tl.load(entry + 1).to(tl.pointer_type(TYPE))
        c = tl.load(entry + 2).to(tl.pointer_type(TYPE))
        M = tl.load(entry + 3).to(tl.int32)
        N = tl.load(entry + 4).to(tl.int32)
        K = tl.load(entry + 5).to(tl.int32)
        end = first + tl.cdiv(M, BM) * tl.cdiv(N, BN)
        while tile < end:
            top, left = place_of(tile - first, M, N, BM, BN, 1)
            row, column = top + tl.arange(0, BM)[:, None], left + tl.arange(0, BN)[None, :]
            total = tl.zeros((BM, BN), tl.float32)
            for done in range(0, K, BK):
                across, down = done + tl.arange(0, BK)[None, :], done + tl.arange(0, BK)[:, None]
                left_part = tl.load(a + row * K + across, (row < M) & (across < K), other=0.0)
                right_part = tl.load(b + down * N + column, (down < K) & (column < N), other=0.0)
                total += tl.dot(left_part, right_part)
            tl.store(c + row * N + column, total, (row < M) & (column < N))
            tile += tl.num_programs(0)
        first = end


def grouped_matmul(pairs):
    results = [a.new_empty(len(a), b.shape[1]) for a, b in pairs]
    rows = [
        [a.data_ptr(), b.data_ptr(), c.data_ptr(), *c.shape, len(b)]
        for (a, b), c in zip(pairs, results, strict=True)
    ]
    table = torch.tensor(rows, device=results[0].device)
    element = getattr(tl, str(results[0].dtype).removeprefix("torch."))
    grouped_kernel[(3,)](table, len(pairs), element, **BLOCKS)
    return results
