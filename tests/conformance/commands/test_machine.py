# SPDX-License-Identifier: MIT
"""The device obeys the machine around it. There is no guest: QEMU's qtest protocol plays its part.

TEST_QEMU names another folder with a qemu-system-x86_64 than the build's own.
"""

import base64
import json
import os
import socket
import subprocess
import time
from pathlib import Path

import bare_driver as bare
from bare_driver import DOORBELLS, FAULT_BUS, MEMORY, PAGE, REGISTERS, fill, until, words, write
from support import LIMIT, ROOT, TestCase

QEMU = Path(os.environ.get("TEST_QEMU", ROOT / "build/vm/qemu")) / "qemu-system-x86_64"
MODEL = ROOT / "build/lib/libnpu-model.so.1"
FIRMWARE = ROOT / "build/lib/firmware/npu/npu-fw.bin"
SLOT = 4
BARS = {REGISTERS: 0xE0000000, DOORBELLS: 0xE1000000, MEMORY: 0xE2000000}
# The CPU starts with a jump to CODE.
CODE, BIOS = 0x1000, bytes(0xFFF0) + bytes.fromhex("ea00100000").ljust(16, b"\0")
HALT = bytes.fromhex("f4ebfd")
DATA, DATA_SIZE = 4 << 20, 4 << 20
FILLS = b"".join(fill(DATA, pattern, DATA_SIZE) for pattern in range(1, 1000))


