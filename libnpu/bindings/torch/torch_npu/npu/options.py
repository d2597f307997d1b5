# SPDX-License-Identifier: MIT
"""Ascend's switches for precision and determinism, and set_option(), which sets them by name."""

import enum
import functools
import warnings
from collections.abc import Callable
from typing import Any

import torch

from torch_npu.npu import settings

__all__ = [
    "CubeMathType",
    "are_compatible_impl_enabled",
    "conv",
    "disable_deterministic_with_backward",
    "enable_deterministic_with_backward",
    "matmul",
    "set_deterministic_level",
    "set_option",
    "use_compatible_impl",
]


class CubeMathType(enum.IntEnum):
    """What a float32 product may do to its inputs."""

    KEEP_DTYPE = 0
    ALLOW_FP32_DOWN_PRECISION = 1
    USE_FP16 = 2
    USE_HF32 = 3
    USE_FP32_ADD = 4
    FORCE_GRP_ACC_FOR_FP32 = 4


class _Matmul:
    """Permissions to round a float32 product's inputs. The device never makes use of them."""

    allow_hf32: bool = False
    cube_math_type: CubeMathType | None = None

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "allow_hf32":
            settings._checked(name, value)
        elif name != "cube_math_type":
            raise AttributeError(f"torch.npu.matmul has no setting {name!r}")
        elif value is not None and not isinstance(value, CubeMathType):
            raise TypeError(f"cube_math_type must be a CubeMathType, not {value!r}")
        elif value in (CubeMathType.USE_FP16, CubeMathType.USE_HF32):
            raise NotImplementedError(
                f"{value.name} is not supported on npu: a float32 product keeps all its bits. "
                "Use autocast for a lower precision"
            )
        super().__setattr__(name, value)


matmul = _Matmul()
conv = settings.aclnn
_compatible = False


def use_compatible_impl(is_enable: bool) -> None:
    """Asks for PyTorch's own semantics where Ascend's differ. Operators here always have them."""
    global _compatible
    _compatible = settings._checked("is_enable", is_enable)


def are_compatible_impl_enabled() -> bool:
    """What use_compatible_impl() was given."""
    return _compatible


def set_deterministic_level(level: int) -> None:
    """0 and 1 turn torch.use_deterministic_algorithms() off and on."""
    if level not in (0, 1):
        raise NotImplementedError(
            f"Deterministic level {level!r} is not supported on npu, only 0 and 1: "
            "a row's result may depend on the size of its batch"
        )
    torch.use_deterministic_algorithms(bool(level))


class _SwitchDeterminism(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, tensor: torch.Tensor, on: bool) -> torch.Tensor:
        context.on = on
        torch.use_deterministic_algorithms(on)
        return tensor

    @staticmethod
    def backward(context: Any, grad: torch.Tensor) -> tuple[torch.Tensor, None]:
        torch.use_deterministic_algorithms(not context.on)
        return grad, None


def enable_deterministic_with_backward(tensor: torch.Tensor) -> Any:
    """Begins a stretch that uses deterministic algorithms, in both passes. Use the result."""
    return _SwitchDeterminism.apply(tensor, True)


def disable_deterministic_with_backward(tensor: torch.Tensor) -> Any:
    """Ends such a stretch. Use the result."""
    return _SwitchDeterminism.apply(tensor, False)


_SWITCH = {"enable": True, "disable": False}
# Each option's setter, and what that gets for each value.
_OPTIONS: dict[str, tuple[Callable[[Any], None], dict[str, Any]]] = {
    "jitCompile": (settings.set_compile_mode, _SWITCH),
    "MM_BMM_ND_ENABLE": (settings.set_mm_bmm_format_nd, _SWITCH),
    "ALLOW_INTERNAL_FORMAT": (
        functools.partial(setattr, settings.config, "allow_internal_format"),
        _SWITCH,
    ),
    "ALLOW_CONV_HF32": (functools.partial(setattr, conv, "allow_hf32"), _SWITCH),
    "ALLOW_MATMUL_HF32": (functools.partial(setattr, matmul, "allow_hf32"), _SWITCH),
    "CUBE_MATH_TYPE": (
        functools.partial(setattr, matmul, "cube_math_type"),
        {str(kind.value): kind for kind in CubeMathType},
    ),
    "TORCH_NPU_USE_COMPATIBLE_IMPL": (use_compatible_impl, {"0": False, "1": True}),
}
_COMPILER_OPTIONS = {
    "ACL_AICORE_NUM",
    "ACL_DEBUG_DIR",
    "ACL_OPTYPELIST_FOR_IMPLMODE",
    "ACL_OP_COMPILER_CACHE_DIR",
    "ACL_OP_COMPILER_CACHE_MODE",
    "ACL_OP_DEBUG_LEVEL",
    "ACL_OP_DEBUG_OPTION",
    "ACL_OP_SELECT_IMPL_MODE",
    "ACL_PRECISION_MODE",
    "FORCE_ACLNN_OP_LIST",
    "NPU_FUZZY_COMPILE_BLACKLIST",
}


def set_option(option: dict[str, Any]) -> None:
    """Sets options by Ascend's names. Those of its operator compiler only warn."""
    if not isinstance(option, dict):
        raise TypeError(f"option must be a dict, not {option!r}")
    changes = []
    for name, value in option.items():
        if name in _COMPILER_OPTIONS:
            warnings.warn(
                f"{name} has no effect: this device has no operator compiler, "
                "and computes in each tensor's own type",
                stacklevel=2,
            )
            continue
        if name not in _OPTIONS:
            raise ValueError(f"{name!r} is not one of the npu's options: {', '.join(_OPTIONS)}")
        setter, choices = _OPTIONS[name]
        if str(value) not in choices:
            raise ValueError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
        changes.append((setter, choices[str(value)]))
    for setter, choice in changes:
        setter(choice)
