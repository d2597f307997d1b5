# SPDX-License-Identifier: MIT
"""Both ends of the socket on which npu-vm takes requests. guest/control.h describes it."""

import contextlib
import errno
import os
import socket
import struct
import threading
import time
from collections.abc import Callable

from . import VmError, start_thread
from .options import MAX_NODES

REQUEST_MAX = 1024
REPLY_MAX = 65536
# Text to print, and connections to hand over.
Answer = tuple[str, list[socket.socket]]


def _address(name: str) -> str:
    return f"\0npu-vm.{os.geteuid()}.{name}"


def _is_ours(connection: socket.socket) -> bool:
    """An abstract socket has no permissions of its own."""
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    return bool(struct.unpack("iII", credentials)[1] == os.geteuid())


def reply(handle: Callable[[], Answer]) -> tuple[bytes, list[socket.socket]]:
    """The message for an answer, or for a VmError."""
    try:
        text, connections = handle()
    except VmError as error:
        return str(error).encode(errors="replace")[:REPLY_MAX], []
    return b"ok" + text.encode(errors="replace")[2 - REPLY_MAX :], connections


def ask(name: str, request: str) -> Answer:
    """Blocks until npu-vm has carried the request out."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as server:
        try:
            server.connect(_address(name))
            if not _is_ours(server):
                raise VmError(f"another user has taken the name '{name}'")
            server.send(os.fsencode(request))
            message, fds, _, _ = socket.recv_fds(server, REPLY_MAX, MAX_NODES)
        except OSError as error:
            raise VmError(f"cannot reach the guest '{name}': {error.strerror or error}") from error
    text = message.decode(errors="replace")
    if not text.startswith("ok"):
        raise VmError(text or "the guest ended")
    return text[2:], [socket.socket(fileno=fd) for fd in fds]


class Server:
    def __init__(self, name: str, handle: Callable[[bytes], Answer]) -> None:
        """handle() gets a thread for each request."""
        self._handle = handle
        self._clients: list[threading.Thread] = []
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        try:
            self._listener.bind(_address(name))
        except OSError as error:
            raise VmError(f"a guest named '{name}' is already running") from error
        self._listener.listen()
        self._accepting = start_thread(self._accept)

    def close(self) -> None:
        """Frees the name. Requests that have come are still answered."""
        self._listener.shutdown(socket.SHUT_RDWR)
        self._accepting.join()
        self._listener.close()

    def flush(self, seconds: float) -> None:
        for client in self._clients:
            client.join(seconds)

    def _accept(self) -> None:
        while True:
            try:
                client = self._listener.accept()[0]
            except OSError as error:
                if error.errno == errno.EINVAL:  # close() has shut it down
                    return
                time.sleep(0.1)  # descriptors come free as other requests end
                continue
            if _is_ours(client):
                thread = start_thread(self._serve, client)
                self._clients = [*filter(threading.Thread.is_alive, self._clients), thread]
                continue
            # At once, so that a stranger holds no thread or descriptor.
            with client, contextlib.suppress(OSError):
                client.send(b"this is another user's guest", socket.MSG_DONTWAIT)

    def _serve(self, client: socket.socket) -> None:
        with client, contextlib.suppress(OSError):
            client.settimeout(5)
            request = client.recv(REQUEST_MAX)
            message, connections = reply(lambda: self._handle(request))
            socket.send_fds(client, [message], [each.fileno() for each in connections])
            for connection in connections:
                connection.close()
