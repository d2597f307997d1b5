# SPDX-License-Identifier: MIT
"""torch.profiler's profile, which also keeps libnpu's records and reports both."""

import collections
import dataclasses
import json
import os
import socket
import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch
from torch.profiler import ProfilerAction

from torch_npu import _C, _folders, npu
from torch_npu.profiler import _files, _host
from torch_npu.profiler._model import Operator, Profile, Record
from torch_npu.profiler._options import ProfilerActivity, _ExperimentalConfig, profileConfig
from torch_npu.profiler._timeline import timeline

_MODULE_PREFIX = "nn.Module: "


def supported_activities() -> set[ProfilerActivity]:
    return set(ProfilerActivity) if npu.is_available() else {ProfilerActivity.CPU}


def schedule(
    wait: int,
    active: int,
    warmup: int = 0,
    repeat: int = 0,
    skip_first: int = 0,
    skip_first_wait: int = 0,
) -> Callable[[int], ProfilerAction]:
    """After `skip_first` steps, `repeat` cycles (0 for no end) of wait, warm-up and recording."""
    counts = {"wait": wait, "warmup": warmup, "repeat": repeat, "skip_first": skip_first}
    for name, count in (counts | {"active": active}).items():
        if count < (name == "active"):
            raise ValueError(f"{name} must be at least {int(name == 'active')}, but is {count}")
    return torch.profiler.schedule(active=active, skip_first_wait=skip_first_wait, **counts)


def _add_callers(operators: list[Operator], stacks: bool, modules: bool) -> None:
    """Gives each operator the Python functions and the modules that it ran inside."""
    outer: list[Operator] = []
    for op in sorted(operators, key=lambda op: (op.thread, op.start, -op.end)):
        while outer and (outer[-1].thread != op.thread or outer[-1].end <= op.start):
            outer.pop()
        if not op.id:
            outer.append(op)
            continue
        names = [caller.name for caller in outer]
        if stacks:
            op.details["Call stack"] = ";".join(reversed(names))
        if modules:
            inside = (n.removeprefix(_MODULE_PREFIX) for n in names if n.startswith(_MODULE_PREFIX))
            op.details["Modules"] = "/".join(inside)


