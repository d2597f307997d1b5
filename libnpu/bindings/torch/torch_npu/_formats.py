# SPDX-License-Identifier: MIT
"""Storage formats, and tensors in host memory."""

import enum
import functools
from collections.abc import Sequence
from typing import Any

import torch

from torch_npu import _C
from torch_npu.npu._utils import Device, _get_device


class Format(enum.IntEnum):
    """How a tensor's storage is laid out. The first three keep the logical shape."""

    NCHW = 0
    NHWC = 1
    ND = 2
    NC1HWC0 = 3
    FRACTAL_Z = 4
    FRACTAL_NZ = 29


def get_npu_format(tensor: torch.Tensor) -> Format:
    """The format. A tensor that was never given one is NCHW with four dimensions, or else ND."""
    return Format(_C.get_format(tensor))


def get_npu_storage_sizes(tensor: torch.Tensor) -> list[int]:
    """The shape of the tensor's storage."""
    return _C.storage_sizes(tensor)


def npu_format_cast(tensor: torch.Tensor, acl_format: int | torch.Tensor) -> torch.Tensor:
    """A differentiable copy in a format, or in another tensor's; the tensor itself if it has it."""
    if isinstance(acl_format, torch.Tensor):
        acl_format = get_npu_format(acl_format)
    return _C.format_cast(tensor, acl_format)


def npu_format_cast_(tensor: torch.Tensor, acl_format: int | torch.Tensor) -> torch.Tensor:
    """Gives the tensor new storage in a format. Existing views keep the old storage.

    Given a tensor in place of a format, copies its values instead, and keeps storage and format.
    """
    if isinstance(acl_format, torch.Tensor):
        return tensor.copy_(acl_format)
    tensor.data = npu_format_cast(tensor.detach(), acl_format)
    return tensor


def empty_with_format(
    size: Sequence[int],
    *,
    dtype: torch.dtype | None = None,
    device: Device = None,
    acl_format: int = Format.ND,
) -> torch.Tensor:
    """An uninitialised tensor in a format."""
    dtype = dtype or torch.get_default_dtype()
    return _C.empty_with_format(size, dtype, _get_device(device), acl_format)


def empty_with_swapped_memory(
    size: Sequence[int], dtype: torch.dtype | None = None, device: Device = None
) -> torch.Tensor:
    """An npu tensor in pinned host memory, which uses none of the device's."""
    dtype = dtype or torch.get_default_dtype()
    return _C.empty_with_swapped_memory(size, dtype, _get_device(device))


def _call_on_plain_tensor(name: str) -> None:
    """For a method that takes its result's device from the dispatch keys, and trips over ours."""
    method = getattr(torch.Tensor, name)

    @functools.wraps(method)
    def wrapper(self: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        return method(self.new_empty(0) if _C.is_blocked(self) else self, *args, **kwargs)

    setattr(torch.Tensor, name, wrapper)


def register() -> None:
    """Teaches blocked formats to the few methods that go round the dispatcher."""
    _call_on_plain_tensor("new")
    _call_on_plain_tensor("new_tensor")
    reduce = torch.Tensor._reduce_ex_internal
    deepcopy = torch.Tensor.__deepcopy__

    # A checkpoint holds the plain layout, so that it opens without this package.
    @functools.wraps(reduce)
    def reduce_as_plain(self: torch.Tensor, protocol: int) -> Any:
        if _C.is_blocked(self):
            self = self.detach().clone().requires_grad_(self.requires_grad)
        return reduce(self, protocol)

    @functools.wraps(deepcopy)
    def deepcopy_with_format(self: torch.Tensor, memo: dict[int, Any]) -> Any:
        copy = deepcopy(self, memo)
        if _C.is_blocked(self) and not _C.is_blocked(copy):
            _C.adopt_format(copy, _C.get_format(self), *_C.blocked_base(self))
        return copy

    torch.Tensor._reduce_ex_internal = reduce_as_plain  # type: ignore[method-assign]
    torch.Tensor.__deepcopy__ = deepcopy_with_format  # type: ignore[method-assign]
