# SPDX-License-Identifier: MIT
"""ATen's flash attention, which torch.nn.attention.varlen calls. It reads lengths on the host."""

import itertools
import math
from typing import Any

import torch
from torch import Tensor

from torch_npu._attention import core, layouts
from torch_npu._attention.core import UNLIMITED, Call
from torch_npu._fused.library import refuse

_library = torch.library.Library("aten", "IMPL")


def _parts(name: str, totals: Tensor | None, limit: int) -> list[tuple[int, int]]:
    """The start and the length of each sequence."""
    if totals is None or totals.dim() != 1 or totals.is_floating_point():
        raise ValueError(f"{name} must be a vector of integers")
    bounds = totals.tolist()
    if not bounds or [0, *bounds, limit] != sorted([0, *bounds, limit]):
        raise ValueError(f"{name} must be running totals of at most {limit}, but is {bounds}")
    return [(start, end - start) for start, end in itertools.pairwise(bounds)]


def _prepare(
    name: str,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    cum_seq_q: Tensor | None,
    cum_seq_k: Tensor | None,
    dropout_p: float,
    is_causal: bool,
    *,
    scale: float | None = None,
    window_size_left: int | None = None,
    window_size_right: int | None = None,
    seqused_k: Tensor | None = None,
    alibi_slopes: Tensor | None = None,
    block_table: Tensor | None = None,
    num_splits: int | None = None,  # keys are never split, so results never depend on the batch
) -> tuple[Call, str]:
    refuse(alibi_slopes=alibi_slopes)
    layout = "BSND" if cum_seq_q is None else "TND"
    query = layouts.split("query", query, layout, None)
    key_layout = layout if block_table is None else "BSND"
    key = layouts.split("key", key, key_layout, None)
    value = layouts.split("value", value, key_layout, None)
    core.check_inputs(query, key, value)

    if cum_seq_q is None:
        if any(each is not None for each in (cum_seq_k, seqused_k, block_table)):
            raise ValueError("cum_seq_k, seqused_k and block_table need cum_seq_q")
        if key.size(0) != query.size(0):
            raise ValueError(f"query has a batch of {query.size(0)}, and key of {key.size(0)}")
        queries, keys = [(0, query.size(2))], [(0, key.size(2))]
    else:
        queries = _parts("cum_seq_q", cum_seq_q, query.size(2))
        used = None if seqused_k is None else seqused_k.tolist()
        if block_table is not None:
            if used is None:
                raise ValueError("block_table needs seqused_k")
            (key, value), keys = layouts.gather_pages((key, value), block_table, used)
        else:
            keys = _parts("cum_seq_k", cum_seq_k, key.size(2))
            if used is not None:
                room = [length for _, length in keys]
                if len(used) != len(room) or any(
                    not 0 <= n <= m for n, m in zip(used, room, strict=True)
                ):
                    raise ValueError(f"seqused_k is {used}, but the keys' lengths are {room}")
                keys = [(start, n) for (start, _), n in zip(keys, used, strict=True)]

    before, after = (
        UNLIMITED if size is None or size < 0 else size
        for size in (window_size_left, 0 if is_causal else window_size_right)
    )
    scale = 1 / math.sqrt(query.size(3) or 1) if scale is None else scale
    call = Call(query, key, value, order=layouts.ORDERS[layout], scale=scale, dropout=dropout_p)
    call = call.over(span.band(before, after, from_end=True) for span in core.pair(queries, keys))
    return call._replace(name=f"aten::{name}"), layout


def _forward(*args: Any, **options: Any) -> tuple[Tensor, ...]:
    query, key, value, cum_seq_q, cum_seq_k, _, _, dropout_p, is_causal, return_debug_mask = args
    name = "_flash_attention_forward"
    refuse(return_debug_mask=return_debug_mask)
    call, layout = _prepare(
        name, query, key, value, cum_seq_q, cum_seq_k, dropout_p, is_causal, **options
    )
    device = call.query.device
    state = (
        core.draw_state(device) if dropout_p else torch.zeros(2, dtype=torch.long, device=device)
    )
    out, row_max, row_sum = call._replace(state=state).forward()
    logsumexp = core.logsumexp(row_max, row_sum)
    return (
        layouts.join(out, layout),
        logsumexp[0] if layout == "TND" else logsumexp,
        state.view(torch.uint64),
        state.new_zeros(()).view(torch.uint64),
        out.new_empty(0),
    )


def _forward_into(out: Tensor, *args: Any, **options: Any) -> Tensor:
    result, logsumexp, *_ = _forward(*args, **options)
    if (out.shape, out.dtype) != (result.shape, result.dtype):
        raise ValueError(f"out must be {result.dtype} of the shape {list(result.shape)}")
    out.copy_(result)
    return logsumexp


def _backward(
    grad: Tensor, query: Tensor, key: Tensor, value: Tensor, *args: Any, **options: Any
) -> tuple[Tensor, ...]:
    out, logsumexp, cum_seq_q, cum_seq_k, _, _, dropout_p, is_causal, state, _ = args
    call, layout = _prepare(
        "_flash_attention_backward",
        query,
        key,
        value,
        cum_seq_q,
        cum_seq_k,
        dropout_p,
        is_causal,
        **options,
    )
    grads = call._replace(state=state.view(torch.long) if dropout_p else None).backward(
        layouts.split("grad_out", grad, layout, None),
        layouts.split("out", out, layout, None),
        logsumexp[None] if layout == "TND" else logsumexp,
        None,
        wants_bias=False,
    )
    return tuple(layouts.join(each, layout) for each in grads[:3])


def register() -> None:
    _library.impl("_flash_attention_forward", _forward, "PrivateUse1")
    _library.impl("_flash_attention_forward_no_dropout_inplace", _forward_into, "PrivateUse1")
    _library.impl("_flash_attention_backward", _backward, "PrivateUse1")
