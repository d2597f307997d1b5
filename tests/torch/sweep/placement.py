# SPDX-License-Identifier: MIT
"""Copies a sample's arguments to where, and into the layout in which, one run needs them."""

import torch
from torch.testing._internal.common_utils import noncontiguous_like


class Placement:
    """One run's private copies. `leaves` collects those that need a gradient."""

    def __init__(self, device, *, gaps=False, widen=None):
        self.device = device
        self.gaps = gaps
        # For a reference of higher precision: what each type becomes.
        self.wider = {widen: torch.float64} if widen else {}
        if widen and widen.is_complex:
            self.wider = {widen: torch.complex128, widen.to_real(): torch.float64}
        self.leaves = []
        self._copies = {}

    def __call__(self, value):
        if isinstance(value, torch.Tensor):
            if id(value) not in self._copies:
                self._copies[id(value)] = (value, self._tensor(value))
            return self._copies[id(value)][1]
        if isinstance(value, dict):
            return {key: self(item) for key, item in value.items()}
        if type(value) in (list, tuple):
            return type(value)(self(item) for item in value)
        if isinstance(value, torch.nn.utils.rnn.PackedSequence):
            return value._replace(data=self(value.data))
        if isinstance(value, (str, torch.device)) and str(value) == "cpu":
            return self.device
        if isinstance(value, torch.dtype):
            return self.wider.get(value, value)
        return value

    def _tensor(self, tensor):
        source = tensor.detach()
        if source.layout != torch.strided or source.is_neg():
            return source.to(self.device, copy=True)
        if tensor.is_conj():
            source = source.conj()
        if self.gaps:
            source = noncontiguous_like(source)
        # The whole storage travels, so that strides, offset and gaps are the sample's own.
        length = source.untyped_storage().nbytes() // source.element_size()
        dtype = self.wider.get(source.dtype, source.dtype)
        storage = source.as_strided([length], [1], 0).to(self.device, dtype, copy=True)
        copy = storage.as_strided(source.shape, source.stride(), source.storage_offset())
        copy = (copy.conj() if tensor.is_conj() else copy).detach()
        if tensor.requires_grad:
            self.leaves.append(copy.requires_grad_())
        return copy


def flatten(value):
    if isinstance(value, (list, tuple)):
        return [leaf for item in value for leaf in flatten(item)]
    return [value]


def _weights(output):
    """Eighths, which are exact in every floating-point type."""
    steps = torch.arange(output.numel())
    weights = (steps * 7 % 17 - 5) / 8
    if output.is_complex():
        weights = torch.complex(weights, (steps * 5 % 13 - 7) / 8)
    return weights.reshape(output.shape).to(output.dtype).to(output.device)


def gradients(outputs, leaves):
    """The gradients of a fixed, uneven weighting of the outputs."""
    outputs = [t for t in flatten(outputs) if isinstance(t, torch.Tensor) and t.requires_grad]
    if not outputs or not leaves:
        return []
    weights = [_weights(t) for t in outputs]
    return list(torch.autograd.grad(outputs, leaves, weights, materialize_grads=True))
