# SPDX-License-Identifier: MIT
"""One boot of the guest, from starting QEMU to the command's exit status."""

import argparse
import collections
import os
import select
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable

from . import VmError, terminal
from .channel import MAX_SIZE, Channel, Frame
from .control import Controller
from .layout import Layout
from .qemu import Qemu

LOG_LINES = 400
KVM_BOOT_SECONDS = 30
STOP_SECONDS = 15


class BootError(VmError):
    """The guest never got as far as its first process."""


def _start_thread(target: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=target, args=arguments, daemon=True)
    thread.start()
    return thread


def _write_all(fd: int, data: bytes) -> None:
    while data:
        select.select([], [fd], [])
        data = data[os.write(fd, data) :]


class Guest:
    def __init__(self, options: argparse.Namespace, layout: Layout, on_terminal: bool) -> None:
        self._options = options
        self._layout = layout
        self._on_terminal = on_terminal
        self._log: collections.deque[str] = collections.deque(maxlen=LOG_LINES)
        self._input_wanted = threading.Semaphore(0)
        # Set while the command runs, if the guest can be expected to answer.
        self._stoppable: Channel | None = None
        self._stop_reason: BaseException | None = None
        self._stop_time = 0.0

    def kernel_log(self) -> str:
        """The end of it, unless the user has already seen it."""
        return "" if self._options.verbose else "".join(self._log)

    def panic(self) -> str | None:
        """The kernel's first word on why it panicked, if it did."""
        if not any("Kernel panic" in line for line in self._log):
            return None
        return next(line.strip() for line in self._log if "Oops:" in line or "Kernel panic" in line)

    def stop(self, reason: BaseException) -> None:
        """Makes run() raise `reason`, once the guest has handed over its output and mapped files.

        For signal handlers, one of which must be SIGALRM's. A later call ends the wait.
        """
        if self._stop_reason is None:
            self._stop_reason, self._stop_time = reason, time.monotonic()
            if not self._stoppable:
                raise reason
            _start_thread(self._stoppable.send, Frame.STOP, b"")
            signal.setitimer(signal.ITIMER_REAL, STOP_SECONDS)
        # A wrapper such as `timeout` sends one signal twice.
        elif self._stoppable and time.monotonic() > self._stop_time + 1:
            raise self._stop_reason

    def stopped_cleanly(self) -> bool:
        return not self._stoppable

    def run(self, accel: str, initramfs: bytes, listener: socket.socket) -> int:
        self._log.clear()
        qemu = Qemu(self._options, self._layout, accel, initramfs)
        console = _start_thread(self._read_console, qemu.console)
        # A KVM that does not work can leave QEMU hanging.
        watchdog = threading.Timer(KVM_BOOT_SECONDS, qemu.stop)
        try:
            if accel == "kvm":
                watchdog.start()
            controller = Controller(self._options, self._layout, qemu.monitor)
            channel = Channel(qemu.channel)
            if next(frames := channel.frames(), None) is None:
                raise BootError("the guest did not start")
            watchdog.cancel()
            _start_thread(controller.serve, listener)
            _start_thread(self._send_input, channel)
            if self._on_terminal:
                signal.signal(signal.SIGWINCH, lambda *_: self._send_window_size(channel))
                self._send_window_size(channel)

            report = result = None
            for kind, data in frames:
                if kind == Frame.KERNEL_REPORT:
                    report = data.decode(errors="replace")
                elif kind == Frame.EXIT:
                    result, self._stoppable = data[0], None
                    break
                else:
                    self._handle(kind, data, channel, controller)
            if self._stop_reason:
                raise self._stop_reason
            if report:
                raise VmError(f"the guest's kernel reported a bug: {report}")
            if result is not None:
                return result
            self._stoppable = None
            status = qemu.wait()
            console.join()
            raise VmError(self._explain_early_end(status))
        finally:
            watchdog.cancel()
            qemu.stop()
            console.join(5)

    def _handle(self, kind: int, data: bytes, channel: Channel, controller: Controller) -> None:
        if kind in (Frame.STDOUT, Frame.STDERR):
            try:
                _write_all(1 if kind == Frame.STDOUT else 2, data)
            except OSError as error:
                if not self._stop_reason:
                    self.stop(error)
        elif kind == Frame.WANT_STDIN:
            # The first comes as the command starts.
            self._stoppable = None if self._options.no_wake else channel
            self._input_wanted.release()
        elif kind == Frame.REQUEST:
            _start_thread(lambda: channel.send(Frame.REPLY, controller.handle(data)))

    def _explain_early_end(self, status: int) -> str:
        if status < 0:
            return f"QEMU was killed by {signal.Signals(-status).name}"
        if status > 0:
            return f"QEMU failed with status {status}"
        if self.panic():
            return "the guest's kernel panicked"
        return "the guest stopped before the command ended"

    def _read_console(self, console: socket.socket) -> None:
        with console.makefile("rb") as stream:
            for raw in stream:
                line = raw.decode(errors="replace").rstrip() + "\n"
                self._log.append(line)
                if self._options.verbose:
                    sys.stderr.write(line)

    def _send_input(self, channel: Channel) -> None:
        data = b"more"
        while data:
            self._input_wanted.acquire()
            try:
                select.select([0], [], [])
                data = os.read(0, MAX_SIZE)
            except OSError:
                data = b""
            channel.send(Frame.STDIN, data)

    @staticmethod
    def _send_window_size(channel: Channel) -> None:
        channel.send(Frame.WINDOW, terminal.window_size())
