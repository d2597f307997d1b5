# SPDX-License-Identifier: MIT
"""Finds the first operator at which two dumps differ."""

import json
from pathlib import Path
from typing import Any

import numpy

from torch_npu.dump import FORMAT, INDEX, VERSION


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
            if (header["format"], header["version"]) != (FORMAT, VERSION):
                raise ValueError(
                    f"it starts with {header}, and this release reads version {VERSION}"
                )
            self.operators = sorted(lines, key=lambda line: line["number"])
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(f"{found[0]} is no index of a dump: {error}") from None

    def load(self, tensor: dict[str, Any]) -> Any:
        return numpy.load(self.folder / tensor["file"])


def _difference(a: Any, b: Any, rtol: float, atol: float) -> str | None:
    if a.shape != b.shape:
        return f"has the shapes {list(a.shape)} and {list(b.shape)}"
    inexact = numpy.issubdtype(a.dtype, numpy.inexact) or numpy.issubdtype(b.dtype, numpy.inexact)
    same = numpy.isclose(a, b, rtol, atol, equal_nan=True) if inexact else a == b
    if numpy.all(same):
        return None
    first = numpy.unravel_index(numpy.argmin(same), a.shape)
    return (
        f"differs in {a.size - numpy.count_nonzero(same)} of {a.size} elements, "
        f"first at {[int(i) for i in first]}: {a[first]} and {b[first]}"
    )


def first_difference(a: Dump, b: Dump, rtol: float = 0, atol: float = 0) -> str | None:
    for ours, theirs in zip(a.operators, b.operators, strict=False):
        where = f"operator {ours['number']}, {ours['operator']}"
        if ours["operator"] != theirs["operator"]:
            return f"{where}: the second dump has {theirs['operator']} here"
        sides = [side for side in ("inputs", "outputs") if side in ours and side in theirs]
        if not sides:
            return f"{where}: the dumps hold neither its inputs nor its outputs in common"
        for side in sides:
            if len(ours[side]) != len(theirs[side]):
                return f"{where}: it has {len(ours[side])} and {len(theirs[side])} {side}"
            for position, (x, y) in enumerate(zip(ours[side], theirs[side], strict=True)):
                if difference := _difference(a.load(x), b.load(y), rtol, atol):
                    return f"{where}: {side[:-1]} {position} {difference}"
    counts = len(a.operators), len(b.operators)
    if counts[0] != counts[1]:
        return f"operator {min(counts)}: the dumps have {counts[0]} and {counts[1]} operators"
    return None
