# SPDX-License-Identifier: MIT
"""Helpers for the binding's tests."""

import contextlib
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import torch

ROOT = Path(__file__).resolve().parents[2]

# Long enough that work queued behind it is still pending when the host looks.
STALL_NS = 400_000_000


def assert_same(actual, expected, **tolerances):
    """An npu result equals a CPU one in shape, type and values."""
    assert actual.device.type == "npu"
    torch.testing.assert_close(actual.cpu(), expected, **tolerances)


def run(command, check=True, cwd=None, **environment):
    result = subprocess.run(
        [str(word) for word in command],
        env=os.environ | environment,
        cwd=cwd,
        capture_output=True,
        text=True,
        check=False,
    )
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result


def run_python(source, *arguments, **options):
    """Runs a program in a new interpreter."""
    return run([sys.executable, "-c", textwrap.dedent(source), *arguments], **options)


@contextlib.contextmanager
def no_synchronization():
    torch.npu.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.npu.set_sync_debug_mode("default")
