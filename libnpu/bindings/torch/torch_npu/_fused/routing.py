# SPDX-License-Identifier: MIT
"""Sorts tokens by the experts that they chose, and brings the experts' results back.

A choice is one element of the flattened [tokens, k] tensor of experts.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from torch_npu._fused import quantization
from torch_npu._fused.formulas import wide
from torch_npu._fused.library import (
    check_choice,
    check_floats,
    check_indices,
    check_shape,
    operator,
    refuse,
)

_UNQUANTIZED, _STATIC, _DYNAMIC = -1, 0, 1
_ENDS, _COUNTS, _PAIRS = 0, 1, 2


def _inverse(order: Tensor) -> Tensor:
    places = torch.arange(order.size(0), device=order.device)
    return torch.empty_like(places).scatter(0, order, places)


def _choices_per_token(tokens: Tensor, experts: Tensor, names: tuple[str, str]) -> int:
    check_shape(names[0], tokens, [None, None])
    check_shape(names[1], experts, [tokens.size(0)], [tokens.size(0), None])
    check_indices(**{names[1]: experts})
    return experts.size(1) if experts.dim() == 2 else 1


def _rows_of_choices(rows: Tensor, places: Tensor) -> Tensor:
    """A choice that num_out_tokens has dropped gets zeros."""
    check_shape("permuted_tokens", rows, [None, None])
    check_shape("sorted_indices", places, [None])
    check_indices(sorted_indices=places)
    if rows.size(0) < places.size(0):
        rows = functional.pad(rows, (0, 0, 0, places.size(0) - rows.size(0)))
    return rows.index_select(0, places)


def _check_probs(probs: Tensor, places: Tensor) -> None:
    check_floats(probs=probs)
    check_shape("probs", probs, [None, None])
    check_shape("sorted_indices", places, [probs.numel()])


def _check_restored(shape: list[int] | None, result: Tensor) -> None:
    if shape is not None and shape != list(result.shape):
        raise ValueError(f"restore_shape is {shape}, but the tokens have {list(result.shape)}")


@operator(
    "npu_moe_token_permute(Tensor tokens, Tensor indices, int? num_out_tokens=None,"
    " bool padded_mode=False) -> (Tensor, Tensor)"
)
def npu_moe_token_permute(
    tokens: Tensor, experts: Tensor, count: int | None, padded_mode: bool
) -> tuple[Tensor, Tensor]:
    refuse(padded_mode=padded_mode)
    k = _choices_per_token(tokens, experts, ("tokens", "indices"))
    order = experts.flatten().argsort(stable=True)
    return tokens.index_select(0, order[: count or None] // k), _inverse(order).int()


@operator(
    "npu_moe_token_permute_grad(Tensor tokens, Tensor grad_permuted_tokens, Tensor indices,"
    " Tensor sorted_indices, bool padded_mode=False) -> Tensor"
)
def npu_moe_token_permute_grad(
    tokens: Tensor, grad: Tensor, experts: Tensor, places: Tensor, padded_mode: bool
) -> Tensor:
    refuse(padded_mode=padded_mode)
    k = _choices_per_token(tokens, experts, ("tokens", "indices"))
    check_shape("grad_permuted_tokens", grad, [None, tokens.size(1)])
    check_shape("sorted_indices", places, [experts.numel()])
    return (
        torch.unflatten(_rows_of_choices(grad, places), 0, (tokens.size(0), k))
        .sum(1)
        .to(tokens.dtype)
    )


@operator(
    "npu_moe_token_unpermute(Tensor permuted_tokens, Tensor sorted_indices, Tensor? probs=None,"
    " bool padded_mode=False, int[]? restore_shape=None) -> Tensor"
)
def npu_moe_token_unpermute(
    rows: Tensor, places: Tensor, probs: Tensor | None, padded_mode: bool, shape: list[int] | None
) -> Tensor:
    refuse(padded_mode=padded_mode)
    result = _rows_of_choices(rows, places)
    if probs is not None:
        check_floats(permuted_tokens=rows)
        _check_probs(probs, places)
        result = (result.unflatten(0, probs.shape) * wide(probs)[..., None]).sum(1).to(rows.dtype)
    _check_restored(shape, result)
    return result


@operator(
    "npu_moe_token_unpermute_grad(Tensor permuted_tokens, Tensor grad_unpermuted_tokens,"
    " Tensor sorted_indices, Tensor? probs=None, bool padded_mode=False,"
    " int[]? restore_shape=None) -> (Tensor, Tensor)"
)
def npu_moe_token_unpermute_grad(
    rows: Tensor,
    grad: Tensor,
    places: Tensor,
    probs: Tensor | None,
    padded_mode: bool,
    shape: list[int] | None,
) -> tuple[Tensor, Tensor]:
    refuse(padded_mode=padded_mode)
    chosen, probs_grad = _rows_of_choices(rows, places), rows.new_empty(0)
    tokens = (places if probs is None else probs).size(0)
    check_shape("grad_unpermuted_tokens", grad, [tokens, rows.size(1)])
    _check_restored(shape, grad)
    if probs is not None:
        _check_probs(probs, places)
        spread = wide(grad)[:, None]
        probs_grad = (chosen.unflatten(0, probs.shape) * spread).sum(2).to(probs.dtype)
        grad = (spread * probs[..., None]).flatten(0, 1)
    zeros = grad.new_zeros(max(rows.size(0), places.size(0)), rows.size(1))
    return zeros.index_add(0, places, grad)[: rows.size(0)].to(rows.dtype), probs_grad


def _as_pairs(counts: Tensor, first: int, length: int) -> Tensor:
    """Each expert that has tokens beside their number, and then rows of zeros."""
    order = (counts == 0).int().argsort(stable=True)
    counts = counts.index_select(0, order)
    pairs = torch.stack([(order + first) * (counts > 0), counts], 1)
    return functional.pad(pairs, (0, 0, 0, length - counts.size(0)))


def _quantized(
    rows: Tensor,
    mode: int,
    scale: Tensor | None,
    offset: Tensor | None,
    experts: Tensor,
    count: int,
) -> tuple[Tensor, Tensor]:
    """experts has each row's, of count, or count itself if the row has none."""
    check_floats(x=rows)
    if mode == _STATIC:
        if scale is None or offset is None:
            raise ValueError("quant_mode=0 needs scale and offset")
        check_shape("scale", scale, [1])
        check_shape("offset", offset, [1])
        quantized = quantization.quantized_by_product(rows, scale, offset)
        return quantized.where((experts < count)[:, None], 0), scale.new_empty(0)
    if scale is not None:
        check_shape("scale", scale, [1, rows.size(1)], [count, rows.size(1)])
        rows = wide(rows) * scale.index_select(0, experts.clamp(max=scale.size(0) - 1))
    return quantization.quantized_rows(rows, torch.int8)


