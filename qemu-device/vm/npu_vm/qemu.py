# SPDX-License-Identifier: MIT
"""The virtual machine: QEMU's command line and its process."""

import argparse
import json
import os
import re
import socket
import subprocess
import uuid
from pathlib import Path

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
]
# Features that slow TCG down: a fifth level of page tables, and byte-wise string instructions.
TCG_CPU = "max,la57=off,erms=off,fsrm=off"
# As without root, the guest's files are to be ours, a write is to clear a file's set-ID bits, and
# no file is to get capabilities. See also qemu/patches/9p-no-privileged-files.patch.
DROPPED_RIGHTS = "-chown,-fsetid,-setfcap"


def kvm_looks_usable() -> bool:
    """Some hosts have a /dev/kvm that opens, and no hardware virtualisation behind it."""
    flags = Path("/proc/cpuinfo").read_text()
    return os.access("/dev/kvm", os.R_OK | os.W_OK) and bool(re.search(r"\b(vmx|svm)\b", flags))


def npu_device(options: argparse.Namespace, layout: Layout, slot: int) -> dict[str, object]:
    """For -device and device_add."""
    return {
        "driver": "npu",
        "id": f"npu{slot}",
        "bus": f"slot{slot}",
        "library": str(layout.model),
        "memory": options.npu_memory,
        "threads": options.threads,
        "uuid": str(uuid.uuid5(uuid.NAMESPACE_OID, f"npu-vm slot {slot}")),
    }


def _export(tag: str, path: Path, extra: str = "") -> list[str]:
    escaped = str(path).replace(",", ",,")
    return [
        *("-fsdev", f"local,id={tag},path={escaped},security_model=none,multidevs=remap{extra}"),
        # The vCPU serves its own request; see qemu/patches/9p-quick-requests.patch.
        *("-device", f"virtio-9p-pci,fsdev={tag},mount_tag={tag},ioeventfd=off"),
    ]


def _machine(options: argparse.Namespace, layout: Layout, accel: str) -> list[str]:
    machine = "q35,sata=off,smbus=off,usb=off,i8042=off,smm=off"
    parameters = [*KERNEL_PARAMETERS, "loglevel=7" if options.verbose else "loglevel=5"]
    if options.debug_kernel or options.kernel:
        # It searches every page of device memory at each unbind, half a minute's work for 4G.
        parameters.append("no_debug_objects")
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
        parameters += ["intel_iommu=on", "iommu.strict=1"]

    for slot in range(options.npus):
        port = f"pcie-root-port,id=slot{slot},chassis=1,slot={slot},addr={0x10 + slot:x}"
        arguments += ["-device", f"{port},io-reserve=0"]
        arguments += ["-device", json.dumps(npu_device(options, layout, slot), ensure_ascii=False)]
    if not options.standalone:
        arguments += _export("root", Path("/"), ",readonly=on")
    for index, folder in enumerate(shared_folders(options)):
        arguments += _export(f"share{index}", folder)

    arguments += ["-machine", machine, "-kernel", str(layout.kernel / "vmlinuz")]
    return [*arguments, "-append", " ".join(parameters + options.append)]


class Qemu:
    """A running QEMU, which has no files of its own and cannot outlive this process."""

    def __init__(
        self, options: argparse.Namespace, layout: Layout, accel: str, initramfs: bytes
    ) -> None:
        self.console, console = socket.socketpair()
        self.channel, channel = socket.socketpair()
        self.monitor, monitor = socket.socketpair()
        with console, channel, monitor, open(os.memfd_create("initramfs"), "wb") as image:
            image.write(initramfs)
            image.flush()
            command = [str(layout.debian / "usr/bin/setpriv"), "--pdeathsig", "KILL"]
            if os.geteuid() == 0:
                command += ["--bounding-set", DROPPED_RIGHTS, "--inh-caps", DROPPED_RIGHTS]
            command += [str(layout.qemu), *_machine(options, layout, accel)]
            command += ["-initrd", f"/proc/self/fd/{image.fileno()}"]
            for name, end in (("console", console), ("channel", channel), ("monitor", monitor)):
                command += ["-chardev", f"socket,id={name},fd={end.fileno()}"]
            command += ["-serial", "chardev:console", "-mon", "monitor,mode=control"]
            command += ["-device", "virtio-serial-pci,max_ports=2"]
            command += ["-device", "virtserialport,chardev=channel"]
            self._process = subprocess.Popen(
                command + options.qemu_arg,
                stdin=subprocess.DEVNULL,
                stdout=2,
                pass_fds=[file.fileno() for file in (console, channel, monitor, image)],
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
