#!/usr/bin/python3 -Bu
# SPDX-License-Identifier: MIT
"""Runs `make suite-NAME` for each suite, several at a time, and adds up their last lines.

A suite that does not build, dies, hangs, runs nothing or fails without saying so counts as one
failure.
"""

import argparse
import contextlib
import dataclasses
import json
import math
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TOTALS = re.compile(r"(\d+) passed, (\d+) failed, (\d+) skipped")
# Long enough for npu-vm to stop its guest.
GRACE_SECONDS = 20
# Variables that change what a suite checks.
SETTINGS = re.compile("NPU_.*|CK_.*|PYTEST_.*|PYTHON|TESTS|FUZZ_SECONDS")
# Less those that we were told to ignore, as by nohup.
STOP_SIGNALS = {
    number
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    if signal.getsignal(number) != signal.SIG_IGN
}


@dataclasses.dataclass
class Suite:
    name: str
    limit: int
    cores: float
    usual_seconds: int

    @classmethod
    def parse(cls, text: str) -> "Suite":
        name, limit, cores, seconds = text.split(":")
        return cls(name, int(limit), math.inf if cores == "all" else float(cores), int(seconds))


@dataclasses.dataclass
class Result:
    passed: int = 0
    failed: int = 0
    skipped: int = 0
    seconds: int = 0
    cpu_seconds: int = 0
    note: str = ""


class Record:
    """The suites that have passed on this commit, with a clean tree and these settings."""

    VERSION = 1

    def __init__(self, path: Path) -> None:
        self._path = path
        self._key = self._current_key()
        self.results: dict[str, Result] = {}
        with contextlib.suppress(FileNotFoundError):
            stored = json.loads(path.read_text())
            if stored["version"] == self.VERSION and stored["key"] == self._key:
                self.results = {name: Result(**row) for name, row in stored["passed"].items()}

    @staticmethod
    def _current_key() -> list[str] | None:
        script = "git rev-parse HEAD && git status --porcelain"
        git = subprocess.run(["sh", "-c", script], capture_output=True, text=True, check=False)
        if git.returncode or len(git.stdout.splitlines()) != 1:
            return None
        settings = ["=".join(item) for item in os.environ.items() if SETTINGS.fullmatch(item[0])]
        return [git.stdout.strip(), *sorted(settings)]

    def add(self, name: str, result: Result) -> None:
        if not self._key or self._key != self._current_key():
            return
        self.results[name] = result
        passed = {k: dataclasses.asdict(row) for k, row in self.results.items() if not row.failed}
        new = self._path.with_suffix(".new")
        new.write_text(json.dumps({"version": self.VERSION, "key": self._key, "passed": passed}))
        new.replace(self._path)


class Run:
    """A suite that has started. It has a process group of its own, which Ctrl-C does not reach."""

    def __init__(self, suite: Suite, logs: Path) -> None:
        self.suite = suite
        self._output, self._errors = logs / f"{suite.name}.log", logs / f"{suite.name}.err"
        # On sim, a process finds the others there, and can inject faults into them.
        self._runtime = tempfile.TemporaryDirectory(prefix="npu-", ignore_cleanup_errors=True)
        self._start = time.monotonic()
        self._stopping = False
        self.deadline = self._start + suite.limit
        make, create = os.environ.get("MAKE", "make"), os.O_WRONLY | os.O_CREAT | os.O_TRUNC
        self._pid = os.posix_spawnp(
            make,
            [make, f"suite-{suite.name}"],
            os.environ | {"XDG_RUNTIME_DIR": self._runtime.name},
            file_actions=[
                (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
                (os.POSIX_SPAWN_OPEN, 1, self._output, create | os.O_APPEND, 0o666),
                (os.POSIX_SPAWN_OPEN, 2, self._errors, create | os.O_APPEND, 0o666),
            ],
            setpgroup=0,
            setsigmask=(),
            # Python ignores the first two, and a shell's background job the others.
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT, signal.SIGQUIT),
        )

    def _signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._pid, number)

    def stop(self) -> None:
        """Asks the first time, and kills the second."""
        self._signal(signal.SIGKILL if self._stopping else signal.SIGTERM)
        self._stopping = True
        self.deadline = time.monotonic() + GRACE_SECONDS

    def poll(self) -> Result | None:
        pid, status, usage = os.wait4(self._pid, os.WNOHANG)
        if not pid:
            if time.monotonic() >= self.deadline:
                self.stop()
            return None
        self._signal(signal.SIGKILL)
        self._runtime.cleanup()
        result = self._judge(status)
        result.seconds = round(time.monotonic() - self._start)
        result.cpu_seconds = round(usage.ru_utime + usage.ru_stime)
        return result

    def _judge(self, status: int) -> Result:
        lines = self._output.read_text(errors="replace").splitlines()
        totals = TOTALS.fullmatch(lines[-1]) if lines else None
        result = Result(int(totals[1]), int(totals[2]), int(totals[3])) if totals else Result()
        if self._stopping:
            result.note = f"timed out after {self.suite.limit} s"
        elif not totals:
            result.note = "ended without a result"
        elif status and not result.failed:
            result.note = "failed outside its tests"
        elif not result.passed + result.failed + result.skipped:
            result.note = "ran no test"
        result.failed += bool(result.note)
        return result

    def show(self) -> None:
        print(f"== {self.suite.name}")
        for log in self._errors, self._output:
            if text := log.read_text(errors="replace").rstrip("\n"):
                print(text)


