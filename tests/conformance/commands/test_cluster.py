# SPDX-License-Identifier: MIT
"""Jobs on several nodes, and the loss of one. test_vm_keep.py has the quick tests of --nodes."""

import os
import subprocess
import time
from pathlib import Path

from support import BARE, NPU_VM, NPU_VM_CTL, ROOT, Kept, TestCase, environment, run

SAMPLE = ROOT / "build/tests/cluster-sample"
TORCHRUN = ROOT / "build/python/bin/torchrun"
# The promise of Documentation/guide/collectives.md.
NOTICE_SECONDS = 30


class Job(TestCase):
    def lose(self, control, request, job, *messages):
        """The job's next lines must come in time, and have these messages."""
        self.succeeds(run(*control, *request.split()))
        start = time.monotonic()
        lines = "".join(job.stdout.readline() for _ in messages)
        self.assertLess(time.monotonic() - start, NOTICE_SECONDS, lines)
        for message in messages:
            self.assertIn(message, lines)


class Nodes(Job):
    def test_a_lost_node_is_named(self):
        vm = Kept(self.addCleanup, "--nodes", "2", "--npu-memory", "256M")
        for request, messages in [
            ("cut 1", ["rank 0 died", "rank 1 died"]),
            ("power-off 1", ["rank 1 died"]),
        ]:
            with vm.start("--node", "all", "exec", "env", "-C", self.folder(), SAMPLE) as job:
                for _ in range(2):
                    self.assertEqual(job.stdout.readline(), "reduced on 2 hosts\n")
                self.lose(vm.control, request, job, *messages)
                self.assertEqual(job.wait(100), 3)
            vm("restore", "1")

    def test_a_panic_ends_all_nodes(self):
        script = '[ "$NPU_VM_NODE" = 0 ] || echo c >/proc/sysrq-trigger; sleep 1000'
        result = run(NPU_VM, *BARE, "--nodes", "2", "--root", "sh", "-c", script)
        self.fails(result, 125, "node 1: the guest's kernel panicked")
        self.assertNotIn("node 0:", result.stderr)

    def test_a_node_that_is_powered_off_does_not_count(self):
        script = '[ "$NPU_VM_NODE" = 0 ] && npu-vm-ctl power-off 1 || sleep 1000'
        result = run(NPU_VM, *BARE, "--debug-kernel", "--nodes", "2", "sh", "-c", script)
        self.fails(result, 0, "node 1: the guest was powered off")


class Torchrun(Job):
    def test_two_nodes_train_and_a_lost_one_is_named(self):
        name, log = f"test-{os.getpid()}", self.folder() / "log"
        command = [NPU_VM, "--nodes", "2", "--name", name, "--timeout", "3000", "--", TORCHRUN]
        with (
            log.open("w") as errors,
            subprocess.Popen(
                [*command, Path(__file__).with_name("cluster_job.py")],
                env=environment({"NPU_LOG": "info", "NPU_FALLBACK": "error"}),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
            ) as job,
        ):
            try:
                lines = sorted(job.stdout.readline() for _ in range(2))
                expected = [f"trained as {rank} of 2 on drm\n" for rank in range(2)]
                self.assertEqual(lines, expected, log.read_text())
                self.lose([NPU_VM_CTL, "--vm", name], "power-off 1", job, "rank 1 died")
                self.assertEqual(job.wait(900), 1, log.read_text())
            finally:
                job.terminate()
        self.assertRegex(log.read_text(), "through libfabric .* on eth0")
