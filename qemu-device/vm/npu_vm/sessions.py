# SPDX-License-Identifier: MIT
"""Shares one guest's channel among the relays of its commands."""

import itertools
import queue
import socket
import threading
from collections.abc import Callable

from . import start_thread
from .channel import Channel, Frame
from .command import Command

LAST_FRAMES = (Frame.EXIT, Frame.FAILED, Frame.POWERED_OFF)
# The guest limits what a command has on its way, so a queue needs no limit.
Outbox = queue.SimpleQueue[tuple[int, bytes]]


class Sessions:
    def __init__(
        self, send: Callable[[int, bytes, int], None], settings: Callable[[Command], bytes]
    ) -> None:
        self._send = send
        self._settings = settings
        self._numbers = itertools.count(1)
        self._outboxes: dict[int, Outbox] = {}
        self._last_frame: tuple[int, bytes] | None = None
        self._changed = threading.Condition()

    def __len__(self) -> int:
        return len(self._outboxes)

    def open(self) -> socket.socket:
        """A connection for one command, in a guest that is ready or has ended.

        The command is killed if it is closed early.
        """
        ours, theirs = socket.socketpair()
        relay, outbox = Channel(ours), Outbox()
        with self._changed:
            number = next(self._numbers)
            self._outboxes[number] = outbox
            if self._last_frame:
                outbox.put(self._last_frame)
        start_thread(self._from_relay, relay, number)
        start_thread(self._to_relay, relay, number, outbox)
        return theirs

    def deliver(self, kind: int, data: bytes, number: int) -> None:
        """Never waits for a relay."""
        if outbox := self._outboxes.get(number):
            outbox.put((kind, data))

    def tell_all(self, kind: int, message: str) -> None:
        """One of LAST_FRAMES also goes to every later session."""
        with self._changed:
            frame = kind, message.encode(errors="replace")
            if kind in LAST_FRAMES:
                self._last_frame = frame
            for outbox in self._outboxes.values():
                outbox.put(frame)

    def flush(self, seconds: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._outboxes, seconds)

    def _from_relay(self, relay: Channel, number: int) -> None:
        started = False
        try:
            for kind, data, _ in relay.frames():
                if kind == Frame.START:
                    data, started = self._settings(Command.decode(data)), True
                self._send(kind, data, number)
        finally:
            if not started:
                self.deliver(Frame.FAILED, b"the command could not be sent", number)
            elif number in self._outboxes:
                self._send(Frame.ABANDON, b"", number)

    def _to_relay(self, relay: Channel, number: int, outbox: Outbox) -> None:
        kind = 0
        while kind not in LAST_FRAMES:
            kind, data = outbox.get()
            relay.send(kind, data)
        with self._changed:
            del self._outboxes[number]
            self._changed.notify_all()
        relay.hang_up()
