# SPDX-License-Identifier: MIT
"""The virtual machine: QEMU's command line and its process."""

import argparse
import contextlib
import dataclasses
import json
import os
import re
import socket
import subprocess
import uuid
from pathlib import Path

from . import network
from .debugger import Debugger
from .initramfs import shared_folders
from .layout import Layout
from .options import MIB

KERNEL_PARAMETERS = [
    "console=ttyS0",
    "panic=-1",
    "oops=panic",
    "reboot=triple",
    "mitigations=off",
    "printk.devkmsg=on",
    # Clearing every allocation is slow, and would hide a driver that hands out stale memory.
    "init_on_alloc=0",
    # A busy host upsets the kernel's checks of its timers; the fallback clock is very slow to read.
    "no_timer_check",
    "tsc=reliable",
    # Work that only slows the boot, or every system call.
    "cryptomgr.notests",
    "initcall_blacklist=jent_mod_init",
    "lsm=capability",
    "audit=0",
    # They search every page of device memory at each unbind, half a minute's work for 4G.
    "no_debug_objects",
]
# Features that slow TCG down: a fifth level of page tables, and byte-wise string instructions.
TCG_CPU = "max,la57=off,erms=off,fsrm=off"
# As without root, the guest's files are to be ours, a write is to clear a file's set-ID bits, and
# no file is to get capabilities. See also qemu/patches/9p-no-privileged-files.patch.
DROPPED_RIGHTS = "-chown,-fsetid,-setfcap"


@dataclasses.dataclass
class Setup:
    """What all the nodes share."""

    options: argparse.Namespace
    layout: Layout
    initramfs: bytes
    switch: network.Switch
    debugger: Debugger


def kvm_looks_usable() -> bool:
    """Some hosts have a /dev/kvm that opens, and no hardware virtualisation behind it."""
    flags = Path("/proc/cpuinfo").read_text()
    return os.access("/dev/kvm", os.R_OK | os.W_OK) and bool(re.search(r"\b(vmx|svm)\b", flags))


def npu_device(setup: Setup, node: int, slot: int) -> dict[str, object]:
    """For -device and device_add."""
    place = f"npu-vm node {node} slot {slot}" if node else f"npu-vm slot {slot}"
    device = {
        "driver": "npu",
        "id": f"npu{slot}",
        "bus": f"slot{slot}",
        "library": str(setup.layout.model),
        "memory": setup.options.npu_memory,
        "threads": setup.options.threads,
        "uuid": str(uuid.uuid5(uuid.NAMESPACE_OID, place)),
    }
    if setup.options.gdb_firmware:
        device["gdb"] = str(setup.debugger.firmware_socket(node, slot))
    return device


def _escaped(path: Path) -> str:
    return str(path).replace(",", ",,")


def _export(tag: str, path: Path, extra: str = "") -> list[str]:
    backend = f"local,id={tag},path={_escaped(path)},security_model=none,multidevs=remap{extra}"
    return [
        *("-fsdev", backend),
        # The vCPU serves its own request; see qemu/patches/9p-quick-requests.patch.
        *("-device", f"virtio-9p-pci,fsdev={tag},mount_tag={tag},ioeventfd=off"),
    ]


def _kernel_parameters(setup: Setup, node: int, accel: str) -> str:
    """Those in capitals become init's variables."""
    options = setup.options
    parameters = [*KERNEL_PARAMETERS, "loglevel=7" if options.verbose else "loglevel=5"]
    if accel == "tcg":
        # On a busy host the kernel's own measurement can be far off, and tsc=reliable keeps it.
        rate = int(subprocess.check_output([setup.layout.init, "--tsc-khz"]))
        parameters.append(f"tsc_early_khz={rate}")
    if options.iommu:
        parameters += ["intel_iommu=on", "iommu.strict=1"]
    if options.nodes:
        parameters.append(f"NPU_VM_HOSTNAME={network.host_name(node)}")
        parameters.append(f"NPU_VM_ADDRESS={network.address(node)}")
    if options.gdb:
        parameters += ["nokaslr", "NPU_VM_GDB=1"]
        if not setup.debugger.vmlinux:
            parameters.append("NPU_VM_SYMBOLS=1")
    return " ".join(parameters + options.append)


