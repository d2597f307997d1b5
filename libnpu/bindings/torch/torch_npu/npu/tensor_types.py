# SPDX-License-Identifier: MIT
"""Typed tensors and storages, such as FloatTensor: constructors that isinstance() accepts."""

from typing import Any

import torch

from torch_npu.npu._utils import Device, _get_device

__all__ = [
    "BFloat16Storage",
    "BFloat16Tensor",
    "BoolStorage",
    "BoolTensor",
    "ByteStorage",
    "ByteTensor",
    "CharStorage",
    "CharTensor",
    "ComplexDoubleStorage",
    "ComplexFloatStorage",
    "DoubleStorage",
    "DoubleTensor",
    "FloatStorage",
    "FloatTensor",
    "HalfStorage",
    "HalfTensor",
    "IntStorage",
    "IntTensor",
    "LongStorage",
    "LongTensor",
    "ShortStorage",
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


def _define_storage(name: str, dtype: torch.dtype) -> type:
    # PyTorch takes the device from the module's name.
    members = {"dtype": dtype, "_dtype": dtype, "__module__": "torch.npu"}
    return type(f"{name}Storage", (torch.storage._LegacyStorage,), members)


BFloat16Storage = _define_storage("BFloat16", torch.bfloat16)
BoolStorage = _define_storage("Bool", torch.bool)
ByteStorage = _define_storage("Byte", torch.uint8)
CharStorage = _define_storage("Char", torch.int8)
ComplexDoubleStorage = _define_storage("ComplexDouble", torch.complex128)
ComplexFloatStorage = _define_storage("ComplexFloat", torch.complex64)
DoubleStorage = _define_storage("Double", torch.float64)
FloatStorage = _define_storage("Float", torch.float32)
HalfStorage = _define_storage("Half", torch.float16)
IntStorage = _define_storage("Int", torch.int32)
LongStorage = _define_storage("Long", torch.int64)
ShortStorage = _define_storage("Short", torch.int16)
