# SPDX-License-Identifier: MIT
"""The files of a profile's folder."""

import contextlib
import csv
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torch_npu.profiler import _tables
from torch_npu.profiler._model import Contents, Operator, Profile, Record
from torch_npu.profiler._timeline import timeline

RECORDS = "records.json"
_RECORDS_VERSION = 1
_DATABASE_VERSION = 1


def write_json(path: Path, value: Any) -> None:
    path.write_text(json.dumps(value), encoding="utf-8")


def _cell(value: Any) -> Any:
    """Keeps a spreadsheet from taking a user's text for a formula."""
    is_formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return "'" + value if is_formula else value


def write_records(profile: Profile, folder: Path) -> None:
    fields = vars(profile) | {"contents": vars(profile.contents), "version": _RECORDS_VERSION}
    write_json(folder / RECORDS, fields)


def read_records(path: Path) -> Profile:
    try:
        fields = json.loads(path.read_text(encoding="utf-8"))
        if (version := fields.pop("version")) != _RECORDS_VERSION:
            raise ValueError(f"it has version {version}, and this package reads {_RECORDS_VERSION}")
        fields["contents"] = Contents(**fields["contents"])
        fields["operators"] = list(map(Operator._make, fields["operators"]))
        fields["records"] = list(map(Record._make, fields["records"]))
        return Profile(**fields)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"Cannot read the profile {path}: {error}") from error


def _write_text(profile: Profile, output: Path) -> None:
    write_json(output / "trace_view.json", timeline(profile))
    write_json(output / "communication.json", _tables.communication(profile))
    for table in _tables.chosen(profile):
        with open(output / f"{table.__name__}.csv", "w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows(map(_cell, row) for row in table(profile))


def _write_database(profile: Profile, path: Path) -> None:
    import sqlite3  # Only here, to keep `import torch` quick.

    path.unlink(missing_ok=True)
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        database.execute(f"PRAGMA user_version = {_DATABASE_VERSION}")
        for table in _tables.chosen(profile):
            headings, *rows = table(profile)
            columns = (
                f'"{h}" {"TEXT" if h in _tables.TEXT_COLUMNS else "NUMERIC"}' for h in headings
            )
            database.execute(f"CREATE TABLE {table.__name__} ({', '.join(columns)})")
            database.executemany(
                f"INSERT INTO {table.__name__} VALUES ({', '.join('?' * len(headings))})",
                ([None if cell == "" else str(cell) for cell in row] for row in rows),
            )


def write_output(profile: Profile, folder: Path, export_types: Sequence[str]) -> None:
    output = folder / "ASCEND_PROFILER_OUTPUT"
    output.mkdir(exist_ok=True)
    if "text" in export_types:
        _write_text(profile, output)
    if "db" in export_types:
        _write_database(profile, output / "ascend_pytorch_profiler.db")
