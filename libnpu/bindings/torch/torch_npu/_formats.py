# SPDX-License-Identifier: MIT
"""Storage formats, and tensors in host memory."""

import enum
from collections.abc import Sequence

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
