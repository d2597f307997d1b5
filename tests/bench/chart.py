# SPDX-License-Identifier: MIT
"""Draws ratios as the lines of an SVG."""

import math
from collections.abc import Iterator
from html import escape

WIDTH, ROW_HEIGHT, TOP = 760, 19, 48
LEFT, RIGHT = 260, 700
LOWEST, HIGHEST = -3, 7  # powers of two
AHEAD, BEHIND, GRID = "#2a7ab0", "#c8702a", "#d8d8d8"


def place(ratio: float) -> float:
    power = min(max(math.log2(ratio), LOWEST), HIGHEST)
    return round(LEFT + (RIGHT - LEFT) * (power - LOWEST) / (HIGHEST - LOWEST), 1)


def text(x: float, y: float, anchor: str, words: str) -> str:
    return f'<text x="{x:g}" y="{y:g}" text-anchor="{anchor}">{escape(words)}</text>'


def box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:g}" y="{y:g}" width="{width:g}" height="{height:g}" fill="{colour}"/>'


def draw(ratios: dict[str, float]) -> Iterator[str]:
    height = TOP + ROW_HEIGHT * len(ratios) + 8
    yield (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}"'
        ' font-family="sans-serif" font-size="12">'
    )
    yield box(0, 0, WIDTH, height, "white")
    yield text((LEFT + RIGHT) / 2, 18, "middle", "Our speed, as a multiple of the peer's")
    for power in range(LOWEST, HIGHEST + 1):
        x = place(2.0**power)
        yield box(x - 0.5, TOP - 4, 1, height - TOP, GRID if power else "black")
        yield text(x, TOP - 9, "middle", f"1/{2**-power}" if power < 0 else str(2**power))
    for number, (name, ratio) in enumerate(ratios.items()):
        y = TOP + ROW_HEIGHT * number
        start, end = sorted((place(1), place(ratio)))
        yield text(LEFT - 12, y + 12, "end", name)
        yield box(start, y + 2, end - start, ROW_HEIGHT - 6, AHEAD if ratio >= 1 else BEHIND)
        yield text(end + 5, y + 12, "start", f"{ratio:.3g}")
    yield "</svg>"
