# SPDX-License-Identifier: MIT
"""One guest, from starting its QEMU to its end."""

import collections
import contextlib
import os
import signal
import socket
import threading
from collections.abc import Callable

from . import VmError, say, start_thread
from .channel import Channel, Frame
from .monitor import Monitor
from .qemu import Qemu, Setup, kvm_looks_usable
from .sessions import Sessions

LOG_LINES = 400
KVM_BOOT_SECONDS = 30
SLEEP_SECONDS = 0.5


class Guest:
    def __init__(
        self,
        setup: Setup,
        node: int,
        on_change: Callable[[], None],
        on_request: Callable[[int, bytes], bytes],
    ) -> None:
        """The callbacks run on other threads. on_request gets the node and npu-vm-ctl's request."""
        self.setup = setup
        self.node = node
        self._options = options = setup.options
        self._on_change = on_change
        self._on_request = on_request
        self._label = f"node {node}: " if options.nodes else ""
        self._accel = options.accel or ("kvm" if kvm_looks_usable() else "tcg")
        self._may_panic_once = True
        self._log: collections.deque[str] = collections.deque(maxlen=LOG_LINES)
        self._symbols = bytearray()
        self._changed = threading.Condition()
        self._qemu: Qemu | None = None
        self._channel: Channel | None = None
        self._monitor: Monitor | None = None
        self._asleep = self._gdb_came = self._killed = False
        self.sessions = Sessions(
            self._send, lambda command: command.settings(options, setup.layout, node)
        )

        self.wants_boot = True
        self.has_symbols = False  # for --gdb
        self.waits_for_gdb = False
        self.paused: bool | None = None  # until QEMU has said
        self.ready = False  # stays set
        self.ended = False
        self.powered_off = False
        self.cut_off = False  # ended without the chance to hand over its data
        self.report: str | None = None  # the first bug that its kernel reported
        self.failure: str | None = None  # why it ended by itself

    def boot(self) -> None:
        """Call it whenever wants_boot is set, from the main thread: QEMU ends with its starter."""
        self.wants_boot = False
        self._log.clear()
        self._qemu = Qemu(self.setup, self.node, self._accel)
        self._channel = Channel(self._qemu.channel)
        start_thread(self._run, self._qemu, self._channel)

    def wait_until(self, condition: Callable[[], bool]) -> None:
        """Also returns when the guest has ended."""
        with self._changed:
            self._changed.wait_for(lambda: self.ended or condition())

    def await_ready(self) -> None:
        self.wait_until(lambda: self.ready)

    def require_running(self) -> Monitor:
        """Waits for QEMU to start. Raises VmError if the guest has ended."""
        self.wait_until(lambda: self._monitor is not None)
        if self.ended or not self._monitor:
            raise VmError(f"{self._label}the guest has ended")
        return self._monitor

    def expects_kernel_gdb(self) -> bool:
        """Then the next stop of the VM is taken for that gdb's arrival."""
        return bool(self._options.gdb and self.node == 0 and not self._gdb_came)

    def is_debugged(self) -> bool:
        """Whether it stands still for gdb, so that no time limit should count."""
        debugging = self._options.gdb or self._options.gdb_firmware
        return bool(debugging and not self.ended and (self.paused or self.waits_for_gdb))

    def kernel_log(self) -> str:
        return "".join(self._log.copy())

    def ask_qemu(self, command: str, arguments: dict[str, object] | None = None) -> object:
        return self.require_running().execute(command, arguments)

    def can_answer(self) -> bool:
        return self.ready and not self.paused and not (self._asleep and self._options.no_wake)

    def shut_down(self, check_leaks: bool) -> None:
        """Has a ready guest kill its processes and hand over their data. Does not wait."""
        start_thread(self._send, Frame.SHUT_DOWN, bytes([check_leaks]))

    def kill(self) -> None:
        self.cut_off |= self.ready and not (self.ended or self.powered_off)
        with self._changed:
            self._killed = True
            if self.wants_boot:
                self.wants_boot = False
                self._end(None)
        if self._qemu:
            self._qemu.stop()

    def power_off(self) -> None:
        self.require_running()
        self.powered_off = True
        self.kill()
        self.wait_until(lambda: self.ended)

    def _send(self, kind: int, data: bytes = b"", command: int = 0) -> None:
        if self._channel:
            self._channel.send(kind, data, command)

    def _change(self) -> None:
        with self._changed:
            self._changed.notify_all()
        self._on_change()

    def _run(self, qemu: Qemu, channel: Channel) -> None:
        console = start_thread(self._read_console, qemu.console)
        # A KVM that does not work can leave QEMU hanging.
        watchdog = threading.Timer(KVM_BOOT_SECONDS, lambda: self._gdb_came or qemu.stop())
        watchdog.daemon = True
        if self._accel == "kvm":
            watchdog.start()
        self._open_monitor(qemu)
        started = done = False
        try:
            for kind, data, command in channel.frames():
                watchdog.cancel()
                started, done = True, kind == Frame.DONE
                if done:
                    qemu.stop()
                elif command:
                    self.sessions.deliver(kind, data, command)
                else:
                    self._handle(kind, data)
        except OSError as error:
            qemu.stop()
            self._end(str(error))
            return
        watchdog.cancel()
        status = qemu.wait()
        console.join(5)
        with self._changed:
            if done or self._killed:
                self._end(None)
            elif started:
                self._end(self._explain_early_end(status))
            elif not self._try_again():
                self._end("the guest did not start")

    def _open_monitor(self, qemu: Qemu) -> None:
        self._monitor = Monitor(qemu.monitor, self._on_event)
        # A gdb that was quicker than us has stopped the guest without an event.
        with contextlib.suppress(VmError):
            running = self._monitor.execute("query-status")["running"]
            with self._changed:
                if self.paused is None and not running:
                    self._on_event("STOP")
        self._change()

    def _handle(self, kind: int, data: bytes) -> None:
        if kind == Frame.HELLO and self._options.gdb_firmware and self.node == 0:
            when = "after the kernel's gdb, " if self._options.gdb else ""
            say(f"the firmware waits for gdb; {when}run: {self._control_command()} gdb-firmware")
        elif kind == Frame.SYMBOLS and data:
            self._symbols += data
        elif kind == Frame.SYMBOLS:
            self._await_gdb()
        elif kind == Frame.READY:
            self.ready = True
            self._change()
        elif kind == Frame.REQUEST:
            start_thread(lambda: self._send(Frame.REPLY, self._on_request(self.node, data)))
        elif kind == Frame.KERNEL_REPORT:
            text = data.decode(errors="replace")
            report = f"{self._label}the guest's kernel reported a bug: {text}"
            self.report = self.report or report
            self.sessions.tell_all(Frame.KERNEL_REPORT, report)
        elif kind == Frame.STDERR:
            with open(2, "wb", closefd=False) as errors:
                errors.write(data)

    def _control_command(self) -> str:
        return f"{self.setup.layout.bin / 'npu-vm-ctl'} --vm {self._options.name}"

    def _await_gdb(self) -> None:
        self.setup.debugger.save_symbols(self.node, self._symbols)
        self._symbols.clear()
        with self._changed:
            if self.expects_kernel_gdb():
                say(f"the kernel waits for gdb; run: {self._control_command()} gdb")
                self.waits_for_gdb = True
            else:
                self._send(Frame.GO)
            self.has_symbols = True
            self._change()

    def _on_event(self, event: str) -> None:
        with self._changed:
            if event in ("STOP", "RESUME"):
                # QEMU stops the guest as gdb attaches.
                self.paused = event == "STOP"
                self._gdb_came |= self.paused
                if self.paused and self.waits_for_gdb:
                    self.waits_for_gdb = False
                    self._send(Frame.GO)
            elif event in ("SUSPEND", "WAKEUP"):
                self._asleep = event == "SUSPEND"
                if self._asleep and not self._options.no_wake:
                    timer = threading.Timer(SLEEP_SECONDS, self._on_request, [self.node, b"wake"])
                    timer.daemon = True
                    timer.start()
            self._change()

    def _try_again(self) -> bool:
        """After a boot that never got as far as init."""
        if self._accel == "kvm" and not self._options.accel:
            say(f"{self._label}the guest did not start under KVM; using TCG")
            self._accel = "tcg"
        elif self._may_panic_once and (panic := self._panic()):
            # A rare boot under multi-threaded TCG panics. Neither driver nor command has run yet.
            say(f"{self._label}booting again after: {panic}")
            self._may_panic_once = False
        else:
            return False
        self.wants_boot = True
        self._change()
        return True

    def _end(self, failure: str | None) -> None:
        self.failure = failure and f"{self._label}{failure}"
        self.ended = True
        if self.powered_off:
            self.sessions.tell_all(Frame.POWERED_OFF, f"{self._label}the guest was powered off")
        else:
            message = self.failure or f"{self._label}the guest was stopped"
            self.sessions.tell_all(Frame.FAILED, message)
        self._change()

    def _panic(self) -> str | None:
        """The kernel's first word on why it panicked, if it did."""
        lines = self.kernel_log().splitlines()
        if not any("Kernel panic" in line for line in lines):
            return None
        return next(line for line in lines if "Oops:" in line or "Kernel panic" in line)

    def _explain_early_end(self, status: int) -> str:
        if status < 0:
            return f"QEMU was killed by {signal.Signals(-status).name}"
        if status > 0:
            return f"QEMU failed with status {status}"
        if self._panic():
            return "the guest's kernel panicked"
        return "the guest stopped before the command ended"

    def _read_console(self, console: socket.socket) -> None:
        with console.makefile("rb") as stream:
            for raw in stream:
                line = f"{self._label}{raw.decode(errors='replace').rstrip()}\n"
                self._log.append(line)
                if self._options.verbose:
                    with contextlib.suppress(OSError):
                        os.write(2, line.encode())
