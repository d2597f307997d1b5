# SPDX-License-Identifier: MIT
"""The one attention operator that the others call, with its meta functions and its gradient.

npu::_attention takes tensors as [batch, head, position, feature], and a list of sequences in them.
A single sequence stands for every item of the batch. Otherwise sequence i is in item i of each
tensor that has more than one. Sequences do not overlap, and rows outside them give zeros.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import forward_ad

from torch_npu._fused.library import LIBRARY, Operator, operator

UNLIMITED = 2**31 - 1


class Span(NamedTuple):
    """A sequence. Its query i sees its key j if first <= j - i <= last, or if j < prefix."""

    query_start: int
    queries: int
    key_start: int
    keys: int
    first: int = -UNLIMITED
    last: int = UNLIMITED
    prefix: int = 0

    def band(self, before: int, after: int, *, from_end: bool) -> "Span":
        """Each query sees the keys around its own place, counted from the start or the end."""
        shift = self.keys - self.queries if from_end else 0
        before, after = min(before, UNLIMITED), min(after, UNLIMITED)
        return self._replace(first=shift - before, last=shift + after)


class Call(NamedTuple):
    """The operator's arguments."""

    query: Tensor
    key: Tensor
    value: Tensor
    mask: Tensor | None = None  # bool, true where a key is seen; four dimensions
    bias: Tensor | None = None  # added to the scaled scores; four dimensions
    sink: Tensor | None = None
    state: Tensor | None = None  # a seed and an offset on the device, added to those below
    sequences: list[int] = []  # noqa: RUF012
    order: tuple[int, ...] = (0, 1, 2, 3)  # of the results' dimensions in memory
    scale: float = 1.0
    dropout: float = 0.0
    seed: int = 0
    offset: int = 0
    name: str = "npu::_attention"  # of the launches in traces

    def over(self, spans: Iterable[Span]) -> "Call":
        return self._replace(sequences=[number for span in spans for number in span])

    def spans(self) -> list[Span]:
        step = len(Span._fields)
        return [Span(*self.sequences[i : i + step]) for i in range(0, len(self.sequences), step)]

    def forward(self) -> tuple[Tensor, Tensor, Tensor]:
        """The result, each query's largest score, and its sum of exp(score - largest)."""
        # PyTorch would drop the tangents without a word.
        tensors = (each for each in self if isinstance(each, Tensor))
        if any(forward_ad.unpack_dual(each).tangent is not None for each in tensors):
            raise NotImplementedError(f"{self.name} has no forward-mode derivative")
        return torch.ops.npu._attention.default(*self)  # type: ignore[no-any-return]

    def backward(
        self, grad: Tensor, out: Tensor, row_max: Tensor, row_sum: Tensor | None, wants_bias: bool
    ) -> list[Tensor]:
        """The gradients of query, key, value, bias and sink. Those not worked out are empty."""
        results = (grad, out, row_max, row_sum)
        return list(torch.ops.npu._attention_backward.default(*results, wants_bias, *self))


def pair(queries: list[tuple[int, int]], keys: list[tuple[int, int]]) -> list[Span]:
    """Takes the start and the length of each sequence's queries, and of its keys."""
    if len(keys) != len(queries):
        raise ValueError(f"There are {len(queries)} sequences of queries, but {len(keys)} of keys")
    return [Span(*own, *other) for own, other in zip(queries, keys, strict=True)]


def longest(spans: list[Span]) -> tuple[int, int]:
    """The most queries and the most keys of a sequence."""
    queries: Any = 0
    keys: Any = 0
    for span in spans:
        queries, keys = torch.sym_max(queries, span.queries), torch.sym_max(keys, span.keys)
    return queries, keys


def logsumexp(row_max: Tensor, row_sum: Tensor) -> Tensor:
    return row_max + row_sum.log()


def draw_state(device: torch.device) -> Tensor:
    """A seed and an offset for dropout, which are new each time that a graph is run."""
    return torch.randint(2**62, (2,), device=device)


def check_inputs(query: Tensor, key: Tensor, value: Tensor) -> None:
    """For the operator's views, whose batches may differ."""
    if not query.is_floating_point() or not query.dtype == key.dtype == value.dtype:
        raise TypeError(
            "query, key and value must be floats of one type, "
            f"but are {query.dtype}, {key.dtype} and {value.dtype}"
        )
    heads, key_heads = query.size(1), key.size(1)
    if key.shape[:3] != value.shape[:3] or key.size(3) != query.size(3) or heads % (key_heads or 1):
        raise ValueError(
            f"As [batch, head, position, feature], query is {list(query.shape)}, key "
            f"{list(key.shape)} and value {list(value.shape)}, which do not fit together"
        )


def define(function: Operator) -> Operator:
    """Makes torch.ops.npu.NAME of a function, whose annotations give the schema.

    Autocast gives query, key, value and their gradient the low precision.
    """
    schema = function.__name__ + torch.library.infer_schema(function, mutates_args=())
    return operator(schema, lambda: torch.get_autocast_dtype("npu"), casts=4, on_npu=4)(function)


def _empty(call: Call, sizes: Iterable[int]) -> Tensor:
    like = call.query
    return torch.empty_permuted(list(sizes), call.order, dtype=like.dtype, device=like.device)


def _empty_sums(call: Call, sizes: Iterable[int]) -> Tensor:
    dtype = torch.promote_types(call.query.dtype, torch.float32)
    return call.query.new_empty(list(sizes), dtype=dtype)


def _forward_meta(*args: Any) -> tuple[Tensor, ...]:
    call = Call(*args)
    rows = call.query.shape[:3]
    out = _empty(call, (*rows, call.value.size(3)))
    return out, _empty_sums(call, rows), _empty_sums(call, rows)


def _backward_meta(*args: Any) -> tuple[Tensor, ...]:
    wants_bias, call = args[4], Call(*args[5:])
    others = (call.bias if wants_bias else None, call.sink)
    return (
        *(_empty(call, each.shape) for each in (call.query, call.key, call.value)),
        *(_empty_sums(call, [0] if each is None else each.shape) for each in others),
    )


_TENSORS = Call._fields.index("sequences")


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(*output, *inputs[:_TENSORS])
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)
    ctx.settings = inputs[_TENSORS:]


@torch.autograd.function.once_differentiable
def _differentiate(ctx: Any, grad: Tensor | None, *_: None) -> tuple[Tensor | None, ...]:
    out, row_max, row_sum, *tensors = ctx.saved_tensors
    call = Call(*tensors, *ctx.settings)
    call = call._replace(name=f"{call.name}_grad")
    if grad is None:
        return (None,) * len(call)
    wants_bias, wants_sink = ctx.needs_input_grad[4:6]
    *main, bias, sink = call.backward(grad, out, row_max, row_sum, wants_bias)
    found = (*main, None, bias if wants_bias else None, sink if wants_sink else None)
    return found + (None,) * (len(call) - len(found))


LIBRARY.impl("_attention", _forward_meta, "Meta")
LIBRARY.impl("_attention_backward", _backward_meta, "Meta")
torch.library.register_autograd("npu::_attention", _differentiate, setup_context=_save, lib=LIBRARY)
