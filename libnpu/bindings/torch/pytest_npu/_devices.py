# SPDX-License-Identifier: MIT
"""Keeps what one test did to the devices from the next."""

import contextlib
from collections.abc import Iterator

import pytest
import torch

from torch_npu import _C, npu


def open_devices() -> list[int]:
    return [index for index in range(npu.device_count()) if _C.is_open(index)]


def _restore(index: int) -> None:
    try:
        npu.inject_fault("clear", index)
        npu.synchronize(index)
    except RuntimeError:
        npu.reset_device(index)
        npu.inject_fault("clear", index)


@contextlib.contextmanager
def restored() -> Iterator[list[torch.device]]:
    if not npu.device_count():
        pytest.fail("the test needs an NPU, and none is visible", pytrace=False)
    current = npu.current_device()
    try:
        yield [torch.device("npu", index) for index in range(npu.device_count())]
    finally:
        for index in open_devices():
            _restore(index)
        if npu.current_device() != current:
            npu.set_device(current)
