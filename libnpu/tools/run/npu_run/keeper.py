# SPDX-License-Identifier: MIT
"""Runs a job under a time limit, and leaves none of its processes behind.

Launchers put their workers in sessions of their own, so no process group holds a whole job. But a
keeper, forked for each run, inherits every orphan below it, and so can end them layer by layer. It
signals only its own children, whose ids cannot pass to another process while it has not waited.
"""

import contextlib
import ctypes
import os
import pickle
import signal
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from .process import PR_SET_PDEATHSIG

PR_SET_CHILD_SUBREAPER = 36
STOP_SIGNALS = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM}
# How long processes get to end by themselves: after the command has, and after SIGTERM.
GRACE_SECONDS = 3.0


class Interrupted(Exception):
    def __init__(self, number: int) -> None:
        self.number = number


@dataclass(frozen=True)
class Job:
    arguments: list[str]
    environment: dict[str, str]
    output: Path
    errors: Path
    limit: float | None


@dataclass(frozen=True)
class Ending:
    status: int | None  # -N for signal N, and None if the time ran out
    seconds: float
    stragglers: bool  # whether processes outlived the command


def _children() -> list[int]:
    found = []
    for path in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError, IndexError):
            if int((path / "stat").read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(path.name))
    return found


def _reap(statuses: dict[int, int]) -> bool:
    """Returns whether any child is left."""
    try:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            statuses[ended[0]] = os.waitstatus_to_exitcode(ended[1])
    except ChildProcessError:
        return False
    return True


def _wait(pid: int | None, seconds: float | None) -> int | None:
    """For one child, or for all. Gives that child's status, or 0; None if it was cut short."""
    start = time.monotonic()
    statuses: dict[int, int] = {}
    while _reap(statuses) and pid not in statuses:
        left = 3600.0 if seconds is None else start + seconds - time.monotonic()
        if left <= 0:
            return None
        caught = signal.sigtimedwait({signal.SIGCHLD, signal.SIGTERM}, min(left, 3600.0))
        if caught and caught.si_signo == signal.SIGTERM:
            return None
    return statuses[pid] if pid else 0


def _end_all() -> None:
    deadline = time.monotonic() + GRACE_SECONDS
    asked: set[int] = set()
    while _reap({}):
        # Each child that ends leaves its own children to us.
        for child in _children():
            if time.monotonic() >= deadline:
                os.kill(child, signal.SIGKILL)
            elif child not in asked:
                os.kill(child, signal.SIGTERM)
                asked.add(child)
        _wait(None, 0.05)


def _keep(job: Job, mask: set[int], parent: int) -> Ending:
    prctl = ctypes.CDLL(None).prctl
    # Out of reach of what the terminal, or anyone, sends to npu-run's group.
    os.setsid()
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    prctl(PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))
    prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGTERM))
    if os.getppid() != parent:
        os._exit(1)
    start = time.monotonic()
    try:
        with job.output.open("wb") as output, job.errors.open("wb") as errors:
            child = subprocess.Popen(
                job.arguments,
                env=job.environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=errors,
                # A job may signal its own group.
                start_new_session=True,
                preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_SETMASK, mask),
            )
        status = _wait(child.pid, job.limit)
        seconds = time.monotonic() - start
        return Ending(status, seconds, status is not None and _wait(None, GRACE_SECONDS) is None)
    finally:
        _end_all()


class Keeper:
    """From its creation on, a signal to stop takes effect only in run(), as Interrupted."""

    def __init__(self) -> None:
        self.stops = {each for each in STOP_SIGNALS if signal.getsignal(each) != signal.SIG_IGN}
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        self.mask = signal.pthread_sigmask(signal.SIG_BLOCK, self.stops | {signal.SIGCHLD})

    def run(self, job: Job) -> Ending:
        """Returns, or raises, only when all of the job's processes are gone."""
        parent, (reader, writer) = os.getpid(), os.pipe()
        if not (keeper := os.fork()):
            try:
                os.write(writer, pickle.dumps(_keep(job, self.mask, parent)))
            except OSError as error:
                os.write(writer, pickle.dumps(error))
            finally:
                os._exit(0)
        os.close(writer)
        with open(reader, "rb") as pipe:
            while not os.waitpid(keeper, os.WNOHANG)[0]:
                number = signal.sigwaitinfo(self.stops | {signal.SIGCHLD}).si_signo
                if number in self.stops:
                    os.kill(keeper, signal.SIGTERM)
                    os.waitpid(keeper, 0)
                    raise Interrupted(number)
            answer = pipe.read()
        ending = pickle.loads(answer) if answer else OSError("the run's keeper was killed")
        if not isinstance(ending, Ending):
            raise ending
        return ending
