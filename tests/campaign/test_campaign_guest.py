# SPDX-License-Identifier: MIT
"""Campaigns through the driver. Each run boots a guest."""

from campaigns import JOB, CampaignCase


class InGuests(CampaignCase):
    def test_a_restart_recovers_from_each_fault(self):
        kinds = "bit-flip,out-of-memory,kill,memory-error"
        options = ("--vm", "--fault-kinds", kinds, "--fault-runs", "4")
        rows = self.campaign(*options, JOB, "sturdy", status=0)
        self.assertEqual([row.outcome for row in rows], ["recovered"] * 4)
        self.assertIn(" --vm ", rows[0].command)

    def test_a_hang_a_corruption_and_a_fault_that_needs_root(self):
        faults = ["out-of-memory,rank=1", "bit-flip,rank=0,after=1", "firmware-crash,launch=1"]
        options = [f"--inject={fault}" for fault in faults]
        rows = self.campaign("--vm", *options, JOB, "fragile", status=1)
        self.assertEqual([row.outcome for row in rows], ["hung", "different result", "error"])
        self.assertIn("needs root", self.said)
