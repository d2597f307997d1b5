# SPDX-License-Identifier: MIT
"""Ascend's attention for inference."""

from collections.abc import Sequence

import torch
from torch import Tensor

from torch_npu._attention import core, layouts
from torch_npu._attention.core import UNLIMITED, Call
from torch_npu._fused.library import refuse

_NAME = "npu_fused_infer_attention_score"
_COMPRESSED_MASK = (2048, 2048)

# For each layout of the inputs, the others that the result can have.
_RESULT_LAYOUTS = {
    "BSH": ("BNSD", "NBSD"),
    "BSND": ("BNSD", "NBSD"),
    "BNSD": ("BSND", "NBSD"),
    "TND": ("NTD",),
    "NTD": ("TND",),
}


def _read_layouts(input_layout: str) -> tuple[str, str]:
    layout, mark, result = input_layout.partition("_")
    if layout not in _RESULT_LAYOUTS or (mark and result not in _RESULT_LAYOUTS[layout]):
        raise ValueError(f"{_NAME} has no input_layout {input_layout!r}")
    return layout, result or layout


def _per_item(name: str, lengths: Sequence[int] | None, batch: int, limit: int) -> list[int]:
    """One length stands for all, and those past the batch are unused."""
    found = list(lengths or [limit])
    found = found * batch if len(found) == 1 else found[:batch]
    if len(found) != batch or any(length < 0 or length > limit for length in found):
        raise ValueError(f"{name} must be {batch} lengths of at most {limit}, but is {lengths}")
    return found


def _both(names: str, first: Tensor | None, second: Tensor | None) -> list[Tensor]:
    if (first is None) != (second is None):
        raise ValueError(f"{names} must be given together")
    return [each for each in (first, second) if each is not None]


