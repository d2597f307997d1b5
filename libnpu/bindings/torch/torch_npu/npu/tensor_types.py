# SPDX-License-Identifier: MIT
"""The typed tensors, such as torch.npu.FloatTensor: constructors that isinstance() accepts."""

from typing import Any

import torch

from torch_npu.npu._utils import Device, _get_device

__all__ = [
    "BFloat16Tensor",
    "BoolTensor",
    "ByteTensor",
    "CharTensor",
    "DoubleTensor",
    "FloatTensor",
    "HalfTensor",
    "IntTensor",
    "LongTensor",
    "ShortTensor",
]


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


def _define(name: str, dtype: torch.dtype) -> _TensorType:
    # Tensor.type() reads a class's name as it would a string.
    return _TensorType(f"torch.npu.{name}Tensor", (), {"dtype": dtype, "__module__": "builtins"})


BFloat16Tensor = _define("BFloat16", torch.bfloat16)
BoolTensor = _define("Bool", torch.bool)
ByteTensor = _define("Byte", torch.uint8)
CharTensor = _define("Char", torch.int8)
DoubleTensor = _define("Double", torch.float64)
FloatTensor = _define("Float", torch.float32)
HalfTensor = _define("Half", torch.float16)
IntTensor = _define("Int", torch.int32)
LongTensor = _define("Long", torch.int64)
ShortTensor = _define("Short", torch.int16)
