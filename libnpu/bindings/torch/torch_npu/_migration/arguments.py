# SPDX-License-Identifier: MIT
"""Wraps what takes a device. An integer needs no help: it already means the accelerator."""

from operator import attrgetter
from typing import Any

import torch

from torch_npu import _C, npu
from torch_npu._migration.names import (
    give_default,
    replace,
    translate_argument,
    translate_device,
    translate_devices,
    translate_parameters,
)

_FUNCTIONS = """
    _assert_tensor_metadata _cudnn_init_dropout_state _efficientzerotensor _empty_affine_quantized
    _empty_per_channel_affine_quantized _make_dep_token _nested_tensor_from_tensor_list _pin_memory
    _resize_output_ arange as_tensor asarray bartlett_window blackman_window empty empty_like
    empty_permuted empty_quantized empty_strided eye full full_like hamming_window hann_window
    kaiser_window linspace logspace normal ones ones_like rand rand_like randint randint_like randn
    randn_like randperm range scalar_tensor sparse_bsc_tensor sparse_bsr_tensor
    sparse_compressed_tensor sparse_coo_tensor sparse_csc_tensor sparse_csr_tensor tensor
    tril_indices triu_indices zeros zeros_like
    get_autocast_dtype is_autocast_enabled set_autocast_dtype set_autocast_enabled
    _C._fft.fft_fftfreq _C._fft.fft_rfftfreq _C._nested.nested_tensor _C._nn._parse_to
    Tensor._make_wrapper_subclass
"""
_CLASSES = (torch.device, torch.Event, torch.Generator, torch.Stream, torch.UntypedStorage)
_METHODS = "new new_empty new_empty_strided new_full new_ones new_tensor new_zeros"


def _move_result(name: str) -> None:
    """For a function that wraps host memory: with a device, the result is a copy there."""
    original = getattr(torch, name)

    def wrapper(*args: Any, device: Any = None, **kwargs: Any) -> torch.Tensor:
        tensor: torch.Tensor = original(*args, **kwargs)
        if device is None:
            return tensor
        return tensor.detach().to(device).requires_grad_(tensor.requires_grad)

    replace(torch, name, wrapper)


def _translate_type_name(value: Any) -> Any:
    if isinstance(value, str) and value.startswith("torch.cuda."):
        return value.replace("cuda", "npu", 1)
    return value


def _set_default_tensor_type() -> None:
    original = torch.set_default_tensor_type

    def wrapper(t: Any) -> None:
        name = _translate_type_name(t if isinstance(t, str) else t.__name__)
        if name.startswith("torch.npu."):
            torch.set_default_dtype(getattr(npu, name.removeprefix("torch.npu.")).dtype)
            torch.set_default_device("npu")
            return
        if torch.get_default_device().type == "npu":
            torch.set_default_device(None)
        original(t)

    replace(torch, "set_default_tensor_type", wrapper)


def _install_tensors() -> None:
    for name in _FUNCTIONS.split():
        _C.translate_calls(attrgetter(name)(torch))
    for cls in _CLASSES:
        _C.translate_construction(cls)
    for name in ("frombuffer", "from_file"):
        _move_result(name)
    for name in _METHODS.split():
        translate_argument(torch.Tensor, name)
    for name in ("to", "npu", "pin_memory", "is_pinned"):
        translate_argument(torch.Tensor, name, position=1)
    translate_argument(torch.Tensor, "type", "dtype", 1, _translate_type_name)
    _set_default_tensor_type()

    for storage in (torch.UntypedStorage, torch.TypedStorage):
        translate_argument(storage, "npu", position=1)
    for owner in (torch.Tensor, torch.nn.Module, torch.UntypedStorage, torch.TypedStorage):
        owner.cuda = owner.npu  # type: ignore[union-attr,method-assign]


def _install_autocast() -> None:
    translate_parameters(torch.amp.autocast, "__init__", device_type=translate_device)
    translate_parameters(torch.amp.GradScaler, "__init__", device=translate_device)
    for name in ("custom_fwd", "custom_bwd"):
        translate_argument(torch.amp, name, "device_type")

    # The older forms name no device, and mean CUDA.
    give_default(torch, "is_autocast_enabled", "device_type", 0, "npu")
    set_enabled = torch.set_autocast_enabled

    def set_autocast_enabled(*args: Any) -> None:
        set_enabled(args[0] if len(args) == 2 else "npu", args[-1])

    replace(torch, "set_autocast_enabled", set_autocast_enabled)
    replace(torch, "get_autocast_gpu_dtype", lambda: torch.get_autocast_dtype("npu"))
    replace(torch, "set_autocast_gpu_dtype", lambda dtype: torch.set_autocast_dtype("npu", dtype))


def _restore_on_npu(storage: Any, location: str) -> Any:
    translated = translate_device(location)
    if translated == location:
        return None
    return torch.serialization.default_restore_location(storage, translated)


def _install_loading() -> None:
    # Just ahead of CUDA's own entry, which has priority 20.
    torch.serialization.register_package(19, lambda storage: None, _restore_on_npu)
    translate_parameters(torch.autograd.graph.save_on_cpu, "__init__", device_type=translate_device)
    translate_parameters(torch, "load", map_location=translate_devices)
    translate_parameters(
        torch.utils.data.DataLoader, "__init__", pin_memory_device=translate_device
    )


def _translate_activities(activities: Any) -> Any:
    kinds = torch.profiler.ProfilerActivity

    def translate(kind: Any) -> Any:
        if isinstance(kind, dict):
            return {translate(key): value for key, value in kind.items()}
        return kinds.PrivateUse1 if kind == kinds.CUDA else kind

    if activities is None:
        return None
    translated = [translate(kind) for kind in activities]
    return [kind for i, kind in enumerate(translated) if kind not in translated[:i]]


def _install_profiler() -> None:
    for name in ("__init__", "toggle_collection_dynamic"):
        translate_parameters(torch.profiler.profile, name, activities=_translate_activities)
    translate_parameters(torch.autograd.profiler.profile, "__init__", use_device=translate_device)


def install() -> None:
    _install_tensors()
    _install_autocast()
    _install_loading()
    _install_profiler()
