# SPDX-License-Identifier: MIT
"""npu-vm as a way to run commands."""

import os
import random
import signal
import subprocess
import time
from pathlib import Path

from support import (
    BARE,
    NPU_VM,
    ROOT,
    Shell,
    TestCase,
    environment,
    is_running,
    qemu_of,
    run,
    wait_for,
)

SAMPLE = ROOT / "build/tests/harness-sample"


class Options(TestCase):
    def test_bad_values_are_named(self):
        for *options, message in [
            ("--npus", "9", "from 0 to 8"),
            ("--npus", "two", "'two'"),
            ("--cpus", "1", "from 2 to"),
            ("--memory", "4", "such as 512M"),
            ("--memory", "1M", "from 256M"),
            ("--npu-memory", "33M", "multiple of 2M"),
            ("--timeout", "nan", "positive number"),
            ("--share", "/no/such/folder", "not a folder"),
            ("--share", "/run", "cannot be shared"),
            ("--ephemeral", "--share", ".", "cannot --share"),
            ("--leak-check", "needs --debug-kernel"),
            ("--nodes", "17", "from 1 to 16"),
            ("--gdb-firmware", "--npus", "0", "needs a device"),
            ("--frobnicate", "--frobnicate"),
        ]:
            with self.subTest(options):
                self.fails(run(NPU_VM, *options, "--", "true"), 2, message)

    def test_missing_firmware_is_named(self):
        self.fails(run(NPU_VM, "--firmware", "/no/such.bin", "true"), 125, "/no/such.bin")

    def test_failure_of_qemu_is_shown(self):
        for options in [], ["--keep"]:
            self.fails(run(NPU_VM, *options, "--qemu-arg=-frobnicate", "true"), 125, "-frobnicate")


class Streams(TestCase):
    def test_arguments_streams_and_status_pass_unchanged(self):
        data = random.Random(1).randbytes(1 << 20)
        words = ["two words", "", "'\"$HOME*", "new\nline", "é", "--npus"]
        script = 'cat; printf "[%s]" "$@" >/dev/stderr; exit 42'
        result = run(NPU_VM, *BARE, "--", "sh", "-c", script, "sh", *words, input=data, text=False)
        self.assertEqual(result.stderr.decode(), "".join(f"[{word}]" for word in words))
        self.assertEqual(result.returncode, 42)
        self.assertTrue(result.stdout == data)

    def test_shell_gets_a_terminal_and_restores_ours(self):
        self.check_shell_on_terminal(NPU_VM, *BARE, "--timeout", "200")


class Guest(TestCase):
    @classmethod
    def setUpClass(cls):
        cls.boot(
            *("--npus", "8", "--env", "SET=a b", "--env", "NAMED"),
            env=environment({"NPU_LOG": "", "NPU_X": "x y", "NAMED": "named", "SECRET": "no"}),
        )

    def test_user_is_ordinary(self):
        self.assertNotEqual(self.sh("id -u"), "0")
        self.assertRegex(self.sh("grep CapEff /proc/self/status"), r"\s0+$")
        self.assertNotEqual(self.sh.run("ls /sys/kernel/debug")[0], 0)

    def test_udev_rule_opens_the_devices_to_the_user(self):
        self.assertEqual(self.sh("stat -c %U:%G:%a /dev/accel/*").split(), ["root:render:660"] * 8)
        self.sh("for node in /dev/accel/*; do : <>$node; done")

    def test_udev_rule_tags_the_devices_for_the_user_at_the_seat(self):
        self.assertIn("TAGS=:uaccess:", self.sh("udevadm info /dev/accel/accel7"))

    def test_environment(self):
        text = self.sh('echo "$NPU_BACKEND|$NPU_X|$SET|$NAMED|$SECRET"')
        self.assertEqual(text, "drm|x y|a b|named|")

    def test_clock_runs_at_the_hosts_rate(self):
        def sample():
            before = time.monotonic()
            return before, float(self.sh("cat /proc/uptime").split()[0]), time.monotonic()

        first = sample()
        time.sleep(1)
        last = sample()
        self.assertGreater(last[1] - first[1], 0.95 * (last[0] - first[2]))
        self.assertLess(last[1] - first[1], 1.05 * (last[2] - first[0]))

    def test_idle_guest_is_cheap(self):
        def cpu_seconds():
            fields = Path(f"/proc/{self.sh.qemu_pid()}/stat").read_text().rpartition(")")[2].split()
            return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

        def idle():
            before = cpu_seconds()
            time.sleep(2)
            return cpu_seconds() - before < 0.03 * 2

        wait_for(idle, "QEMU to use under 3% of a core")
        pages = int(Path(f"/proc/{self.sh.qemu_pid()}/statm").read_text().split()[1])
        self.assertLess(pages * os.sysconf("SC_PAGESIZE"), 1 << 30)

    def test_harness_counts_each_outcome(self):
        status, output = self.sh.run(f"{SAMPLE} '*.passes' '*.fails' '*.dies' '*.skips'")
        self.assertEqual((status, output.splitlines()[-1]), (1, "2 passed, 2 failed, 1 skipped"))
        self.assertEqual(self.sh.run(f"{SAMPLE} nothing")[0], 1)


class Failures(TestCase):
    def test_kernel_warning_fails_its_test_and_the_run(self):
        result = run(NPU_VM, *BARE, "--root", SAMPLE, "*.warns", "*.passes_afterwards")
        self.fails(result, 125, "reported a bug: WARNING: on purpose")
        self.assertIn("harness_sample.warns: the kernel reported", result.stdout)
        self.assertEqual(result.stdout.splitlines()[-1], "1 passed, 1 failed, 0 skipped")

    def test_time_limit(self):
        self.fails(run(NPU_VM, *BARE, "--timeout", "1", "sleep", "1000"), 124, "timed out")

    def test_no_signal_leaves_qemu_behind(self):
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGKILL):
            with (
                self.subTest(number),
                subprocess.Popen(
                    ["env", "--default-signal", NPU_VM, *BARE, "sleep", "1000"],
                    stdin=subprocess.DEVNULL,
                ) as process,
            ):
                qemu = wait_for(lambda: qemu_of(process.pid), "QEMU to start")
                process.send_signal(number)
                self.assertEqual(process.wait(100), -number)
                wait_for(lambda qemu=qemu: not is_running(qemu), "QEMU to end")

    def test_death_of_qemu_is_a_failure(self):
        shell = Shell(*BARE, stderr=subprocess.PIPE)
        os.kill(shell.qemu_pid(), signal.SIGKILL)
        with shell.process.stderr as errors:
            self.assertIn("QEMU was killed by SIGKILL", errors.read())
        self.assertEqual(shell.close(), 125)
