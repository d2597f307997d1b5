# SPDX-License-Identifier: MIT
"""Writes a sweep's results as the manual's coverage page."""

import collections

import torch

from .runner import DTYPES

MARKS = {
    "device": "npu",
    "fallback": "cpu",
    "failed": "FAIL",
    "skipped": "skip",
    "absent": "",
}

HEAD = """\
# PyTorch operator coverage

`make torch-coverage` writes this page from a sweep of PyTorch {version}'s `op_db` and
`module_db`. [Operators in PyTorch](torch-operators.md) says how results are compared.

| mark | meaning |
|---|---|
| npu | every sample matches the CPU, with no fallback |
| cpu | every sample matches, and the counted CPU fallback ran the operators in the note |
| FAIL | a sample does not match |
| skip | not run, or run without one sample, for the reason in the note |
| * | only a seeded choice of the samples was run, so the mark speaks for those alone |
| ? | not run, and not counted |
| (blank) | the CPU back end does not support the type, so there is nothing to compare with |
"""


def _row(cells):
    return "| " + " | ".join(str(cell).replace("|", "\\|") for cell in cells) + " |"


def _table(head, rows):
    return "\n".join([_row(head), "|" + "---|" * len(head), *map(_row, rows)])


def tally(results, database, type_name):
    return collections.Counter(
        verdicts[type_name]["status"]
        for key, verdicts in results.items()
        if key.startswith(f"{database}:") and type_name in verdicts
    )


def _summary(results, database):
    for type_name in DTYPES:
        n = tally(results, database, type_name)
        if supported := n.total() - n["absent"]:
            share = f"{(n['device'] + n['fallback']) / supported:.1%}"
            counts = [n[status] for status in ("device", "fallback", "failed", "skipped")]
            cells = [v.get(type_name, {}) for k, v in results.items() if k.startswith(database)]
            partial = sum(cell.get("partial", False) for cell in cells)
            yield type_name, supported, *counts, share, partial, cells.count({})


def _mark(verdict):
    return MARKS[verdict["status"]] + "*" * verdict.get("partial", False) if verdict else "?"


def _entry(name, verdicts):
    notes = dict.fromkeys(v["detail"] for v in verdicts.values() if v.get("detail"))
    return (
        f"`{name}`",
        *(_mark(verdicts.get(t)) for t in DTYPES),
        "; ".join(notes),
    )


def render(results):
    parts = [HEAD.format(version=torch.__version__.partition("+")[0]).rstrip()]
    details = []
    for database in ("op_db", "module_db"):
        rows = [
            _entry(key.partition(":")[2], verdicts)
            for key, verdicts in sorted(results.items())
            if key.startswith(f"{database}:")
        ]
        head = ["type", "supported by the CPU", "npu", "cpu", "FAIL", "skip", "pass", "*", "?"]
        parts += [
            f"## {database}: {len(rows)} entries",
            _table(head, _summary(results, database)),
        ]
        details += [f"## {database} by entry", _table(["entry", *DTYPES, "note"], rows)]
    return "\n\n".join(parts + details) + "\n"
