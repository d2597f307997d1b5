# SPDX-License-Identifier: MIT
"""The allocator's history and snapshots, in the format of PyTorch's viewer. memory.py has them."""

import atexit
import os
import pickle
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from torch_npu import _C
from torch_npu.npu._utils import Device, _resolve

_ACTIONS = (
    "alloc",
    "free_requested",
    "free_completed",
    "segment_alloc",
    "segment_free",
    "oom",
    "snapshot",
    "annotate",
)


def _check(name: str, value: object, choices: Sequence[object]) -> None:
    if value not in choices:
        raise ValueError(f"{name} is {value!r}, not one of {choices}")


def _record(
    enabled: str | None = "all",
    context: str | None = "all",
    stacks: str = "all",
    max_entries: int = sys.maxsize,
    device: Device = None,
    clear_history: bool = False,
    compile_context: bool = False,
    global_record_annotations: bool = False,
    skip_actions: Sequence[str] | None = None,
    record_pinned_host_memory: bool = False,
    record_cuda: bool = True,
) -> None:
    _check("enabled", enabled, (None, "state", "all"))
    _check("context", context, (None, "state", "alloc", "all"))
    _check("stacks", stacks, ("python", "all"))
    for action in skip_actions or ():
        _check("An action to skip", action, _ACTIONS)
    if max_entries < 0:
        raise ValueError(f"max_entries is negative: {max_entries}")
    if compile_context or global_record_annotations or record_pinned_host_memory:
        raise NotImplementedError(
            "compile_context, global_record_annotations and record_pinned_host_memory are "
            "not supported on npu"
        )
    if device is not None:
        _resolve(device)

    if enabled is None or not record_cuda:
        enabled = context = None
    has_events = enabled == "all"
    _C.record_history(
        actions=[each for each in _ACTIONS if has_events and each not in (skip_actions or ())],
        limit=max(max_entries, 1) if has_events else 0,
        block_stacks=context is not None,
        alloc_stacks=context in ("alloc", "all"),
        free_stacks=has_events and context == "all",
        cpp_stacks=stacks == "all",
        clear=clear_history,
    )
    # Tensors are freed while Python shuts down, when it has no stack to give.
    atexit.unregister(_record)
    if enabled:
        atexit.register(_record, None)


def _record_by_flags(
    enabled: bool,
    record_context: bool = True,
    trace_alloc_max_entries: int = 1,
    trace_alloc_record_context: bool = False,
    device: Device = None,
    record_context_cpp: bool = False,
    *args: Any,
    **kwargs: Any,
) -> None:
    context = "alloc" if trace_alloc_record_context else "state" if record_context else None
    stacks = "all" if record_context_cpp else "python"
    mode = "all" if enabled else None
    _record(mode, context, stacks, trace_alloc_max_entries, device, *args, **kwargs)


def _record_memory_history(enabled: str | bool | None = "all", *args: Any, **kwargs: Any) -> None:
    """Starts to record on all devices, or with None stops and forgets. As in torch.cuda."""
    if isinstance(enabled, bool):
        _record_by_flags(enabled, *args, **kwargs)
    else:
        _record(enabled, *args, **kwargs)


def _of_device(device: int, with_events: bool) -> tuple[list[Any], list[Any]]:
    segments, events = _C.memory_snapshot(device, with_events) if _C.is_open(device) else ([], [])
    for segment in segments:
        active = [block for block in segment["blocks"] if block["state"] != "inactive"]
        allocated = [block for block in active if block["state"] == "active_allocated"]
        segment["allocated_size"] = sum(block["size"] for block in allocated)
        segment["active_size"] = sum(block["size"] for block in active)
        segment["requested_size"] = sum(block["requested_size"] for block in active)
    return segments, events


def memory_snapshot(
    mempool_id: tuple[int, int] | None = None, include_traces: bool = True
) -> list[dict[str, Any]]:
    """The segments of all devices or of one pool, with their blocks. It never holds traces."""
    return [
        segment
        for device in range(_C.device_count())
        for segment in _of_device(device, False)[0]
        if mempool_id in (None, segment["segment_pool_id"])
    ]


def _snapshot(device: Device = None, augment_with_fx_traces: bool = False) -> dict[str, Any]:
    """The segments and the recorded events. As in torch.cuda, it covers all devices."""
    if device is not None:
        _resolve(device)
    parts = [_of_device(index, True) for index in range(_C.device_count())]
    snapshot: Any = {
        "segments": [segment for segments, _ in parts for segment in segments],
        "device_traces": [events for _, events in parts],
        "allocator_settings": {},
        "external_annotations": [],
    }
    if augment_with_fx_traces:
        snapshot = torch._utils._augment_memory_snapshot_stack_traces(snapshot)
    return dict(snapshot)


def _dump_snapshot(
    filename: str | os.PathLike[str] = "dump_snapshot.pickle", augment_with_fx_traces: bool = False
) -> None:
    """Writes _snapshot() to a file that PyTorch's viewer opens."""
    Path(filename).write_bytes(pickle.dumps(_snapshot(None, augment_with_fx_traces)))


def _allocation_traceback(data_ptr: int) -> list[dict[str, Any]] | None:
    """The recorded stack of the block that starts at an address."""
    return _C.allocation_stack(data_ptr)


def _memory_metadata_supported() -> bool:
    return True


def _set_memory_metadata(metadata: str) -> None:
    """Sets the text that this thread's next events carry."""
    _C.set_memory_metadata(metadata)


def _get_memory_metadata() -> str:
    return _C.memory_metadata()


def _annotate_tensor(tensor: torch.Tensor, metadata: str) -> None:
    """Adds an event that attaches a text to the tensor's block."""
    storage = tensor.untyped_storage()
    _C.annotate_block(_resolve(tensor.device), storage.data_ptr(), storage.nbytes(), metadata)


def _attach_out_of_memory_observer(observer: Callable[[int, int, int, int], object]) -> None:
    """Has observer(device, requested, total, free) called before each OutOfMemoryError."""
    _C.observe_out_of_memory(observer)
