# SPDX-License-Identifier: MIT
"""Quantization to the Open Compute Project's MX formats: tiny floats that share a power of two."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from torch_npu._fused.formulas import formula
from torch_npu._fused.library import check_floats, choose, operator, refuse

# Ascend's numbers for these types.
float8_e5m2, float8_e4m3fn, float4_e2m1fn_x2 = 291, 292, 296


class _Element(NamedTuple):
    dtype: torch.dtype  # to store it in
    bits: int
    fraction_bits: int
    least_exponent: int  # of a normal value
    largest: float


_E5M2 = _Element(torch.float8_e5m2, 8, 2, -14, 57344)
_E4M3 = _Element(torch.float8_e4m3fn, 8, 3, -6, 448)
_E2M1 = _Element(torch.uint8, 4, 1, 0, 6)

# PyTorch's own types arrive as c10::ScalarType's numbers.
_ELEMENTS = {float8_e5m2: _E5M2, float8_e4m3fn: _E4M3, float4_e2m1fn_x2: _E2M1}
_ELEMENTS |= {23: _E5M2, 24: _E4M3, 45: _E2M1}


@operator(
    "npu_dynamic_mx_quant(Tensor input, *, int axis=-1, str round_mode='rint', int dst_type=296,"
    " int block_size=32, int? scale_alg=0, float dst_type_max=0.0, float max_low_bound=0.0)"
    " -> (Tensor, Tensor)"
)
def npu_dynamic_mx_quant(
    x: Tensor, *, axis: int, round_mode: str, dst_type: int, block_size: int, **others: float | None
) -> tuple[Tensor, Tensor]:
    refuse(round_mode=round_mode != "rint", **others)
    check_floats(input=x)
    element, length = choose("dst_type", dst_type, _ELEMENTS), x.size(axis)
    if block_size <= 0 or block_size % 32:
        raise ValueError(f"block_size must be a positive multiple of 32, but is {block_size}")
    if element.bits == 4 and x.size(-1) % 2:
        raise ValueError(f"For 4 bits, the last size must be even, but is {x.size(-1)}")

    # The scales are stored in pairs.
    pairs = (length + 2 * block_size - 1) // (2 * block_size)
    rows = x.detach().float().movedim(axis, -1)
    blocks = functional.pad(rows, (0, 2 * pairs * block_size - length))
    blocks = blocks.unflatten(-1, (2 * pairs, block_size))
    scales = formula("mx_scale", blocks, math.floor(math.log2(element.largest)), reduced=[-1])
    shape = element.largest, element.least_exponent, element.fraction_bits, 1 << element.bits - 1
    codes = formula("mx_element", blocks, scales, *shape).to(torch.uint8)
    codes = codes.flatten(-2)[..., :length].movedim(-1, axis).contiguous()
    if element.bits == 4:
        codes = codes[..., ::2] | codes[..., 1::2] << 4
    scales = scales.to(torch.uint8).squeeze(-1).unflatten(-1, (pairs, 2))
    return codes.view(element.dtype), scales.movedim(-2, axis % x.dim()).contiguous()
