#!/usr/bin/python3
# SPDX-License-Identifier: MIT
"""Runs `make bench`: a row and its peers take short turns, and their medians are compared."""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

COST_UNITS = {"ns", "us", "ms", "s", "bytes"}  # any other unit is a rate
# Slow rows stop early: once they have had this many rounds, and this long after their first.
FEWEST_ROUNDS, MOST_SECONDS = 3, 25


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
    peer_is_ours: bool = False
    rounds: int = 0
    # The quartiles of the rounds' ratios or, without a peer, of our figures.
    spread: tuple[float, float] = (0, 0)
    # Every peer: its name and role, and its value, ratio and detail or else why it is unavailable.
    peers: list[dict[str, Any]] = field(default_factory=list)

    def __str__(self) -> str:
        text = f"{self.name:32} {self.unit:9} {self.ours:10.4g}"
        text += " " * 19 if self.peer is None else f" {self.peer:10.4g} {self.ratio:7.2f}"
        text += f" {self.spread[0]:7.2f} {self.spread[1]:7.2f}  {self.peer_name or 'no peer'}"
        text += " (ourselves)" if self.peer_is_ours else ""
        for peer in self.peers:
            if "unavailable" in peer:
                text += f"\n    NOT MEASURED: {peer['name']}: {peer['unavailable']}"
            elif peer["role"] == "limit":
                text += f"\n    the limit: {peer['value']:.4g}  {peer['name']}"
            elif peer["role"] == "baseline":
                text += f"\n    {peer['ratio']:,.0f} times as fast as {peer['name']}"
        return text


class Side:
    """A row's or a peer's command. It is kept running, if it will measure again when asked."""

    def __init__(self, name: str, role: str = "peer") -> None:
        self.name, self.role = name, role
        self.unit = ""
        self.samples: list[float] = []
        self.notes: dict[str, str] = {}
        self.error: MeasurementError | None = None
        self._process: subprocess.Popen[bytes] | None = None

    def _read(self) -> bytes | None:
        """The next result, or None if the command has ended well without one."""
        assert self._process and self._process.stdout
        for line in self._process.stdout:
            if line.startswith(b"[{"):
                return line
        self._end()
        return None

    def _end(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            process.communicate()
            if process.returncode:
                raise MeasurementError(f"{self.name} failed")

    def _next_result(self) -> bytes:
        if self._process is not None:
            assert self._process.stdin
            with contextlib.suppress(BrokenPipeError):
                self._process.stdin.write(b"\n")
            if line := self._read():
                return line
        command = [os.environ.get("MAKE", "make"), f"measure-{self.name}"]
        self._process = subprocess.Popen(command, 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        if line := self._read():
            return line
        raise MeasurementError(f"{self.name} gave no result")

    def _measure(self) -> None:
        try:
            [result] = json.loads(self._next_result())
            self.notes = {key: result[key] for key in ("detail", "unavailable") if key in result}
            if "unavailable" in result:
                return
            self.unit, value = str(result["unit"]), float(result["value"])
        except (KeyError, TypeError, ValueError) as error:
            raise MeasurementError(f"{self.name} did not print a list of one result") from error
        if not 0 < value < float("inf"):
            raise MeasurementError(f"{self.name} measured {value}")
        self.samples.append(value)

    def measure(self) -> None:
        # The use of memory is the same in every round, and a baseline takes seconds.
        once = self.unit == "bytes" or self.role == "baseline"
        if self.error or "unavailable" in self.notes or (once and self.samples):
            return
        try:
            self._measure()
        except MeasurementError as error:
            self.error = error

    def finish(self) -> None:
        try:
            self._end()
        except MeasurementError as error:
            self.error = self.error or error


def quartiles(values: list[float]) -> tuple[float, float]:
    ordered, quarter = sorted(values), len(values) // 4
    return ordered[quarter], ordered[-1 - quarter]


def compare(ours: Side, peers: dict[Side, str]) -> Row:
    def lead(our: float, their: float) -> float:
        return their / our if ours.unit in COST_UNITS else our / their

    for side in (ours, *peers):
        if side.error:
            raise side.error
    if not ours.samples:
        raise MeasurementError(ours.notes["unavailable"])
    units = {side.unit for side in (ours, *peers) if side.samples}
    if len(units) > 1:
        raise MeasurementError(f"{ours.name} and its peers use different units: {sorted(units)}")

    row = Row(ours.name, ours.unit, statistics.median(ours.samples))
    row.rounds, row.spread = len(ours.samples), quartiles(ours.samples)
    for side, label in peers.items():
        name, role = label or side.name, side.role
        row.peers.append({"name": name, "role": role, **side.notes})
        if not side.samples:
            continue
        value = row.peers[-1]["value"] = statistics.median(side.samples)
        ratio = row.peers[-1]["ratio"] = lead(row.ours, value)
        if role not in ("limit", "baseline") and (row.ratio is None or ratio < row.ratio):
            row.peer, row.peer_name, row.ratio = value, name, ratio
            row.peer_is_ours = role == "ourselves"
            row.spread = quartiles(list(map(lead, ours.samples, side.samples)))
    return row


def take_turns(sides: list[Side], rounds: int) -> None:
    """They alternate, so that a change of load affects them alike."""
    ends: list[float] = []
    while len(ends) < rounds and (len(ends) < FEWEST_ROUNDS or ends[-1] - ends[0] < MOST_SECONDS):
        for side in sides:
            side.measure()
        ends.append(time.monotonic())
    for side in sides:
        side.finish()


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, required=True)
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--keep", action="store_true", help="keep the output's other rows")
    parser.add_argument("--row", nargs="+", action="append", metavar=("NAME", "PEER=LABEL"))
    parser.add_argument("--role", nargs=2, action="append", default=[], metavar=("PEER", "ROLE"))
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    return options


def main() -> int:
    options = parse_arguments()
    # Rows with the same peers are measured together.
    groups: dict[tuple[str, ...], list[str]] = {}
    for name, *peers in options.row:
        groups.setdefault(tuple(peers), []).append(name)
    chosen = {name for name, *_ in options.row}
    kept = json.loads(options.output.read_text()) if options.keep else []
    results = [row for row in kept if row["name"] not in chosen]

    failures, start, roles = 0, time.monotonic(), dict(options.role)
    print(
        f"{'row':32} {'unit':9} {'ours':>10} {'peer':>10} {'ratio':>7} {'spread':>15}", flush=True
    )
    for labelled, names in groups.items():
        rows = [Side(name) for name in names]
        peers = (peer.split("=", 1) for peer in labelled)
        labels = {Side(name, roles.get(name, "peer")): label for name, label in peers}
        take_turns([*rows, *labels], options.rounds)
        for side in rows:
            try:
                row = compare(side, labels)
                results.append(asdict(row))
                print(row, flush=True)
            except MeasurementError as error:
                failures += 1
                print(f"{side.name:32} FAILED: {error}", flush=True)
        options.output.write_text(json.dumps(results, indent=2) + "\n")
    seconds = time.monotonic() - start
    print(f"A ratio above 1 is in our favour. Wrote {options.output}, in {seconds:.0f} s.")
    return failures > 0


if __name__ == "__main__":
    sys.exit(main())
