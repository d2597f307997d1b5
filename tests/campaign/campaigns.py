# SPDX-License-Identifier: MIT
"""Runs a campaign, and reads its table."""

import re
from typing import NamedTuple

from support import BIN, ROOT, TestCase, run

NPU_RUN = BIN / "npu-run"
JOB = ROOT / "build/tests/campaign-job"
SAMPLE = ROOT / "build/tests/run-sample"
ROW = re.compile(r"^ *\d+  (.{16}) +[\d.]+  (.* --inject (\S+) -- .*)$", re.MULTILINE)


class Row(NamedTuple):
    outcome: str
    command: str
    fault: str

    @property
    def kind(self):
        return self.fault.split(",")[0]


def rows_of(output):
    return [Row(outcome.strip(), *rest) for outcome, *rest in ROW.findall(output)]


class CampaignCase(TestCase):
    def campaign(self, *arguments, status, wrapper=(), env=None, **options):
        """Returns the table's rows, and leaves all that was said in self.said."""
        options.setdefault("cwd", self.folder())
        env = {"NPU_THREADS": "1"} | (env or {})
        result = run(*wrapper, NPU_RUN, "--faults", *arguments, env=env, **options)
        self.said = result.stderr
        self.assertEqual(result.returncode, status, result.stdout + result.stderr)
        return rows_of(result.stdout)
