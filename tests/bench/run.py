#!/usr/bin/python3
# SPDX-License-Identifier: MIT
"""Runs `make bench`: each row in turn with its peers, for some rounds, and compares the medians."""

import argparse
import json
import os
import statistics
import subprocess
import sys
from dataclasses import asdict, dataclass
from pathlib import Path

COST_UNITS = {"ns", "us", "ms", "s", "bytes"}  # any other unit is a rate


class MeasurementError(Exception):
    pass


@dataclass
class Row:
    name: str
    unit: str
    ours: float
    peer: float | None = None
    peer_name: str | None = None
    ratio: float | None = None

    def __str__(self) -> str:
        text = f"{self.name:32} {self.unit:9} {self.ours:10.4g}"
        if self.peer is None:
            return text
        return f"{text} {self.peer:10.4g} {self.ratio:7.2f}  {self.peer_name}"


def measure(name: str) -> tuple[str, float]:
    command = [os.environ.get("MAKE", "make"), f"measure-{name}"]
    run = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, check=False)
    if run.returncode:
        raise MeasurementError(f"{name} failed")
    try:
        [result] = json.loads(run.stdout.splitlines()[-1])
        unit, value = str(result["unit"]), float(result["value"])
    except (IndexError, KeyError, TypeError, ValueError) as error:
        raise MeasurementError(f"{name} did not end with a list of one result") from error
    if not 0 < value < float("inf"):
        raise MeasurementError(f"{name} measured {value}")
    return unit, value


def compare(name: str, labels: dict[str, str], rounds: int) -> Row:
    """Alternates between the row and its peers, so that a change of load affects them alike."""
    samples: dict[str, list[float]] = {side: [] for side in (name, *labels)}
    units = set()
    for _ in range(rounds):
        for side, values in samples.items():
            unit, value = measure(side)
            units.add(unit)
            values.append(value)
    if len(units) > 1:
        raise MeasurementError(f"{name} and its peers use different units: {sorted(units)}")

    row = Row(name, units.pop(), statistics.median(samples[name]))
    for peer, label in labels.items():
        value = statistics.median(samples[peer])
        ratio = value / row.ours if row.unit in COST_UNITS else row.ours / value
        if row.ratio is None or ratio < row.ratio:
            row.peer, row.peer_name, row.ratio = value, label or peer, ratio
    return row


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, required=True)
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--row", nargs="+", action="append", metavar=("NAME", "PEER=LABEL"))
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")

    rows = []
    print(f"{'row':32} {'unit':9} {'ours':>10} {'peer':>10} {'ratio':>7}", flush=True)
    for name, *peers in options.row:
        try:
            rows.append(compare(name, dict(peer.split("=", 1) for peer in peers), options.rounds))
            print(rows[-1], flush=True)
        except MeasurementError as error:
            print(f"{name:32} FAILED: {error}", flush=True)
    options.output.write_text(json.dumps([asdict(row) for row in rows], indent=2) + "\n")
    print(f"A ratio above 1 is in our favour. Wrote {options.output}.")
    return len(rows) != len(options.row)


if __name__ == "__main__":
    sys.exit(main())
