# SPDX-License-Identifier: MIT
"""The debug kernel has the checks that the long suites count on."""

import re
import subprocess

from support import NPU_VM, NPU_VM_CTL, ROOT, TestCase, environment, gdb, run

CHECKED = ["--debug-kernel", "--leak-check", "--memory", "512M", "--root"]
LEAKY_MODULE = ROOT / "build/vm/debug-kernel/headers/samples/kmemleak/kmemleak-test.ko"


class DebugKernel(TestCase):
    @classmethod
    def setUpClass(cls):
        cls.boot(*CHECKED, "--iommu")

    def test_driver_loads(self):
        self.sh("test -c /dev/accel/accel0")

    def test_checkers_are_running(self):
        self.sh("dmesg | grep 'KernelAddressSanitizer initialized'")
        self.sh("grep 'debug_locks: *1' /proc/lockdep_stats")
        self.sh("grep __ubsan_handle_out_of_bounds /proc/kallsyms")
        self.assertEqual(self.sh("cat /sys/kernel/debug/dma-api/disabled"), "N")

    def test_test_facilities_exist(self):
        self.sh(
            "cd /sys/kernel/debug && ls -d failslab fail_page_alloc kmemleak kunit sync/sw_sync"
        )
        self.sh("ls /dev/udmabuf /dev/dma_heap/system /sys/class/iommu/dmar0")


class LeakCheck(TestCase):
    def test_a_leak_fails_the_run_and_is_shown(self):
        result = run(NPU_VM, *CHECKED, "insmod", LEAKY_MODULE)
        self.fails(result, 125, "kmemleak found unreferenced objects")
        self.assertIn("unreferenced object 0x", result.stderr)


class Boot(TestCase):
    def test_a_panic_before_init_gets_one_more_try(self):
        result = run(NPU_VM, "--debug-kernel", "--append", "rdinit=/missing", "true")
        self.fails(result, 125, "the guest did not start")
        self.assertEqual(result.stderr.count("booting again after"), 1)


class Gdb(TestCase):
    def test_no_watchdog_fires_in_a_long_stop(self):
        # The longest of the guest's is that for hung tasks, at 120 s.
        limit, stop = 200, 210
        script = f"{ROOT}/build/examples/custom_kernel && cat /proc/uptime && dmesg"
        with subprocess.Popen(
            [NPU_VM, "--debug-kernel", "--gdb", "--timeout", str(limit), "sh", "-c", script],
            env=environment({"NPU_SUBMIT": "fenced"}),
            text=True,
            **dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE),
        ) as guest:
            self.addCleanup(guest.kill)
            self.assertTrue(any("waits for gdb" in line for line in guest.stderr))
            # After the ioctl, a job is under way.
            commands = gdb("tbreak npu_ioctl_submit", "continue", "finish", f"shell sleep {stop}")
            session = run(NPU_VM_CTL, "--vm", str(guest.pid), *commands, timeout=limit + stop)
            output, errors = guest.communicate(timeout=limit)
        self.assertRegex(self.succeeds(session), r"drm_ioctl_kernel \(\)\nValue returned is .* = 0")
        self.assertEqual(guest.returncode, 0, errors)
        self.assertLess(float(re.search(r"^([0-9.]+) [0-9.]+$", output, re.M)[1]), limit)
        self.assertNotRegex(output, "(?i)stall|lockup|timed out|unstable|npu.*reset")
