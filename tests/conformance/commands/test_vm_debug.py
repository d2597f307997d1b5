# SPDX-License-Identifier: MIT
"""The debug kernel has the checks that the long suites count on."""

from support import TestCase


class DebugKernel(TestCase):
    @classmethod
    def setUpClass(cls):
        cls.boot("--debug-kernel", "--leak-check", "--root", "--iommu")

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
