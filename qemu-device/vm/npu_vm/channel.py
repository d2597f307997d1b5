# SPDX-License-Identifier: MIT
"""Frames to and from the guest's init. guest/init.h describes them."""

import contextlib
import enum
import socket
import struct
import threading
from collections.abc import Iterator

MAX_SIZE = 32000
_HEADER = struct.Struct("<HH")


class Frame(enum.IntEnum):
    HELLO = ord("h")
    STDOUT = ord("1")
    STDERR = ord("2")
    WANT_STDIN = ord("w")
    REQUEST = ord("q")
    KERNEL_REPORT = ord("k")
    EXIT = ord("x")
    STDIN = ord("0")
    REPLY = ord("r")
    WINDOW = ord("s")
    STOP = ord("c")


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._sending = threading.RLock()

    def send(self, kind: Frame, data: bytes) -> None:
        # Whoever is receiving finds out that the guest is gone.
        with self._sending, contextlib.suppress(OSError):
            self._connection.sendall(_HEADER.pack(kind, len(data)) + data)

    def frames(self) -> Iterator[tuple[int, bytes]]:
        """Ends when QEMU does."""
        with self._connection.makefile("rb") as stream, contextlib.suppress(ConnectionError):
            while len(header := stream.read(_HEADER.size)) == _HEADER.size:
                kind, size = _HEADER.unpack(header)
                yield kind, stream.read(size)
