# SPDX-License-Identifier: MIT
"""Adds up the checker's findings, which libnpu/src/check/report.c writes as lines of JSON."""

import json
from collections import Counter
from pathlib import Path

PATTERN = "findings-*"
EXIT_STATUS = 66


def _kind(line: bytes) -> str:
    try:
        return str(json.loads(line)["kind"])
    except (ValueError, KeyError, TypeError):
        # Its process was killed half way through the line.
        return "unreadable"


def count(folder: Path) -> Counter[str]:
    """By kind."""
    files = sorted(folder.glob(PATTERN))
    return Counter(_kind(line) for path in files for line in path.read_bytes().splitlines())


def describe(found: Counter[str]) -> str:
    if not found:
        return "the checker found nothing"
    kinds = ", ".join(f"{kind} {number}" for kind, number in found.most_common())
    return f"the checker has {found.total()} finding{'s' if found.total() > 1 else ''} ({kinds})"
