# SPDX-License-Identifier: MIT
"""A profile in Chrome's trace format."""

import os
from collections.abc import Iterator
from typing import Any

from torch_npu.profiler._model import Operator, Profile, Record

Event = dict[str, Any]

# Devices are shown as processes, with numbers that no real one has.
FIRST_DEVICE_PID = 1 << 23


def task_details(profile: Profile, task: Record) -> dict[str, Any]:
    details: dict[str, Any] = {"Operator": task.label, "Engine": task.engine}
    if profile.contents.metrics:
        details |= {"Bytes": task.bytes, "FLOPs": task.flops}
    if profile.contents.tlb:
        details |= {"TLB Hits": task.tlb_hits, "TLB Misses": task.tlb_misses}
    return details


def _calls(profile: Profile) -> Iterator[Record]:
    """The clocks differ slightly, and a reader drops a span that sticks out of another."""
    operators = {op.id: op for op in profile.operators if op.id}
    for call in profile.of_kind("call"):
        if op := operators.get(call.operator):
            start, end = (min(max(time, op.start), op.end) for time in (call.start, call.end))
            yield call._replace(start=start, end=end)
        else:
            yield call


def _events(profile: Profile, base: int) -> Iterator[Event]:
    host = os.getpid()

    def at(phase: str, name: str, time: int, pid: int, tid: int, **more: Any) -> Event:
        return {
            "ph": phase,
            "name": name,
            "ts": (time - base) / 1000,
            "pid": pid,
            "tid": tid,
            **more,
        }

    def span(of: Operator | Record, category: str, pid: int, tid: int, args: Event) -> Event:
        duration = (of.end - of.start) / 1000
        return at("X", of.name, of.start, pid, tid, cat=category, dur=duration, args=args)

    yield at("M", "process_name", base, host, 0, args={"name": "Python"})
    for op in profile.operators:
        yield span(op, op.category, host, op.thread, op.details | {"External id": op.id})
    # Ranges need not nest with operators or with each other, so they are asynchronous events.
    for number, record in enumerate(profile.of_kind("range")):
        for phase, time in (("b", record.start), ("e", record.end)):
            yield at(phase, record.name, time, host, record.thread, cat="range", id=number)

    tasks = profile.of_kind("task")
    launched = {task.correlation for task in tasks}
    arrow = {"cat": "async_npu", "bp": "e"}
    for call in _calls(profile):
        ids = {"correlation": call.correlation, "External id": call.operator}
        if call.correlation in launched:
            yield span(call._replace(name="npu_launch"), "npu_runtime", host, call.thread, ids)
            yield at("s", "launch", call.start, host, call.thread, id=call.correlation, **arrow)
        elif profile.contents.calls:
            yield span(call, "npu_runtime", host, call.thread, {"External id": call.operator})
    for task in tasks:
        pid = FIRST_DEVICE_PID + task.device
        ids = {"correlation": task.correlation, "External id": task.operator, "stream": task.stream}
        yield span(task, "kernel", pid, task.stream, task_details(profile, task) | ids)
        yield at("f", "launch", task.start, pid, task.stream, id=task.correlation, **arrow)

    changes = profile.of_kind("memory")
    for change in changes:
        totals = {"allocated": change.allocated, "reserved": change.reserved}
        yield at("C", "Memory", change.start, FIRST_DEVICE_PID + change.device, 0, args=totals)
    for device in sorted({record.device for record in tasks + changes}):
        yield at(
            "M", "process_name", base, FIRST_DEVICE_PID + device, 0, args={"name": f"NPU {device}"}
        )
    for device, stream in sorted({(task.device, task.stream) for task in tasks}):
        name = {"name": f"Stream {stream}"}
        yield at("M", "thread_name", base, FIRST_DEVICE_PID + device, stream, args=name)


def timeline(profile: Profile) -> dict[str, Any]:
    # Readers hold times as doubles, which cannot tell nanoseconds apart as far back as 1970.
    starts = [op.start for op in profile.operators] + [r.start for r in profile.records]
    base = min(starts, default=0)
    return {
        "schemaVersion": 1,
        "baseTimeNanoseconds": base,
        "distributedInfo": {"rank": profile.info["rank"]},
        **profile.info["metadata"],
        "traceEvents": list(_events(profile, base)),
    }
