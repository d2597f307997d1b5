# SPDX-License-Identifier: MIT
"""npu-vm --gdb, with the real gdb. test_vm_debug.py has the long stops."""

import os
import re
import stat
from pathlib import Path

from support import Kept, TestCase, gdb


class Kernel(TestCase):
    def test_breakpoints_in_probe_and_in_an_ioctl(self):
        vm = Kept(self.addCleanup, "--gdb", "--npu-memory", "64M")
        self.assertIn(f"npu-vm-ctl --vm {vm.name} gdb", vm.messages)
        status = self.succeeds(vm("status"))
        self.assertIn("stopped for gdb", status)
        folder = Path(status.split()[-1]).parent
        self.assertEqual(stat.S_IMODE(folder.stat().st_mode), 0o700)
        self.assertEqual(folder.stat().st_uid, os.geteuid())

        output = self.succeeds(vm(*gdb("break npu_probe", "continue", "p/x pdev->device", "bt 2")))
        self.assertRegex(output, r"Breakpoint \d+, npu_probe \(pdev=0x.*npu_drv\.c:\d+")
        self.assertIn("= 0x10f4", output)
        self.assertRegex(output, r"#1 .* in (local_pci_probe|pci_device_probe) ")

        # This time the driver is there already. It then moves, as it is loaded again.
        commands = gdb("break npu_ioctl_query", "p npu_fw_timeout_ms", "continue", "bt 2", "next")
        reload = "rmmod npu && modprobe npu && npu-smi"
        vm.sh("true")
        with vm.start(*commands) as session:
            while "= 3000" not in (line := session.stdout.readline()):
                self.assertTrue(line, "gdb did not print the driver's parameter")
            self.assertIn("0000:01:00.0", self.succeeds(vm("exec", "--root", "sh", "-c", reload)))
            output = session.stdout.read()
        self.assertIn("Loaded the symbols", output)
        self.assertRegex(
            output, re.compile(r"#0 +npu_ioctl_query \(.*^#1 .* drm_ioctl", re.S | re.M)
        )

        self.succeeds(vm("stop"))
        self.assertFalse(folder.exists())