def _machine(setup: Setup, node: int, accel: str) -> list[str]:
    options, layout = setup.options, setup.layout
    machine = "q35,sata=off,smbus=off,usb=off,i8042=off,smm=off"
    arguments = ["-nodefaults", "-no-user-config", "-no-reboot", "-display", "none"]
    for package in ("seabios", "qemu"):
        arguments += ["-L", str(layout.debian / "usr/share" / package)]
    arguments += ["-m", f"{options.memory // MIB}M", "-smp", str(options.cpus)]
    if accel == "kvm":
        arguments += ["-accel", "kvm,kernel-irqchip=split", "-cpu", "host"]
    else:
        # Single-threaded TCG drops the barriers that the device's threads rely on.
        arguments += ["-accel", "tcg,thread=multi,tb-size=512", "-cpu", TCG_CPU]
    # ACPI hotplug knows no surprise removal.
    arguments += ["-global", "ICH9-LPC.acpi-pci-hotplug-with-bridge-support=off"]
    if options.iommu:
        arguments += ["-device", "intel-iommu,intremap=on,aw-bits=48"]
    if options.gdb:
        path = _escaped(setup.debugger.kernel_socket(node))
        arguments += ["-chardev", f"socket,id=gdb,path={path},server=on,wait=off"]
        arguments += ["-gdb", "chardev:gdb"]

    for slot in range(options.npus):
        port = f"pcie-root-port,id=slot{slot},chassis=1,slot={slot},addr={0x10 + slot:x}"
        arguments += ["-device", f"{port},io-reserve=0"]
        device = npu_device(setup, node, slot)
        if options.gdb_firmware and node == slot == 0:
            device["gdb-wait"] = True
        arguments += ["-device", json.dumps(device, ensure_ascii=False)]
    if not options.standalone:
        arguments += _export("root", Path("/"), ",readonly=on")
    for index, folder in enumerate(shared_folders(options)):
        arguments += _export(f"share{index}", folder)

    arguments += ["-machine", machine, "-kernel", str(layout.kernel / "vmlinuz")]
    return [*arguments, "-append", _kernel_parameters(setup, node, accel)]


class Qemu:
    """A running QEMU, which has no files of its own and cannot outlive this process."""

    def __init__(self, setup: Setup, node: int, accel: str) -> None:
        options, layout = setup.options, setup.layout
        self.console, console = socket.socketpair()
        self.channel, channel = socket.socketpair()
        self.monitor, monitor = socket.socketpair()
        with contextlib.ExitStack() as passed:
            fds = [passed.enter_context(end).fileno() for end in (console, channel, monitor)]
            image = passed.enter_context(open(os.memfd_create("initramfs"), "wb"))
            fds.append(image.fileno())
            image.write(setup.initramfs)
            image.flush()
            command = [str(layout.debian / "usr/bin/setpriv"), "--pdeathsig", "KILL"]
            if os.geteuid() == 0:
                command += ["--bounding-set", DROPPED_RIGHTS, "--inh-caps", DROPPED_RIGHTS]
            command += [str(layout.qemu), *_machine(setup, node, accel)]
            command += ["-initrd", f"/proc/self/fd/{image.fileno()}"]
            for name, end in (("console", console), ("channel", channel), ("monitor", monitor)):
                command += ["-chardev", f"socket,id={name},fd={end.fileno()}"]
            command += ["-serial", "chardev:console", "-mon", "monitor,mode=control"]
            command += ["-device", "virtio-serial-pci,max_ports=2"]
            command += ["-device", "virtserialport,chardev=channel"]
            if options.nodes:
                fds.append(passed.enter_context(setup.switch.connect(node)).fileno())
                nic = f"virtio-net-pci,id=nic,netdev=cable,mac={network.mac(node).hex(':')}"
                command += ["-netdev", f"socket,id=cable,fd={fds[-1]}"]
                command += ["-device", f"{nic},romfile="]
            self._process = subprocess.Popen(
                command + options.qemu_arg,
                stdin=subprocess.DEVNULL,
                stdout=2,
                pass_fds=fds,
                # Keeps the terminal's signals away. A new session would also leave the
                # scheduler's group, and so ignore the caller's nice value.
                process_group=0,
            )

    def stop(self) -> int:
        """Returns QEMU's exit status, which is -SIGKILL if it was still running."""
        self._process.kill()
        return self._process.wait()

    def wait(self) -> int:
        return self._process.wait()
