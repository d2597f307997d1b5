# SPDX-License-Identifier: MIT
"""The pytest plugin: the option --npu-check, and fixtures for devices, faults and ranks.

pytest loads this file in every session. So it imports nothing more, and does nothing, until a
session gives the option or a test names a fixture.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    import torch


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("npu").addoption(
        "--npu-check",
        action="store_true",
        help="fail each test in which the NPU checker finds a race, a memory error or a deadlock",
    )


def _start_checking(config: pytest.Config) -> None:
    from pytest_npu import _check

    _check.start(config)


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """A conftest.py may open a device, which settles whether the checker is on."""
    if early_config.known_args_namespace.npu_check:
        _start_checking(early_config)


def pytest_configure(config: pytest.Config) -> None:
    """For a plugin that was itself loaded by a conftest.py."""
    if config.getoption("npu_check"):
        _start_checking(config)


@pytest.fixture
def npu_devices() -> Iterator[list[torch.device]]:
    """All the NPUs. After the test, faults are disarmed, and a device that has failed is reset."""
    from pytest_npu import _devices

    with _devices.restored() as devices:
        yield devices


@pytest.fixture
def npu_device(npu_devices: list[torch.device]) -> torch.device:
    """The first of npu_devices."""
    return npu_devices[0]


@pytest.fixture
def npu_fault(npu_devices: list[torch.device]) -> Callable[..., None]:
    """npu_fault(kind, device=None, *, after=None, argument=None) arms a fault for this test."""
    from torch_npu.npu import inject_fault

    return inject_fault


@pytest.fixture
def npu_ranks() -> Callable[..., list[Any]]:
    """npu_ranks(function, size=2, *, args=(), inject=None, timeout=300) runs a job of ranks.

    Each is a process with a device and a process group, and calls function(rank, size, *args).
    Returns their results. inject is in the form of NPU_INJECT.
    """
    from pytest_npu import _ranks

    return _ranks.run
