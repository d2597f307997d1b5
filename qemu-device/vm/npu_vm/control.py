# SPDX-License-Identifier: MIT
"""Carries out npu-vm-ctl's requests. guest/control.h describes the socket."""

import argparse
import contextlib
import os
import socket
import struct
import threading
import time

from . import VmError
from .layout import Layout
from .monitor import Monitor
from .qemu import npu_device

MESSAGE_MAX = 1024
UNPLUG_SECONDS = 60
SLEEP_SECONDS = 0.5
# A bad TLP, a completion time-out and a data link protocol error, at their default severities.
AER_ERRORS = {"correctable": "BAD_TLP", "nonfatal": "COMP_TIME", "fatal": "DLP"}


def listen(name: str) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    try:
        listener.bind(f"\0npu-vm.{name}")
    except OSError as error:
        raise VmError(f"a guest named '{name}' is already running") from error
    listener.listen()
    return listener


class Controller:
    def __init__(self, options: argparse.Namespace, layout: Layout, monitor: socket.socket) -> None:
        self._options = options
        self._layout = layout
        self._busy = threading.Lock()
        self._monitor = Monitor(monitor, self._on_event)

    def _on_event(self, event: str) -> None:
        if event == "SUSPEND" and not self._options.no_wake:
            timer = threading.Timer(SLEEP_SECONDS, self.handle, [b"wake"])
            timer.daemon = True
            timer.start()

    def serve(self, listener: socket.socket) -> None:
        while True:
            client, _ = listener.accept()
            with client, contextlib.suppress(OSError):
                credentials = client.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
                client.settimeout(5)
                request = client.recv(MESSAGE_MAX)
                # An abstract socket has no permissions of its own.
                allowed = struct.unpack("iII", credentials)[1] in (0, os.geteuid())
                client.send(self.handle(request) if allowed else b"this is another user's guest")

    def handle(self, request: bytes) -> bytes:
        try:
            with self._busy:
                self._dispatch(request.decode(errors="replace").lower().split())
        except VmError as error:
            return str(error).encode()[:MESSAGE_MAX]
        return b"ok"

    def _dispatch(self, words: list[str]) -> None:
        match words:
            case ["unplug", slot]:
                self._await_release(self._occupied(slot), ask=True)
            case ["unplug", slot, "surprise"]:
                removed = self._removed_property(self._occupied(slot))
                self._monitor.execute("qom-set", removed | {"value": True})
            case ["plug", slot]:
                self._plug(self._slot(slot))
            case ["aer", slot, kind] if kind in AER_ERRORS:
                self._raise_error(self._occupied(slot), AER_ERRORS[kind])
            case ["wake"]:
                self._monitor.execute("system_wakeup")
            case _:
                raise VmError(f"unknown request '{' '.join(words)}'; see --help")

    def _slot(self, text: str) -> int:
        if text not in map(str, range(self._options.npus)):
            raise VmError(f"there is no slot '{text}': the guest has {self._options.npus}")
        return int(text)

    def _occupied(self, text: str) -> int:
        slot = self._slot(text)
        if self._removed(slot) is not False:
            raise VmError(f"slot {slot} is empty")
        return slot

    @staticmethod
    def _removed_property(slot: int) -> dict[str, object]:
        return {"path": f"/machine/peripheral/npu{slot}", "property": "removed"}

    def _removed(self, slot: int) -> bool | None:
        """True from a surprise removal until the guest has turned the slot off, and then None."""
        try:
            return bool(self._monitor.execute("qom-get", self._removed_property(slot)))
        except VmError:
            return None

    def _await_release(self, slot: int, ask: bool) -> None:
        deadline = time.monotonic() + UNPLUG_SECONDS
        while self._removed(slot) is not None:
            if time.monotonic() > deadline:
                raise VmError(f"the guest did not release slot {slot} in {UNPLUG_SECONDS} s")
            if ask:
                # QEMU refuses while the guest is still busy with the slot's last event.
                with contextlib.suppress(VmError):
                    self._monitor.execute("device_del", {"id": f"npu{slot}"})
                    ask = False
            time.sleep(0.05)

    def _plug(self, slot: int) -> None:
        if self._removed(slot) is False:
            raise VmError(f"slot {slot} is in use")
        self._await_release(slot, ask=False)
        self._monitor.execute("device_add", npu_device(self._options, self._layout, slot))

    def _raise_error(self, slot: int, error: str) -> None:
        command = f"pcie_aer_inject_error npu{slot} {error}"
        answer = self._monitor.execute("human-monitor-command", {"command-line": command})
        if not answer.startswith("OK"):
            raise VmError(answer.strip())
