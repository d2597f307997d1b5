# SPDX-License-Identifier: MIT
"""npu-run: runs a command with NPUs, and says what ran on them.

It needs only the standard library. The command's processes learn everything from their environment.
"""

import os
import sys
import tempfile
from pathlib import Path

from . import command, findings, options, process, tally
from .process import EXIT_FAILED, say

EXIT_CANNOT_RUN = 126
EXIT_NOT_FOUND = 127
# In the wheel, that package holds libnpu's files.
WHEEL_PREFIX = Path(__file__).absolute().parent.parent / "torch_npu"


def _run(arguments: list[str], environment: dict[str, str], folder: Path) -> int:
    try:
        status = process.run(arguments, environment)
    except OSError as error:
        say(f"cannot run {arguments[0]!r}: {error.strerror}")
        return EXIT_NOT_FOUND if isinstance(error, FileNotFoundError) else EXIT_CANNOT_RUN
    found = findings.count(folder)
    parts = [tally.summarize(folder)]
    if found or environment.get("NPU_CHECK", "").lower() in ("1", "true", "on", "stop"):
        parts.append(findings.describe(found))
    say("; ".join(parts))
    if outer := os.environ.get("NPU_RUN_DIR"):
        tally.hand_over(folder, Path(outer))
    return findings.EXIT_STATUS if found and status >= 0 else status


def main(prefix: Path = WHEEL_PREFIX) -> int:
    chosen = options.parse(sys.argv[1:])
    try:
        if chosen.faults:
            # Its imports would slow every other start down.
            from . import campaign

            return process.end_like(campaign.run(chosen, prefix))
        # A process that the command left behind may still add a file.
        with tempfile.TemporaryDirectory(prefix="npu-run-", ignore_cleanup_errors=True) as name:
            folder = Path(name).absolute()
            status = _run(*command.prepare(chosen, prefix, folder), folder)
    except (command.CommandError, OSError) as error:
        say(str(error))
        return EXIT_FAILED
    return process.end_like(status)
