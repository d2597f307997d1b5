# SPDX-License-Identifier: MIT
"""The debug kernel has the checks that the long suites count on."""

import os
import socket
import subprocess

from support import BARE, LIMIT, NPU_VM, NPU_VM_CTL, ROOT, TestCase, environment, gdb, run, wait_for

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

    def test_a_kept_guest_is_checked_when_it_is_stopped(self):
        name = f"test-{os.getpid()}"
        script = f"insmod {LEAKY_MODULE} && echo loaded; exit 7"
        result = run(NPU_VM, *CHECKED, "--keep", "--name", name, "sh", "-c", script)
        stopped = run(NPU_VM_CTL, "--vm", name, "stop")
        self.assertEqual((result.returncode, result.stdout), (7, "loaded\n"), result.stderr)
        self.fails(stopped, 1, "kmemleak found unreferenced objects")
        self.assertIn("unreferenced object 0x", stopped.stderr)


class Boot(TestCase):
    def test_a_panic_before_init_gets_one_more_try(self):
        result = run(NPU_VM, "--debug-kernel", "--append", "rdinit=/missing", "true")
        self.fails(result, 125, "the guest did not start")
        self.assertEqual(result.stderr.count("booting again after"), 1)


class Gdb(TestCase):
    def start(self, *arguments, env):
        guest = subprocess.Popen(
            [NPU_VM, "--gdb", *arguments],
            env=environment(env),
            text=True,
            **dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE),
        )
        self.enterContext(guest)
        self.addCleanup(guest.terminate)
        return guest

    def test_no_watchdog_of_the_guest_fires_in_a_long_stop(self):
        # The longest is that for hung tasks, at 120 s.
        stop = 130
        script = f"{ROOT}/build/examples/custom_kernel && dmesg"
        guest = self.start("--debug-kernel", "sh", "-c", script, env={"NPU_SUBMIT": "fenced"})
        self.assertTrue(any("waits for gdb" in line for line in guest.stderr))
        # After the ioctl, a job is under way.
        commands = ["tbreak npu_ioctl_submit", "continue", "finish", "p (long)jiffies"]
        commands += [f"shell sleep {stop}", "tbreak do_exit", "continue"]
        commands += [f"p ((long)jiffies - $) / 250 < {stop}"]
        session = run(NPU_VM_CTL, "--vm", str(guest.pid), *gdb(*commands), timeout=3 * LIMIT)
        output, errors = guest.communicate(timeout=LIMIT)
        self.assertRegex(self.succeeds(session), r"(?s)Value returned is \$1 = 0\n.*\$3 = 1\n")
        self.assertEqual(guest.returncode, 0, errors)
        self.assertNotRegex(output, r"(?i)\bstall|lockup|timed out|npu.*reset")

    def test_the_time_limit_does_not_count_a_stop(self):
        work, limit = self.folder(), 30
        guest = self.start(*BARE, "--timeout", str(limit), "sleep", "1000", env={"TMPDIR": work})
        path = wait_for(lambda: next(work.glob("*/*.socket"), None), "the socket")
        # QEMU stops the guest for whoever connects.
        with socket.socket(socket.AF_UNIX) as stub:
            wait_for(lambda: stub.connect_ex(str(path)) == 0, "QEMU to listen")
            self.assertRaises(subprocess.TimeoutExpired, guest.wait, limit + 5)
            stub.sendall(b"+$D#44")  # detach
            self.assertEqual(guest.wait(LIMIT), 124)
        self.assertEqual(list(work.iterdir()), [])
