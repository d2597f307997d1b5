# SPDX-License-Identifier: MIT
"""Loads and launches kernels, on the devices and streams of torch_npu."""

import importlib
import os
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import triton
from triton.backends.driver import DriverBase, decompose_descriptor

from triton_npu.compiler import TARGET

_TILE_MEMORY = 32 << 20
# Programs work out a GPU's occupancy from its registers and threads, so these are a GPU's.
_REGISTERS, _REGISTERS_PER_THREAD, _THREADS = 65536, 32, 1024
# Emptied before each timed run, to push the operands out of the host's caches.
_CACHE_BYTES = 32 << 20


def _flatten(types: Iterable[Any], arguments: Iterable[Any]) -> Iterator[Any]:
    """The arguments that the compiled kernel has parameters for."""
    for type, argument in zip(types, arguments, strict=True):
        if isinstance(type, tuple):
            yield from _flatten(type, argument)
        elif type.startswith("tensordesc"):
            yield from decompose_descriptor(argument)
        elif type != "constexpr":
            yield argument


class Launcher:
    def __init__(self, source: Any, metadata: Any) -> None:
        from torch_npu import _C

        self._types = tuple(source.signature.values())
        self._parameters = _C.Parameters(metadata.parameters)

    def __call__(
        self,
        x: int,
        y: int,
        z: int,
        stream: int,
        module: Any,
        _: object,
        description: Any,
        on_enter: Any,
        on_exit: Any,
        *arguments: Any,
    ) -> None:
        if on_enter is not None:
            on_enter(description)
        module.launch(stream, (x, y, z), self._parameters, tuple(_flatten(self._types, arguments)))
        if on_exit is not None:
            on_exit(description)


class Utilities:
    def __init__(self, package: Any) -> None:
        self._package = package

    def load_binary(self, name: str, image: bytes, shared: int, device: int) -> tuple[Any, ...]:
        module = self._package._C.Module(image)
        return module, module, _REGISTERS_PER_THREAD, 0, _THREADS

    def unload_module(self, module: Any) -> None:
        """The module is unloaded with its last reference, which the kernel is about to drop."""

    def get_device_properties(self, device: int) -> dict[str, int]:
        properties = self._package.npu.get_device_properties(device)
        return {
            "max_num_regs": _REGISTERS,
            "max_shared_mem": _TILE_MEMORY,
            "multiprocessor_count": properties.multi_processor_count,
            "warpSize": TARGET.warp_size,
        }


class NPUDriver(DriverBase):
    launcher_cls = Launcher

    def __init__(self) -> None:
        import torch_npu

        self._npu = torch_npu.npu
        self.utils = Utilities(torch_npu)
        self.get_current_device = self._npu.current_device
        self.set_current_device = self._npu.set_device
        self.get_device_capability = self._npu.get_device_capability
        self.get_current_stream = torch_npu._C.current_stream_handle

    @classmethod
    def is_active(cls) -> bool:
        """Triton allows one active driver, so this one gives way to a GPU's unless it is named."""
        importlib.import_module("torch")
        package = sys.modules.get("torch_npu")
        if package is None or not package.npu.device_count():
            return False
        others = (backend.driver for backend in triton.backends.backends.values())
        is_named = os.environ.get("TRITON_DEFAULT_BACKEND") == TARGET.backend
        return is_named or not any(other.is_active() for other in others if other is not cls)

    def get_current_target(self) -> Any:
        return TARGET

    def get_active_torch_device(self) -> Any:
        import torch

        return torch.device("npu", self.get_current_device())

    def get_device_interface(self) -> Any:
        return self._npu

    def map_python_to_cpp_type(self, ty: str) -> str:
        """The member of npu_argument that carries it."""
        if ty.startswith("*"):
            return "const void *"
        return "double" if ty.startswith(("f", "bf")) else "int64_t"

    def get_benchmarker(self) -> Any:
        return triton.testing.do_bench

    def get_empty_cache_for_benchmark(self) -> Any:
        import torch

        return torch.empty(_CACHE_BYTES, dtype=torch.uint8, device=self.get_active_torch_device())

    def clear_cache(self, cache: Any) -> None:
        cache.zero_()
