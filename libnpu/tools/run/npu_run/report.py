# SPDX-License-Identifier: MIT
"""A campaign's runs, as a table and as JUnit XML."""

import argparse
import enum
import os
import re
import shlex
import shutil
import sys
from collections import Counter
from dataclasses import dataclass
from xml.etree import ElementTree

NOT_IN_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


class Outcome(enum.Enum):
    RECOVERED = "recovered"
    FAILED_CLEANLY = "failed cleanly"
    HUNG = "hung"
    DIFFERENT = "different result"
    UNCOMPARED = "not compared"
    NOT_REACHED = "not reached"
    ERROR = "error"


JUNIT_ELEMENTS = {
    Outcome.HUNG: "failure",
    Outcome.DIFFERENT: "failure",
    Outcome.UNCOMPARED: "skipped",
    Outcome.NOT_REACHED: "skipped",
    Outcome.ERROR: "error",
}


@dataclass(frozen=True)
class Run:
    fault: str  # empty for a problem of the whole campaign
    outcome: Outcome
    detail: str
    seconds: float = 0
    output: str = ""  # only their ends
    errors: str = ""

    def is_bad(self) -> bool:
        return JUNIT_ELEMENTS.get(self.outcome) in ("failure", "error")


def one_line(text: str) -> str:
    """With escapes for whatever would end the line or steer a terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def _quote(word: str) -> str:
    if word.isprintable():
        return shlex.quote(word)
    escaped = (
        chr(byte) if 0x20 <= byte < 0x7F and byte not in b"\\'" else f"\\{byte:03o}"
        for byte in os.fsencode(word)
    )
    return f"$'{''.join(escaped)}'"


def _join(words: list[str]) -> str:
    return " ".join(map(_quote, words))


def repeat_command(options: argparse.Namespace, fault: str) -> str:
    words = ["npu-run" if shutil.which("npu-run") == sys.argv[0] else sys.argv[0]]
    words += ["--cuda"] * options.cuda + ["--vm"] * options.vm
    words += [f"--vm-arg={argument}" for argument in options.vm_arg]
    if options.devices is not None:
        words += ["--devices", str(options.devices)]
    if options.memory is not None:
        words += ["--memory", f"{options.memory}M"]
    if fault:
        words += ["--inject", fault]
    command = _join([*words, "--", *options.command])
    prepare = options.fault_prepare
    return f"{_join(['sh', '-c', prepare])} && {command}" if prepare else command


def table(options: argparse.Namespace, runs: list[Run]) -> str:
    rows = [f"run  {'outcome':16}  seconds  to repeat it"]
    for number, run in enumerate(runs, 1):
        command = repeat_command(options, run.fault)
        rows.append(f"{number:3}  {run.outcome.value:16}  {run.seconds:7.1f}  {command}")
    return "\n".join(rows) + "\n"


def totals(runs: list[Run]) -> str:
    counts = Counter(run.outcome for run in runs)
    return ", ".join(f"{counts[each]} {each.value}" for each in Outcome if counts[each])


def _xml_text(text: str) -> str:
    return NOT_IN_XML.sub(lambda match: ascii(match[0])[1:-1], text)


def junit(options: argparse.Namespace, runs: list[Run]) -> bytes:
    counts = Counter(JUNIT_ELEMENTS.get(run.outcome) for run in runs)
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        root,
        "testsuite",
        name=f"faults in {_join(options.command)}",
        tests=str(len(runs)),
        failures=str(counts["failure"]),
        errors=str(counts["error"]),
        skipped=str(counts["skipped"]),
        time=f"{sum(run.seconds for run in runs):.3f}",
    )
    for run in runs:
        case = ElementTree.SubElement(
            suite,
            "testcase",
            classname="npu-faults",
            name=one_line(run.fault) or "campaign",
            time=f"{run.seconds:.3f}",
        )
        message = one_line(f"{run.outcome.value}: {run.detail}")
        text = f"{message}\nTo repeat it: {repeat_command(options, run.fault)}\n"
        if tag := JUNIT_ELEMENTS.get(run.outcome):
            ElementTree.SubElement(case, tag, type=run.outcome.value, message=message).text = text
        ElementTree.SubElement(case, "system-out").text = _xml_text(f"{text}\n{run.output}")
        ElementTree.SubElement(case, "system-err").text = _xml_text(run.errors)
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)) + b"\n"
