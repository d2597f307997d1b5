# SPDX-License-Identifier: MIT
"""The caching allocator's controls and statistics, with the names and keys of torch.cuda's."""

import warnings
from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

import torch

from torch_npu import _C
from torch_npu.npu._history import (  # noqa: F401
    _allocation_traceback,
    _annotate_tensor,
    _attach_out_of_memory_observer,
    _dump_snapshot,
    _get_memory_metadata,
    _memory_metadata_supported,
    _record_memory_history,
    _set_memory_metadata,
    _snapshot,
    memory_snapshot,
)
from torch_npu.npu._pools import MemPool, use_mem_pool
from torch_npu.npu._state import is_initialized
from torch_npu.npu._utils import Device, _resolve
from torch_npu.npu.streams import _native_handle, current_stream

__all__ = [
    "MemPool",
    "caching_allocator_alloc",
    "caching_allocator_delete",
    "device_memory_used",
    "empty_cache",
    "get_allocator_backend",
    "get_per_process_memory_fraction",
    "host_empty_cache",
    "host_memory_stats",
    "host_memory_stats_as_nested_dict",
    "ipc_collect",
    "max_memory_allocated",
    "max_memory_cached",
    "max_memory_reserved",
    "mem_get_info",
    "memory_allocated",
    "memory_cached",
    "memory_reserved",
    "memory_snapshot",
    "memory_stats",
    "memory_stats_as_nested_dict",
    "memory_summary",
    "reset_accumulated_host_memory_stats",
    "reset_accumulated_memory_stats",
    "reset_max_memory_allocated",
    "reset_max_memory_cached",
    "reset_peak_host_memory_stats",
    "reset_peak_memory_stats",
    "set_per_process_memory_fraction",
    "use_mem_pool",
]

_SUMMARY_ROWS = {
    "allocated_bytes": "Allocated memory",
    "active_bytes": "Active memory",
    "requested_bytes": "Requested memory",
    "reserved_bytes": "NPU reserved memory",
    "inactive_split_bytes": "Non-releasable memory",
    "allocation": "Allocations",
    "active": "Active allocs",
    "segment": "NPU reserved segments",
    "inactive_split": "Non-releasable allocs",
}
_SUMMARY_COLUMNS = {
    "current": "Cur Usage",
    "peak": "Peak Usage",
    "allocated": "Tot Alloc",
    "freed": "Tot Freed",
}


def ipc_collect() -> None:
    """Frees the memory that was sent to other processes, and that they no longer use."""
    from torch_npu import _sharing  # It imports this module.

    _sharing.collect()


def empty_cache() -> None:
    """Gives cached memory back to the devices."""
    if is_initialized():
        ipc_collect()
        torch.accelerator.empty_cache()


def mem_get_info(device: Device = None) -> tuple[int, int]:
    """The device's free and total bytes. Cached memory is not free."""
    return torch.accelerator.get_memory_info(_resolve(device))


def device_memory_used(device: Device = None) -> int:
    """The bytes of the device that are not free."""
    free, total = mem_get_info(device)
    return total - free


def set_per_process_memory_fraction(fraction: float, device: Device = None) -> None:
    """Caps what this process reserves from now on, as a share of the device's memory."""
    if not 0 <= fraction <= 1:
        raise ValueError(f"Invalid fraction value: {fraction}. Allowed range: 0~1")
    limit = None if fraction == 1 else int(fraction * mem_get_info(device)[1])
    _C.set_memory_limit(_resolve(device), limit)


def get_per_process_memory_fraction(device: Device = None) -> float:
    """What set_per_process_memory_fraction() was given."""
    return min(1.0, _C.memory_limit(_resolve(device)) / mem_get_info(device)[1])


def get_allocator_backend() -> str:
    """Always "native": there is one allocator."""
    return "native"


def _set_allocator_settings(env: str) -> None:
    """Warns. Programs call it to tune fragmentation, and libnpu's pools have nothing to tune."""
    warnings.warn(f"The npu's allocator has no settings, so {env!r} has no effect", stacklevel=2)


def caching_allocator_alloc(
    size: int, device: Device = None, stream: torch.Stream | None = None
) -> int:
    """The address of a block from the cache, for use on the stream."""
    return _C.raw_alloc(size, _native_handle(current_stream(device) if stream is None else stream))