@core.define
def npu_fused_infer_attention_score(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    pse_shift: Tensor | None = None,
    atten_mask: Tensor | None = None,
    actual_seq_lengths: Sequence[int] | None = None,
    actual_seq_lengths_kv: Sequence[int] | None = None,
    dequant_scale1: Tensor | None = None,
    quant_scale1: Tensor | None = None,
    dequant_scale2: Tensor | None = None,
    quant_scale2: Tensor | None = None,
    quant_offset2: Tensor | None = None,
    antiquant_scale: Tensor | None = None,
    antiquant_offset: Tensor | None = None,
    key_antiquant_scale: Tensor | None = None,
    key_antiquant_offset: Tensor | None = None,
    value_antiquant_scale: Tensor | None = None,
    value_antiquant_offset: Tensor | None = None,
    block_table: Tensor | None = None,
    query_padding_size: Tensor | None = None,
    kv_padding_size: Tensor | None = None,
    key_shared_prefix: Tensor | None = None,
    value_shared_prefix: Tensor | None = None,
    actual_shared_prefix_len: Sequence[int] | None = None,
    query_rope: Tensor | None = None,
    key_rope: Tensor | None = None,
    key_rope_antiquant_scale: Tensor | None = None,
    num_heads: int = 1,
    scale: float = 1.0,
    pre_tokens: int = UNLIMITED,
    next_tokens: int = UNLIMITED,
    input_layout: str = "BSH",
    num_key_value_heads: int = 0,
    sparse_mode: int = 0,
    inner_precise: int = 0,
    block_size: int = 0,
    antiquant_mode: int = 0,
    key_antiquant_mode: int = 0,
    value_antiquant_mode: int = 0,
    softmax_lse_flag: bool = False,
) -> tuple[Tensor, Tensor]:
    """softmax(scale * query @ key.T + pse_shift) @ value, and the scores' logsumexp if asked for.

    With a block_table, key and value are pools of pages.
    """
    refuse(
        dequant_scale1=dequant_scale1,
        quant_scale1=quant_scale1,
        dequant_scale2=dequant_scale2,
        quant_scale2=quant_scale2,
        quant_offset2=quant_offset2,
        antiquant_scale=antiquant_scale,
        antiquant_offset=antiquant_offset,
        key_antiquant_scale=key_antiquant_scale,
        key_antiquant_offset=key_antiquant_offset,
        value_antiquant_scale=value_antiquant_scale,
        value_antiquant_offset=value_antiquant_offset,
        key_rope_antiquant_scale=key_rope_antiquant_scale,
        antiquant_mode=antiquant_mode,
        key_antiquant_mode=key_antiquant_mode,
        value_antiquant_mode=value_antiquant_mode,
        query_padding_size=query_padding_size,
        kv_padding_size=kv_padding_size,
    )
    if sparse_mode not in range(5) or inner_precise not in range(4):
        raise ValueError(f"No sparse_mode {sparse_mode} or no inner_precise {inner_precise} exists")
    layout, result_layout = _read_layouts(input_layout)
    packed, key_heads = "T" in layout, num_key_value_heads or num_heads
    key_layout = layout if block_table is None else "BSH" if key.dim() == 3 else "BNSD"
    query = layouts.split("query", query, layout, num_heads)
    key = layouts.split("key", key, key_layout, key_heads)
    value = layouts.split("value", value, key_layout, key_heads)
    core.check_inputs(query, key, value)
    ropes = _both("query_rope and key_rope", query_rope, key_rope)
    if ropes:
        rope = layouts.split("query_rope", ropes[0], layout, num_heads)
        query = torch.cat([query, rope.to(query.dtype)], 3)
    cached = [key, value]
    cached += [layouts.split("key_rope", each, key_layout, key_heads) for each in ropes[1:]]

    if packed:
        queries = layouts.unpack("actual_seq_lengths", actual_seq_lengths or [], query.size(2))
    else:
        lengths = _per_item("actual_seq_lengths", actual_seq_lengths, len(query), query.size(2))
        queries = [(0, length) for length in lengths]
    batch, name = len(queries), "actual_seq_lengths_kv"
    if block_table is not None:
        if not actual_seq_lengths_kv or block_size != key.size(2):
            raise ValueError(f"block_table needs {name}, and the block_size {key.size(2)}")
        lengths = _per_item(name, actual_seq_lengths_kv, batch, block_table.size(-1) * block_size)
        cached, keys = layouts.gather_pages(cached, block_table, lengths)
    elif packed:
        keys = layouts.unpack(name, actual_seq_lengths_kv or [], key.size(2))
    else:
        keys = [(0, n) for n in _per_item(name, actual_seq_lengths_kv, key.size(0), key.size(2))]
    spans = core.pair(queries, keys)
    key, value, *rest = cached
    key = torch.cat([key, rest[0].to(key.dtype)], 3) if rest else key

    shared = _both("The shared prefixes", key_shared_prefix, value_shared_prefix)
    if shared:
        if packed or ropes or block_table is not None:
            raise ValueError("A shared prefix cannot go with TND, NTD, key_rope or block_table")
        shared = [layouts.split("A shared prefix", each, layout, key_heads) for each in shared]
        (extra,) = _per_item(
            "actual_shared_prefix_len", actual_shared_prefix_len, 1, shared[0].size(2)
        )
        key, value = (
            torch.cat([first[:, :, :extra].to(own.dtype).expand(batch, -1, -1, -1), own], 2)
            for first, own in zip(shared, (key, value), strict=True)
        )
        spans = [span._replace(keys=extra + span.keys) for span in spans]
    elif actual_shared_prefix_len:
        raise ValueError("actual_shared_prefix_len needs the shared prefixes")

    reads_mask = sparse_mode < 2
    if query.size(2) == 1 and not packed and not ropes:
        # Ascend's kernel for one query knows no bands, and takes a mask with a row for each item.
        reads_mask |= atten_mask is not None and atten_mask.shape[-2:] != _COMPRESSED_MASK
        if atten_mask is not None and atten_mask.dim() == 2 and reads_mask:
            atten_mask = atten_mask[:, None]
    elif atten_mask is None:
        if sparse_mode:
            raise ValueError(f"sparse_mode {sparse_mode} needs an atten_mask")
    elif sparse_mode != 1:
        limits = (UNLIMITED, 0) if sparse_mode in (2, 3) else (pre_tokens, next_tokens)
        spans = [span.band(*limits, from_end=sparse_mode > 2) for span in spans]

    call = Call(query, key, value, order=layouts.ORDERS[result_layout], scale=scale)
    scores = (batch, num_heads, *core.longest(spans))
    if atten_mask is not None and reads_mask:
        mask = atten_mask[:, None] if atten_mask.dim() == 3 else atten_mask
        mask = layouts.as_scores("atten_mask", mask, scores, exact=False)
        call = call._replace(mask=mask.logical_not())
    if pse_shift is not None:
        call = call._replace(bias=layouts.as_scores("pse_shift", pse_shift, scores, exact=False))
    out, row_max, row_sum = call._replace(name=f"npu::{_NAME}").over(spans).forward()
    if softmax_lse_flag:
        logsumexp = core.logsumexp(row_max, row_sum)[..., None]
        logsumexp = layouts.join(logsumexp, "TND").contiguous() if packed else logsumexp
    else:
        logsumexp = row_max.new_zeros(1)
    return layouts.join(out, result_layout), logsumexp
