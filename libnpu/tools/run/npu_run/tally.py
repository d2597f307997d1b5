# SPDX-License-Identifier: MIT
"""Adds up the processes' counts. libnpu/src/runtime/tally.h defines their files."""

import shutil
import struct
from collections import Counter
from pathlib import Path

from . import findings

VERSION = 1
SIZE = 65536
HEADER = struct.Struct("=QQ112x16Q")
FALLBACK = struct.Struct("=Q120s")
NAMES_SHOWN = 5


def _count(number: int, one: str, many: str) -> str:
    return f"{number} {one if number == 1 else many}"


def _describe_launches(launches: Counter[int], processes: int) -> str:
    if not launches:
        return "nothing ran on the device"
    return (
        f"{_count(launches.total(), 'launch', 'launches')} "
        f"on device{'s' if len(launches) > 1 else ''} {', '.join(map(str, sorted(launches)))} "
        f"from {_count(processes, 'process', 'processes')}"
    )


def _describe_fallbacks(named: Counter[str], unnamed: int) -> str:
    total = named.total() + unnamed
    if not total:
        return "no fallbacks to the CPU"
    shown = sorted(named.items(), key=lambda item: (-item[1], item[0]))[:NAMES_SHOWN]
    if others := total - sum(count for _, count in shown):
        shown.append(("others", others))
    names = ", ".join(f"{name} {count}" for name, count in shown)
    return f"{_count(total, 'fallback', 'fallbacks')} to the CPU ({names})"


def summarize(folder: Path) -> str:
    launches: Counter[int] = Counter()
    fallbacks: Counter[str] = Counter()
    processes = unnamed = unreadable = 0
    for path in folder.glob("tally-*"):
        data = path.read_bytes()
        if len(data) != SIZE or HEADER.unpack_from(data)[0] != VERSION:
            unreadable += 1
            continue
        _, without_name, *by_device = HEADER.unpack_from(data)
        launches += Counter(dict(enumerate(by_device)))
        processes += any(by_device)
        unnamed += without_name
        for count, name in FALLBACK.iter_unpack(data[HEADER.size :]):
            if count:
                # With escapes, so that the summary stays one line.
                fallbacks[repr(name.rstrip(b"\0").decode(errors="replace"))[1:-1]] += count

    parts = [_describe_launches(launches, processes), _describe_fallbacks(fallbacks, unnamed)]
    if unreadable:
        parts.append(f"the counts of {_count(unreadable, 'process', 'processes')} are unreadable")
    return "; ".join(parts)


def hand_over(folder: Path, outer: Path) -> None:
    """Lets an npu-run that started this one count the same processes."""
    if outer.is_dir():
        for path in [*folder.glob("tally-*"), *folder.glob(findings.PATTERN)]:
            shutil.move(path, outer / f"{path.name}-{folder.name}")
