# SPDX-License-Identifier: MIT
"""The host's side of npu-vm."""

import contextlib
import os
import threading
from collections.abc import Callable

EXIT_FAILED = 125


class VmError(Exception):
    """A failure to tell the user of, without a traceback."""


def say(message: str) -> None:
    with contextlib.suppress(OSError):
        os.write(2, f"npu-vm: {message}\n".encode(errors="replace"))


def start_thread(target: Callable[..., object], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=target, args=arguments, daemon=True)
    thread.start()
    return thread
