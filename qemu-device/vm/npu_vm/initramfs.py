# SPDX-License-Identifier: MIT
"""Builds the guest's initramfs: init, its settings, and the files that the guest adds to /."""

import argparse
import os
import re
import shutil
import subprocess
from pathlib import Path

from . import VmError, network
from .command import TEMPORARY_FOLDER, User
from .cpio import Archive
from .layout import Layout, read_module
from .options import GUEST_FOLDERS

BOOT_MODULES = ["virtio_pci", "virtio_console", "9p", "9pnet_virtio", "overlay"]
DMA_BUF_MODULES = ["udmabuf", "system_heap"]
UDEVD = "/lib/systemd/systemd-udevd"
# libnpu loads it at run time, so ldd does not list it.
LIBUDEV = "usr/lib/x86_64-linux-gnu/libudev.so.1"
# What init, the kernel and root run. Where the archive carries them, they replace the host's.
SYSTEM_PROGRAMS = {
    "usr/bin/udevadm": [UDEVD, "/bin/udevadm"],
    "usr/bin/kmod": [
        f"/sbin/{name}" for name in ("insmod", "lsmod", "modinfo", "modprobe", "rmmod")
    ],
}
# The driver's own rule goes by its name, which someone else's driver need not share.
ANY_DRIVERS_RULE = b'SUBSYSTEM=="accel", GROUP="render", MODE="0660"\n'


def shared_folders(options: argparse.Namespace) -> list[Path]:
    """The folders whose writes reach the host. None is inside another."""
    if options.standalone or options.ephemeral:
        return []
    usual = [Path(name).resolve() for name in ("/tmp", os.environ.get("HOME") or "/tmp")]
    folders = {path for path in usual if os.access(f"{path}/", os.R_OK | os.X_OK)}
    folders = (folders | {Path.cwd(), *options.share}) - GUEST_FOLDERS
    return sorted(path for path in folders if folders.isdisjoint(path.parents))


