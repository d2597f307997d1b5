# SPDX-License-Identifier: MIT
"""The debug kernel has the checks that the long suites count on."""

from support import NPU_VM, ROOT, TestCase, run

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