class Machine:
    def __init__(self, test, *options, properties="", code=HALT):
        folder = test.folder()
        (folder / "bios").write_bytes(BIOS)
        self.log = folder / "log"
        (qtest, qtest_end), (qmp, qmp_end) = socket.socketpair(), socket.socketpair()
        library = str(MODEL).replace(",", ",,")
        command = [QEMU, "-nodefaults", "-display", "none", "-S", "-machine", "q35", "-m", "64M"]
        command += ["-accel", "tcg", "-bios", folder / "bios", "-D", self.log, *options]
        command += [
            "-device",
            f"npu,addr={SLOT},memory=16M,threads=2,library={library}{properties}",
        ]
        command += ["-chardev", f"socket,id=test,fd={qtest_end.fileno()}"]
        command += ["-object", "qtest,id=test,chardev=test,log=/dev/null"]
        command += ["-chardev", f"socket,id=qmp,fd={qmp_end.fileno()}"]
        command += ["-qmp", "chardev:qmp"]
        with qtest, qtest_end, qmp, qmp_end, (folder / "errors").open("w") as errors:
            self.errors = folder / "errors"
            process = subprocess.Popen(
                command, pass_fds=[qtest_end.fileno(), qmp_end.fileno()], stderr=errors
            )
            for end in (qtest, qmp):
                end.settimeout(LIMIT / 3)
            self.qtest_file, self.qmp_file = qtest.makefile("rw"), qmp.makefile("rw")
        for cleanup in (self.qtest_file.close, self.qmp_file.close, process.wait, process.kill):
            test.addCleanup(cleanup)

        self.qmp("qmp_capabilities")
        self.write(CODE, code)
        for bar, address in BARS.items():
            self.configure(0x10 + 4 * bar, address)
        self.configure(4, 6)
        self.qmp("cont")
        self.driver = bare.Driver(self, FIRMWARE.read_bytes())

    def answer(self, file):
        line = file.readline()
        assert line, f"QEMU ended: {self.errors.read_text()}"
        return line

    def qmp(self, command):
        print(json.dumps({"execute": command}), file=self.qmp_file, flush=True)
        while "return" not in (reply := json.loads(self.answer(self.qmp_file))):
            assert "error" not in reply, reply

    def qtest(self, *command):
        print(*command, file=self.qtest_file, flush=True)
        status, *values = self.answer(self.qtest_file).split()
        assert status == "OK", (command, values)
        return values

    def configure(self, register, value):
        self.qtest("outl", 0xCF8, 1 << 31 | SLOT << 11 | register)
        self.qtest("outl", 0xCFC, value)

    def read(self, address):
        return int(self.qtest("readq", address)[0], 16)

    def write(self, address, data):
        self.qtest("b64write", address, len(data), base64.b64encode(data).decode())

    def load(self, bar, offset):
        return self.read(BARS[bar] + offset)

    def store(self, bar, offset, value, size=8):
        self.qtest("writeq" if size == 8 else "writel", BARS[bar] + offset, value)

    def copy(self, bar, offset, data):
        self.write(BARS[bar] + offset, data)

    def sample(self):
        """Words from all over DATA."""
        return [self.read(DATA + offset) for offset in range(0, DATA_SIZE, DATA_SIZE // 16)]

    def count(self, event):
        return self.log.read_text().count(f"{event} ")


class IommuMachine(Machine):
    """An Intel IOMMU whose tables start out mapping each page to itself."""

    BASE = 0xFED90000
    COMMAND, ROOT_ADDRESS, FAULT_STATUS, FAULT_CONTROL, FAULT_DATA = 0x18, 0x20, 0x34, 0x38, 0x3C
    FAULT_ADDRESS, INVALIDATE_ADDRESS, INVALIDATE = 0x40, 0xF0, 0xF8
    GLOBAL, DOMAIN, PAGES = 1, 2, 3
    LEAVES = (32 << 20) + 5 * PAGE

    def __init__(self, test):
        super().__init__(test, "-device", "intel-iommu,aw-bits=48")

    def enable(self):
        root, context, top, upper, middle = range(self.LEAVES - 5 * PAGE, self.LEAVES, PAGE)
        self.write(root, words(context | 1))
        self.write(context + 16 * (SLOT << 3), words(top | 1, 1 << 8 | 2))
        self.write(top, words(upper | 3))
        self.write(upper, words(middle | 3))
        self.write(middle, words(*(self.LEAVES + index * PAGE | 3 for index in range(8))))
        self.write(self.LEAVES, words(*(page | 3 for page in range(0, bare.BUS_SIZE, PAGE))))
        self.qtest("writeq", self.BASE + self.ROOT_ADDRESS, root)
        for register, value in [
            (self.FAULT_ADDRESS, 0xFEE00000),
            (self.FAULT_DATA, 0x30),
            (self.FAULT_CONTROL, 0),
            (self.COMMAND, 1 << 30),
            (self.COMMAND, 1 << 31),
        ]:
            self.qtest("writel", self.BASE + register, value)
        return self

    def remap(self, address, target, scope=PAGES):
        """A target of None unmaps the page."""
        self.write(self.LEAVES + address // PAGE * 8, words(0 if target is None else target | 3))
        self.qtest("writeq", self.BASE + self.INVALIDATE_ADDRESS, address)
        self.qtest("writeq", self.BASE + self.INVALIDATE, 1 << 63 | scope << 60 | 1 << 32)

    def has_fault(self):
        return bool(int(self.qtest("readl", self.BASE + self.FAULT_STATUS)[0], 16) & 2)


class Iommu(TestCase):
    def test_a_write_after_an_unmap_faults(self):
        for scope in (IommuMachine.PAGES, IommuMachine.DOMAIN, IommuMachine.GLOBAL):
            with self.subTest(scope=scope):
                machine = IommuMachine(self).enable()
                self.assertIsNone(machine.driver.run(write(DATA, 1)))
                machine.remap(DATA, None, scope)
                self.assertFalse(machine.has_fault())
                self.assertEqual(machine.driver.run(write(DATA, 2)), (FAULT_BUS, DATA))
                self.assertEqual(machine.read(DATA), 1)
                self.assertTrue(machine.has_fault())

    def test_a_running_command_follows_a_page_and_then_faults(self):
        machine = IommuMachine(self).enable()
        page, spare = DATA + DATA_SIZE // 2, DATA + DATA_SIZE
        machine.driver.submit_without_end(FILLS)
        for turn in range(20):
            old, new = (spare, page) if turn % 2 else (page, spare)
            until(lambda: machine.read(old))  # noqa: B023
            machine.remap(page, new)
            machine.write(old, words(0))
            until(lambda: machine.read(new))  # noqa: B023
            self.assertEqual(machine.read(old), 0)
        machine.remap(page, None)
        machine.write(page, words(0))
        until(machine.driver.fault)
        self.assertEqual(machine.driver.fault(), (FAULT_BUS, page))
        self.assertEqual(machine.read(page), 0)

    def test_turning_it_on_ends_what_was_translated_without_it(self):
        machine = IommuMachine(self)
        self.assertIsNone(machine.driver.run(write(bare.BUS_SIZE - PAGE, 1)))
        machine.enable()
        machine.write(machine.LEAVES + bare.BUS_SIZE // PAGE * 8 - 8, words(DATA | 3))
        self.assertIsNone(machine.driver.run(write(bare.BUS_SIZE - PAGE, 2)))
        self.assertEqual((machine.read(bare.BUS_SIZE - PAGE), machine.read(DATA)), (1, 2))


class Stop(TestCase):
    def test_memory_and_the_clock_stand_still(self):
        machine = Machine(self)
        machine.driver.submit_without_end(FILLS)
        until(lambda: machine.read(DATA))
        for _ in range(5):
            machine.qmp("stop")
            memory, clock = machine.sample(), machine.load(REGISTERS, bare.REG_TIME)
            time.sleep(0.05)
            self.assertEqual(machine.sample(), memory)
            self.assertEqual(machine.load(REGISTERS, bare.REG_TIME), clock)
            machine.qmp("cont")
            until(lambda: machine.sample() != memory)  # noqa: B023
        self.assertIsNone(machine.driver.fault())

    def test_a_doorbell_waits(self):
        machine = Machine(self)
        machine.qmp("stop")
        machine.driver.submit(write(DATA, 1))
        time.sleep(0.1)
        self.assertEqual(machine.read(DATA), 0)
        machine.qmp("cont")
        self.assertIsNone(machine.driver.finish())
        self.assertEqual(machine.read(DATA), 1)

    def test_a_reset_does_not_wait(self):
        machine = Machine(self)
        machine.driver.submit_without_end(FILLS)
        until(lambda: machine.read(DATA))
        machine.qmp("stop")
        memory = machine.sample()
        machine.configure(4, 2)
        self.assertEqual(machine.load(REGISTERS, bare.REG_STATE), bare.CORE_OFF)
        machine.qmp("cont")
        self.assertEqual(machine.sample(), memory)


class Dirty(TestCase):
    def test_the_cpu_runs_code_that_the_device_wrote(self):
        """TCG goes on with its old translation of a page unless the page is marked."""

        def loop(value):  # mov word [0x500], value; jmp back
            return 0xF8EB_0000_0500_06C7 | value << 32

        machine = Machine(self, code=words(loop(1)))
        until(lambda: machine.read(0x500) == 1)
        for value, packet in [
            (2, write(CODE, loop(2))),
            (3, fill(CODE, loop(3), 8)),
            (4, fill(CODE, loop(4), 0x90000)),
        ]:
            self.assertIsNone(machine.driver.run(packet))
            until(lambda: machine.read(0x500) == value)  # noqa: B023


class Ioeventfd(TestCase):
    def test_only_the_first_ring_reaches_qemu(self):
        machine = Machine(self, "-trace", "npu_doorbell", properties=",ioeventfd=on")
        for value in range(1, 21):
            self.assertIsNone(machine.driver.run(write(DATA, value)))
            self.assertEqual(machine.read(DATA), value)
        self.assertEqual(machine.count("npu_doorbell"), 1)
        # An ioeventfd carries no value, and the last queue has none.
        machine.store(DOORBELLS, 0, 1, size=4)
        for _ in range(2):
            machine.store(DOORBELLS, 4095 * PAGE, 0, size=4)
        self.assertEqual(machine.count("npu_doorbell"), 4)
