# SPDX-License-Identifier: MIT
"""Runs a command on one node or several, with this process's standard streams."""

import contextlib
import os
import queue
import select
import signal
import socket
import threading
from collections.abc import Callable, Iterator

from . import EXIT_FAILED, say, start_thread, terminal
from .channel import OUTPUT_STEP, Channel, Frame
from .command import Command

INPUT_SIZE = 32 * 1024
# A longer line may be mixed with another node's.
LINE_MAX = 64 * 1024


class Relay:
    def __init__(self, command: Command, on_failure: Callable[[int, str], None]) -> None:
        """on_failure gets the node and the reason if a guest fails, or its kernel reports a bug."""
        self._command = command
        self._on_failure = on_failure
        self._channels: dict[int, Channel] = {}
        # Each node's status, None if it was powered off, or a failure to write.
        self._results: queue.SimpleQueue[int | OSError | None] = queue.SimpleQueue()
        self._input_wanted = threading.Semaphore(0)
        self._writing = threading.Lock()
        # Set once the command is being killed, which needs no remark.
        self.quiet = False

    @contextlib.contextmanager
    def terminal(self, pass_interrupt: bool) -> Iterator[None]:
        """Lends our terminal to the command, if it gets one. For the main thread."""
        if not self._command.window:
            yield
            return
        signal.signal(signal.SIGWINCH, lambda *_: self.send(Frame.WINDOW, terminal.window_size()))
        with terminal.raw(pass_interrupt):
            yield

    def send(self, kind: Frame, data: bytes) -> None:
        for channel in self._channels.values():
            channel.send(kind, data)

    def start(self, connections: dict[int, socket.socket]) -> None:
        """Takes a connection from each node's Sessions. The first one's command gets our input."""
        if self._command.window:
            self._command.window = terminal.rows_and_columns()
        channels = {node: Channel(connection) for node, connection in connections.items()}
        for channel in channels.values():
            channel.send(Frame.START, self._command.encode())
        self._channels = channels
        for node, channel in channels.items():
            start_thread(self._receive, node, channel)
        first, *others = channels.values()
        start_thread(self._send_input, first)
        for channel in others:
            channel.send(Frame.STDIN)

    def wait(self) -> int:
        """Returns the first status that was not 0. Raises OSError as soon as a write fails."""
        statuses = []
        for _ in self._channels:
            result = self._results.get()
            if isinstance(result, OSError):
                raise result
            if result is not None:
                statuses.append(result)
        return next(filter(None, statuses), 0) if statuses else EXIT_FAILED

    def _receive(self, node: int, channel: Channel) -> None:
        held = {1: b"", 2: b""}
        written = 0
        failure: str | None = "npu-vm has ended"
        status: int | None = None
        report = None
        for kind, data, _ in channel.frames():
            if kind in (Frame.STDOUT, Frame.STDERR):
                fd = 1 if kind == Frame.STDOUT else 2
                held[fd] = self._write_lines(fd, held[fd] + data)
                steps, written = divmod(written + len(data), OUTPUT_STEP)
                if steps:
                    channel.send(Frame.WRITTEN)
            elif kind == Frame.WANT_STDIN and node == next(iter(self._channels)):
                self._input_wanted.release()
            elif kind == Frame.KERNEL_REPORT:
                report = report or data.decode()
            elif kind == Frame.EXIT:
                status, failure = data[0], report
            elif kind == Frame.FAILED:
                failure = report or data.decode()
            elif kind == Frame.POWERED_OFF:
                failure = report
                say(data.decode())
        for fd, rest in held.items():
            self._write(fd, rest)
        if failure:
            self._on_failure(node, failure)
        elif status and len(self._channels) > 1 and not self.quiet:
            say(f"node {node}: the command ended with status {status}")
        self._results.put(EXIT_FAILED if failure else status)

    def _write_lines(self, fd: int, data: bytes) -> bytes:
        """Returns what it holds back, so that the lines of several nodes stay whole."""
        end = len(data)
        if len(self._channels) > 1:
            whole = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
            end = whole if end - whole < LINE_MAX else end
        self._write(fd, data[:end])
        return data[end:]

    def _write(self, fd: int, data: bytes) -> None:
        try:
            with self._writing:
                while data:
                    select.select([], [fd], [])
                    data = data[os.write(fd, data) :]
        except OSError as error:
            self._results.put(error)

    def _send_input(self, channel: Channel) -> None:
        data = b"more"
        while data:
            self._input_wanted.acquire()
            try:
                select.select([0], [], [])
                data = os.read(0, INPUT_SIZE)
            except OSError:
                data = b""
            channel.send(Frame.STDIN, data)
