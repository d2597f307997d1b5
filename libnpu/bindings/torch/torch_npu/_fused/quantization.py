# SPDX-License-Identifier: MIT
"""Conversions from floats to small integers and 8-bit floats, and products of those.

Eight 4-bit integers travel in one int32, the first in its lowest bits.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from torch_npu._fused import microscaling
from torch_npu._fused.formulas import formula, wide
from torch_npu._fused.library import (
    LIBRARY,
    check_choice,
    check_floats,
    check_indices,
    check_shape,
    operator,
    refuse,
)

INT4 = torch.quint4x2
FLOAT8 = (torch.float8_e4m3fn, torch.float8_e5m2)

# Ascend's schemas take most types as integers, and PyTorch then passes c10::ScalarType's.
_TYPES = {
    0: torch.uint8,
    1: torch.int8,
    3: torch.int32,
    5: torch.float16,
    6: torch.float32,
    12: torch.int8,  # qint8
    13: torch.uint8,  # quint8
    14: torch.int32,  # qint32
    15: torch.bfloat16,
    16: INT4,
    23: torch.float8_e5m2,
    24: torch.float8_e4m3fn,
    microscaling.float8_e5m2: torch.float8_e5m2,
    microscaling.float8_e4m3fn: torch.float8_e4m3fn,
}
PRODUCT_TYPES = (torch.int8, torch.int32, torch.float16, torch.bfloat16, torch.float32)

# An int64 scale has a float32's upper 19 bits in place, a signed offset of 9 bits, and a mark.
_SCALE_MASK, _OFFSET_SHIFT, _OFFSET_BITS, _MARK = 0xFFFFE000, 37, 9, 1 << 46


def as_type(name: str, code: Any, allowed: tuple[torch.dtype, ...]) -> torch.dtype:
    """None stands for the first type that is allowed."""
    dtype = allowed[0] if code is None else _TYPES.get(code, code)
    if dtype not in allowed:
        raise NotImplementedError(f"On npu, {name} must be one of {list(allowed)}")
    return dtype


def _nibble_shifts(device: torch.device) -> Tensor:
    return torch.arange(0, 32, 4, dtype=torch.int32, device=device)


def _stored(x: Tensor, dtype: torch.dtype) -> Tensor:
    """x is in the type's range, and holds whole numbers unless that is a float."""
    if dtype != INT4:
        return x.to(dtype)
    if x.size(-1) % 8:
        raise ValueError(f"For 4 bits, the last size must be a multiple of 8, not {x.size(-1)}")
    nibbles = torch.unflatten(x.int(), -1, (x.size(-1) // 8, 8)) & 15
    return (nibbles << _nibble_shifts(x.device)).sum(-1, dtype=torch.int32)


def _is_packed(name: str, x: Tensor) -> bool:
    if x.dtype not in (torch.int8, torch.int32, *FLOAT8):
        raise TypeError(
            f"{name} must be int8, float8, or 4-bit integers in int32, but is {x.dtype}"
        )
    return x.dtype == torch.int32


def _is_transposed(x: Tensor, depth: int) -> bool:
    """A packed right factor of this depth may be the transpose of what was packed."""
    return bool(x.size(-2) != depth and x.size(-2) * 8 == depth)


def unpacked(name: str, x: Tensor, depth: int | None = None) -> Tensor:
    """As 8 bits. depth is that of the product, for a right factor."""
    if not _is_packed(name, x):
        return x
    if depth is not None and _is_transposed(x, depth):
        return unpacked(name, x.mT).mT
    return ((x[..., None] << 28 - _nibble_shifts(x.device)) >> 28).to(torch.int8).flatten(-2)


def _target(name: str, dtype: torch.dtype) -> tuple[str, float, float]:
    """The form of a formula for this type, and the type's range."""
    if dtype in FLOAT8:
        return f"{name}_real", torch.finfo(dtype).min, torch.finfo(dtype).max
    if dtype == INT4:
        return name, -8, 7
    return name, torch.iinfo(dtype).min, torch.iinfo(dtype).max


def _quantized(name: str, x: Tensor, scale: Any, offset: Any, dtype: torch.dtype) -> Tensor:
    name, low, high = _target(name, dtype)
    # float32 cannot hold the largest int32.
    x = x.double() if dtype == torch.int32 else wide(x)
    return _stored(formula(name, x, scale, 0 if offset is None else offset, low, high), dtype)


def quantized_by_product(x: Tensor, scale: Tensor, offset: Tensor | None) -> Tensor:
    return _quantized("quantize_by_product", x, scale, offset, torch.int8)


def quantized_rows(x: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Each row over the type's whole range, and the rows' scales."""
    name, _, high = _target("quantize_symmetric", dtype)
    x = wide(x.detach())
    if not x.size(-1):
        return _stored(x, dtype), x.new_zeros(x.shape[:-1], dtype=torch.float32)
    scale = formula("quantization_scale", x, high, reduced=[-1])
    return _stored(formula(name, x, scale, high), dtype), scale.squeeze(-1).float()


def dequantized_weight(
    weight: Tensor, scale: Tensor, offset: Tensor | None, group_size: int, dtype: torch.dtype
) -> Tensor:
    """For a weight [..., K, N]. scale and offset have one row, or one for each group of rows."""
    check_floats(antiquant_scale=scale)
    terms = [scale] if offset is None else [scale, offset]
    if group_size:
        groups = torch.arange(weight.size(-2), device=weight.device) // group_size
        terms = [each.index_select(-2, groups) for each in terms]
    computed = weight.to(torch.promote_types(dtype, scale.dtype))
    return formula("dequantize", computed, *terms, *[0] * (offset is None)).to(dtype)


def _weight_columns(weight: Tensor, transposed: bool) -> int:
    return weight.size(1) * (8 if weight.dtype == torch.int32 and not transposed else 1)


def _product_like(x: Tensor, weight: Tensor, transposed: bool, *others: Any) -> Tensor:
    return x.new_empty(x.size(0), _weight_columns(weight, transposed), dtype=others[-1])


LIBRARY.impl("_quantized_matmul", _product_like, "Meta")


def _fits_one_launch(tensor: Tensor | None) -> bool:
    """That launch has no derivative, and keeps its sums in float32."""
    return tensor is None or (
        tensor.dtype in (torch.float16, torch.bfloat16, torch.float32)
        and not (tensor.requires_grad and torch.is_grad_enabled())
        and forward_ad.unpack_dual(tensor).tangent is None
    )


def _decoded(scale: Tensor, offset: Tensor | None) -> tuple[Tensor, Tensor | None]:
    if scale.dtype != torch.int64:
        check_floats(scale=scale)
        return scale, offset
    if offset is not None:
        raise ValueError("An int64 scale holds its offset: give that to npu_trans_quant_param")
    return scale.int().view(torch.float32), (
        scale << 64 - _OFFSET_SHIFT - _OFFSET_BITS >> 64 - _OFFSET_BITS
    )


def summable(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Two factors of 8 bits: integers as they are, and floats in float32."""
    if (a.dtype in FLOAT8) != (b.dtype in FLOAT8):
        raise TypeError(f"The factors must both be integers or float8, not {a.dtype} and {b.dtype}")
    return (a.float(), b.float()) if a.dtype in FLOAT8 else (a, b)


def product(a: Tensor, b: Tensor) -> Tensor:
    """That of integers is in int32."""
    if a.is_floating_point():
        return a @ b
    if b.dim() > 2:
        return a.int() @ b.int()
    return torch.unflatten(torch._int_mm(a.flatten(0, -2), b), 0, a.shape[:-1])


def rescaled(
    sums: Tensor,
    scale: Tensor | None,
    offset: Tensor | None,
    token_scale: Tensor | None,
    bias: Tensor | None,
    dtype: torch.dtype,
) -> Tensor:
    """A quantized product's sums in float32, or as they are if dtype is int32."""
    if dtype == torch.int32 and sums.is_floating_point():
        raise ValueError("A product of float8 cannot become int32")
    if bias is not None and not bias.is_floating_point():
        sums, bias = sums + bias.int(), None
    if dtype == torch.int32:
        if not (offset is None and token_scale is None and bias is None):
            raise ValueError("An int32 result takes no offset, tokens' scale or float bias")
        return sums
    if scale is None:
        raise ValueError(f"A quantized product needs a scale to become {dtype}")
    scale, offset = _decoded(scale, offset)
    result = sums * scale.float()
    if token_scale is not None:
        check_shape("The tokens' scale", token_scale, [sums.size(-2)])
        result = result * token_scale[:, None]
    for term in (offset, bias):
        result = result if term is None else result + term
    return result


def narrowed(x: Tensor, dtype: torch.dtype) -> Tensor:
    return _quantized("quantize", x, 1, 0, dtype) if dtype == torch.int8 else x.to(dtype)


@operator(
    "npu_quantize(Tensor self, Tensor scales, Tensor? zero_points, int dtype, int axis=1,"
    " bool div_mode=True) -> Tensor"
)
def npu_quantize(
    x: Tensor, scales: Tensor, zero_points: Tensor | None, code: int, axis: int, divides: bool
) -> Tensor:
    check_floats(self=x, scales=scales)
    dtype = as_type("dtype", code, (torch.int8, torch.uint8, torch.int32, INT4, *FLOAT8))
    if not divides and axis > -2:
        axis = -1

    def along_axis(name: str, term: Tensor) -> Tensor:
        if term.numel() == 1:
            return term.view(())
        size, shape = x.size(axis), [1] * x.dim()
        shape[axis] = size
        check_shape(name, term, [size], shape)
        return term.view(shape)

    offset = None if zero_points is None else along_axis("zero_points", zero_points)
    name = "quantize" if divides else "quantize_by_product"
    return _quantized(name, x, along_axis("scales", scales), offset, dtype)


@operator(
    "npu_dynamic_quant(Tensor input, *, Tensor? smooth_scales=None, Tensor? group_index=None,"
    " int? dst_type=None, str quant_mode='pertoken', float dst_type_max=0.0) -> (Tensor, Tensor)"
)
def npu_dynamic_quant(
    x: Tensor,
    *,
    smooth_scales: Tensor | None,
    group_index: Tensor | None,
    dst_type: int | None,
    quant_mode: str,
    dst_type_max: float,
) -> tuple[Tensor, Tensor]:
    refuse(quant_mode=quant_mode != "pertoken", dst_type_max=dst_type_max)
    check_floats(input=x)
    dtype = as_type("dst_type", dst_type, (torch.int8, INT4, *FLOAT8))
    if group_index is not None:
        if smooth_scales is None:
            raise ValueError("group_index needs smooth_scales")
        check_indices(group_index=group_index)
        check_shape("group_index", group_index, [None])
        check_shape("smooth_scales", smooth_scales, [group_index.size(0), x.size(-1)])
        rows = torch.arange(x.shape[:-1].numel(), device=x.device)
        groups = torch.searchsorted(group_index.long().contiguous(), rows, right=True)
        x = wide(x) * smooth_scales.index_select(0, groups).view(x.shape)
    elif smooth_scales is not None:
        check_shape("smooth_scales", smooth_scales, [x.size(-1)])
        x = wide(x) * smooth_scales
    return quantized_rows(x, dtype)


@operator("npu_trans_quant_param(Tensor scale, Tensor? offset=None, int? round_mode=0) -> Tensor")
def npu_trans_quant_param(scale: Tensor, offset: Tensor | None, round_mode: int | None) -> Tensor:
    refuse(round_mode=round_mode)
    check_floats(scale=scale)
    packed = scale.detach().float().view(torch.int32).long() & _SCALE_MASK | _MARK
    if offset is None:
        return packed
    limit = 1 << _OFFSET_BITS - 1
    whole = offset.float().round().clamp(-limit, limit - 1).long()
    return packed | (whole & 2 * limit - 1) << _OFFSET_SHIFT


@operator(
    "npu_quant_matmul(Tensor x1, Tensor x2, Tensor scale, *, Tensor? offset=None,"
    " Tensor? pertoken_scale=None, Tensor? bias=None, int? output_dtype=None, int? x1_dtype=None,"
    " int? x2_dtype=None, int? pertoken_scale_dtype=None, int? scale_dtype=None,"
    " int[]? group_sizes=None, Tensor? y_scale=None) -> Tensor"
)
def npu_quant_matmul(
    x1: Tensor,
    x2: Tensor,
    scale: Tensor,
    *,
    offset: Tensor | None,
    pertoken_scale: Tensor | None,
    bias: Tensor | None,
    output_dtype: int | None,
    group_sizes: list[int] | None,
    **others: Any,
) -> Tensor:
    refuse(group_sizes=any(group_sizes or ()), **{k: v is not None for k, v in others.items()})
    dtype = as_type("output_dtype", output_dtype, PRODUCT_TYPES)
    if min(x1.dim(), x2.dim()) < 2:
        raise ValueError(f"x1 and x2 must be matrices, but are {x1.dim()}-d and {x2.dim()}-d")
    a = unpacked("x1", x1)
    sums = product(*summable(a, unpacked("x2", x2, a.size(-1))))
    columns = sums.size(-1)
    for name, term in (("scale", scale), ("offset", offset)):
        if term is not None:
            check_shape(name, term, [columns], [1], [1, columns])
    if bias is not None:
        check_shape("bias", bias, [columns], [*sums.shape[:-2], 1, columns])
    return narrowed(rescaled(sums, scale, offset, pertoken_scale, bias, dtype), dtype)


@operator(
    "npu_weight_quant_batchmatmul(Tensor x, Tensor weight, Tensor antiquant_scale,"
    " Tensor? antiquant_offset=None, Tensor? quant_scale=None, Tensor? quant_offset=None,"
    " Tensor? bias=None, int antiquant_group_size=0, int inner_precise=0, int? weight_dtype=None)"
    " -> Tensor",
    autocast=lambda: torch.get_autocast_dtype("npu"),
)
def npu_weight_quant_batchmatmul(
    x: Tensor,
    weight: Tensor,
    scale: Tensor,
    offset: Tensor | None,
    quant_scale: Tensor | None,
    quant_offset: Tensor | None,
    bias: Tensor | None,
    group_size: int,
    inner_precise: int,
    weight_dtype: int | None,
) -> Tensor:
    refuse(weight_dtype=weight_dtype is not None)
    # 1 allows less precision, and does not ask for it.
    check_choice("inner_precise", inner_precise, (0, 1))
    check_floats(x=x)
    check_shape("weight", weight, [None, None])
    depth = x.size(-1)
    transposed = _is_packed("weight", weight) and _is_transposed(weight, depth)
    if not transposed:
        check_shape("weight", weight, [depth, None])
    if group_size < 0:
        raise ValueError(f"antiquant_group_size must not be negative, but is {group_size}")
    if quant_scale is None and quant_offset is not None:
        raise ValueError("quant_offset needs quant_scale")

    columns = _weight_columns(weight, transposed)
    one_row = [[columns], [1, columns], [1], [1, 1]]
    groups = [[(depth + group_size - 1) // group_size, columns]] if group_size else one_row
    for name, term, shapes in (
        ("antiquant_scale", scale, groups),
        ("antiquant_offset", offset, groups),
        ("quant_scale", quant_scale, one_row),
        ("quant_offset", quant_offset, one_row),
        ("bias", bias, one_row[:2]),
    ):
        if term is not None:
            check_shape(name, term, *shapes)

    result: Tensor
    if weight.dtype not in FLOAT8 and all(map(_fits_one_launch, (x, scale, offset, bias))):
        rows = x.reshape(x.shape[:-1].numel(), depth)
        dtype = x.dtype if quant_scale is None else torch.float32
        result = torch.ops.npu._quantized_matmul(
            rows, weight, transposed, scale, offset, group_size, bias, dtype
        ).view(*x.shape[:-1], columns)
    else:
        weight = unpacked("weight", weight, depth)
        weight = dequantized_weight(weight, scale, offset, group_size, x.dtype)
        result = x @ weight if quant_scale is None else wide(x) @ wide(weight)
        result = result if bias is None else result + bias.flatten()
    if quant_scale is None:
        return result.to(x.dtype)
    return quantized_by_product(result, *_decoded(quant_scale, quant_offset))
