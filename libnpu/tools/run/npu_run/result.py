# SPDX-License-Identifier: MIT
"""What a run has produced, and whether that is what a clean run did."""

import hashlib
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

SHOWN = 200

Stamp = tuple[int, int, int] | None


def _stamp(path: Path) -> Stamp:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns


def _digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


@dataclass(frozen=True)
class Result:
    lines: Counter[str]
    files: dict[Path, bytes]  # their digests; only those that this run wrote

    @staticmethod
    def none() -> "Result":
        return Result(Counter(), {})

    def is_empty(self) -> bool:
        return not self.lines and not self.files

    def lacks(self, clean: "Result") -> str | None:
        """Ranks print in any order, and a job that recovers prints more, so neither counts."""
        for path, digest in clean.files.items():
            if self.files.get(path) != digest:
                return f"{str(path)!r} {'differs' if path in self.files else 'was not written'}"
        for line in clean.lines - self.lines:
            return f"the output lacks {line[:SHOWN]!r}"
        return None


class Watch:
    """Made just before a run, so that a file from an earlier one does not pass for its result."""

    def __init__(self, files: list[Path], pattern: re.Pattern[str] | None) -> None:
        self.before = {path: _stamp(path) for path in files}
        self.pattern = pattern

    def _lines(self, output: Path) -> Counter[str]:
        if self.before and not self.pattern:
            return Counter()
        with output.open(encoding="utf-8", errors="surrogateescape") as file:
            lines = (line.rstrip("\n") for line in file)
            if not self.pattern:
                return Counter(filter(None, lines))
            matches = (match[0] for line in lines for match in self.pattern.finditer(line))
            return Counter(filter(None, matches))

    def result(self, output: Path) -> Result:
        written = [path for path, stamp in self.before.items() if _stamp(path) != stamp]
        return Result(
            self._lines(output), {path: _digest(path) for path in written if path.is_file()}
        )
