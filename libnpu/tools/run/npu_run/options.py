# SPDX-License-Identifier: MIT
"""The command line."""

import argparse
import math
import os
import re
from pathlib import Path

from .plan import KINDS

MAX_DEVICES = 16
MIN_MEBIBYTES = 16
MAX_GIBIBYTES = 256


def _devices(text: str) -> int:
    if not re.fullmatch("[0-9]{1,9}", text) or int(text) > MAX_DEVICES:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 0 to {MAX_DEVICES}")
    return int(text)


def _mebibytes(text: str) -> int:
    match = re.fullmatch(r"([0-9]{1,9})\s*([MG])(?:i?B)?", text, re.IGNORECASE)
    size = int(match[1]) << (10 if match[2] in "Gg" else 0) if match else 0
    if not MIN_MEBIBYTES <= size <= MAX_GIBIBYTES << 10:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a size from {MIN_MEBIBYTES}M to {MAX_GIBIBYTES}G"
        )
    return size


def _file(text: str) -> Path:
    if Path(text).is_dir():
        raise argparse.ArgumentTypeError(f"{text!r} is a folder, not a file")
    return Path(text)


def _input_file(text: str) -> Path:
    path = Path(text).absolute()
    if not path.is_file() or not os.access(path, os.R_OK):
        raise argparse.ArgumentTypeError(f"cannot read {str(path)!r}")
    return path


def _output_file(text: str) -> Path:
    # The command may change its working directory.
    path = _file(text).absolute()
    if not os.access(path if path.exists() else f"{path.parent}/", os.W_OK):
        raise argparse.ArgumentTypeError(f"cannot write {str(path)!r}")
    return path


def _whole(text: str) -> int:
    if not re.fullmatch("[0-9]{1,20}", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of up to 20 digits")
    return int(text)


def _runs(text: str) -> int:
    if not _whole(text):
        raise argparse.ArgumentTypeError("there must be at least one run")
    return int(text)


def _duration(text: str) -> float:
    if not re.fullmatch(r"[0-9]*\.?[0-9]+", text) or not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number above 0")
    return float(text)


def _kinds(text: str) -> list[str]:
    kinds = [kind.strip().lower().replace("_", "-") for kind in text.split(",")]
    for kind in kinds:
        if kind not in KINDS:
            raise argparse.ArgumentTypeError(f"{kind!r} is not one of: {', '.join(KINDS)}")
    return list(dict.fromkeys(kinds))


def _pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"{text!r} is no regular expression: {error}") from None


def _add_campaign(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("fault campaigns", "The others need --faults.").add_argument
    add("--faults", action="store_true", help="run COMMAND many times, with one fault in each run")
    add("--fault-runs", type=_runs, metavar="N", help="make N runs (default 20)")
    add("--fault-minutes", type=_duration, metavar="N", help="start no run after N minutes")
    add("--fault-seed", type=_whole, metavar="N", help="choose other faults (default 1)")
    add("--fault-kinds", type=_kinds, metavar="KIND,...", help=f"some of: {', '.join(KINDS)}")
    add("--fault-timeout", type=_duration, metavar="SECONDS", help="when a run counts as hung")
    add("--fault-prepare", metavar="SCRIPT", help="have the shell run this before each run")
    add("--fault-match", type=_pattern, metavar="REGEX", help="compare only this of the output")
    add(
        "--fault-result",
        type=_file,
        action="append",
        default=[],
        metavar="FILE",
        help="compare this file instead of the output; may be repeated",
    )
    add("--fault-junit", type=_output_file, metavar="FILE", help="write the runs as JUnit XML")


def _check_campaign(parser: argparse.ArgumentParser, options: argparse.Namespace) -> None:
    for name, value in vars(options).items():
        if value is None or value is False or value == []:
            continue
        option = f"--{name.replace('_', '-')}"
        if name.startswith("fault_") and not options.faults:
            parser.error(f"{option} needs --faults")
        if name.startswith(("check", "trace")) and options.faults:
            parser.error(f"{option} does not go with --faults; add it when you repeat one run")
        if name in ("fault_runs", "fault_seed", "fault_kinds") and options.inject:
            parser.error(f"{option} has nothing to choose, since --inject names the faults")


def parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="npu-run",
        usage="%(prog)s [OPTION...] -- COMMAND...",
        description="Runs COMMAND, and every process that it starts, with emulated NPUs. "
        "Then prints one line on what ran on them and what fell back to the CPU.",
        epilog="The exit status is COMMAND's, 66 if the checker has findings, "
        "or 125 if npu-run itself failed. A fault campaign gives 1 if it finds a problem.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    add("--cuda", action="store_true", help="run PyTorch code for CUDA on the NPUs")
    add("--devices", type=_devices, metavar="N", help="how many devices there are (default 2)")
    add("--memory", type=_mebibytes, metavar="SIZE", help="each device's memory (default 4G)")
    add("--vm", action="store_true", help="run in a guest, on the kernel driver")
    add("--vm-arg", action="append", default=[], metavar="ARG", help="pass ARG to npu-vm")
    add(
        "--inject",
        action="append",
        default=[],
        metavar="FAULT",
        help="arm a fault, such as memory-error,after=500; may be repeated",
    )
    add("--trace", type=_output_file, metavar="FILE", help="write a trace for Perfetto")
    add = parser.add_argument_group("the checker", "Each of these turns it on.").add_argument
    add("--check", action="store_true", help="look for races, memory errors and deadlocks")
    add("--check-stop", action="store_true", help="end a process at its first finding")
    add("--check-json", type=_output_file, metavar="FILE", help="also write the findings as JSON")
    add("--check-suppressions", type=_input_file, metavar="FILE", help="leave these findings out")
    _add_campaign(parser)

    options = parser.parse_args(arguments)
    if options.command[:1] == ["--"]:
        del options.command[0]
    if not options.command:
        parser.error("there is no command to run")
    if options.vm_arg and not options.vm:
        parser.error("--vm-arg needs --vm")
    _check_campaign(parser, options)
    return options
