# SPDX-License-Identifier: MIT
"""torch.npu.utils: questions about the machine, and the names that Ascend has here as well."""

import math
import re

import torch

from torch_npu._identity import CANN_VERSION, SOC_VERSION
from torch_npu.npu._utils import _get_device_index as _get_device_index
from torch_npu.npu.devices import *  # noqa: F403
from torch_npu.npu.dumping import *  # noqa: F403
from torch_npu.npu.limits import *  # noqa: F403
from torch_npu.npu.memory import ipc_collect as ipc_collect
from torch_npu.npu.recovery import *  # noqa: F403
from torch_npu.npu.settings import *  # noqa: F403
from torch_npu.npu.streams import *  # noqa: F403

_CANN_MODULES = ("CANN", "RUNTIME", "COMPILER", "HCCL", "TOOLKIT", "OPP", "OPP_KERNEL", "DRIVER")


def get_soc_version() -> int:
    """Ascend's number for the chip whose paths libraries are to take."""
    return SOC_VERSION


def get_cann_version(module: str = "CANN") -> str:
    """torch.version.cann, for each part of Ascend's toolkit."""
    if module not in _CANN_MODULES:
        raise ValueError(f"module must be one of {', '.join(_CANN_MODULES)}, not {module!r}")
    return CANN_VERSION


def _is_gte_cann_version(version: str, module: str = "CANN") -> bool:
    def numbers(text: str) -> list[int]:
        """8.1.RC1 counts as 8.1, which is before 8.1.0."""
        match = re.match(r"\d+(\.\d+)+", text)
        if not match:
            raise ValueError(f"{text!r} is not a version such as 8.1.RC1 or 9.0.0")
        return [int(part) for part in match[0].split(".")]

    return numbers(get_cann_version(module)) >= numbers(version)


def is_support_inf_nan() -> bool:
    """True: an overflow gives an infinity, not the largest number."""
    return True


def npu_check_overflow(grad: torch.Tensor | float) -> bool:
    """Whether there is an infinity or a NaN in it. Waits."""
    if isinstance(grad, torch.Tensor):
        return not grad.isfinite().all().item()
    return not math.isfinite(grad)
