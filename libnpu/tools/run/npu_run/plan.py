# SPDX-License-Identifier: MIT
"""Chooses a campaign's faults, as entries of NPU_INJECT, from what a clean run did."""

import random
from collections import Counter
from collections.abc import Iterator

from .tally import DEVICE_FAILURES, Step, Use

# Each kind's option that says when, and the steps that it counts. The first that the job has wins.
AT_LAUNCH = ("launch", Step.LAUNCH)
KINDS = {
    "bit-flip": [("after", Step.LAUNCH)],
    "out-of-memory": [("after", Step.ALLOCATION)],
    "kill": [("after", Step.COLLECTIVE), AT_LAUNCH],
    **{kind: [AT_LAUNCH] for kind in DEVICE_FAILURES},
}
# The others need root on the driver.
DEFAULT_KINDS = ["bit-flip", "out-of-memory", "kill", "memory-error", "engine-hang"]


def _places(uses: list[Use], step: Step) -> Counter[str]:
    """How many steps each pair of rank and device has. A rank counts from its collective 0."""
    places: Counter[str] = Counter()
    for use in uses:
        early = use.steps_without_rank[step]
        places |= {f"device={use.ordinal}": early}
        places |= {f"rank={use.rank},device={use.ordinal}": use.steps[step] - early}
    return places


def _shuffled(count: int, generator: random.Random) -> Iterator[int]:
    """Fisher and Yates's shuffle of range(count), a number at a time."""
    moved: dict[int, int] = {}
    for last in reversed(range(count)):
        chosen = generator.randint(0, last)
        yield moved.get(chosen, chosen)
        moved[chosen] = moved.get(last, last)


def _faults_of(kind: str, option: str, places: Counter[str], seed: int) -> Iterator[str]:
    generator = random.Random(f"{seed} {kind}")
    for point in _shuffled(places.total(), generator):
        for place, count in sorted(places.items()):
            if point < count:
                fault = f"{kind},{place},{option}={point}"
                break
            point -= count
        if kind == "bit-flip":
            # In an element's highest byte, whatever its type: lower bits mostly get rounded away.
            fault += f",arg={64 * generator.randrange(1000) + generator.randrange(8)}"
        yield fault


class Plan:
    """Takes the kinds in turn, and repeats no point. A longer campaign extends a shorter one."""

    def __init__(self, uses: list[Use], kinds: list[str], seed: int) -> None:
        self.size = 0
        self.sources: list[Iterator[str]] = []
        for kind in kinds:
            for option, step in KINDS[kind]:
                if places := _places(uses, step):
                    self.size += places.total()
                    self.sources.append(_faults_of(kind, option, places, seed))
                    break

    def __iter__(self) -> Iterator[str]:
        while faults := [fault for source in self.sources if (fault := next(source, None))]:
            yield from faults
