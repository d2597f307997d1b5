# SPDX-License-Identifier: MIT
"""npu-vm's entry point: signals, the time limit and exit statuses."""

import argparse
import contextlib
import os
import signal
import sys
from pathlib import Path

from . import VmError, control, initramfs, kernels, terminal
from .guest import BootError, Guest
from .layout import Layout
from .options import parse
from .qemu import kvm_looks_usable

EXIT_TIMEOUT = 124
EXIT_FAILED = 125


class Interrupted(BaseException):
    def __init__(self, number: int) -> None:
        self.number = number


def _say(message: str) -> None:
    print(f"npu-vm: {message}", file=sys.stderr)


def _open_standard_streams() -> None:
    """One of our sockets would take the place of a closed stream."""
    while (fd := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(fd, True)
    os.close(fd)


def _run(options: argparse.Namespace, layout: Layout, guest: Guest, on_terminal: bool) -> int:
    if options.driver:
        layout.replace_driver(options.driver)
    kernels.prepare(options, layout)
    layout.require(layout.qemu, layout.kernel, layout.init, layout.coherent9p)
    if options.npus:
        layout.require(layout.model)
    if not options.no_driver:
        layout.require(layout.driver, options.firmware or layout.firmware)
    image = initramfs.build(options, layout, on_terminal)
    listener = control.listen(options.name)

    signal.setitimer(signal.ITIMER_REAL, options.timeout or 0)
    with terminal.raw(not options.command) if on_terminal else contextlib.nullcontext():
        if not options.accel and kvm_looks_usable():
            try:
                return guest.run("kvm", image, listener)
            except BootError:
                _say("the guest did not start under KVM; using TCG")
        accel = options.accel or "tcg"
        try:
            return guest.run(accel, image, listener)
        except BootError:
            # A rare boot under multi-threaded TCG panics. Neither driver nor command has run yet.
            if not guest.panic():
                raise
            _say(f"booting again after: {guest.panic()}")
        return guest.run(accel, image, listener)


def main(prefix: Path) -> int:
    _open_standard_streams()
    options = parse(sys.argv[1:])
    layout = Layout(prefix)
    on_terminal = terminal.is_ours()
    guest = Guest(options, layout, on_terminal)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGALRM):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda caught, _: guest.stop(Interrupted(caught)))
    # In the background, reading the terminal then fails instead of stopping us.
    signal.signal(signal.SIGTTIN, signal.SIG_IGN)
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)

    try:
        return _run(options, layout, guest, on_terminal)
    except Interrupted as interruption:
        if not guest.stopped_cleanly():
            _say("the guest was cut off; its last output and stores to mapped files may be lost")
        if interruption.number != signal.SIGALRM:
            # Dying of the signal tells a calling shell to stop too.
            signal.signal(interruption.number, signal.SIG_DFL)
            signal.raise_signal(interruption.number)
        sys.stderr.write(guest.kernel_log())
        _say(f"timed out after {options.timeout:g} s")
        return EXIT_TIMEOUT
    except BrokenPipeError:
        return 128 + signal.SIGPIPE
    except (VmError, OSError) as error:
        sys.stderr.write(guest.kernel_log())
        _say(str(error))
        return EXIT_FAILED
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
