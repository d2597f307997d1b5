#!/usr/bin/python3
# SPDX-License-Identifier: MIT
"""Puts `make bench`'s results into a page's tables, and draws the chart beside the page.

A line that starts with a row's name keeps its first two cells, and gets the figures in the others.
In the table of the rows at ten times the size, the first cell and the heading name the row.
"""

import argparse
import json
import re
import sys
from pathlib import Path
from typing import Any

import chart

Row = dict[str, Any]

ROW_NAME = re.compile(r"`((?:sim|guest)\.\w+)`")
SCALING_HEADING = re.compile(r"(Time|Memory), `(sim|guest)`")
ABSENT = "not measured"


def figure(value: float, unit: str) -> str:
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.10g} {'µs' if unit == 'us' else unit}"


def peer_cell(row: Row) -> str:
    words = [row["peer_name"] or "none"]
    if row["peer_is_ours"]:
        words[0] = f"ourselves: {words[0]}"
    for peer in row["peers"]:
        if "unavailable" in peer:
            words.append(f"{ABSENT}: {peer['name']}")
        elif peer["role"] == "limit":
            words.append(f"the limit is {figure(peer['value'], row['unit'])}, on {peer['name']}")
        elif peer["role"] == "baseline":
            words.append(f"we are {figure(peer['ratio'], 'times')} as fast as {peer['name']}")
    return "; ".join(words)


def figures(row: Row | None) -> list[str]:
    if row is None:
        return [ABSENT, "", "", "", ""]
    cells = [figure(row["ours"], row["unit"]), peer_cell(row)]
    if row["ratio"] is None:
        return [*cells, "", "", ""]
    spread = "{:.2f} to {:.2f}".format(*row["spread"])
    return [*cells, figure(row["peer"], row["unit"]), f"{row['ratio']:.2f}", spread]


def fill(page: str, rows: dict[str, Row]) -> tuple[str, set[str]]:
    """Returns the new page, and the names of the rows that it has a place for."""
    lines, placed = [], set()
    heading: list[str] = []
    for line in page.splitlines():
        cells = [cell.strip() for cell in line.split("|")[1:-1]] if line.startswith("|") else []
        before, heading = list(cells), cells and (heading or list(cells))
        if "Ratio" in heading and (name := ROW_NAME.fullmatch(cells[0])):
            cells[2:] = figures(rows.get(name[1]))
            placed.add(name[1])
        elif cells != heading and not line.startswith("|-"):
            for column, title in enumerate(heading):
                if (kind := SCALING_HEADING.fullmatch(title)) and cells[column]:
                    key = f"{kind[2]}.{cells[0]}_{kind[1].lower()}_10x"
                    cells[column] = f"{rows[key]['ratio']:.2f}" if key in rows else ABSENT
                    placed.add(key)
        lines.append(line if cells == before else f"| {' | '.join(cells)} |".replace("  ", " "))
    return "\n".join(lines) + "\n", placed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("page", type=Path)
    options = parser.parse_args()
    rows = {row["name"]: row for row in json.loads(options.results.read_text())}

    page, placed = fill(options.page.read_text(encoding="utf-8"), rows)
    options.page.write_text(page, encoding="utf-8")
    shown = [row for row in rows.values() if row["ratio"] and not row["peer_is_ours"]]
    ratios = {row["name"]: row["ratio"] for row in sorted(shown, key=lambda row: -row["ratio"])}
    options.page.with_suffix(".svg").write_text("\n".join(chart.draw(ratios)) + "\n")

    for name in sorted(placed - rows.keys()):
        print(f"{name} is not in {options.results}", file=sys.stderr)
    for name in sorted(rows.keys() - placed):
        print(f"{name} has no line in {options.page}", file=sys.stderr)
    return placed != rows.keys()


if __name__ == "__main__":
    sys.exit(main())
