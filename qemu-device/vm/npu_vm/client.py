# SPDX-License-Identifier: MIT
"""The requests that npu-vm-ctl hands over to Python: exec, gdb and gdb-firmware."""

import contextlib
import json
import os
import signal
import sys

from . import EXIT_FAILED, VmError, say, terminal
from .channel import Frame
from .command import Command
from .control_socket import ask
from .options import parse_exec
from .relay import Relay

# Not SIGQUIT: it is the way out if the command ignores the others.
FORWARDED_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


def execute(name: str, node: str, command: Command) -> int:
    """Runs the command in a running guest. Returns its status, or -N to die of signal N."""

    def show_failure(failed_node: int, reason: str) -> None:
        with contextlib.suppress(VmError):
            sys.stderr.write(ask(name, f"node {failed_node} log")[0])
        say(reason)

    def forward(number: int, _: object) -> None:
        forwarded.add(number)
        relay.send(Frame.SIGNAL, bytes([number]))

    forwarded: set[int] = set()
    relay = Relay(command, show_failure)
    if "stopped for gdb" in ask(name, "status")[0]:
        say("the guest is stopped until gdb lets it go on")
    nodes, connections = ask(name, f"node {node} exec")
    with relay.terminal(pass_interrupt=True):
        relay.start(dict(zip(json.loads(nodes), connections, strict=True)))
        for number in FORWARDED_SIGNALS:
            if number == signal.SIGINT and command.window:
                # Here it comes from Ctrl-].
                signal.signal(number, signal.default_int_handler)
            elif signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, forward)
        status = relay.wait()
    return 128 - status if status - 128 in forwarded else status


def _run_gdb(name: str, node: str, request: str, arguments: list[str]) -> None:
    if request == "gdb-firmware":
        has_slot = arguments and arguments[0].isdigit()
        request += f" {arguments.pop(0) if has_slot else 0}"
    command = json.loads(ask(name, f"node {node} {request}")[0])
    # Python has changed these, and gdb would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGTTIN, signal.SIGTTOU):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(command[0], command + arguments)
    except FileNotFoundError as error:
        raise VmError(f"{command[0]} is missing; install the package of that name") from error


def main(name: str, node: str, request: str, *arguments: str) -> int:
    try:
        if request != "exec":
            _run_gdb(name, node, request, list(arguments))
        options = parse_exec(list(arguments))
        if node.lower() == "all" and not options.command:
            raise VmError("a shell runs on one node; give a command, or leave out --node all")
        on_terminal = node.lower() != "all" and terminal.is_ours()
        return execute(name, node, Command.here(options, on_terminal))
    except VmError as error:
        print(f"npu-vm-ctl: {error}", file=sys.stderr)
        return EXIT_FAILED if request == "exec" else 1