class _Builder:
    def __init__(self, options: argparse.Namespace, layout: Layout) -> None:
        self.options = options
        self.layout = layout
        self.archive = Archive()
        self.settings: list[tuple[str, object]] = []

    def upper(self, path: str | Path) -> str:
        """Where a file goes that the guest is to see at `path`, given links such as /lib."""
        path = Path(path)
        return f"/upper{path.parent.resolve() / path.name}"

    def flag(self, key: str, present: bool) -> None:
        if present:
            self.settings.append((key, 1))

    def add_kernel_files(self) -> None:
        layout = self.layout
        early = layout.modules(BOOT_MODULES[:2] if self.options.standalone else BOOT_MODULES)
        early += layout.modules(DMA_BUF_MODULES)
        if self.options.nodes:
            early += [file for file in layout.modules(["virtio_net"]) if file not in early]
        for module in early:
            self.archive.add_file(f"/modules/{module.name}", read_module(module))
            self.settings.append(("boot-module", f"/modules/{module.name}"))
        if not self.options.standalone:
            self.archive.add_file("/coherent9p.ko", layout.coherent9p.read_bytes())
        if (layout.kernel / "modules").exists():
            modules = str((layout.kernel / "modules").resolve())
            self.archive.add_link(self.upper(f"/lib/modules/{layout.release()}"), modules)

        firmware = self.options.firmware or layout.firmware
        if self.options.firmware or firmware.exists():
            path = self.upper("/lib/firmware/npu/npu-fw.bin")
            self.archive.add_file(path, firmware.read_bytes())
        if not layout.driver.exists():
            return
        for module in layout.modules(layout.driver_dependencies()):
            if module not in early:
                self.archive.add_file(f"/upper/npu-vm/{module.name}", read_module(module))
                self.settings.append(("module", f"/npu-vm/{module.name}"))
        self.archive.add_file("/upper/npu-vm/npu.ko", read_module(layout.driver))
        self.settings.append(("driver-name", layout.driver_info("name")))
        self.archive.add_file(
            self.upper("/etc/modprobe.d/npu-vm.conf"),
            b"install npu /sbin/insmod /npu-vm/npu.ko $CMDLINE_OPTS\n",
        )
        if not self.options.no_driver:
            self.settings.append(("driver", "/npu-vm/npu.ko"))
            self.settings.append(("driver-parameters", " ".join(self.options.param)))

    def add_udev(self) -> None:
        if self.layout.debian != Path("/"):
            for program, names in SYSTEM_PROGRAMS.items():
                for name in names:
                    self.archive.add_link(self.upper(name), str(self.layout.debian / program))
        elif not os.path.exists(UDEVD):
            raise VmError(f"{UDEVD} is missing; install the package udev")
        self.settings.append(("udevd", UDEVD))
        self.archive.add_folder("/upper/npu-vm/rules.d")
        for rules in self.layout.udev_rules.glob("*.rules"):
            self.archive.add_file(f"/upper/npu-vm/rules.d/{rules.name}", rules.read_bytes())
        if not self.layout.driver_is_ours:
            self.archive.add_file("/upper/npu-vm/rules.d/70-accel.rules", ANY_DRIVERS_RULE)

    def add_user(self) -> None:
        user = User(self.options.root or self.options.standalone)
        self.settings += [("uid", user.uid), ("gid", user.gid)]
        self.settings.append(("temporary-folder", TEMPORARY_FOLDER))
        self.settings.append(("runtime-folder", user.runtime_folder))
        hosts = ["127.0.0.1 localhost npu-vm"]
        for node in range(self.options.nodes or 0):
            hosts.append(f"{network.address(node)} {network.host_name(node)}")
        # The host may know its users and itself from a network service, which the guest lacks.
        for path, line in (
            ("/etc/passwd", f"{user.name}:x:{user.uid}:{user.gid}::{user.home}:/bin/sh"),
            ("/etc/group", f"{user.name}:x:{user.gid}:\nrender:x:{user.render}:"),
            ("/etc/hosts", "\n".join(hosts)),
        ):
            old = Path(path).read_bytes().splitlines() if os.path.exists(path) else []
            self.archive.add_file(self.upper(path), b"\n".join([*old, os.fsencode(line), b""]))

    def copy(self, path: Path) -> None:
        """Copies a file from the host, with the links that lead to it."""
        for step in [*reversed(path.parents), path]:
            if step.is_symlink():
                self.archive.add_link(self.upper(step), str(step.resolve()))
            elif step.is_dir() and step.resolve() != Path("/"):
                self.archive.add_folder(f"/upper{step.resolve()}")
        self.archive.add_file(self.upper(path.resolve()), path.read_bytes(), 0o755)

    def copy_with_libraries(self, name: str) -> None:
        path = Path(name if "/" in name else shutil.which(name) or name).absolute()
        self.copy(path)
        ldd = subprocess.run(["ldd", path], capture_output=True, text=True, check=False)
        for library in re.findall(r"(?:=> |\t)(/.*) \(0x", ldd.stdout):
            self.copy(Path(library))

    def add_standalone_files(self) -> None:
        busybox = shutil.which(f"{self.layout.debian / 'bin/busybox'}")
        if not busybox:
            raise VmError("--standalone needs busybox; install the package busybox-static")
        self.archive.add_folder(f"/upper{Path.cwd()}")
        self.archive.add_link(self.upper("/bin"), str(Path("/bin").resolve()))
        self.copy_with_libraries(busybox)
        for applet in subprocess.check_output([busybox, "--list"], text=True).split():
            if applet != "busybox":
                self.archive.add_link(self.upper(f"/bin/{applet}"), busybox)
        program = [name for name in self.options.command[:1] if "/" in name]
        ours = [self.layout.bin / "npu-vm-ctl", self.layout.debian / LIBUDEV]
        for name in [*map(str, ours), *program, *self.options.copy]:
            self.copy_with_libraries(name)
        self.archive.add_folder("/upper/tmp", 0o1777)

    def add_options(self) -> None:
        options = self.options
        self.settings += [("share", folder) for folder in shared_folders(options)]
        self.flag("read-only", not (options.ephemeral or options.standalone))
        self.flag("standalone", options.standalone)


def build(options: argparse.Namespace, layout: Layout) -> bytes:
    builder = _Builder(options, layout)
    builder.add_kernel_files()
    builder.add_user()
    if options.standalone:
        builder.add_standalone_files()
    else:
        builder.add_udev()
    builder.add_options()

    settings = "".join(f"{key}={value}\0" for key, value in builder.settings)
    builder.archive.add_file("/settings", os.fsencode(settings))
    builder.archive.add_file("/init", layout.init.read_bytes(), 0o755)
    return builder.archive.to_bytes()
