# SPDX-License-Identifier: MIT
"""Writes a sweep's totals and expected failures as the manual's coverage page."""

import collections

import torch

from .expected import FAILURES
from .runner import DTYPES

STATUSES = ("device", "fallback", "expected", "failed")

HEAD = """\
# PyTorch operator coverage

`make torch-coverage` writes this page from a sweep of PyTorch {version}'s `op_db` and `module_db`,
with default settings. [Operators in PyTorch](torch-operators.md#the-sweep) says how results are
compared. The result for each entry is left in `build/tests/sweep.json`.

{headline}
The sweep made {runs:,} comparisons, {edge_runs:,} of them with edge values.

| column | counts |
|---|---|
| entries | those that the CPU can run in this type |
| npu | every run matches the CPU, with no fallback |
| share | npu as a share of the entries |
| fallback | every run matches, but the counted CPU fallback did some of the work |
| expected | a run does not match, for a reason [listed below](#expected-failures) |
| failed | a run does not match, and is not listed |
| refused runs | runs that were dropped because the CPU itself raised an exception |
"""
COLUMNS = ["type", "entries", "npu", "share", "fallback", "expected", "failed", "refused runs"]


def _row(cells):
    return "| " + " | ".join(str(cell).replace("|", "\\|") for cell in cells) + " |"


def _table(head, rows):
    return "\n".join([_row(head), "|" + "---|" * len(head), *map(_row, rows)])


def _tally(verdicts):
    n = collections.Counter()
    for verdict in verdicts:
        n[verdict["status"]] += 1
        n["supported"] += verdict["status"] in STATUSES
        n.update({count: verdict.get(count, 0) for count in ("runs", "edge runs", "refused")})
    return n


def _summary(entries):
    for type_name in DTYPES:
        n = _tally(verdicts[type_name] for verdicts in entries)
        if n["supported"]:
            share = f"{n['device'] / n['supported']:.1%}"
            others = [n[count] for count in ("fallback", "expected", "failed", "refused")]
            yield type_name, n["supported"], n["device"], share, *others


def _expected_failures():
    for failure in FAILURES:
        names = ", ".join(f"`{name}`" for name in failure.entries)
        yield names, " ".join(failure.types), failure.reason


def _is_whole(verdicts):
    return all(name in verdicts and not verdicts[name].get("partial") for name in DTYPES)


def _headline(n, swept, entries):
    if swept < entries:
        return f"**The sweep is unfinished.** The tables count only {swept} of {entries} entries."
    return (
        f"**{n['device'] / n['supported']:.1%} run on the device and match the CPU.** That is "
        f"{n['device']:,} of the {n['supported']:,} pairs\n"
        "of an entry and a type that the CPU supports."
    )


def render(everything):
    """Counts only the entries of which every run was made, in every type."""
    results = {key: verdicts for key, verdicts in everything.items() if _is_whole(verdicts)}
    n = _tally(verdict for verdicts in results.values() for verdict in verdicts.values())
    head = HEAD.format(
        version=torch.__version__.partition("+")[0],
        headline=_headline(n, len(results), len(everything)),
        runs=n["runs"] + n["edge runs"],
        edge_runs=n["edge runs"],
    )
    parts = [head.rstrip()]
    for database in ("op_db", "module_db"):
        entries = [verdicts for key, verdicts in results.items() if key.startswith(f"{database}:")]
        parts += [f"## {database}: {len(entries)} entries", _table(COLUMNS, _summary(entries))]
    parts += ["## Expected failures", _table(["entries", "types", "reason"], _expected_failures())]
    return "\n\n".join(parts) + "\n"
