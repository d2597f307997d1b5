# SPDX-License-Identifier: MIT
"""DLPack for npu tensors. PyTorch's Python side knows neither the device's name nor its streams."""

import functools
from typing import Any

import torch
from torch import Tensor
from torch.utils.dlpack import DLDeviceType

from torch_npu import npu
from torch_npu._patches import Function, once, replace

# What the protocol means by these streams.
_UNORDERED = -1
_DEFAULT = 1


def _is_plain_call(tensor: Tensor) -> bool:
    return tensor.device.type == "npu" and not torch.overrides.has_torch_function_unary(tensor)


def _naming_the_npu(original: Function) -> Function:
    @functools.wraps(original)
    def device(self: Tensor) -> Any:
        if _is_plain_call(self):
            return DLDeviceType.kDLExtDev, self.device.index
        return original(self)

    return device


def _ordering_streams(original: Function) -> Function:
    """The consumer's stream, an npu_stream's address, waits for the current one."""

    @functools.wraps(original)
    def export(self: Tensor, *, stream: int | None = _UNORDERED, **options: Any) -> Any:
        capsule = original(self, stream=stream, **options)
        if stream != _UNORDERED and _is_plain_call(self):
            producer = npu.current_stream(self.device)
            if stream is None or stream == _DEFAULT:
                consumer = npu.default_stream(self.device)
            else:
                consumer = npu.get_stream_from_external(stream, self.device)
            if consumer != producer:
                consumer.wait_stream(producer)
        return capsule

    return export


@once
def apply() -> None:
    replace(Tensor, "__dlpack_device__", _naming_the_npu)
    replace(Tensor, "__dlpack__", _ordering_streams)
