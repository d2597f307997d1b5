# SPDX-License-Identifier: MIT
"""Ascend's attention for training, and its backward pass."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import is_fake

from torch_npu import npu
from torch_npu._attention import core, layouts
from torch_npu._attention.core import UNLIMITED, Call, Span
from torch_npu._fused.library import refuse

_LAYOUTS = ("BNSD", "BSND", "BSH", "SBH", "TND")
_COPIES = 8  # of each statistic
_ALIBI_ROWS = 1024  # that a compressed pse keeps
_ON_DEVICE = -1  # in place of an offset that the host does not know
_MASK_IS_READ = (0, 1, 5)
_PREFIX_MODES = (5, 6)


@dataclass
class _Arguments:
    """Those that both passes take, in the order of the forward one."""

    query: Tensor
    key: Tensor
    value: Tensor
    heads: int
    layout: str
    pse: Tensor | None
    atten_mask: Tensor | None
    scale: float
    keep_prob: float
    before: int
    after: int
    inner_precise: int
    prefix: Sequence[int] | None
    query_ends: Sequence[int] | None
    key_ends: Sequence[int] | None
    mode: int
    softmax_layout: str
    sink: Tensor | None

    def __post_init__(self) -> None:
        self.packed = self.layout == "TND"
        self._check_settings()
        query = layouts.split("query", self.query, self.layout, self.heads)
        key_heads = self.key.size(-1) // (query.size(3) or 1) if "H" in self.layout else None
        key = layouts.split("key", self.key, self.layout, key_heads)
        value = layouts.split("value", self.value, self.layout, key_heads)
        core.check_inputs(query, key, value)
        if key.size(0) != query.size(0):
            raise ValueError(f"query has a batch of {query.size(0)}, and key of {key.size(0)}")

        spans = self._packed_spans() if self.packed else self._batch_spans(query, key)
        self.spans = spans if self.atten_mask is None else self._with_bands(spans)
        self.scores = (
            len(spans) if self.packed else query.size(0),
            self.heads,
            *core.longest(spans),
        )
        self.alibi: Tensor | None = None
        self.call = Call(
            query,
            key,
            value,
            self._mask(),
            self._bias(),
            self.sink,
            order=layouts.ORDERS[self.layout],
            scale=self.scale,
            dropout=1 - self.keep_prob,
            name="npu::npu_fusion_attention",
        ).over(self.spans)

    def _check_settings(self) -> None:
        if self.layout not in _LAYOUTS:
            raise ValueError(f"input_layout must be one of {_LAYOUTS}, but is {self.layout!r}")
        if self.mode not in range(9) or self.mode in ((5,) if self.packed else (7, 8)):
            raise ValueError(f"There is no sparse_mode {self.mode} for the layout {self.layout}")
        if self.inner_precise not in range(4):
            raise ValueError(f"inner_precise must be from 0 to 3, but is {self.inner_precise}")
        if not 0 <= self.keep_prob <= 1:
            raise ValueError(f"keep_prob must be from 0 to 1, but is {self.keep_prob}")
        if self.softmax_layout not in ("", "TND" if self.packed else ""):
            raise ValueError(f"softmax_layout cannot be {self.softmax_layout!r} for {self.layout}")
        if self.prefix and self.mode not in _PREFIX_MODES:
            raise ValueError(f"prefix needs sparse_mode 5 or 6, not {self.mode}")
        if self.sink is not None and self.sink.shape != (self.heads,):
            raise ValueError(f"sink must be [{self.heads}], but is {list(self.sink.shape)}")

    def _packed_spans(self) -> list[Span]:
        if not self.query_ends or not self.key_ends or len(self.query_ends) != len(self.key_ends):
            raise ValueError("TND needs actual_seq_qlen and actual_seq_kvlen, of one length")
        queries = layouts.unpack("actual_seq_qlen", self.query_ends, self.query.size(0))
        keys = layouts.unpack("actual_seq_kvlen", self.key_ends, self.key.size(0))
        return core.pair(queries, keys)

    def _batch_spans(self, query: Tensor, key: Tensor) -> list[Span]:
        for ends, tensor in ((self.query_ends, query), (self.key_ends, key)):
            if ends and list(ends) != [tensor.size(2) * (i + 1) for i in range(tensor.size(0))]:
                raise ValueError(f"Sequences that end at {list(ends)} need the layout TND")
        return [Span(0, query.size(2), 0, key.size(2))] * (query.size(0) if self.prefix else 1)

    def _with_bands(self, spans: list[Span]) -> list[Span]:
        if self.mode == 1:
            return spans
        if self.mode in (0, 4):
            return [span.band(self.before, self.after, from_end=self.mode == 4) for span in spans]
        causal = [span.band(UNLIMITED, 0, from_end=self.mode not in (2, 8)) for span in spans]
        if self.mode in _PREFIX_MODES:
            if not self.prefix or len(self.prefix) != len(spans) or min(self.prefix) < 0:
                raise ValueError(f"prefix must have a length for each sequence: {self.prefix}")
            return [span._replace(prefix=n) for span, n in zip(causal, self.prefix, strict=True)]
        if self.mode in (7, 8):
            # The last or the first sequence is a piece of a longer one.
            used = [i for i, span in enumerate(spans) if span.queries] or [0]
            cut = used[-1 if self.mode == 7 else 0]
            causal[cut] = spans[cut].band(self.before, self.after, from_end=True)
        return causal

    def _mask(self) -> Tensor | None:
        if self.atten_mask is None or self.mode not in _MASK_IS_READ:
            return None
        mask = layouts.as_scores("atten_mask", self.atten_mask, self.scores, exact=not self.packed)
        return mask.logical_not()

    def _bias(self) -> Tensor | None:
        pse, (_, _, queries, keys) = self.pse, self.scores
        if pse is None:
            return None
        if pse.dim() == 4 and pse.size(2) == _ALIBI_ROWS < queries == keys == pse.size(3):
            if any(span.last > 0 or span.prefix for span in self.spans):
                raise ValueError("A compressed pse needs causal attention")
            # Such a bias depends only on the distance, so the last row holds all of it.
            places = torch.arange(keys, device=pse.device)
            self.alibi = (places - places[:, None]).clamp(max=0) + (keys - 1)
            pse = pse[:, :, -1][:, :, self.alibi]
        pse = layouts.as_scores("pse", pse, self.scores, exact=not self.packed)
        return pse.to(torch.promote_types(pse.dtype, torch.float32)) * self.scale

    def pse_gradient(self, grad_bias: Tensor) -> Tensor:
        if self.pse is None:
            return self.query.new_empty(0)
        grad = grad_bias * self.scale
        if self.alibi is not None:
            row = grad.new_zeros(grad.shape[:3]).index_add(2, self.alibi.flatten(), grad.flatten(2))
            grad = torch.nn.functional.pad(row[:, :, None], (0, 0, _ALIBI_ROWS - 1, 0))
        return grad.to(self.pse.dtype).view(self.pse.shape)

    def _lengths(self) -> list[int]:
        """Of the sequences in T, and of what is left after them."""
        lengths = [span.queries for span in self.spans]
        return [*lengths, self.query.size(0) - sum(lengths)]

    def write_statistic(self, rows: Tensor) -> Tensor:
        """From [batch, head, position] to Ascend's shape."""
        if self.softmax_layout:
            rows = rows[0].T
        elif self.packed:
            # The shape says [T, N], but each sequence lies there as [N, S].
            pieces = [piece.flatten() for piece in rows[0].split(self._lengths(), 1)]
            rows = torch.cat(pieces).view(self.query.shape[:2])
        return rows[..., None].expand(*rows.shape, _COPIES).contiguous()

    def read_statistic(self, name: str, statistic: Tensor) -> Tensor:
        """Undoes write_statistic()."""
        shape = (*(self.query.shape[:2] if self.packed else self.scores[:3]), _COPIES)
        if statistic.shape != shape:
            raise ValueError(f"{name} must be {list(shape)}, but is {list(statistic.shape)}")
        rows = statistic[..., 0]
        if self.softmax_layout:
            return rows.T[None]
        if self.packed:
            pieces = rows.split(self._lengths())
            return torch.cat([piece.reshape(self.heads, piece.size(0)) for piece in pieces], 1)[
                None
            ]
        return rows


