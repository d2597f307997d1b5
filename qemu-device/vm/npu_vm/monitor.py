# SPDX-License-Identifier: MIT
"""A client for QEMU's machine protocol, QMP."""

import contextlib
import json
import queue
import socket
import threading
from collections.abc import Callable
from typing import Any

from . import VmError, start_thread


class Monitor:
    def __init__(self, connection: socket.socket, on_event: Callable[[str], None]) -> None:
        """on_event gets each event's name, on a thread that must not call execute()."""
        self._connection = connection
        self._on_event = on_event
        self._replies: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
        self._executing = threading.Lock()
        start_thread(self._read)
        # If QEMU refused to start, it has said why.
        with contextlib.suppress(VmError):
            self.execute("qmp_capabilities")

    def _read(self) -> None:
        with self._connection.makefile("rb") as stream, contextlib.suppress(ConnectionError):
            for line in stream:
                message = json.loads(line) if line.endswith(b"\n") else {}
                if "event" in message:
                    self._on_event(message["event"])
                elif "return" in message or "error" in message:
                    self._replies.put(message)
        self._replies.put({"error": {"desc": "QEMU has ended"}})

    def execute(self, command: str, arguments: dict[str, object] | None = None) -> Any:
        request = json.dumps({"execute": command, "arguments": arguments or {}})
        with self._executing:
            try:
                self._connection.sendall(request.encode())
            except OSError as error:
                raise VmError("QEMU has ended") from error
            reply = self._replies.get()
        if "error" in reply:
            raise VmError(reply["error"]["desc"])
        return reply["return"]
