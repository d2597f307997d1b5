# SPDX-License-Identifier: MIT
"""Runs the command so that, to signals and to whoever waits, it seems to be this process."""

import contextlib
import ctypes
import os
import resource
import signal
import subprocess

EXIT_FAILED = 125
FORWARDED = {
    signal.SIGALRM,
    signal.SIGHUP,
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGTERM,
    signal.SIGUSR1,
    signal.SIGUSR2,
}
# A terminal sends these to the whole job, so the command has had its own.
KEYBOARD = {signal.SIGINT, signal.SIGQUIT}
SI_KERNEL = 0x80
PR_SET_PDEATHSIG = 1


def say(message: str) -> None:
    """A closed standard error must not change the exit status."""
    with contextlib.suppress(OSError):
        os.write(2, f"npu-run: {message}\n".encode(errors="backslashreplace"))


def run(arguments: list[str], environment: dict[str, str]) -> int:
    """Returns the exit status, or -N for signal N. The signals stay blocked, for the summary."""
    awaited = FORWARDED | {signal.SIGCHLD}
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    prctl = ctypes.CDLL(None).prctl

    def in_child() -> None:
        # SIGKILL cannot be forwarded.
        prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    child = subprocess.Popen(arguments, env=environment, close_fds=False, preexec_fn=in_child)
    while child.poll() is None:
        caught = signal.sigwaitinfo(awaited)
        from_keyboard = caught.si_signo in KEYBOARD and caught.si_code == SI_KERNEL
        if caught.si_signo in FORWARDED and not from_keyboard:
            child.send_signal(caught.si_signo)
    return child.returncode


def end_like(status: int) -> int:
    """Dies of the command's signal, which tells a calling shell to stop too."""
    if status >= 0:
        return status
    # The command's core dump is the one to keep.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if -status != signal.SIGKILL:
        signal.signal(-status, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {-status})
    signal.raise_signal(-status)
    # The first process of a container cannot signal itself.
    return 128 - status
