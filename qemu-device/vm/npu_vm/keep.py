# SPDX-License-Identifier: MIT
"""--keep: npu-vm forks, and the child goes on in the background with the guests."""

import os
import signal
import sys
import tempfile

LOG_BYTES = 32 * 1024
BOOT_LOG_BYTES = 16 << 20


class Background:
    def __init__(self) -> None:
        """Forks, so there must be no thread yet. `pid` is then 0 in the child."""
        # The child's messages and QEMU's go here. They must not hold the caller's pipes open.
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        reader, writer = os.pipe()
        self.pid = os.fork()
        self._pipe = reader if self.pid else writer
        os.close(writer if self.pid else reader)
        if self.pid:
            return
        # Not a new session, for the same reason as with QEMU's process.
        os.setpgid(0, 0)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        for fd in (1, 2):
            os.dup2(self._log.fileno(), fd)
        low, high = sorted((self._log.fileno(), writer))
        for start, end in ((3, low), (low + 1, high), (high + 1, os.sysconf("SC_OPEN_MAX"))):
            os.closerange(start, end)

    def await_child(self, signals: list[signal.Signals]) -> int | None:
        """Passes these signals on meanwhile. If the child ends, returns its status, as Popen's."""
        for number in signals:
            signal.signal(number, lambda caught, _: os.kill(self.pid, caught))
        is_up = os.read(self._pipe, 1)
        for number in signals:
            signal.signal(number, signal.SIG_DFL)
        print(self.log(BOOT_LOG_BYTES), end="", file=sys.stderr, flush=True)
        return None if is_up else os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])

    def release_parent(self) -> None:
        """Raises BrokenPipeError if it is gone, since nobody would know of the guests then."""
        os.write(self._pipe, b"!")

    def log(self, size: int = LOG_BYTES) -> str:
        """The end of what the child has written."""
        fd = self._log.fileno()
        start = max(0, os.fstat(fd).st_size - size)
        return os.pread(fd, size, start).decode(errors="replace")
