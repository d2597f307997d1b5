# SPDX-License-Identifier: MIT
"""Ascend's attention call. transformers imports it wherever it finds a package named torch_npu."""

import itertools
from collections.abc import Sequence

import torch
from torch.nn.functional import scaled_dot_product_attention

_CAUSAL_FROM_START = 2
_CAUSAL_FROM_END = 3

# For each layout, the order that makes it [batch, head, position, feature] once H is split.
_ORDERS = {"BNSD": (0, 1, 2, 3), "BSND": (0, 2, 1, 3), "BSH": (0, 2, 1, 3), "SBH": (1, 2, 0, 3)}


def npu_fusion_attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    head_num: int,
    input_layout: str,
    pse: None = None,
    padding_mask: None = None,
    atten_mask: torch.Tensor | None = None,
    scale: float = 1.0,
    keep_prob: float = 1.0,
    *,
    actual_seq_qlen: Sequence[int] | None = None,
    actual_seq_kvlen: Sequence[int] | None = None,
    sparse_mode: int = 0,
) -> tuple[torch.Tensor]:
    """Attention, as the only item of a tuple; Ascend's softmax statistics are not returned.

    atten_mask hides where it is true. Under sparse_mode 2 and 3 it stands for a causal mask,
    aligned to the first and to the last position. Without it, nothing is hidden in any mode.
    "TND" packs sequences, which end where the actual_* lists say.
    """
    if pse is not None or padding_mask is not None or sparse_mode not in range(4):
        raise NotImplementedError("pse, padding_mask and sparse_mode > 3 are not supported on npu")

    def attend(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        rows, columns = q.size(-2), k.size(-2)
        shift = columns - rows if sparse_mode == _CAUSAL_FROM_END else 0
        causal = atten_mask is not None and sparse_mode in (_CAUSAL_FROM_START, _CAUSAL_FROM_END)
        visible = None
        if causal and shift:
            visible = q.new_ones(rows, columns, dtype=torch.bool).tril(shift)
        elif not causal and atten_mask is not None:
            visible = atten_mask.logical_not()
        grouped = q.size(1) != k.size(1)
        return scaled_dot_product_attention(
            q, k, v, visible, 1 - keep_prob, causal and not shift, scale=scale, enable_gqa=grouped
        )

    if input_layout == "TND":
        if actual_seq_qlen is None or actual_seq_kvlen is None:
            raise ValueError("The TND layout needs actual_seq_qlen and actual_seq_kvlen")
        sequences = zip(
            _unpack(query, actual_seq_qlen),
            _unpack(key, actual_seq_kvlen),
            _unpack(value, actual_seq_kvlen),
            strict=True,
        )
        return (torch.cat([attend(*each)[0].transpose(0, 1) for each in sequences]),)

    if input_layout not in _ORDERS:
        raise ValueError(f"input_layout must be TND or one of {list(_ORDERS)}: {input_layout!r}")
    order, joined = _ORDERS[input_layout], input_layout.endswith("H")
    inputs = [query, key, value]
    if joined:
        inputs = [each.unflatten(-1, (-1, query.size(-1) // head_num)) for each in inputs]
    result = attend(*(each.permute(order) for each in inputs)).movedim((0, 1, 2, 3), order)
    return (result.flatten(-2) if joined else result.contiguous(),)


def _unpack(packed: torch.Tensor, ends: Sequence[int]) -> list[torch.Tensor]:
    lengths = [end - start for start, end in itertools.pairwise([0, *ends])]
    return [part.transpose(0, 1)[None] for part in packed.split(lengths)]
