# SPDX-License-Identifier: MIT
"""Measures the device memory that each ATen operator takes beyond its inputs and outputs."""

import math
from typing import NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

# The manual's bound, in torch-operators.md: FACTOR times the operands, and FIXED bytes.
FACTOR = 4
FIXED = 8 << 20
SORT_BYTES = 48


def _sorted(tensor, *_):
    return SORT_BYTES * tensor.numel()


def _mask_positions(_, indices, *__):
    masks = [t for t in indices if t is not None and t.dtype in (torch.bool, torch.uint8)]
    return sum(8 * mask.dim() * int(mask.count_nonzero()) for mask in masks)


def _broadcast_batches(a, b, *_):
    batch = math.prod(torch.broadcast_shapes(a.shape[:-2], b.shape[:-2]))
    return batch * (a.shape[-2] + b.shape[-2]) * a.shape[-1] * a.element_size()


def _mask_gradient(_, query, key, __, mask, wanted, *___):
    scores = query.shape[:3].numel() * key.shape[2]
    return wanted[3] * (mask is not None) * scores * max(4, query.element_size())


def _hidden_layer(source, *args):
    return source.shape[:-1].numel() * args[13].shape[0] * source.element_size()


def _positions(padded, *_):
    return 32 * padded.shape[:2].numel()


def _convolution(signal, lengths):
    def is_smooth(n):
        return math.gcd(n, math.factorial(61) ** n.bit_length()) == n

    longest = max((n for n in lengths if not is_smooth(n)), default=0)
    return 11 * longest * signal.dtype.to_complex().itemsize


def _transform(signal, dims, *_):
    return _convolution(signal, [signal.shape[dim] for dim in dims])


def _transform_to_real(spectrum, dims, _, length):
    return _convolution(spectrum, [*(spectrum.shape[dim] for dim in dims[:-1]), length])


# That page's exceptions: the further bytes that an operator may take, given its arguments.
EXCEPTIONS = {
    **dict.fromkeys(["sort", "topk", "mode", "multinomial"], _sorted),
    **dict.fromkeys(["_unique", "_unique2", "unique_dim"], _sorted),
    **dict.fromkeys(["segment_reduce", "hash_tensor", "linalg_matrix_exp"], _sorted),
    "_segment_reduce_backward": lambda _, __, data, *___: _sorted(data),
    "isin": lambda _, tests: _sorted(torch.as_tensor(tests)),
    "randperm": lambda count: SORT_BYTES * count,
    **dict.fromkeys(["index", "index_put", "index_put_"], _mask_positions),
    **dict.fromkeys(["_fft_c2c", "_fft_r2c"], _transform),
    "_fft_c2r": _transform_to_real,
    "_cdist_forward": _broadcast_batches,
    "_cdist_backward": lambda _, *args: _broadcast_batches(*args),
    "_scaled_dot_product_fused_attention_overrideable_backward": _mask_gradient,
    "_transformer_encoder_layer_fwd": _hidden_layer,
    "_to_sparse": lambda dense, *_: 64 * int(dense.count_nonzero()),
    "_nested_tensor_from_mask": _positions,
    "_nested_tensor_from_mask_left_aligned": _positions,
    "_padded_dense_to_jagged_forward": _positions,
    "_jagged_to_padded_dense_forward": lambda _, offsets, n, *__: 32 * len(offsets[0]) * n[0],
}


class Call(NamedTuple):
    operator: str
    operands: int  # the bytes of its inputs and outputs
    temporary: int  # the most that it held at once, apart from those
    excepted: int
    arguments: str

    def fits(self, fixed):
        return self.temporary <= FACTOR * self.operands + self.excepted + fixed

    def __str__(self):
        return f"{self.operator}({self.arguments}): {self.temporary} bytes for {self.operands}"


def _requested():
    return torch.npu.memory_stats_as_nested_dict()["requested_bytes"]["all"]


def _dense_parts(tensor):
    if tensor.is_nested:
        return [tensor.values()]
    if tensor.layout == torch.sparse_coo:
        return [tensor._indices(), tensor._values()]
    if tensor.layout in (torch.sparse_csr, torch.sparse_bsr):
        return [tensor.crow_indices(), tensor.col_indices(), tensor.values()]
    if tensor.layout in (torch.sparse_csc, torch.sparse_bsc):
        return [tensor.ccol_indices(), tensor.row_indices(), tensor.values()]
    return [tensor]


def _tensors(value):
    return {
        (id(tensor), number): part
        for tensor in tree_leaves(value)
        if isinstance(tensor, torch.Tensor)
        for number, part in enumerate(_dense_parts(tensor))
    }


def _extent(tensor):
    """Its bytes, with any gaps between its elements."""
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return (last + 1) * tensor.element_size() if tensor.numel() else 0


class Meter(TorchDispatchMode):
    """Lists the calls made under it, those of backward passes too. Views are left out."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if operator.is_view:
            return operator(*args, **kwargs)
        inputs = _tensors((args, kwargs))
        stored = sum(t.untyped_storage().nbytes() for t in inputs.values())
        torch.npu.reset_peak_memory_stats()
        before = _requested()["current"]
        result = operator(*args, **kwargs)
        peak = _requested()["peak"]

        made = [t for key, t in _tensors(result).items() if key not in inputs]
        grown = sum(t.untyped_storage().nbytes() for t in inputs.values()) - stored
        name = operator.overloadpacket.__name__
        self.calls.append(
            Call(
                name,
                sum(t.nbytes for t in [*inputs.values(), *made]),
                peak - before - grown - sum(_extent(t) for t in made if t.is_npu),
                EXCEPTIONS[name](*args) if name in EXCEPTIONS else 0,
                ", ".join(f"{t.dtype}{list(t.shape)}" for t in inputs.values()),
            )
        )
        return result


def with_backward(function, *args, **kwargs):
    """Gives the function's tensors, followed by the gradients of the arguments that ask for one."""
    outputs = [t for t in tree_leaves(function(*args, **kwargs)) if isinstance(t, torch.Tensor)]
    ends = [t for t in outputs if t.requires_grad]
    leaves = [t for t in tree_leaves((args, kwargs)) if getattr(t, "requires_grad", False)]
    if not ends or not leaves:
        return outputs
    # Eighths are exact in every floating-point type.
    weights = [((torch.arange(t.numel()) % 13 - 5) / 8).view(t.shape).to(t) for t in ends]
    return outputs + list(torch.autograd.grad(ends, leaves, weights, materialize_grads=True))
