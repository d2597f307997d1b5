# SPDX-License-Identifier: MIT
"""A profile's tables. Each function gives the row of headings, and then the rows."""

import bisect
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, TypeVar

from torch_npu.profiler._model import Operator, Profile, Record, covered

Rows = Iterator[list[Any]]
Key = TypeVar("Key", bound=Hashable)

# Those that may hold the user's own text.
TEXT_COLUMNS = {"Name", "OP Type", "Domain", "Call Stack", "Modules"}


def _us(ns: int) -> str:
    return f"{ns // 1000}.{ns % 1000:03}"


def _total(records: Iterable[Record]) -> int:
    return sum(record.end - record.start for record in records)


def _grouped(records: Iterable[Record], key: Callable[[Record], Key]) -> dict[Key, list[Record]]:
    groups = defaultdict(list)
    for record in records:
        groups[key(record)].append(record)
    return dict(groups)


def _tasks_by_step(profile: Profile) -> list[tuple[Operator | Record | None, list[Record]]]:
    """A task belongs to the step that launched it, whenever it ran. None is for the rest."""
    steps = profile.steps()
    launched = {call.correlation: call.start for call in profile.of_kind("call")}

    def step_of(task: Record) -> int:
        time = launched.get(task.correlation, task.start)
        index = bisect.bisect(steps, time, key=lambda step: step.start) - 1
        return index if index >= 0 and time <= steps[index].end else len(steps)

    groups = _grouped(profile.of_kind("task"), step_of)
    return [(step, groups.get(index, [])) for index, step in enumerate([*steps, None])]


def _number(step: Operator | Record | None) -> str:
    return step.name.partition("#")[2] if step else ""


def kernel_details(profile: Profile) -> Rows:
    extra = ["Bytes", "FLOPs"] * profile.contents.metrics
    extra += ["TLB Hits", "TLB Misses"] * profile.contents.tlb
    yield [
        *("Step Id", "Device_id", "Stream ID", "Name", "Type", "Accelerator Core"),
        *("Start Time(us)", "Duration(us)", "Input Shapes", *extra),
    ]
    shapes = {op.id: op.details.get("Input Dims", "") for op in profile.operators if op.id}
    for step, tasks in _tasks_by_step(profile):
        for t in tasks:
            yield [
                *(_number(step), t.device, t.stream, t.label or t.name, t.name, t.engine),
                *(_us(t.start), _us(t.end - t.start), shapes.get(t.operator, "")),
                *(t.bytes, t.flops) * profile.contents.metrics,
                *(t.tlb_hits, t.tlb_misses) * profile.contents.tlb,
            ]


def operator_details(profile: Profile) -> Rows:
    extra = ["Concrete Inputs"] * profile.contents.arguments
    yield [
        *("Name", "Input Shapes", "Call Stack", "Modules", "FLOPs"),
        *("Host Self Duration(us)", "Host Total Duration(us)"),
        *("Device Self Duration(us)", "Device Total Duration(us)", *extra),
    ]
    operators = [op for op in profile.operators if op.id]
    operators.sort(key=lambda op: (op.thread, op.start, -op.end))
    tasks = _grouped(profile.of_kind("task"), lambda task: task.operator)
    host_self = {op.id: op.end - op.start for op in operators}
    device_total = dict.fromkeys(host_self, 0)
    outer: list[Operator] = []
    for op in operators:
        while outer and (outer[-1].thread != op.thread or outer[-1].end < op.end):
            outer.pop()
        if outer:
            host_self[outer[-1].id] -= op.end - op.start
        outer.append(op)
        own = _total(tasks.get(op.id, []))
        for enclosing in outer:
            device_total[enclosing.id] += own
    for op in operators:
        yield [
            op.name,
            *(op.details.get(key, "") for key in ("Input Dims", "Call stack", "Modules", "FLOPs")),
            *(_us(max(host_self[op.id], 0)), _us(op.end - op.start)),
            *(_us(_total(tasks.get(op.id, []))), _us(device_total[op.id])),
            *(op.details.get(key, "") for key in extra),
        ]


def op_statistic(profile: Profile) -> Rows:
    yield [
        *("OP Type", "Core Type", "Count", "Total Time(us)"),
        *("Min Time(us)", "Avg Time(us)", "Max Time(us)", "Ratio(%)"),
    ]
    tasks = profile.of_kind("task")
    everything = max(_total(tasks), 1)
    groups = _grouped(tasks, lambda task: (task.label or task.name, task.engine))
    for key, group in sorted(groups.items(), key=lambda item: -_total(item[1])):
        times = [task.end - task.start for task in group]
        summary = sum(times), min(times), sum(times) // len(times), max(times)
        yield [*key, len(times), *map(_us, summary), round(100 * sum(times) / everything, 3)]


