# SPDX-License-Identifier: MIT
"""Builds the guest's initramfs: init, its settings, and the files that the guest adds to /."""

import argparse
import grp
import os
import pwd
import re
import shlex
import shutil
import subprocess
from pathlib import Path

from . import VmError
from .cpio import Archive
from .layout import Layout, read_module
from .options import GUEST_FOLDERS

BOOT_MODULES = ["virtio_pci", "virtio_console", "9p", "9pnet_virtio", "overlay"]
DMA_BUF_MODULES = ["udmabuf", "system_heap"]
PASSED_VARIABLES = re.compile(
    "(NPU|ASCEND|HCCL|CK|LC)_.*|RANK_TABLE_FILE|CUDA_VISIBLE_DEVICES"
    "|LANG|TERM|TZ|HOME|PATH|XDG_CACHE_HOME"
)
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
# Who the guest's user is when root starts npu-vm; see qemu/patches/9p-owner-under-root.patch.
STAND_IN_ID = 1000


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
        self.environment = {
            name: value for name, value in os.environ.items() if PASSED_VARIABLES.fullmatch(name)
        }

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
        uid, gid, groups = os.geteuid(), os.getegid(), os.getgroups()
        if self.options.root or self.options.standalone:
            uid, gid, groups = 0, 0, []
        elif uid == 0:
            uid, gid, groups = STAND_IN_ID, STAND_IN_ID, []
        # The udev rule gives the devices to this group, which a host without udev lacks.
        known = {group.gr_name: group.gr_gid for group in grp.getgrall()}
        render = known.get("render") or min(set(range(100, 1 << 16)) - {*known.values()})
        groups.append(render)
        self.settings += [("uid", uid), ("gid", gid), *(("group", group) for group in groups)]

        home = self.environment.setdefault("HOME", "/tmp")
        try:
            name = pwd.getpwuid(uid).pw_name
        except KeyError:
            name = "npu"
        self.environment |= {"USER": name, "LOGNAME": name}
        # The sockets of the guest's programs must not meet the host's, in /tmp.
        temporary, runtime = "/run/tmp", f"/run/user/{uid}"
        self.settings += [("temporary-folder", temporary), ("runtime-folder", runtime)]
        self.environment |= {"TMPDIR": temporary, "XDG_RUNTIME_DIR": runtime}
        # The host may know its users and itself from a network service, which the guest lacks.
        for path, line in (
            ("/etc/passwd", f"{name}:x:{uid}:{gid}::{home}:/bin/sh"),
            ("/etc/group", f"{name}:x:{gid}:\nrender:x:{render}:"),
            ("/etc/hosts", "127.0.0.1 localhost npu-vm"),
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

    def add_command(self, on_terminal: bool) -> None:
        options = self.options
        shell = "/bin/sh" if options.standalone else os.environ.get("SHELL") or "/bin/sh"
        path = self.environment.get("PATH", os.defpath)
        self.environment["PATH"] = f"{self.layout.bin}:{path}:/usr/sbin:/sbin"
        self.environment |= {"NPU_VM": "1", "SHELL": shell}
        self.environment.setdefault("NPU_BACKEND", "drm")
        for variable in options.env:
            name, has_value, value = variable.partition("=")
            if not name:
                raise VmError(f"--env {shlex.quote(variable)} names no variable")
            if has_value or name in os.environ:
                self.environment[name] = value if has_value else os.environ[name]

        umask = os.umask(0)
        os.umask(umask)
        self.settings += [("directory", Path.cwd()), ("umask", umask)]
        self.settings += [("argument", argument) for argument in options.command or [shell]]
        self.settings += [("environment", "=".join(item)) for item in self.environment.items()]
        self.settings += [("share", folder) for folder in shared_folders(options)]
        self.flag("terminal", on_terminal)
        self.flag("merge-stderr", os.path.sameopenfile(1, 2))
        self.flag("read-only", not (options.ephemeral or options.standalone))
        self.flag("standalone", options.standalone)
        self.flag("leak-check", options.leak_check)


def build(options: argparse.Namespace, layout: Layout, on_terminal: bool) -> bytes:
    builder = _Builder(options, layout)
    builder.add_kernel_files()
    builder.add_user()
    if options.standalone:
        builder.add_standalone_files()
    else:
        builder.add_udev()
    builder.add_command(on_terminal)

    settings = "".join(f"{key}={value}\0" for key, value in builder.settings)
    builder.archive.add_file("/settings", os.fsencode(settings))
    builder.archive.add_file("/init", layout.init.read_bytes(), 0o755)
    return builder.archive.to_bytes()
