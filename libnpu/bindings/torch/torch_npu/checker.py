# SPDX-License-Identifier: MIT
"""The findings of the checker, which NPU_CHECK=1 turns on. A script needs this only to test."""

import dataclasses
import json
from typing import Any

from torch_npu import _C

__all__ = ["Finding", "clear", "findings", "is_on"]


@dataclasses.dataclass(frozen=True)
class Finding:
    kind: str  # such as "race"
    text: str  # the report, as it was printed
    details: dict[str, Any] = dataclasses.field(repr=False)  # the report's JSON form


def is_on() -> bool:
    """Whether the checker is on. Until a device is open, this is what NPU_CHECK asks for."""
    return _C.checker_is_on()


def findings() -> list[Finding]:
    """This process's distinct findings so far, oldest first, without the suppressed ones."""
    reports = [(text, json.loads(details)) for text, details in _C.checker_findings()]
    return [
        Finding(details["kind"], text.decode(errors="replace"), details)
        for text, details in reports
    ]


def clear() -> None:
    """Forgets the findings. They no longer decide the exit status, and may be reported again."""
    _C.checker_clear()
