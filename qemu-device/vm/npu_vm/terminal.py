# SPDX-License-Identifier: MIT
"""The user's terminal, when the command gets a terminal of its own in the guest."""

import contextlib
import fcntl
import os
import termios
import tty
from collections.abc import Iterator

QUIT_KEY = b"\x1d"  # Ctrl-]


def is_ours() -> bool:
    try:
        return os.isatty(1) and os.tcgetpgrp(0) == os.getpgrp()
    except OSError:
        return False


def window_size() -> bytes:
    return fcntl.ioctl(1, termios.TIOCGWINSZ, bytes(8))


def rows_and_columns() -> tuple[int, int]:
    return termios.tcgetwinsize(1)


@contextlib.contextmanager
def raw(pass_interrupt: bool) -> Iterator[None]:
    """Hands every key to the guest but one, which interrupts npu-vm: Ctrl-C, or else Ctrl-]."""
    saved = termios.tcgetattr(0)
    tty.setraw(0, termios.TCSADRAIN)
    mode = termios.tcgetattr(0)
    mode[tty.OFLAG] = saved[tty.OFLAG]
    mode[tty.LFLAG] |= termios.ISIG
    mode[tty.CC][termios.VQUIT] = mode[tty.CC][termios.VSUSP] = b"\0"
    if pass_interrupt:
        mode[tty.CC][termios.VINTR] = QUIT_KEY
    termios.tcsetattr(0, termios.TCSADRAIN, mode)
    try:
        yield
    finally:
        with contextlib.suppress(termios.error):
            termios.tcsetattr(0, termios.TCSADRAIN, saved)
