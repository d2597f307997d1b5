# SPDX-License-Identifier: MIT
"""Checks of hyperparameters. NaN fails them all."""

from typing import Any

from torch.optim.optimizer import required as _required


def not_negative(**values: float) -> None:
    for name, value in values.items():
        if not value >= 0:
            raise ValueError(f"Invalid {name}: {value}; it must be 0 or more")


def fraction(**values: float) -> None:
    for name, value in values.items():
        if not 0 <= value < 1:
            raise ValueError(f"Invalid {name}: {value}; it must be 0 or more, and less than 1")


def betas(values: tuple[float, float]) -> None:
    if len(values) != 2:
        raise ValueError(f"Invalid betas: {values}; there must be two")
    fraction(**{f"betas[{index}]": value for index, value in enumerate(values)})


def required(**values: float | None) -> dict[str, Any]:
    """Defaults in which a value that was not given must come from each parameter group."""
    return {name: _required if value is None else value for name, value in values.items()}
