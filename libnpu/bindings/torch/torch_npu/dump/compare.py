# SPDX-License-Identifier: MIT
"""Finds the first operator at which two dumps differ."""

import json
from pathlib import Path
from typing import Any

import numpy

from torch_npu.dump import FORMAT, INDEX, STATS, VERSION_WITH_FILES, VERSION_WITH_STATS
from torch_npu.dump.stats import summarize

_VERSIONS = (VERSION_WITH_FILES, VERSION_WITH_STATS)


class Dump:
    """A run's folder, or a dump_path that holds one run."""

    def __init__(self, path: Path) -> None:
        found = [path / INDEX] if (path / INDEX).exists() else sorted(path.glob(f"*/{INDEX}"))
        if len(found) != 1:
            hint = f"; name one, such as {found[-1].parent}" if found else ""
            raise ValueError(f"{path} holds {len(found)} dumps{hint}")
        self.folder = found[0].parent
        try:
            header, *lines = map(json.loads, found[0].read_bytes().splitlines())
            if header["format"] != FORMAT or header["version"] not in _VERSIONS:
                raise ValueError(
                    f"it starts with {header}, and this release reads version {_VERSIONS[0]} "
                    f"to {_VERSIONS[-1]}"
                )
            self.operators = sorted(lines, key=lambda line: line["number"])
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(f"{found[0]} is no index of a dump: {error}") from None

    def load(self, tensor: dict[str, Any]) -> Any:
        return numpy.load(self.folder / tensor["file"])

    def stats(self, tensor: dict[str, Any]) -> Any:
        return tensor["stats"] if "stats" in tensor else summarize(self.load(tensor), STATS)


def _difference(a: Any, b: Any, rtol: float, atol: float) -> str | None:
    inexact = numpy.issubdtype(a.dtype, numpy.inexact) or numpy.issubdtype(b.dtype, numpy.inexact)
    same = numpy.isclose(a, b, rtol, atol, equal_nan=True) if inexact else a == b
    if numpy.all(same):
        return None
    first = numpy.unravel_index(numpy.argmin(same), a.shape)
    return (
        f"differs in {a.size - numpy.count_nonzero(same)} of {a.size} elements, "
        f"first at {[int(i) for i in first]}: {a[first]} and {b[first]}"
    )


def _stats_difference(a: dict[str, Any], b: dict[str, Any], rtol: float, atol: float) -> str | None:
    names = [name for name in a if name in b]
    if not names:
        return "has no statistic that both dumps hold"
    for name in names:
        x, y = a[name], b[name]
        is_inexact = isinstance(x, float) and isinstance(y, float)
        if not (numpy.isclose(x, y, rtol, atol) if is_inexact else x == y):
            return f'differs in "{name}": {x} and {y}'
    return None


def first_difference(a: Dump, b: Dump, rtol: float = 0, atol: float = 0) -> str | None:
    for ours, theirs in zip(a.operators, b.operators, strict=False):
        where = f"operator {ours['number']}, {ours['operator']}"
        if ours["number"] != theirs["number"]:
            return f"{where}: the second dump goes on with operator {theirs['number']}"
        if ours["operator"] != theirs["operator"]:
            return f"{where}: the second dump has {theirs['operator']} here"
        sides = [side for side in ("inputs", "outputs") if side in ours and side in theirs]
        if not sides:
            return f"{where}: the dumps hold neither its inputs nor its outputs in common"
        for side in sides:
            if len(ours[side]) != len(theirs[side]):
                return f"{where}: it has {len(ours[side])} and {len(theirs[side])} {side}"
            for position, (x, y) in enumerate(zip(ours[side], theirs[side], strict=True)):
                if x["shape"] != y["shape"]:
                    difference: str | None = f"has the shapes {x['shape']} and {y['shape']}"
                elif "file" in x and "file" in y:
                    difference = _difference(a.load(x), b.load(y), rtol, atol)
                else:
                    difference = _stats_difference(a.stats(x), b.stats(y), rtol, atol)
                if difference:
                    return f"{where}: {side[:-1]} {position} {difference}"
    counts = len(a.operators), len(b.operators)
    if counts[0] != counts[1]:
        return f"operator {min(counts)}: the dumps have {counts[0]} and {counts[1]} operators"
    return None
