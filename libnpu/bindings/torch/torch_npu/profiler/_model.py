# SPDX-License-Identifier: MIT
"""What a profile holds. Times are in ns since 1970."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

STEP_PREFIXES = ("ProfilerStep#", "Iteration#")
# In the label of an mstx range or marker, before its domain.
MSTX_PREFIX = "mstx:"


@dataclasses.dataclass(frozen=True)
class Contents:
    """What is to be reported, beside what the framework's own options ask for."""

    tasks: bool = True
    calls: bool = False  # of the runtime, other than launches
    metrics: bool = False
    tlb: bool = False
    fallbacks: bool = False
    communication: bool = True
    steps: bool = True
    arguments: bool = False  # operators' shapes and numbers
    mstx: bool = False
    mstx_include: Sequence[str] = ()  # all domains if it is empty
    mstx_exclude: Sequence[str] = ()
    gc_threshold_ms: float | None = None
    host_counters: Sequence[str] = ()
    export_types: Sequence[str] = ("text",)
    keeps_records: bool = False

    def has_domain(self, domain: str) -> bool:
        included = not self.mstx_include or domain in self.mstx_include
        return self.mstx and included and domain not in self.mstx_exclude


class Record(NamedTuple):
    """One of libnpu's trace records: a "call", "task", "range" or "memory"."""

    kind: str
    name: str
    label: str
    start: int
    end: int
    device: int
    stream: int
    thread: int
    correlation: int
    operator: int
    engine: str
    bytes: int
    flops: int
    tlb_hits: int
    tlb_misses: int
    address: int
    size: int
    allocated: int
    reserved: int

    @property
    def is_collective(self) -> bool:
        return self.label.startswith("hccl:")

    @property
    def domain(self) -> str | None:
        """None unless it is mstx's."""
        return self.label.removeprefix(MSTX_PREFIX) if self.label.startswith(MSTX_PREFIX) else None


class Operator(NamedTuple):
    """Something that the framework did on the host."""

    name: str
    category: str
    start: int
    end: int
    thread: int
    id: int  # what records know it by; 0 for a Python function
    details: dict[str, Any]


@dataclasses.dataclass
class Profile:
    contents: Contents
    operators: list[Operator]
    records: list[Record]
    fallbacks: dict[str, int]
    info: dict[str, Any]
    host_counters: dict[str, float]

    def of_kind(self, kind: str) -> list[Record]:
        return sorted((r for r in self.records if r.kind == kind), key=lambda r: r.start)

    def steps(self) -> list[Operator | Record]:
        spans: list[Operator | Record] = [*self.operators, *self.of_kind("range")]
        steps = [span for span in spans if span.name.startswith(STEP_PREFIXES)]
        return sorted(steps, key=lambda step: step.start) if self.contents.steps else []


def covered(records: Iterable[Record]) -> int:
    """The time during which at least one of them was running."""
    total = reached = 0
    for record in sorted(records, key=lambda r: r.start):
        total += max(record.end - max(record.start, reached), 0)
        reached = max(reached, record.end)
    return total