def _is_recorded(tensor: Tensor) -> bool:
    """Whether the call may be run again without Python, and must then draw new numbers."""
    is_traced = torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY) is not None
    if is_traced or tensor.is_meta or is_fake(tensor):
        return True
    with npu.device(tensor.device):
        return npu.is_current_stream_capturing()


@core.define
def npu_fusion_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    head_num: int,
    input_layout: str,
    pse: Tensor | None = None,
    padding_mask: Tensor | None = None,
    atten_mask: Tensor | None = None,
    scale: float = 1.0,
    keep_prob: float = 1.0,
    pre_tockens: int = UNLIMITED,
    next_tockens: int = UNLIMITED,
    inner_precise: int = 0,
    prefix: Sequence[int] | None = None,
    actual_seq_qlen: Sequence[int] | None = None,
    actual_seq_kvlen: Sequence[int] | None = None,
    sparse_mode: int = 0,
    gen_mask_parallel: bool = True,
    sync: bool = False,
    softmax_layout: str = "",
    sink: Tensor | None = None,
    dropout_mask: Tensor | None = None,
    seed: int = 0,
    offset: int = 0,
) -> tuple[Tensor, Tensor, Tensor, Tensor, int, int, int]:
    """dropout(softmax(scale * (query @ key.T + pse))) @ value, without what atten_mask hides.

    Returns that, the softmax's maxima and sums, an empty tensor, dropout's seed and offset, and the
    number of scores. gen_mask_parallel and sync concern a separate dropout mask, and there is none.
    """
    refuse(padding_mask=padding_mask, dropout_mask=dropout_mask)
    given = _Arguments(
        *(query, key, value, head_num, input_layout, pse, atten_mask, scale, keep_prob),
        *(pre_tockens, next_tockens, inner_precise, prefix, actual_seq_qlen, actual_seq_kvlen),
        *(sparse_mode, softmax_layout, sink),
    )
    if offset < 0 or (offset and not seed):
        raise ValueError(f"offset needs a seed other than 0, and cannot be negative: {offset}")
    if atten_mask is None and sparse_mode > 1:
        message = f"Without an atten_mask, sparse_mode {sparse_mode} hides nothing, as on Ascend"
        warnings.warn(message, stacklevel=1)
    call = given.call._replace(seed=seed, offset=offset)
    if keep_prob < 1 and not seed:
        if _is_recorded(query):
            call = call._replace(state=core.draw_state(query.device))
            offset = _ON_DEVICE
        else:
            seed, offset = torch.ops.npu._reserve_random(query.device.index)
            call = call._replace(seed=seed, offset=offset)
    out, row_max, row_sum = call.forward()
    pairs = sum(span.queries * span.keys for span in given.spans)
    return (
        layouts.join(out, input_layout),
        given.write_statistic(row_max),
        given.write_statistic(row_sum),
        query.new_empty(0),
        seed,
        offset,
        head_num * pairs if given.packed else math.prod(given.scores),
    )