@operator(
    "npu_moe_init_routing_v2(Tensor x, Tensor expert_idx, *, Tensor? scale=None,"
    " Tensor? offset=None, int active_num=-1, int expert_capacity=-1, int expert_num=-1,"
    " int drop_pad_mode=0, int expert_tokens_num_type=0, bool expert_tokens_num_flag=False,"
    " int quant_mode=-1, int[2] active_expert_range=[], int row_idx_type=0, int? x_dtype=None)"
    " -> (Tensor, Tensor, Tensor, Tensor)"
)
def npu_moe_init_routing_v2(
    x: Tensor,
    expert_idx: Tensor,
    *,
    scale: Tensor | None,
    offset: Tensor | None,
    active_num: int,
    expert_capacity: int,
    expert_num: int,
    drop_pad_mode: int,
    expert_tokens_num_type: int,
    expert_tokens_num_flag: bool,
    quant_mode: int,
    active_expert_range: list[int],
    row_idx_type: int,
    x_dtype: int | None,
) -> Any:
    refuse(x_dtype=x_dtype is not None)
    k = _choices_per_token(x, expert_idx, ("x", "expert_idx"))
    check_choice("drop_pad_mode", drop_pad_mode, (0, 1))
    check_choice("row_idx_type", row_idx_type, (0,) if drop_pad_mode else (0, 1))
    check_choice("expert_tokens_num_type", expert_tokens_num_type, (_ENDS, _COUNTS, _PAIRS))
    check_choice("quant_mode", quant_mode, (_UNQUANTIZED, _STATIC, _DYNAMIC))
    if offset is not None and quant_mode != _STATIC:
        raise ValueError("offset needs quant_mode=0")
    if active_num < -1:
        raise ValueError(f"active_num must be at least -1, but is {active_num}")
    if expert_num <= 0 and (expert_tokens_num_flag or drop_pad_mode or active_expert_range):
        raise ValueError("Counts, drop_pad_mode=1 and active_expert_range need expert_num")
    known = expert_num if expert_num > 0 else torch.iinfo(torch.int32).max
    first, end = active_expert_range or (0, known)
    if not 0 <= first < end <= known:
        raise ValueError(f"active_expert_range {[first, end]} is not among {expert_num} experts")
    count = end - first

    # The choices of experts that are not active sort last, as the expert `count`.
    keys = expert_idx.flatten().long() - first
    is_active = (keys >= 0) & (keys < count)
    keys = keys.where(is_active, count)
    experts, order = keys.sort(stable=True)
    places = _inverse(order)
    if expert_tokens_num_flag or drop_pad_mode:
        starts = torch.searchsorted(experts, torch.arange(count + 1, device=x.device))

    if drop_pad_mode:
        if expert_capacity <= 0 or count != expert_num or 0 < active_num < keys.size(0):
            raise ValueError(
                "drop_pad_mode=1 needs expert_capacity, and all experts and rows active"
            )
        ranks = places - starts.index_select(0, keys)
        is_active = is_active & (ranks < expert_capacity)
        places = keys * expert_capacity + ranks
        slots = starts[:-1, None] + torch.arange(expert_capacity, device=x.device)
        slots = slots.where(slots < starts[1:, None], keys.size(0)).flatten()
        chosen = functional.pad(order, (0, 1)).index_select(0, slots)
        experts = functional.pad(experts, (0, 1), value=count).index_select(0, slots)
    else:
        limit = active_num if active_num > 0 else None
        chosen, experts = order[:limit], experts[:limit]

    # A row that no token fills is taken from a row of zeros after the tokens.
    sources = (chosen // k).where(experts < count, x.size(0))
    rows = functional.pad(x, (0, 0, 0, 1)).index_select(0, sources)
    if quant_mode != _UNQUANTIZED:
        rows, row_scales = _quantized(rows, quant_mode, scale, offset, experts, count)
    elif scale is None:
        row_scales = x.new_empty(0, dtype=torch.float32)
    else:
        check_shape("scale", scale, x.shape[:1])
        row_scales = functional.pad(scale, (0, 1)).index_select(0, sources)

    if not expert_tokens_num_flag:
        tally = order.new_empty(0)
    elif expert_tokens_num_type == _PAIRS:
        tally = _as_pairs(starts.diff(), first, expert_num)
    else:
        tally = starts.diff() if expert_tokens_num_type == _COUNTS else starts[1:].clone()
    rows = rows.unflatten(0, (count, expert_capacity)) if drop_pad_mode else rows
    return rows, (order if row_idx_type else places.where(is_active, -1)).int(), tally, row_scales