class profile(torch.profiler.profile):
    """Profiles the framework and the device. All of `torch.profiler.profile`'s methods work too."""

    def __init__(
        self,
        activities: Iterable[ProfilerActivity] | None = None,
        schedule: Callable[[int], ProfilerAction] | None = None,
        on_trace_ready: Callable[["profile"], Any] | None = None,
        record_shapes: bool = False,
        profile_memory: bool = False,
        with_stack: bool = False,
        with_flops: bool = False,
        with_modules: bool = False,
        experimental_config: _ExperimentalConfig | profileConfig | None = None,
        use_cuda: bool | None = None,
        execution_trace_observer: Any = None,
        custom_trace_id_callback: Callable[[], str] | None = None,
    ) -> None:
        chosen = {ProfilerActivity(a) for a in activities or supported_activities()}
        if use_cuda is not None:
            chosen = chosen - {ProfilerActivity.NPU} | (
                {ProfilerActivity.NPU} if use_cuda else set()
            )
        if not chosen:
            raise ValueError("No activity is left to profile")
        self._contents = (experimental_config or _ExperimentalConfig()).contents()
        record_shapes = record_shapes or self._contents.arguments
        super().__init__(
            activities=[activity.value for activity in chosen],
            schedule=schedule,
            on_trace_ready=on_trace_ready,
            record_shapes=record_shapes,
            profile_memory=profile_memory,
            with_stack=with_stack or with_modules,  # modules are found on the stack
            with_flops=with_flops,
            execution_trace_observer=execution_trace_observer,
            custom_trace_id_callback=custom_trace_id_callback,
        )
        self._options = {
            "activities": sorted(activity.name for activity in chosen),
            "record_shapes": record_shapes,
            "profile_memory": profile_memory,
            "with_stack": with_stack,
            "with_flops": with_flops,
            "with_modules": with_modules,
        }
        self._user_metadata: dict[str, Any] = {}
        self._records: list[tuple[Any, ...]] | None = None
        self._fallbacks: collections.Counter[str] = collections.Counter()

    def prepare_trace(self) -> None:
        if ProfilerActivity.NPU.value in self.activities:
            _C.keep_profile_records(self._contents.tlb)
        super().prepare_trace()

    def start_trace(self) -> None:
        self._records = None
        self._fallbacks = collections.Counter(npu.fallback_counts())
        super().start_trace()
        self._host = _host.Watcher(self._contents.host_counters, self._contents.gc_threshold_ms)

    def stop_trace(self) -> None:
        self._host.stop()
        super().stop_trace()
        self._records = _C.take_profile_records()
        self._fallbacks = collections.Counter(npu.fallback_counts()) - self._fallbacks

    def add_metadata(self, key: str, value: str) -> None:
        self._user_metadata[key] = value

    def add_metadata_json(self, key: str, value: str) -> None:
        self._user_metadata[key] = json.loads(value)

    def _operators(self) -> list[Operator]:
        assert self.profiler is not None and self.profiler.kineto_results is not None
        operators = []
        for event in self.profiler.kineto_results.events():
            category, is_python = event.activity_type(), event.is_python_function()
            if category not in ("cpu_op", "user_annotation") and not is_python:
                continue
            details: dict[str, Any] = {}
            if self._options["record_shapes"] and event.shapes():
                details |= {"Input Dims": event.shapes(), "Input type": event.dtypes()}
            if self._contents.arguments and event.shapes():
                details["Concrete Inputs"] = list(map(repr, event.concrete_inputs()))
            if event.flops():
                details["FLOPs"] = event.flops()
            place = event.start_ns(), event.end_ns(), event.device_resource_id()
            number = 0 if is_python else event.correlation_id()
            operators.append(Operator(event.name(), category, *place, number, details))
        stacks, modules = bool(self._options["with_stack"]), bool(self._options["with_modules"])
        _add_callers(operators, stacks, modules)
        return [op for op in operators if op.id or stacks or op.name.startswith(_MODULE_PREFIX)]

    def _is_wanted(self, record: Record) -> bool:
        if record.domain is not None:
            return self._contents.has_domain(record.domain)
        if record.kind == "task":
            return self._contents.communication if record.is_collective else self._contents.tasks
        return record.kind != "memory" or self.profile_memory

    def _result(self) -> Profile:
        if self._records is None:
            raise RuntimeError("The profiler has no finished trace: it is running, or never ran")
        distributed = torch.distributed.is_initialized()
        info = {
            "rank": torch.distributed.get_rank() if distributed else 0,
            "torch_version": torch.__version__,
            "torch_npu_version": _C.library_version(),
            "config": self._options | dataclasses.asdict(self._contents),
            "metadata": dict(self._user_metadata),
        }
        records = list(filter(self._is_wanted, map(Record._make, self._records)))
        operators = self._operators() + self._host.collections
        return Profile(
            self._contents, operators, records, self._fallbacks, info, self._host.counters
        )

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:  # type: ignore[override]
        """Writes the timeline, for Perfetto."""
        _files.write_json(Path(path), timeline(self._result()))


def tensorboard_trace_handler(
    dir_name: str | os.PathLike[str] | None = None,
    worker_name: str | None = None,
    analyse_flag: bool = True,
    async_mode: bool = False,
) -> Callable[[profile], Path]:
    """An `on_trace_ready` that writes each trace to a new folder in `dir_name`.

    Without `analyse_flag` it writes only the records, for analyse(). With `async_mode` a thread
    writes the timeline and the tables, and the process waits for it at exit.
    """
    parent = _folders.writable(dir_name or ".", "profiles")

    def handle(done: profile) -> Path:
        result = done._result()
        folder = _folders.make_run(parent, worker_name or socket.gethostname(), "_ascend_pt")
        _files.write_json(folder / "profiler_info.json", {"version": 1} | result.info)
        if result.contents.keeps_records or not analyse_flag:
            _files.write_records(result, folder)
        arguments = result, folder, result.contents.export_types
        if analyse_flag and async_mode:
            threading.Thread(target=_files.write_output, args=arguments, daemon=False).start()
        elif analyse_flag:
            _files.write_output(*arguments)
        return folder

    return handle
