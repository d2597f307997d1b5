# SPDX-License-Identifier: MIT
"""Adds up the processes' counts. libnpu/src/runtime/tally.h defines their files."""

import enum
import shutil
import struct
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from . import findings

VERSION = 2
SIZE = 65536
HEADER = struct.Struct("=QQQ104x")
DEVICE = struct.Struct("=8Q")
DEVICES_END = HEADER.size + 16 * DEVICE.size
FALLBACK = struct.Struct("=Q120s")
NAMES_SHOWN = 5
# These are left to the device, which may never get a command for them to hit.
DEVICE_FAILURES = (
    "memory-error",
    "engine-hang",
    "firmware-crash",
    "firmware-lockup",
    "device-gone",
)


class Step(enum.IntEnum):
    LAUNCH = 0
    ALLOCATION = 1
    COLLECTIVE = 2


@dataclass(frozen=True)
class Use:
    """What one process did on one device. The counts are by Step."""

    index: int
    ordinal: int
    steps: tuple[int, ...]
    rank: int | None
    steps_without_rank: tuple[int, ...]


def _is_readable(data: bytes) -> bool:
    return len(data) == SIZE and HEADER.unpack_from(data)[0] == VERSION


def _uses_in(data: bytes) -> Iterator[Use]:
    for index, words in enumerate(DEVICE.iter_unpack(data[HEADER.size : DEVICES_END])):
        steps, without_rank, (rank, ordinal) = words[:3], words[3:6], words[6:]
        if steps[Step.COLLECTIVE]:
            yield Use(index, ordinal, steps, rank, without_rank)
        elif any(steps):
            yield Use(index, ordinal, steps, None, steps)


def _readable_files(folder: Path) -> Iterator[bytes]:
    return filter(_is_readable, (path.read_bytes() for path in folder.glob("tally-*")))


def uses(folder: Path) -> list[Use]:
    return [use for data in _readable_files(folder) for use in _uses_in(data)]


def faults(folder: Path) -> list[str]:
    """A sentence for each entry of NPU_INJECT that has come to its place."""
    return sorted(path.read_text("utf-8", "replace") for path in folder.glob("fault-*"))


def misses(folder: Path) -> list[str]:
    """Those of faults() that were to fail a device, if no process has seen one fail."""
    if any(HEADER.unpack_from(data)[2] for data in _readable_files(folder)):
        return []
    return [fault for fault in faults(folder) if fault.startswith(DEVICE_FAILURES)]


def plural(number: int, one: str, many: str) -> str:
    return f"{number} {one if number == 1 else many}"


def _describe_launches(launches: Counter[int], processes: int) -> str:
    if not launches:
        return "nothing ran on the device"
    return (
        f"{plural(launches.total(), 'launch', 'launches')} "
        f"on device{'s' if len(launches) > 1 else ''} {', '.join(map(str, sorted(launches)))} "
        f"from {plural(processes, 'process', 'processes')}"
    )


def _describe_fallbacks(named: Counter[str], unnamed: int) -> str:
    total = named.total() + unnamed
    if not total:
        return "no fallbacks to the CPU"
    shown = sorted(named.items(), key=lambda item: (-item[1], item[0]))[:NAMES_SHOWN]
    if others := total - sum(count for _, count in shown):
        shown.append(("others", others))
    names = ", ".join(f"{name} {count}" for name, count in shown)
    return f"{plural(total, 'fallback', 'fallbacks')} to the CPU ({names})"


def summarize(folder: Path) -> str:
    launches: Counter[int] = Counter()
    fallbacks: Counter[str] = Counter()
    processes = unnamed = unreadable = 0
    for path in folder.glob("tally-*"):
        data = path.read_bytes()
        if not _is_readable(data):
            unreadable += 1
            continue
        by_device = Counter({use.index: use.steps[Step.LAUNCH] for use in _uses_in(data)})
        launches += by_device
        processes += by_device.total() > 0
        unnamed += HEADER.unpack_from(data)[1]
        for count, name in FALLBACK.iter_unpack(data[DEVICES_END:]):
            if count:
                # With escapes, so that the summary stays one line.
                fallbacks[repr(name.rstrip(b"\0").decode(errors="replace"))[1:-1]] += count

    parts = [_describe_launches(launches, processes), _describe_fallbacks(fallbacks, unnamed)]
    if unreadable:
        parts.append(f"the counts of {plural(unreadable, 'process', 'processes')} are unreadable")
    return "; ".join(parts)


def hand_over(folder: Path, outer: Path) -> None:
    """Lets an npu-run that started this one count the same processes."""
    if outer.is_dir():
        for path in [*folder.glob("tally-*"), *folder.glob(findings.PATTERN)]:
            shutil.move(path, outer / f"{path.name}-{folder.name}")
