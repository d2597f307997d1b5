# SPDX-License-Identifier: MIT
"""npu-run --faults: runs a job cleanly to learn its steps, and then with one fault at a time."""

import argparse
import contextlib
import itertools
import os
import signal
import tempfile
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from . import command, report, tally
from .keeper import Ending, Interrupted, Job, Keeper
from .plan import DEFAULT_KINDS, Plan
from .process import EXIT_FAILED, say
from .report import Outcome, Run, one_line
from .result import Result, Watch
from .tally import Step, plural

EXIT_FOUND = 1
DEFAULT_RUNS = 20
DEFAULT_SEED = 1
# A run may take this many times as long as a clean one, and some seconds more.
SLOWDOWN = 5
SLACK_SECONDS = 10
KEPT_BYTES = 16384
SHOWN_LINES = 20


class CampaignError(Exception):
    """There can be no campaign. errors is the end of what the job said."""

    def __init__(self, message: str, errors: str = "") -> None:
        super().__init__(message)
        self.errors = errors


@dataclass(frozen=True)
class Trial:
    """What is known of a run before it is judged."""

    ending: Ending
    result: Result
    uses: list[tally.Use]
    struck: list[str]
    missed: bool  # whether a fault was armed in a device, and no device failed
    output: str
    errors: str

    def count(self, step: Step) -> int:
        return sum(use.steps[step] for use in self.uses)


def _tail(path: Path) -> str:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - KEPT_BYTES))
        return file.read().decode(errors="backslashreplace")


def _describe(ending: Ending) -> str:
    if ending.status is None:
        return f"no end after {ending.seconds:.0f} s"
    if ending.status < 0:
        return f"signal {-ending.status} ({signal.strsignal(-ending.status)})"
    return f"exit status {ending.status}"


def _show(errors: str) -> None:
    for line in errors.splitlines()[-SHOWN_LINES:]:
        say(f"| {one_line(line)}")


