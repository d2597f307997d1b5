# SPDX-License-Identifier: MIT
"""npu-vm's main loop: it boots the guests, waits for a reason to end them, and ends them."""

import contextlib
import queue
import signal
import threading
import time
from collections.abc import Callable

from . import VmError, control_socket, start_thread
from .control import Controller
from .guest import Guest
from .keep import Background
from .qemu import Setup
from .relay import Relay

STOP_SECONDS = 15
# For a client's last bytes.
FLUSH_SECONDS = 2
CUT_OFF = "the guest was cut off; its last output and stores to mapped files may be lost"


class Interrupted(BaseException):
    def __init__(self, number: int) -> None:
        self.number = number


class Supervisor:
    def __init__(self, setup: Setup, background: Background | None) -> None:
        self._options = setup.options
        self._debugger = setup.debugger
        self._background = background
        # A signal handler may put into this kind of queue.
        self._changes: queue.SimpleQueue[None] = queue.SimpleQueue()
        self.guests = [
            Guest(setup, node, self._change, self._answer_guest)
            for node in range(self._options.nodes or 1)
        ]
        self._controller = Controller(
            self.guests, self._stop_on_request, background.log if background else str
        )
        self._kept = self._relaying = self._stop_requested = self._impatient = False
        self._ended = threading.Event()
        self._status: int | None = None
        self._reason: BaseException | None = None
        self._reason_time = 0.0
        self._time_held = False
        self._held_seconds = 0.0

    def interrupt(self, reason: BaseException) -> None:
        """Makes run() raise `reason`, once the guests have handed over their output and files.

        For signal handlers, one of which must be SIGALRM's. A later call ends the wait.
        """
        if self._reason is None:
            self._reason, self._reason_time = reason, time.monotonic()
        # A wrapper such as `timeout` sends one signal twice.
        elif time.monotonic() > self._reason_time + 1:
            self._impatient = True
        self._change()

    def run(self, relay: Relay | None) -> int:
        """Runs the relay's command, or else keeps the guests until they are stopped."""
        server = control_socket.Server(self._options.name, self._controller.handle)
        signal.setitimer(signal.ITIMER_REAL, self._options.timeout or 0)
        try:
            if relay:
                self._relaying = True
                start_thread(self._relay, relay)
            elif self._background:
                self._keep(self._background)
            self._await(lambda: self._must_end() or self._status is not None)
            if relay:
                relay.quiet = True
            self._shut_down()
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            for guest in self.guests:
                guest.kill()
            server.close()
            # Before `stop` is answered, so that nothing is left when it returns.
            self._debugger.close()
            self._ended.set()
            server.flush(FLUSH_SECONDS)
        if self._reason:
            raise self._reason
        if failure := self._failure():
            raise VmError(failure)
        # Without a status, `npu-vm-ctl stop` came before the command had started.
        return 128 + signal.SIGKILL if self._status is None else self._status

    def troubled_log(self) -> str:
        """The end of the kernel's log, of the guests that have failed if any has."""
        troubled = [guest for guest in self.guests if guest.report or guest.failure]
        return "".join(guest.kernel_log() for guest in troubled or self.guests)

    def _change(self) -> None:
        self._changes.put(None)

    def _failure(self) -> str | None:
        return next(filter(None, (guest.report or guest.failure for guest in self.guests)), None)

    def _must_end(self) -> bool:
        # A kept guest's failure waits for someone to ask.
        failed = not self._kept and any(guest.failure for guest in self.guests)
        return bool(self._reason or self._stop_requested or failed)

    def _await(self, condition: Callable[[], object], seconds: float | None = None) -> None:
        deadline = seconds and time.monotonic() + seconds
        while not condition() and not (deadline and time.monotonic() >= deadline):
            for guest in self.guests:
                if guest.wants_boot:
                    guest.boot()
            if self._time_held != any(guest.is_debugged() for guest in self.guests):
                self._time_held = not self._time_held
                self._held_seconds = signal.setitimer(signal.ITIMER_REAL, self._held_seconds)[0]
            with contextlib.suppress(queue.Empty):
                self._changes.get(timeout=deadline and max(0, deadline - time.monotonic()))

    def _relay(self, relay: Relay) -> None:
        try:
            for guest in self.guests:
                guest.await_ready()
            if not self._must_end():
                guests = self.guests if self._options.command else self.guests[:1]
                relay.start({guest.node: guest.sessions.open() for guest in guests})
                self._status = relay.wait()
        except OSError as error:
            if not self._reason:
                self.interrupt(error)
        finally:
            self._relaying = False
            self._change()

    def _keep(self, background: Background) -> None:
        def is_up(guest: Guest) -> bool:
            return guest.ready or guest.powered_off or guest.is_debugged()

        self._await(lambda: self._must_end() or all(map(is_up, self.guests)))
        if not self._must_end():
            background.release_parent()
            self._kept = True

    def _shut_down(self) -> None:
        def is_over() -> bool:
            return all(guest.ended for guest in self.guests) and not self._relaying

        def is_urgent() -> bool:
            return bool(
                self._reason or self._impatient or (self._stop_requested and not check_leaks)
            )

        failed = self._status is None and not self._stop_requested
        check_leaks = bool(self._options.leak_check and not (self._reason or failed))
        for guest in self.guests:
            if guest.can_answer() or (self._status is not None and not self._reason):
                guest.shut_down(check_leaks)
            else:
                guest.kill()
        # Closing the last files may take long, or hit a breakpoint.
        self._await(lambda: is_over() or is_urgent() or failed)
        self._await(lambda: is_over() or self._impatient, STOP_SECONDS)
        for guest in self.guests:
            guest.kill()
            guest.sessions.flush(0 if self._impatient else FLUSH_SECONDS)

    def _answer_guest(self, node: int, request: bytes) -> bytes:
        return control_socket.reply(lambda: self._controller.handle(request, node))[0]

    def _stop_on_request(self) -> None:
        self._impatient |= self._stop_requested
        self._stop_requested = True
        self._change()
        self._ended.wait()
        if failure := self._failure():
            own = self._background.log() if self._background else ""
            details = (own + self.troubled_log())[-control_socket.REPLY_MAX // 2 :]
            raise VmError(f"{failure}\n{details}".rstrip())
        if any(guest.cut_off for guest in self.guests):
            raise VmError(CUT_OFF)
