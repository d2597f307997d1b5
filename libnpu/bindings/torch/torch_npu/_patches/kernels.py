# SPDX-License-Identifier: MIT
"""Lets torch.compile trace the user's Triton kernels, as it does on PyTorch's own devices."""

import importlib.util
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch._C import DispatchKey
from torch.utils import _triton

from torch_npu._patches import once, replace
from torch_npu._patches.imports import when_imported


def _declare_device() -> None:
    from torch._dynamo import device_interface

    class Interface(device_interface.DeviceInterface):
        """Dynamo knows the device's streams and events without it."""

        device = torch.npu.device  # type: ignore[attr-defined]

        @staticmethod
        def is_available() -> bool:
            return True

        @staticmethod
        def is_triton_capable(device: Any = None) -> bool:
            """The caller has imported Triton, which may be too old to find the back end."""
            return "npu" in getattr(sys.modules.get("triton.backends"), "backends", ())

    device_interface.register_interface_for_device("npu", Interface)


def _pass_through_autograd() -> None:
    from torch._higher_order_ops import triton_kernel_wrap as calls

    for call in (calls.triton_kernel_wrapper_mutation, calls.triton_kernel_wrapper_functional):
        for key in ("AutogradPrivateUse1", "AutocastPrivateUse1"):
            call.fallthrough(getattr(DispatchKey, key))


def _offer_device() -> None:
    def always(_: Callable[[], bool]) -> Callable[[], bool]:
        return lambda: True

    _declare_device()
    replace(
        _triton,
        "_device_supports_tensor_descriptor",
        always,
        used_by=_triton.has_triton_tensor_descriptor_host_tma,
    )
    _triton.has_triton.cache_clear()
    _triton.has_triton_tensor_descriptor_host_tma.cache_clear()


@once
def apply() -> None:
    if sys.modules.get("triton") or importlib.util.find_spec("triton"):
        when_imported("torch._higher_order_ops.triton_kernel_wrap", _pass_through_autograd)
        when_imported("torch._dynamo", _offer_device)