def caching_allocator_delete(mem_ptr: int) -> None:
    """Frees a block from caching_allocator_alloc()."""
    _C.raw_free(mem_ptr)


def _flatten(stats: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in stats.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def memory_stats_as_nested_dict(device: Device = None) -> dict[str, Any]:
    """memory_stats(), with a level for each part of a key."""
    return torch._C._accelerator_getDeviceStats(_resolve(device))


def memory_stats(device: Device = None) -> OrderedDict[str, int]:
    """The allocator's counters, under keys such as "allocated_bytes.all.peak"."""
    return OrderedDict(sorted(_flatten(memory_stats_as_nested_dict(device))))


def _total(counter: str, moment: str, device: Device) -> int:
    return int(memory_stats_as_nested_dict(device)[counter]["all"][moment])


def memory_allocated(device: Device = None) -> int:
    """The bytes that tensors hold."""
    return _total("allocated_bytes", "current", device)


def max_memory_allocated(device: Device = None) -> int:
    """The peak of memory_allocated()."""
    return _total("allocated_bytes", "peak", device)


def memory_reserved(device: Device = None) -> int:
    """The bytes that the allocator holds, in use or cached."""
    return _total("reserved_bytes", "current", device)


def max_memory_reserved(device: Device = None) -> int:
    """The peak of memory_reserved()."""
    return _total("reserved_bytes", "peak", device)


def reset_peak_memory_stats(device: Device = None) -> None:
    """Starts every peak again from its current value."""
    torch.accelerator.reset_peak_memory_stats(_resolve(device))


def reset_accumulated_memory_stats(device: Device = None) -> None:
    """Sets the running totals to zero."""
    torch.accelerator.reset_accumulated_memory_stats(_resolve(device))


# Older names. As on CUDA, each of the resets covers all peaks.
memory_cached = memory_reserved
max_memory_cached = max_memory_reserved
reset_max_memory_allocated = reset_peak_memory_stats
reset_max_memory_cached = reset_peak_memory_stats


def host_empty_cache() -> None:
    """Gives cached pinned memory back."""
    if is_initialized():
        torch.accelerator.empty_host_cache()


def host_memory_stats_as_nested_dict() -> dict[str, Any]:
    """host_memory_stats(), with a level for each part of a key."""
    return _C.host_memory_stats()


def host_memory_stats() -> OrderedDict[str, int]:
    """The counters of the cache of pinned memory."""
    return OrderedDict(sorted(_flatten(host_memory_stats_as_nested_dict())))


def reset_peak_host_memory_stats() -> None:
    """Starts the peaks of pinned memory again."""
    _C.reset_host_peaks()


def reset_accumulated_host_memory_stats() -> None:
    """Sets the running totals of pinned memory to zero."""
    _C.reset_host_totals()


def _format_size(size: int) -> str:
    for unit in ("B  ", "KiB", "MiB", "GiB"):
        if size < 100_000:
            return f"{size} {unit}"
        size //= 1024
    return f"{size} TiB"


def memory_summary(device: Device = None, abbreviated: bool = False) -> str:
    """memory_stats() as a table. Unless abbreviated, it shows small and large blocks apart too."""
    index = _resolve(device)
    stats = memory_stats_as_nested_dict(index)

    def row(title: str, cells: Any) -> str:
        return f" {title:<21} |" + "|".join(f"{cell:>11} " for cell in cells)

    header = row("Metric", _SUMMARY_COLUMNS.values())
    rule = "-" * len(header)
    lines = [
        f" PyTorch NPU memory summary, device ID {index}",
        f" NPU OOMs: {stats['num_ooms']}, allocation retries: {stats['num_alloc_retries']}",
        rule,
        header,
    ]
    for counter, title in _SUMMARY_ROWS.items():
        show = _format_size if counter.endswith("bytes") else str
        pools = {"all": title}
        if not abbreviated:
            pools |= {"large_pool": "  from large pool", "small_pool": "  from small pool"}
        lines.append(rule)
        for pool, label in pools.items():
            lines.append(row(label, (show(stats[counter][pool][key]) for key in _SUMMARY_COLUMNS)))
    return "".join(f"|{line:<{len(rule)}}|\n" for line in [rule, *lines, rule])
