# SPDX-License-Identifier: MIT
"""Moves tensors between the devices of one process."""

from collections.abc import Iterable, Sequence

import torch
from torch._utils import (
    _flatten_dense_tensors,
    _reorder_tensors_as,
    _take_tensors,
    _unflatten_dense_tensors,
)

from torch_npu.npu._utils import Device, _get_device, _get_device_index
from torch_npu.npu.streams import stream as on_stream

__all__ = [
    "broadcast",
    "broadcast_coalesced",
    "gather",
    "reduce_add",
    "reduce_add_coalesced",
    "scatter",
]

Tensors = Sequence[torch.Tensor]
_BUFFER_SIZE = 10 * 2**20


def _check_on_npu(tensors: Tensors, role: str) -> None:
    if not tensors:
        raise RuntimeError(f"Expected at least one {role} tensor")
    for position, tensor in enumerate(tensors):
        if tensor.device.type != "npu":
            raise RuntimeError(
                f"Expected all {role} tensors to be npu tensors, but the one at index {position} "
                f"is on {tensor.device}"
            )


def _copy_into(outputs: Tensors, values: Tensors) -> None:
    for position, (output, value) in enumerate(zip(outputs, values, strict=True)):
        if output.shape != value.shape:
            raise RuntimeError(
                f"The output tensor at index {position} has shape {list(output.shape)}, "
                f"but needs {list(value.shape)}"
            )
    for output, value in zip(outputs, values, strict=True):
        output.copy_(value, non_blocking=output.device.type == "npu")


def broadcast(
    tensor: torch.Tensor, devices: Iterable[Device] | None = None, *, out: Tensors | None = None
) -> tuple[torch.Tensor, ...]:
    """Copies a tensor to each of the devices, or into each tensor of out."""
    if devices is not None and out is None:
        return tuple(tensor.to(_get_device(device), non_blocking=True) for device in devices)
    if devices is not None or out is None:
        raise RuntimeError("Exactly one of 'devices' and 'out' must be specified")
    _check_on_npu(out, "output")
    _copy_into(out, [tensor] * len(out))
    return tuple(out)


def broadcast_coalesced(
    tensors: Tensors, devices: Sequence[Device], buffer_size: int = _BUFFER_SIZE
) -> list[list[torch.Tensor]]:
    """Copies tensors from the first device to the others, in transfers of about buffer_size."""
    source, *targets = map(_get_device, devices)
    if any(tensor.device != source for tensor in tensors):
        raise RuntimeError(f"All tensors must be on devices[0]: {source}")

    copies: list[list[torch.Tensor]] = [[] for _ in targets]
    for group in _take_tensors(tensors, buffer_size):
        flat = _flatten_dense_tensors(group)
        for target, parts in zip(targets, copies, strict=True):
            # With .data each part gets a version counter of its own.
            parts += (part.data for part in _unflatten_dense_tensors(flat.to(target), group))
    return [list(tensors), *(list(_reorder_tensors_as(parts, tensors)) for parts in copies)]


def reduce_add(inputs: Tensors, destination: Device = None) -> torch.Tensor:
    """The sum of tensors of one shape, on the destination device."""
    _check_on_npu(inputs, "input")
    for position, tensor in enumerate(inputs):
        if tensor.shape != inputs[0].shape:
            raise ValueError(
                f"input {position} has invalid size: got {list(tensor.shape)}, "
                f"but expected {list(inputs[0].shape)}"
            )
    target = _get_device(destination)
    total = inputs[0].to(target, copy=len(inputs) > 1)
    for tensor in inputs[1:]:
        total.add_(tensor.to(target))
    return total


def reduce_add_coalesced(
    inputs: Sequence[Tensors], destination: Device = None, buffer_size: int = _BUFFER_SIZE
) -> tuple[torch.Tensor, ...]:
    """reduce_add() for each position of the devices' lists, in transfers of about buffer_size."""
    sums: list[torch.Tensor] = []
    for groups in zip(*(_take_tensors(each, buffer_size) for each in inputs), strict=True):
        flat = reduce_add([_flatten_dense_tensors(group) for group in groups], destination)
        sums += (part.data for part in _unflatten_dense_tensors(flat, groups[0]))
    return tuple(_reorder_tensors_as(sums, inputs[0]))


def scatter(
    tensor: torch.Tensor,
    devices: Sequence[Device] | None = None,
    chunk_sizes: Sequence[int] | None = None,
    dim: int = 0,
    streams: Sequence[torch.Stream | None] | None = None,
    *,
    out: Tensors | None = None,
) -> tuple[torch.Tensor, ...]:
    """Splits a tensor along dim, over the devices or into the tensors of out."""
    if out is not None:
        if devices is not None or chunk_sizes is not None:
            raise RuntimeError("'devices' and 'chunk_sizes' must not be specified with 'out'")
        _check_on_npu(out, "output")
        devices = [output.device for output in out]
        chunk_sizes = [output.size(dim) for output in out]
    if not devices:
        raise RuntimeError("Expected at least one device to scatter to")
    for name, given in (("chunk_sizes", chunk_sizes), ("streams", streams)):
        if given is not None and len(given) != len(devices):
            raise RuntimeError(f"Expected {len(devices)} {name}, one for each device")

    chunks = (
        tensor.split(list(chunk_sizes), dim) if chunk_sizes else tensor.chunk(len(devices), dim)
    )
    results = []
    for position, chunk in enumerate(chunks):
        with on_stream(streams[position] if streams else None):
            if out is None:
                results.append(chunk.to(_get_device(devices[position]), non_blocking=True))
            else:
                _copy_into([out[position]], [chunk])
                results.append(out[position])
    return tuple(results)


def gather(
    tensors: Tensors, dim: int = 0, destination: Device = None, *, out: torch.Tensor | None = None
) -> torch.Tensor:
    """Concatenates tensors along dim, on the destination (which may be the CPU) or into out."""
    _check_on_npu(tensors, "input")
    if out is None:
        index = _get_device_index(destination, optional=True, allow_cpu=True)
        target = torch.device("cpu") if index == -1 else _get_device(index)
        return torch.cat([tensor.to(target) for tensor in tensors], dim)
    if destination is not None:
        raise RuntimeError("'destination' must not be specified with 'out'")
    _copy_into(out.split([tensor.size(dim) for tensor in tensors], dim), tensors)
    return out
