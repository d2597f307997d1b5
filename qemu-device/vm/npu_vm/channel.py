# SPDX-License-Identifier: MIT
"""Frames to and from the guest's init, or one command's relay. guest/init.h describes them."""

import contextlib
import enum
import socket
import struct
import threading
from collections.abc import Iterator

OUTPUT_STEP = 128 * 1024
_HEADER = struct.Struct("<III")


class Frame(enum.IntEnum):
    HELLO = ord("h")
    SYMBOLS = ord("y")
    READY = ord("a")
    REQUEST = ord("q")
    KERNEL_REPORT = ord("k")
    DONE = ord("d")
    STDOUT = ord("1")
    STDERR = ord("2")
    WANT_STDIN = ord("w")
    EXIT = ord("x")
    GO = ord("g")
    REPLY = ord("r")
    SHUT_DOWN = ord("c")
    START = ord("n")
    STDIN = ord("0")
    WRITTEN = ord("o")
    WINDOW = ord("s")
    SIGNAL = ord("i")
    ABANDON = ord("b")
    # To a relay only, in place of EXIT. Each carries a message.
    FAILED = ord("F")
    POWERED_OFF = ord("P")


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._sending = threading.RLock()

    def send(self, kind: int, data: bytes = b"", command: int = 0) -> None:
        # Whoever is receiving finds out that the other end is gone.
        with self._sending, contextlib.suppress(OSError):
            self._connection.sendall(_HEADER.pack(kind, command, len(data)) + data)

    def frames(self) -> Iterator[tuple[int, bytes, int]]:
        """Each frame's kind, data and command, until the other end is gone."""
        with self._connection.makefile("rb") as stream, contextlib.suppress(ConnectionError):
            while len(header := stream.read(_HEADER.size)) == _HEADER.size:
                kind, command, size = _HEADER.unpack(header)
                if len(data := stream.read(size)) == size:
                    yield kind, data, command

    def hang_up(self) -> None:
        """Ends frames() at both ends."""
        with contextlib.suppress(OSError):
            self._connection.shutdown(socket.SHUT_RDWR)
