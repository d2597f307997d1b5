# SPDX-License-Identifier: MIT
"""The least of a driver, for tests of what the device does when a driver is wrong.

As a script, run by root in a guest with an IOMMU, it takes a device through VFIO and makes it
write to a page that it has unmapped. usage: bare_driver.py PCI_ADDRESS FIRMWARE
"""

import ctypes
import fcntl
import mmap
import os
import struct
import sys
import time

REGISTERS, DOORBELLS, MEMORY = 0, 2, 4
REG_TIME, REG_STATE, REG_CONTROL, REG_IMAGE_ADDR, REG_IMAGE_SIZE = 0x28, 0x100, 0x108, 0x110, 0x118
REG_MAILBOX, REQUEST, REPLY, EVENT_WRITE, EVENTS = 0x138, 0x10000, 0x10040, 0x10080, 0x10100
CONTROL_BOOT, CORE_OFF, CORE_READY = 2, 0, 2
CONTEXT_CREATE, QUEUE_CREATE = 2, 6
VALID, WRITABLE, BUS, HUGE = 1, 2, 4, 8
FAULT_BUS = 3
PAGE, HUGE_PAGE = 1 << 12, 1 << 21
# In device memory. The first huge page of addresses maps it; the next eight map the bus from 0.
TABLES, CONTROL, RING, BUFFER = 0x40000, 0x50000, 0x51000, 0x60000
BUS_WINDOW, BUS_SIZE = HUGE_PAGE, 8 * HUGE_PAGE


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "the device did not get there"
        time.sleep(0.001)


def words(*values):
    return struct.pack(f"<{len(values)}Q", *values)


def packet(kind, *fields):
    return words(kind | (8 + 8 * len(fields)) << 16, *fields)


def write(bus_address, value):
    return packet(6, BUS_WINDOW + bus_address, value, 8)


def fill(bus_address, pattern, size):
    return packet(0x11, BUS_WINDOW + bus_address, pattern, size)


class Driver:
    """One context with one queue. bars has load(), store() and copy() for the device's BARs."""

    def __init__(self, bars, firmware):
        self.bars, self.sequence, self.tail = bars, 0, 0
        bars.copy(MEMORY, 0, firmware)
        bars.store(REGISTERS, REG_IMAGE_ADDR, 0)
        bars.store(REGISTERS, REG_IMAGE_SIZE, len(firmware))
        bars.store(REGISTERS, REG_CONTROL, CONTROL_BOOT)
        until(lambda: bars.load(REGISTERS, REG_STATE) == CORE_READY)

        top, upper, middle, small = range(TABLES, TABLES + 4 * PAGE, PAGE)
        flags = VALID | WRITABLE
        bus = [address | flags | BUS | HUGE for address in range(HUGE_PAGE, BUS_SIZE, HUGE_PAGE)]
        bars.copy(MEMORY, top, words(upper | VALID))
        bars.copy(MEMORY, upper, words(middle | VALID))
        bars.copy(MEMORY, middle, words(flags | HUGE, small | VALID, *bus))
        bars.copy(MEMORY, small, words(*(a | flags | BUS for a in range(0, HUGE_PAGE, PAGE))))
        self.request(CONTEXT_CREATE, top)
        self.request(QUEUE_CREATE, 0, CONTROL, RING, PAGE)

    def request(self, command, *fields):
        self.sequence += 1
        for index, value in enumerate([self.sequence | command << 32, *fields]):
            self.bars.store(REGISTERS, REQUEST + 8 * index, value)
        self.bars.store(REGISTERS, REG_MAILBOX, 1)
        until(lambda: self.bars.load(REGISTERS, REPLY) == self.sequence)

    def submit(self, packets):
        self.bars.copy(MEMORY, RING + self.tail, packets)
        self.tail += len(packets)
        self.bars.store(MEMORY, CONTROL, self.tail)
        self.bars.store(DOORBELLS, 0, 0, size=4)

    def submit_without_end(self, packets):
        self.bars.copy(MEMORY, BUFFER, packets)
        inner = packet(2, BUFFER, len(packets)) * 1000
        self.bars.copy(MEMORY, BUFFER + len(packets), inner)
        self.submit(packet(2, BUFFER + len(packets), len(inner)) * 100)

    def fault(self):
        """Its reason and bus address, or None."""
        if not self.bars.load(REGISTERS, EVENT_WRITE) & 0xFFFFFFFF:
            return None
        reason = self.bars.load(REGISTERS, EVENTS + 8) >> 32
        return reason, self.bars.load(REGISTERS, EVENTS + 16) - BUS_WINDOW

    def finish(self):
        """Waits for the queue to run dry or to fault, and returns the fault."""
        until(lambda: self.bars.load(MEMORY, CONTROL + 64) == self.tail or self.fault())
        return self.fault()

    def run(self, packets):
        self.submit(packets)
        return self.finish()


class Vfio:
    SET_IOMMU, SET_CONTAINER, GET_DEVICE_FD, MAP_DMA, UNMAP_DMA = (
        ord(";") << 8 | 100 + number for number in (2, 4, 6, 13, 14)
    )
    TYPE1_V2, CONFIG_REGION, REGION_SHIFT = 3, 7, 40

    def __init__(self, name):
        number = os.readlink(f"/sys/bus/pci/devices/{name}/iommu_group").rpartition("/")[2]
        self.container = os.open("/dev/vfio/vfio", os.O_RDWR)
        group = os.open(f"/dev/vfio/{number}", os.O_RDWR)
        fcntl.ioctl(group, self.SET_CONTAINER, struct.pack("i", self.container))
        fcntl.ioctl(self.container, self.SET_IOMMU, self.TYPE1_V2)
        device = fcntl.ioctl(group, self.GET_DEVICE_FD, bytearray(f"{name}\0".encode()))
        os.pwrite(device, b"\6", (self.CONFIG_REGION << self.REGION_SHIFT) + 4)
        self.bars = {
            bar: memoryview(mmap.mmap(device, size, offset=bar << self.REGION_SHIFT))
            for bar, size in [(REGISTERS, 0x20000), (DOORBELLS, PAGE), (MEMORY, HUGE_PAGE)]
        }

    def load(self, bar, offset):
        return self.bars[bar].cast("Q")[offset // 8]

    def store(self, bar, offset, value, size=8):
        self.bars[bar].cast("Q" if size == 8 else "I")[offset // size] = value

    def copy(self, bar, offset, data):
        self.bars[bar][offset : offset + len(data)] = data

    def map(self, page, bus_address):
        address = ctypes.addressof(ctypes.c_char.from_buffer(page))
        arguments = struct.pack("IIQQQ", 32, 3, address, bus_address, PAGE)
        fcntl.ioctl(self.container, self.MAP_DMA, arguments)

    def unmap(self, bus_address):
        fcntl.ioctl(self.container, self.UNMAP_DMA, struct.pack("IIQQ", 24, 0, bus_address, PAGE))


def write_after_unmap(name, firmware_path):
    vfio, page = Vfio(name), mmap.mmap(-1, PAGE)
    with open(firmware_path, "rb") as firmware:
        driver = Driver(vfio, firmware.read())
    vfio.map(page, 5 * PAGE)
    print(driver.run(write(5 * PAGE, 1)), page[0])
    vfio.unmap(5 * PAGE)
    print(driver.run(write(5 * PAGE, 2)), page[0])


if __name__ == "__main__":
    write_after_unmap(*sys.argv[1:])
