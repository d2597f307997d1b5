# SPDX-License-Identifier: MIT
"""Writes a profile's folder."""

import csv
import json
from pathlib import Path
from typing import Any

from torch_npu import _folders
from torch_npu.profiler import _tables
from torch_npu.profiler._model import Profile
from torch_npu.profiler._timeline import timeline


def write_json(path: Path, value: Any) -> None:
    path.write_text(json.dumps(value), encoding="utf-8")


def _cell(value: Any) -> Any:
    """Keeps a spreadsheet from taking a user's text for a formula."""
    is_formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return "'" + value if is_formula else value


def write_folder(profile: Profile, parent: Path, worker: str) -> Path:
    folder = _folders.make_run(parent, worker, "_ascend_pt")
    output = folder / "ASCEND_PROFILER_OUTPUT"
    output.mkdir()
    write_json(folder / "profiler_info.json", {"version": 1} | profile.info)
    write_json(output / "trace_view.json", timeline(profile))
    write_json(output / "communication.json", _tables.communication(profile))
    for table in _tables.chosen(profile):
        with open(output / f"{table.__name__}.csv", "w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows(map(_cell, row) for row in table(profile))
    return folder