class Campaign:
    def __init__(self, options: argparse.Namespace, prefix: Path) -> None:
        self.options = options
        self.prefix = prefix
        self.keeper = Keeper()
        self.start = time.monotonic()
        self.limit: float | None = options.fault_timeout
        self.expected: Result | None = None
        self.leaves_stragglers = False
        self.runs: list[Run] = []

    def _execute(self, job: Job) -> Ending:
        try:
            return self.keeper.run(job)
        except OSError as error:
            reason = error.strerror or error
            raise CampaignError(f"cannot run {job.arguments[0]!r}: {reason}") from None

    def _try(self, fault: str) -> Trial:
        options = self.options
        with tempfile.TemporaryDirectory(prefix="npu-run-") as name:
            folder = Path(name).absolute()
            output, errors = folder / "output", folder / "errors"
            arguments, environment = command.prepare(options, self.prefix, folder)
            environment["NPU_INJECT"] = ""
            if options.fault_prepare:
                shell = ["sh", "-c", options.fault_prepare]
                outside = environment | {"NPU_RUN_DIR": ""}
                ending = self._execute(Job(shell, outside, output, errors, None))
                if ending.status != 0:
                    raise CampaignError(f"--fault-prepare gave {_describe(ending)}", _tail(errors))
            # With --vm too: npu-vm passes every NPU_ variable on.
            environment |= {"NPU_INJECT": fault, "NPU_LINE_BUFFERED": "1"}
            watch = Watch(options.fault_result, options.fault_match)
            ending = self._execute(Job(arguments, environment, output, errors, self.limit))
            result = watch.result(output) if ending.status == 0 else Result.none()
            uses, struck = tally.uses(folder), tally.faults(folder)
            missed = bool(tally.misses(folder))
            return Trial(ending, result, uses, struck, missed, _tail(output), _tail(errors))

    def _try_clean(self, number: int) -> Trial:
        say(f"clean run {number} of 2")
        trial = self._try("")
        advice = "; if the first left files behind, add --fault-prepare" if number == 2 else ""
        if trial.ending.status != 0:
            message = f"clean run {number} gave {_describe(trial.ending)}{advice}"
            raise CampaignError(message, trial.errors)
        for path in self.options.fault_result:
            if path not in trial.result.files:
                raise CampaignError(f"clean run {number} did not write {str(path)!r}{advice}")
        return trial

    def _choose_expected(self, first: Result, second: Result) -> None:
        if self.options.fault_match and not first.lines:
            raise CampaignError("--fault-match matches nothing in the clean run's standard output")
        if first.is_empty():
            say(
                "results cannot be compared: the job has no output. Name a file with --fault-result"
            )
        elif difference := second.lacks(first) or first.lacks(second):
            say(
                f"results cannot be compared: two clean runs differ ({one_line(difference)}). "
                "Seed the job, or choose what to compare with --fault-match or --fault-result"
            )
        else:
            self.expected = first

    def _learn(self) -> list[tally.Use]:
        first = self._try_clean(1)
        launches = first.count(Step.LAUNCH)
        if not launches:
            raise CampaignError("nothing ran on the device, so there is no place for a fault")
        second = self._try_clean(2)
        if second.count(Step.LAUNCH) < launches / 2:
            raise CampaignError(
                f"the clean runs made {launches} and then {second.count(Step.LAUNCH)} launches. "
                "If the first left a checkpoint, remove it with --fault-prepare 'rm -f FILE'"
            )
        self._choose_expected(first.result, second.result)
        self.leaves_stragglers = first.ending.stragglers or second.ending.stragglers
        seconds = max(first.ending.seconds, second.ending.seconds)
        self.limit = self.limit or SLOWDOWN * seconds + SLACK_SECONDS
        say(
            f"the job makes {plural(launches, 'launch', 'launches')}, "
            f"{plural(first.count(Step.ALLOCATION), 'allocation', 'allocations')} and "
            f"{plural(first.count(Step.COLLECTIVE), 'collective call', 'collective calls')} "
            f"in {seconds:.1f} s; a run counts as hung after {self.limit:.0f} s"
        )
        return first.uses

    def _choose_faults(self, uses: list[tally.Use]) -> tuple[Iterable[str], int]:
        options = self.options
        if options.inject:
            return options.inject, len(options.inject)
        seed = DEFAULT_SEED if options.fault_seed is None else options.fault_seed
        plan = Plan(uses, options.fault_kinds or DEFAULT_KINDS, seed)
        if not plan.size:
            raise CampaignError("the job has no place for the faults in --fault-kinds")
        count = min(
            plan.size, options.fault_runs or (plan.size if options.fault_minutes else DEFAULT_RUNS)
        )
        return itertools.islice(plan, count), count

    def _judge(self, trial: Trial) -> tuple[Outcome, str]:
        ending = trial.ending
        if ending.status is None:
            return Outcome.HUNG, _describe(ending)
        if ending.stragglers and not self.leaves_stragglers:
            return Outcome.HUNG, f"{_describe(ending)}, but some processes went on"
        if self.options.vm and ending.status == EXIT_FAILED:
            return Outcome.ERROR, "the guest failed"
        if not trial.struck:
            if ending.status:
                return Outcome.ERROR, f"{_describe(ending)} without the fault"
            return Outcome.NOT_REACHED, "the job ended first"
        if ending.status:
            return Outcome.FAILED_CLEANLY, _describe(ending)
        # A job that never waits for the device sees no failure, but may have lost its result.
        if self.expected and (difference := trial.result.lacks(self.expected)):
            return Outcome.DIFFERENT, difference
        if trial.missed:
            return Outcome.NOT_REACHED, "no device failed"
        if self.expected is None:
            return Outcome.UNCOMPARED, _describe(ending)
        return Outcome.RECOVERED, "the same result"

    def conduct(self) -> None:
        faults, count = self._choose_faults(self._learn())
        minutes = self.options.fault_minutes
        for number, fault in enumerate(faults, 1):
            # One run is made in any case: a campaign of none would pass.
            if minutes and self.runs and time.monotonic() - self.start >= 60 * minutes:
                say(f"the {minutes:g} minutes are over")
                break
            say(f"run {number} of {'at most ' if minutes else ''}{count}: {one_line(fault)}")
            trial = self._try(fault)
            outcome, detail = self._judge(trial)
            detail = "; ".join([*trial.struck, detail])
            seconds = trial.ending.seconds
            self.runs.append(Run(fault, outcome, detail, seconds, trial.output, trial.errors))
            say(f"    {outcome.value}: {one_line(detail)}")
            if outcome is Outcome.ERROR:
                _show(trial.errors)
        if all(run.outcome is Outcome.NOT_REACHED for run in self.runs):
            raise CampaignError("no run reached its fault")


def run(options: argparse.Namespace, prefix: Path) -> int:
    """Returns the exit status, or -N for signal N."""
    campaign = Campaign(options, prefix)
    runs, problems = campaign.runs, []
    try:
        campaign.conduct()
        status = EXIT_FOUND if any(each.is_bad() for each in runs) else 0
    except Interrupted as interruption:
        say("interrupted")
        problems.append(Run("", Outcome.ERROR, "the campaign was interrupted"))
        status = -interruption.number
    except CampaignError as error:
        _show(error.errors)
        say(str(error))
        problems.append(Run("", Outcome.ERROR, str(error), errors=error.errors))
        status = EXIT_FAILED
    if options.fault_junit:
        options.fault_junit.write_bytes(report.junit(options, runs + problems))
    if runs:
        with contextlib.suppress(BrokenPipeError), open(1, "wb", closefd=False) as output:
            output.write(os.fsencode(report.table(options, runs)))
        say(f"{plural(len(runs), 'run', 'runs')}: {report.totals(runs)}")
    return status
