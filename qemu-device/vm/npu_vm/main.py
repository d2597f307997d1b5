# SPDX-License-Identifier: MIT
"""npu-vm's entry point: signals and exit statuses."""

import argparse
import contextlib
import os
import signal
import sys
from pathlib import Path

from . import EXIT_FAILED, VmError, client, initramfs, kernels, say, terminal
from .command import Command
from .debugger import Debugger
from .keep import Background
from .layout import Layout
from .network import Switch
from .options import parse
from .qemu import Setup
from .relay import Relay
from .supervisor import CUT_OFF, Interrupted, Supervisor

EXIT_TIMEOUT = 124


def _open_standard_streams() -> None:
    """One of our sockets would take the place of a closed stream."""
    while (fd := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(fd, True)
    os.close(fd)


def _ending_signals() -> list[signal.Signals]:
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    return [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]


def _raise_interrupted(number: int, _: object) -> None:
    raise Interrupted(number)


def _prepare(options: argparse.Namespace, prefix: Path) -> Layout:
    layout = Layout(prefix)
    if options.driver:
        layout.replace_driver(options.driver)
    kernels.prepare(options, layout)
    layout.require(layout.qemu, layout.kernel, layout.init, layout.coherent9p)
    if options.npus:
        layout.require(layout.model)
    if not options.no_driver:
        layout.require(layout.driver, options.firmware or layout.firmware)
    return layout


def _supervise(setup: Setup, relay: Relay | None, background: Background | None) -> int:
    options = setup.options
    supervisor = Supervisor(setup, background)
    for number in (*_ending_signals(), signal.SIGALRM):
        signal.signal(number, lambda caught, _: supervisor.interrupt(Interrupted(caught)))
    try:
        with relay.terminal(not options.command) if relay else contextlib.nullcontext():
            return supervisor.run(relay)
    except Interrupted as interruption:
        if any(guest.cut_off for guest in supervisor.guests):
            say(CUT_OFF)
        if interruption.number != signal.SIGALRM:
            raise
        status, message = EXIT_TIMEOUT, f"timed out after {options.timeout or 0:g} s"
    except VmError as error:
        status, message = EXIT_FAILED, str(error)
    if not options.verbose:
        sys.stderr.write(supervisor.troubled_log())
    say(message)
    return status


def _leave_running(options: argparse.Namespace, background: Background, command: Command) -> int:
    """The parent's part of --keep."""
    status = background.await_child(_ending_signals())
    if status is not None:
        return status
    if not options.command:
        print(options.name, flush=True)
        return 0
    say(f"the guest '{options.name}' stays until: npu-vm-ctl --vm {options.name} stop")
    return client.execute(options.name, "all", command)


def _run(options: argparse.Namespace, prefix: Path) -> int:
    on_several = options.command and (options.nodes or 1) > 1
    command = Command.here(options, terminal.is_ours() and not on_several)
    layout = _prepare(options, prefix)
    image = initramfs.build(options, layout)

    background = Background() if options.keep else None
    options.name = options.name or str((background and background.pid) or os.getpid())
    if background and background.pid:
        return _leave_running(options, background, command)
    # The supervisor tells of a guest's failure, at the end.
    relay = None if background else Relay(command, on_failure=lambda *_: None)
    with contextlib.closing(Debugger(options, layout)) as debugger:
        return _supervise(Setup(options, layout, image, Switch(), debugger), relay, background)


def main(prefix: Path) -> int:
    _open_standard_streams()
    for number in _ending_signals():
        signal.signal(number, _raise_interrupted)
    # In the background, reading the terminal then fails instead of stopping us.
    signal.signal(signal.SIGTTIN, signal.SIG_IGN)
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)

    try:
        if sys.argv[1:2] == ["--client"] and len(sys.argv) > 4:
            status = client.main(*sys.argv[2:])
        else:
            status = _run(parse(sys.argv[1:]), prefix)
    except Interrupted as interruption:
        status = -interruption.number
    except KeyboardInterrupt:
        status = -signal.SIGINT
    except BrokenPipeError:
        status = 128 + signal.SIGPIPE
    except (VmError, OSError) as error:
        say(str(error))
        status = EXIT_FAILED
    if status < 0:
        # Dying of the signal tells a calling shell to stop too.
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    return status
