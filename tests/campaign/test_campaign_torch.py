# SPDX-License-Identifier: MIT
"""Campaigns over training under torchrun, in a network namespace of the test's own."""

from campaigns import CampaignCase
from support import ROOT, run

EXAMPLES = ROOT / "libnpu/bindings/torch/examples"
HOSTS = ROOT / "tests/two-hosts.sh"
TORCHRUN = [ROOT / "build/python/bin/torchrun", "--master-addr", "10.77.0.1"]
CUT_LINE = """import os, torch
print("loss", end=" ")
try:
    torch.ones(2, device="npu").sum().item()
except torch.AcceleratorError:
    os.write(1, b"a line of another rank\\n")
print(1)"""


class Resuming(CampaignCase):
    def train(self, script, *options, status):
        if run(HOSTS, "true").returncode == 77:
            self.skipTest("cannot create network namespaces")
        return self.campaign(
            *("--fault-prepare", "rm -f checkpoint.pt", *options, "--"),
            *(*TORCHRUN, "--nproc-per-node", "2", "--max-restarts", "1", script),
            status=status,
            wrapper=[HOSTS],
            env={"OMP_NUM_THREADS": "1", "PYTHONPATH": str(EXAMPLES)},
            timeout=3000,
        )

    def test_the_example_recovers_from_every_fault_that_it_is_told_of(self):
        kinds = "kill,out-of-memory,memory-error,engine-hang,firmware-crash"
        options = ("--fault-kinds", kinds, "--fault-runs", "10")
        rows = self.train(EXAMPLES / "resume_after_fault.py", *options, status=0)
        self.assertEqual([row.outcome for row in rows], ["recovered"] * 10)

    def test_the_fragile_twin_hangs_and_corrupts_its_result(self):
        options = ("--fault-kinds", "kill,out-of-memory", "--fault-runs", "4")
        rows = self.train(ROOT / "tests/campaign/fragile_resume.py", *options, status=1)
        found = {(row.kind, row.outcome) for row in rows}
        self.assertLessEqual({("out-of-memory", "hung"), ("kill", "different result")}, found)


class Lines(CampaignCase):
    def test_another_rank_does_not_cut_an_unbuffered_line(self):
        job = (ROOT / "build/python/bin/python", "-u", "-c", CUT_LINE)
        (row,) = self.campaign("--inject=memory-error,launch=0", "--", *job, status=0)
        self.assertEqual(row.outcome, "recovered")