def wait_for_news(runs: list[Run]) -> bool:
    """Returns when a suite has ended or is overdue; True if it is we who are to stop."""
    seconds = max(0, min(run.deadline for run in runs) - time.monotonic())
    caught = signal.sigtimedwait({signal.SIGCHLD, *STOP_SIGNALS}, seconds)
    return caught is not None and caught.si_signo in STOP_SIGNALS


def stop_all(runs: list[Run]) -> None:
    for run in runs:
        run.stop()
    while runs := [run for run in runs if not run.poll()]:
        wait_for_news(runs)


def run_all(suites: list[Suite], cores: int, logs: Path, record: Record) -> dict[str, Result]:
    def share(suite: Suite) -> float:
        return min(suite.cores, cores)

    # Those that run alone go first, so that no core idles while they wait for their turn.
    waiting = sorted(suites, key=lambda suite: (share(suite) < cores, -suite.usual_seconds))
    runs: list[Run] = []
    results: dict[str, Result] = {}
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGCHLD, *STOP_SIGNALS})
    try:
        while waiting or runs:
            for suite in list(waiting):
                used = sum(share(run.suite) for run in runs)
                if not runs or (cores > 1 and used + share(suite) <= cores):
                    waiting.remove(suite)
                    runs.append(Run(suite, logs))
                    print(f"-- started {suite.name}")
            if wait_for_news(runs):
                sys.exit(128 + signal.SIGINT)
            for run in list(runs):
                if result := run.poll():
                    runs.remove(run)
                    results[run.suite.name] = result
                    record.add(run.suite.name, result)
                    run.show()
    finally:
        stop_all(runs)
    return results


def report(rows: list[tuple[str, Result]], seconds: float) -> bool:
    line = "{:28} {:>6} {:>6} {:>7} {:>7} {:>5}  {}"
    print("\n" + line.format("suite", "passed", "failed", "skipped", "seconds", "CPU", "").rstrip())
    for name, row in rows:
        verdict = ": ".join(filter(None, ["FAILED" if row.failed else "ok", row.note]))
        print(line.format(name, *dataclasses.astuple(row)[:-1], verdict))
    print(f"This run took {seconds:.0f} s.")
    passed, failed, skipped = (
        sum(getattr(row, column) for _, row in rows) for column in ("passed", "failed", "skipped")
    )
    print(f"{passed} passed, {failed} failed, {skipped} skipped")
    return passed > 0 and not failed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    # A device uses every core for a large job, and a guest takes a gigabyte.
    usual = min(4, len(os.sched_getaffinity(0)))
    parser.add_argument("--cores", type=int, default=usual, help="1 runs one suite at a time")
    parser.add_argument("--resume", action="store_true", help="leave out what has passed")
    parser.add_argument("logs", type=Path)
    parser.add_argument("suites", type=Suite.parse, nargs="+", metavar="NAME:LIMIT:CORES:SECONDS")
    options = parser.parse_args()
    if options.cores < 1:
        parser.error("the number of cores must be at least 1")

    start = time.monotonic()
    options.logs.mkdir(parents=True, exist_ok=True)
    record = Record(options.logs / "passed.json")
    results = {
        name: dataclasses.replace(result, note="in an earlier run")
        for name, result in record.results.items()
        if options.resume
    }
    remaining = [suite for suite in options.suites if suite.name not in results]
    results |= run_all(remaining, options.cores, options.logs, record)
    rows = [(suite.name, results[suite.name]) for suite in options.suites]
    return not report(rows, time.monotonic() - start)


if __name__ == "__main__":
    sys.exit(main())
