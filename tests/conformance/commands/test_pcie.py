# SPDX-License-Identifier: MIT
"""The QEMU device and npu-vm-ctl, with no driver: registers are read through /dev/mem."""

import os
from pathlib import Path

from support import BIN, NPU_VM, TestCase, run, wait_for

NAME = f"test-{os.getpid()}"
REGISTERS, DOORBELLS, MEMORY = 0, 2, 4
REG_ID, REG_MEMORY_SIZE, REG_STATE, REG_CONTROL = 0, 8, 0x100, 0x108
REG_ZERO_ADDR, REG_ZERO_SIZE = 0x200, 0x208
CONTROL_BOOT, CORE_OFF, CORE_BAD_IMAGE = 2, 0, 3
ID = 0x3055504E00000001
GONE = (1 << 64) - 1


def sysfs(slot):
    return f"/sys/bus/pci/devices/0000:0{slot + 1}:00.0"


def control(*words):
    return run(BIN / "npu-vm-ctl", "--vm", NAME, *words)


class Device(TestCase):
    @classmethod
    def setUpClass(cls):
        cls.boot("--npus", "4", "--npu-memory", "96m", "--no-driver", "--root", "--name", NAME)

    def bar(self, slot, index):
        return int(self.sh(f"cat {sysfs(slot)}/resource").splitlines()[index].split()[0], 16)

    def read(self, address):
        return int(self.sh(f"busybox devmem {address} 64"), 16)

    def write(self, address, value):
        self.sh(f"busybox devmem {address} 64 {value}")

    def await_working_device(self, slot):
        self.sh.wait_for(f"test -e {sysfs(slot)}/resource0 && echo 1 >{sysfs(slot)}/enable")
        self.assertEqual(self.read(self.bar(slot, REGISTERS) + REG_ID), ID)

    def test_identity(self):
        identity = self.sh(f"cd {sysfs(0)} && cat vendor device class").split()
        self.assertEqual(identity, ["0x1af4", "0x10f4", "0x120000"])
        self.assertEqual(self.read(self.bar(0, REGISTERS) + REG_ID), ID)
        self.assertEqual(self.read(self.bar(0, REGISTERS) + REG_MEMORY_SIZE), 96 << 20)

    def test_resets_stop_the_core_and_keep_memory(self):
        registers, memory = self.bar(0, REGISTERS), self.bar(0, MEMORY)
        set_command = "printf '\\%o' | dd of=config bs=1 seek=4 conv=notrunc"
        self.write(memory, 0x1234)
        for reset in [
            "echo flr >reset_method && echo 1 >reset",
            "echo bus >reset_method && echo 1 >reset",
            f"{set_command % 6} && {set_command % 2}",  # bus mastering on, then off
        ]:
            self.write(registers + REG_CONTROL, CONTROL_BOOT)
            wait_for(lambda: self.read(registers + REG_STATE) == CORE_BAD_IMAGE, "the boot to fail")
            self.sh(f"cd {sysfs(0)} && {reset}")
            self.assertEqual(self.read(registers + REG_STATE), CORE_OFF)
            self.assertEqual(self.read(memory), 0x1234)

    def test_zeroing_gives_pages_back_to_the_host(self):
        def resident():
            pages = Path(f"/proc/{self.sh.qemu_pid()}/statm").read_text().split()[1]
            return int(pages) * os.sysconf("SC_PAGESIZE")

        registers, memory = self.bar(0, REGISTERS), self.bar(0, MEMORY)
        touch = "import mmap; mmap.mmap(0, 96 << 20)[::4096] = b'x' * (96 << 8)"
        self.sh(f'/usr/bin/python3 -Sc "{touch}" <>{sysfs(0)}/resource4')
        self.write(registers + REG_ZERO_ADDR, 4096)
        before = resident()
        self.write(registers + REG_ZERO_SIZE, (96 << 20) - 4096)
        self.assertGreater(before - resident(), 48 << 20)
        self.assertEqual(self.read(memory) & 0xFF, ord("x"))
        self.assertEqual(self.read(memory + 4096), 0)

    def test_stray_accesses_are_harmless(self):
        registers, doorbells = self.bar(0, REGISTERS), self.bar(0, DOORBELLS)
        for address in (registers + 1, registers + 0x7F8, doorbells + 8, doorbells + 0xFFF000):
            self.sh(f"for width in 8 32 64; do busybox devmem {address} $width 77; done")
        self.write(self.bar(0, MEMORY) + (100 << 20), 1)
        self.assertEqual(self.read(registers + REG_ID), ID)

    def test_each_kind_of_error_reaches_the_guest(self):
        for kind, line in [
            ("correctable", "Correctable error message received"),
            ("NonFatal", "Uncorrectable (Non-Fatal) error message received"),
            ("fatal", "Uncorrectable (Fatal) error message received"),
        ]:
            self.sh(f"npu-vm-ctl aer 1 {kind}")
            self.sh.wait_for(f"dmesg | grep -F '{line} from 0000:02:00.0'")

    def test_surprise_removal_reads_all_ones(self):
        registers, memory = self.bar(2, REGISTERS), self.bar(2, MEMORY)
        self.write(memory, 0x1234)
        # Without its service driver the port is not powered off, and the guest notices nothing.
        driver = "/sys/bus/pci_express/drivers/pciehp"
        service = self.sh(f"cd {driver} && echo 0000:00:12.0:*")
        self.sh(f"echo {service} >{driver}/unbind")
        self.succeeds(control("unplug", "2", "surprise"))
        self.assertEqual(self.read(registers + REG_ID), GONE)
        self.assertEqual(self.read(memory), GONE)
        self.assertEqual(self.sh(f"od -An -N4 -tx4 {sysfs(2)}/config"), "ffffffff")

    def test_unplug_and_plug(self):
        for how in (["surprise"], []):
            self.write(self.bar(3, MEMORY), 0x1234)
            self.succeeds(control("unplug", "3", *how))
            self.sh.wait_for(f"test ! -e {sysfs(3)}")
            self.fails(control("unplug", "3"), 1, "slot 3 is empty")
            self.sh("npu-vm-ctl plug 3")
            self.await_working_device(3)
            self.assertEqual(self.read(self.bar(3, MEMORY)), 0)

    def test_bad_requests_are_named(self):
        self.fails(control("plug", "0"), 1, "slot 0 is in use")
        self.fails(control("unplug", "4"), 1, "no slot '4'")
        self.fails(control("aer", "0", "mild"), 1, "unknown request 'aer 0 mild'")
        self.fails(control("wake"), 1, "not in suspended state")
        self.fails(run(BIN / "npu-vm-ctl", "--vm", f"{NAME}-x", "wake"), 1, "cannot reach")
        self.fails(run(NPU_VM, "--name", NAME, "true"), 125, "already running")


class Suspend(TestCase):
    def test_guest_wakes_and_the_command_goes_on(self):
        script = (
            "for round in 1 2 3; do echo mem >/sys/power/state; done; "
            "cat /sys/power/suspend_stats/success; dmesg | grep -c 'Waking up.*S3'"
        )
        result = run(NPU_VM, "--no-driver", "--standalone", "--", "sh", "-c", script)
        self.assertEqual(self.succeeds(result).split(), ["3", "3"])
