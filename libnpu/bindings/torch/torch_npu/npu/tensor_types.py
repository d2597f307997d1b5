# SPDX-License-Identifier: MIT
"""Typed tensors and storages, such as FloatTensor: constructors that isinstance() accepts."""

from typing import Any

import torch

from torch_npu.npu._utils import Device, _get_device

_DTYPES = {
    "BFloat16": torch.bfloat16,
    "Bool": torch.bool,
    "Byte": torch.uint8,
    "Char": torch.int8,
    "ComplexDouble": torch.complex128,
    "ComplexFloat": torch.complex64,
    "Double": torch.float64,
    "Float": torch.float32,
    "Half": torch.float16,
    "Int": torch.int32,
    "Long": torch.int64,
    "Short": torch.int16,
}


class _TensorType(type):
    dtype: torch.dtype
    layout = torch.strided
    is_npu = True
    is_sparse = False

    def __instancecheck__(cls, value: object) -> bool:
        return (
            isinstance(value, torch.Tensor)
            and value.device.type == "npu"
            and value.dtype == cls.dtype
        )

    def __call__(cls, *args: Any, device: Device = None) -> torch.Tensor:
        """Takes nothing, sizes, data, a tensor or a storage."""
        options: dict[str, Any] = {"dtype": cls.dtype, "device": _get_device(device)}
        if not args:
            return torch.empty(0, **options)
        if isinstance(args[0], (int, torch.Size)):
            return torch.empty(*args, **options)
        (data,) = args
        if torch.is_storage(data):
            return torch.empty(0, **options).set_(data)
        return torch.as_tensor(data, **options)


def _define_tensor(name: str, dtype: torch.dtype) -> _TensorType:
    # Tensor.type() reads a class's name as it would a string.
    return _TensorType(f"torch.npu.{name}Tensor", (), {"dtype": dtype, "__module__": "builtins"})


def _define_storage(name: str, dtype: torch.dtype) -> type:
    # PyTorch takes the device from the module's name.
    members = {"dtype": dtype, "_dtype": dtype, "__module__": "torch.npu"}
    return type(f"{name}Storage", (torch.storage._LegacyStorage,), members)


_TYPES: dict[str, type] = {}
for _name, _dtype in _DTYPES.items():
    _TYPES[f"{_name}Storage"] = _define_storage(_name, _dtype)
    if not _dtype.is_complex:
        _TYPES[f"{_name}Tensor"] = _define_tensor(_name, _dtype)
globals().update(_TYPES)
__all__ = list(_TYPES)
