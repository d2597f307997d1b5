# SPDX-License-Identifier: MIT
"""Gives the npu the Python kernels that a program registers for CUDA with torch.library."""

from typing import Any

import torch
from torch._library.custom_ops import CustomOpDef

from torch_npu._migration.names import translate_argument, translate_devices, translate_parameters
from torch_npu._migration.views import called_by_program

_KEYS = ("CUDA", "AutogradCUDA", "AutocastCUDA", "SparseCUDA", "SparseCsrCUDA", "NestedTensorCUDA")


def _translate_key(value: Any) -> Any:
    """PyTorch's own kernels under these keys need a GPU."""
    if value in _KEYS and called_by_program():
        return value.replace("CUDA", "PrivateUse1")
    return translate_devices(value)


def install() -> None:
    library = torch.library
    for name in ("__init__", "impl", "fallback"):
        translate_parameters(library.Library, name, dispatch_key=_translate_key)
    translate_parameters(library, "get_kernel", dispatch_key=_translate_key)
    # Its two forms: (qualname, types) and (library, name, dispatch_key).
    translate_argument(library, "impl", "types", 1, _translate_key)
    translate_argument(library, "impl", "dispatch_key", 2, _translate_key)

    translate_parameters(CustomOpDef, "set_kernel_enabled", device_type=translate_devices)
    for owner in (library, CustomOpDef):
        translate_parameters(owner, "register_kernel", device_types=translate_devices)
        translate_parameters(owner, "register_autocast", device_type=translate_devices)