@core.define
def npu_fusion_attention_v3(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    head_num: int,
    input_layout: str,
    pse: Tensor | None = None,
    padding_mask: Tensor | None = None,
    atten_mask: Tensor | None = None,
    scale: float = 1.0,
    keep_prob: float = 1.0,
    pre_tockens: int = UNLIMITED,
    next_tockens: int = UNLIMITED,
    inner_precise: int = 0,
    prefix: Sequence[int] | None = None,
    actual_seq_qlen: Tensor | None = None,
    actual_seq_kvlen: Tensor | None = None,
    sparse_mode: int = 0,
    gen_mask_parallel: bool = True,
    sync: bool = False,
    softmax_layout: str = "",
    sink: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
    """npu_fusion_attention with tensors for the lengths, the seed and the offset."""
    ends = (None if each is None else each.tolist() for each in (actual_seq_qlen, actual_seq_kvlen))
    arguments: tuple[Any, ...] = (
        *(query, key, value, head_num, input_layout, pse, padding_mask, atten_mask, scale),
        *(keep_prob, pre_tockens, next_tockens, inner_precise, prefix, *ends, sparse_mode),
        *(gen_mask_parallel, sync, softmax_layout, sink),
    )
    out, row_max, row_sum, reserved, *numbers, _ = npu_fusion_attention(*arguments)
    seed, offset = (torch.full((1,), number, device="cpu") for number in numbers)
    return out, row_max, row_sum, reserved, seed, offset


@core.define
def npu_fusion_attention_grad(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dy: Tensor,
    head_num: int,
    input_layout: str,
    *,
    pse: Tensor | None = None,
    padding_mask: Tensor | None = None,
    atten_mask: Tensor | None = None,
    softmax_max: Tensor | None = None,
    softmax_sum: Tensor | None = None,
    softmax_in: Tensor | None = None,
    attention_in: Tensor | None = None,
    scale_value: float = 1.0,
    keep_prob: float = 1.0,
    pre_tockens: int = UNLIMITED,
    next_tockens: int = UNLIMITED,
    inner_precise: int = 0,
    seed: int = 0,
    offset: int = 0,
    numels: int = 0,
    prefix: Sequence[int] | None = None,
    actual_seq_qlen: Sequence[int] | None = None,
    actual_seq_kvlen: Sequence[int] | None = None,
    sparse_mode: int = 0,
    gen_mask_parallel: bool = True,
    sync: bool = False,
    softmax_layout: str = "",
    sink: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """The gradients of query, key, value, pse and sink, from the forward call's results.

    Those results may have been merged over more keys, as in ring attention.
    """
    softmax_in = softmax_in if softmax_in is not None and softmax_in.numel() else None
    refuse(padding_mask=padding_mask, softmax_in=softmax_in)
    if softmax_max is None or softmax_sum is None or attention_in is None:
        raise ValueError("The gradient needs softmax_max, softmax_sum and attention_in")
    if offset == _ON_DEVICE:
        raise ValueError(
            "The forward call was compiled or captured, so it could not return dropout's seed. "
            "Give it a seed, or let autograd work out the gradient."
        )
    given = _Arguments(
        *(query, key, value, head_num, input_layout, pse, atten_mask, scale_value, keep_prob),
        *(pre_tockens, next_tockens, inner_precise, prefix, actual_seq_qlen, actual_seq_kvlen),
        *(sparse_mode, softmax_layout, sink),
    )
    shape = (*given.call.query.shape[:3], given.call.value.size(3))
    grad = layouts.split("dy", dy, input_layout, head_num)
    out = layouts.split("attention_in", attention_in, input_layout, head_num)
    if not grad.shape == out.shape == shape:
        raise ValueError("dy and attention_in must have the shape of the forward call's result")
    call = given.call._replace(seed=seed, offset=offset, name="npu::npu_fusion_attention_grad")
    with torch.no_grad():
        dq, dk, dv, grad_bias, grad_sink = call.backward(
            grad,
            out,
            given.read_statistic("softmax_max", softmax_max),
            given.read_statistic("softmax_sum", softmax_sum),
            pse is not None,
        )
    dq, dk, dv = (layouts.join(each, input_layout) for each in (dq, dk, dv))
    return dq, dk, dv, given.pse_gradient(grad_bias), grad_sink