def operator_memory(profile: Profile) -> Rows:
    yield [
        "Name",
        "Size(KB)",
        "Allocation Time(us)",
        "Release Time(us)",
        "Duration(us)",
        "Device Type",
    ]
    names = {op.id: op.name for op in profile.operators if op.id}
    rows: list[list[Any]] = []
    live: dict[int, tuple[int, list[Any]]] = {}
    for change in profile.of_kind("memory"):
        if change.size > 0:
            name = names.get(change.operator, change.label)
            rows.append(
                [name, change.size / 1024, _us(change.start), "", "", f"NPU:{change.device}"]
            )
            live[change.address] = change.start, rows[-1]
        elif change.address in live:
            since, row = live.pop(change.address)
            row[3:5] = _us(change.start), _us(change.start - since)
    yield from rows


def memory_record(profile: Profile) -> Rows:
    yield ["Timestamp(us)", "Total Allocated(MB)", "Total Reserved(MB)", "Device Type"]
    for r in profile.of_kind("memory"):
        yield [_us(r.start), r.allocated / 2**20, r.reserved / 2**20, f"NPU:{r.device}"]


def step_trace_time(profile: Profile) -> Rows:
    yield [
        *("Step", "Computing", "Communication(Not Overlapped)", "Overlapped"),
        *("Communication", "Free", "Stage"),
    ]
    for step, tasks in _tasks_by_step(profile):
        if not profile.contents.steps or not (step or tasks):
            continue
        spans: list[Operator | Record] = [*tasks, step] if step else [*tasks]
        stage = max(span.end for span in spans) - min(span.start for span in spans)
        busy = covered(tasks)
        computing = covered(task for task in tasks if not task.is_collective)
        talking = covered(task for task in tasks if task.is_collective)
        times = (
            computing,
            busy - computing,
            computing + talking - busy,
            talking,
            stage - busy,
            stage,
        )
        yield [_number(step), *map(_us, times)]


def engine_statistic(profile: Profile) -> Rows:
    yield ["Device_id", "Engine", "Count", "Busy Time(us)", "Bytes", "FLOPs"]
    for key, tasks in _grouped(profile.of_kind("task"), lambda t: (t.device, t.engine)).items():
        totals = sum(task.bytes for task in tasks), sum(task.flops for task in tasks)
        yield [*key, len(tasks), _us(covered(tasks)), *totals]


def cpu_fallback(profile: Profile) -> Rows:
    yield ["Name", "Count"]
    yield from map(list, profile.fallbacks.items())


def ranges(profile: Profile) -> Rows:
    yield ["Name", "Domain", "Thread", "Start Time(us)", "Duration(us)"]
    for r in profile.of_kind("range"):
        yield [r.name, r.domain or "", r.thread, _us(r.start), _us(r.end - r.start)]


def garbage_collection(profile: Profile) -> Rows:
    yield ["Generation", "Start Time(us)", "Duration(us)"]
    for op in profile.operators:
        if op.category == "gc":
            yield [op.details["generation"], _us(op.start), _us(op.end - op.start)]


def host_system(profile: Profile) -> Rows:
    yield ["Name", "Increase"]
    yield from map(list, profile.host_counters.items())


def communication(profile: Profile) -> dict[str, Any]:
    return {
        f"step{_number(step)}": [
            {
                "name": task.label,
                "device": task.device,
                "stream": task.stream,
                "start_us": task.start / 1000,
                "duration_us": (task.end - task.start) / 1000,
                "bytes": task.bytes,
            }
            for task in tasks
            if task.is_collective
        ]
        for step, tasks in _tasks_by_step(profile)
        if any(task.is_collective for task in tasks)
    }


def chosen(profile: Profile) -> list[Callable[[Profile], Rows]]:
    always = [kernel_details, operator_details, op_statistic, operator_memory, memory_record]
    return [
        *always,
        step_trace_time,
        *[engine_statistic] * profile.contents.metrics,
        *[cpu_fallback] * profile.contents.fallbacks,
        *[ranges] * profile.contents.mstx,
        *[garbage_collection] * (profile.contents.gc_threshold_ms is not None),
        *[host_system] * bool(profile.contents.host_counters),
    ]
