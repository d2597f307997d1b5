# SPDX-License-Identifier: MIT
"""The known mismatches, which expected_failures.toml lists."""

import dataclasses
import fnmatch
import pathlib
import tomllib


@dataclasses.dataclass(frozen=True)
class ExpectedFailure:
    entries: list[str]
    types: list[str]
    runs: list[str]  # patterns for the runs' labels
    reason: str
    error: str = "Mismatch"  # the exception's class

    def covers(self, name: str, type_name: str, label: str, error: Exception) -> bool:
        return (
            name in self.entries
            and type_name in self.types
            and type(error).__name__ == self.error
            and any(fnmatch.fnmatchcase(label, pattern) for pattern in self.runs)
        )


def _load() -> list[ExpectedFailure]:
    text = pathlib.Path(__file__).with_name("expected_failures.toml").read_text()
    return [ExpectedFailure(**fields) for fields in tomllib.loads(text)["failure"]]


FAILURES = _load()
