# SPDX-License-Identifier: MIT
"""Gives the program CUDA's names for the npu, and PyTorch the true ones.

PyTorch picks kernels, modules and back ends by a device's type, so it must go on reading "npu" and
finding no CUDA. What tells the two apart is the module of the code that asks.
"""

import codecs
import functools
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, Self

import torch

from torch_npu import _C, npu
from torch_npu._migration.names import never_compiled, replace, translate_device

_PYTORCH = {"torch", "functorch", "torch_npu", "torch_gcu"}
# Triton would take the device for NVIDIA's.
_TRITON_DRIVERS = "triton.backends."
# These only pass the answer on to the program.
_MESSENGERS = {"torch._tensor_str", "torch.cuda.amp.common", "torch.distributed.run"}
# Test suites are built on this, and would skip their CUDA tests if it found no device.
_TEST_KIT = "torch.testing._internal."
# These ask for the code that Dynamo is tracing.
_INTERPRETERS = {
    f"torch._dynamo.variables.{name}" for name in ("builtin", "constant", "functions", "misc")
}

_is_npu_hidden = False


class Alias(str):
    """CUDA's name for something, which also passes for the true name."""

    _true_name: str

    def __new__(cls, name: str, true_name: str) -> Self:
        alias = super().__new__(cls, name)
        alias._true_name = true_name
        return alias

    def __eq__(self, other: object) -> bool:
        return str.__eq__(self, other) is True or self._true_name.__eq__(other) is True

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__

    def __contains__(self, part: Any) -> bool:
        return str.__contains__(self, part) or part in self._true_name

    def startswith(self, *arguments: Any) -> bool:
        return str.startswith(self, *arguments) or self._true_name.startswith(*arguments)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce_ex__(self, protocol: object) -> Any:
        """Loads as a plain string. No other way to make one is allowed under weights_only."""
        return codecs.encode, (codecs.encode(self, "rot13"), "rot13")


def _callers(frame: FrameType | None) -> Iterator[str]:
    """The modules of the running functions, from this one outwards."""
    while frame:
        module = frame.f_globals.get("__name__") or ""
        traced = _traced_function() if module in _INTERPRETERS else None
        while traced:
            yield traced.f_globals.get("__name__") or ""
            traced = traced.parent
        yield module
        frame = frame.f_back


def _traced_function() -> Any:
    from torch._dynamo.symbolic_convert import tls

    root = getattr(tls, "current_tx", None)
    return root and root.output.current_tx


def is_program(module: str) -> bool:
    return (
        (module.partition(".")[0] not in _PYTORCH and not module.startswith(_TRITON_DRIVERS))
        or module in _MESSENGERS
        or module.startswith(_TEST_KIT)
    )


@never_compiled
def called_by_program() -> bool:
    """Whether the innermost function outside the migration is the program's."""
    for module in _callers(sys._getframe(1)):
        if not module.startswith("torch_npu._migration."):
            return is_program(module)
    return True


vars(called_by_program)["_dynamo_marked_constant"] = True


def cuda_name(true_name: str) -> str:
    """What the program calls a device, a tensor type or a back end."""
    name = true_name.replace("npu", "cuda").replace("hccl", "nccl")
    if name == true_name:
        return true_name
    return name if _is_npu_hidden else Alias(name, true_name)


@never_compiled
def _show_device(text: str) -> str:
    return cuda_name(text) if is_program(next(_callers(sys._getframe().f_back), "")) else text


def showing_cuda(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a function that may return a name."""

    @never_compiled
    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        return cuda_name(result) if isinstance(result, str) and called_by_program() else result

    return wrapper


def show_result(owner: Any, name: str) -> None:
    replace(owner, name, showing_cuda(getattr(owner, name)))


@never_compiled
def is_cuda_available() -> bool:
    return called_by_program() and npu.device_count() > 0


@never_compiled
def _is_cuda(self: Any) -> bool:
    return bool(self.is_npu) and called_by_program()


def hide_npu() -> None:
    """Libraries then take their CUDA path, and not their Ascend one."""
    global _is_npu_hidden
    _is_npu_hidden = True

    def is_available() -> bool:
        return not called_by_program() and npu.device_count() > 0

    replace(npu, "is_available", is_available)


def install() -> None:
    _C.rename_devices(translate_device, _show_device)
    for owner in (
        torch.Tensor,
        torch.UntypedStorage,
        torch.TypedStorage,
        torch.nn.utils.rnn.PackedSequence,
    ):
        owner.is_cuda = property(_is_cuda)  # type: ignore[assignment,method-assign]
    show_result(torch.Tensor, "type")
    show_result(torch._utils, "_get_available_device_type")
