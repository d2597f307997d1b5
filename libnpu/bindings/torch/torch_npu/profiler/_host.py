# SPDX-License-Identifier: MIT
"""What the host did during a profile: its counters, and Python's garbage collections."""

import gc
import resource
import threading
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from torch_npu.profiler._model import Operator

# For each value of HostSystem but "network", the fields of getrusage() and their headings.
_USAGE = {
    "cpu": {"ru_utime": "User Time(s)", "ru_stime": "System Time(s)"},
    "mem": {"ru_minflt": "Minor Page Faults", "ru_majflt": "Major Page Faults"},
    "disk": {"ru_inblock": "Blocks Read", "ru_oublock": "Blocks Written"},
    "osrt": {"ru_nvcsw": "Sleeps", "ru_nivcsw": "Preemptions"},
}


def _network() -> dict[str, float]:
    counters: dict[str, float] = {}
    for line in Path("/proc/net/dev").read_text().splitlines()[2:]:
        name, _, fields = line.strip().rpartition(":")
        received, sent = map(int, fields.split()[::8])
        counters |= {f"{name} Received(B)": received, f"{name} Sent(B)": sent}
    return counters


def _read(kinds: Iterable[str]) -> dict[str, float]:
    usage = resource.getrusage(resource.RUSAGE_SELF)
    counters: dict[str, float] = {}
    for kind in kinds:
        if kind == "network":
            counters |= _network()
        else:
            counters |= {heading: getattr(usage, field) for field, heading in _USAGE[kind].items()}
    return counters


class Watcher:
    """Watches from its creation until stop()."""

    def __init__(self, kinds: Iterable[str], gc_threshold_ms: float | None) -> None:
        self.collections: list[Operator] = []
        self.counters: dict[str, float] = {}
        self._kinds = kinds
        self._before = _read(kinds)
        self._threshold_ns = (gc_threshold_ms or 0) * 1e6
        self._since = time.time_ns()
        if gc_threshold_ms is not None:
            gc.callbacks.append(self._on_collection)

    def _on_collection(self, phase: str, details: dict[str, Any]) -> None:
        now = time.time_ns()
        if phase == "stop" and now - self._since >= self._threshold_ns:
            thread = threading.get_native_id()
            self.collections.append(Operator("GC", "gc", self._since, now, thread, 0, {**details}))
        self._since = now

    def stop(self) -> None:
        if self._on_collection in gc.callbacks:
            gc.callbacks.remove(self._on_collection)
        now = _read(self._kinds)
        self.counters = {name: value - self._before.get(name, 0) for name, value in now.items()}
