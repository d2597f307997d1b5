# SPDX-License-Identifier: MIT
"""Carries out npu-vm-ctl's requests."""

import json
import os
import threading
from collections.abc import Callable

from . import VmError, network
from .control_socket import Answer
from .guest import Guest
from .slots import AER_ERRORS, Slot

HOST_REQUESTS = ("exec", "gdb", "gdb-firmware", "stop")
# These name their node, or are for all.
CLUSTER_REQUESTS = ("cut", "restore", "power-off", "status", "stop")


class Controller:
    def __init__(
        self, guests: list[Guest], stop: Callable[[], None], log: Callable[[], str]
    ) -> None:
        """stop() blocks until all guests have ended. log() gives npu-vm's own messages."""
        self._guests = guests
        self._stop = stop
        self._log = log
        self._cut: set[int] = set()
        self._slots_busy = [threading.Lock() for _ in guests]

    def handle(self, request: bytes, origin: int | None = None) -> Answer:
        """origin is the node from which the request comes, unless it is from the host."""
        words = request.decode(errors="replace").lower().split()
        node = str(origin or 0)
        if len(words) > 2 and words[0] == "node":
            _, node, *words = words
            if words[0] in CLUSTER_REQUESTS:
                raise VmError(f"{words[0]} takes no --node")
        if origin is not None and words and words[0] in HOST_REQUESTS:
            raise VmError(f"{words[0]} works only on the host")
        if words == ["exec"]:
            guests = self._guests if node == "all" else [self._guest(node)]
            for guest in guests:
                guest.await_ready()
            nodes = json.dumps([guest.node for guest in guests])
            return nodes, [guest.sessions.open() for guest in guests]
        return self._dispatch(words, self._guest(node)) or "", []

    def _dispatch(self, words: list[str], guest: Guest) -> str | None:
        debugger = guest.setup.debugger
        match words:
            case ["status"]:
                return "".join(f"{line}\n" for line in self._status())
            case ["log"]:
                return self._log() + ("" if guest.setup.options.verbose else guest.kernel_log())
            case ["stop"]:
                self._stop()
            case ["gdb"]:
                debugger.require("gdb")
                guest.wait_until(lambda: guest.has_symbols)
                # The firmware's gdb stops the VM so, and would later start it under ours.
                if guest.require_running().execute("query-status")["status"] == "save-vm":
                    raise VmError("the firmware is stopped; let it go on in its gdb first")
                return json.dumps(debugger.kernel_command(guest.node, guest.waits_for_gdb))
            case ["gdb-firmware", slot]:
                debugger.require("gdb-firmware")
                if guest.expects_kernel_gdb():
                    raise VmError("the kernel waits too; run `npu-vm-ctl gdb` first")
                return json.dumps(debugger.firmware_command(guest.node, Slot(guest, slot).number))
            case ["wake"]:
                guest.ask_qemu("system_wakeup")
            case ["cut" | "restore" as verb, node]:
                self._set_link(self._guest(node), up=verb == "restore")
            case ["power-off", node]:
                self._guest(node).power_off()
            case _:
                with self._slots_busy[guest.node]:
                    self._dispatch_to_slot(words, guest)
        return None

    @staticmethod
    def _dispatch_to_slot(words: list[str], guest: Guest) -> None:
        match words:
            case ["unplug", slot]:
                Slot(guest, slot).unplug()
            case ["unplug", slot, "surprise"]:
                Slot(guest, slot).pull_out()
            case ["plug", slot]:
                Slot(guest, slot).plug()
            case ["aer", slot, kind] if kind in AER_ERRORS:
                Slot(guest, slot).raise_error(kind)
            case _:
                raise VmError(f"unknown request '{' '.join(words)}'; see --help")

    def _guest(self, text: str) -> Guest:
        if text == "all":
            raise VmError("only exec works on all nodes")
        if text not in map(str, range(len(self._guests))):
            raise VmError(f"there is no node '{text}': the last is {len(self._guests) - 1}")
        return self._guests[int(text)]

    def _set_link(self, guest: Guest, up: bool) -> None:
        if not guest.setup.options.nodes:
            raise VmError("the guest has no link; start npu-vm with --nodes")
        guest.ask_qemu("set_link", {"name": "nic", "up": up})
        (self._cut.discard if up else self._cut.add)(guest.node)

    def _status(self) -> list[str]:
        lines = [f"npu-vm's process: {os.getpid()}"]
        for guest in self._guests:
            facts = [self._state(guest)]
            if guest.setup.options.nodes and not guest.ended:
                link = "cut" if guest.node in self._cut else "up"
                facts += [network.address(guest.node), f"link {link}"]
            lines.append(f"node {guest.node}: {', '.join(facts)}")
            lines += [f"  {path}" for path in guest.setup.debugger.sockets(guest.node)]
        return lines

    @staticmethod
    def _state(guest: Guest) -> str:
        if guest.ended:
            return "powered off" if guest.powered_off else "failed" if guest.failure else "ended"
        if guest.is_debugged():
            return "stopped for gdb"
        count = len(guest.sessions)
        return f"running {count} command{'s' * (count != 1)}" if guest.ready else "booting"
