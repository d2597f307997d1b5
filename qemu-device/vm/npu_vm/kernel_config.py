# SPDX-License-Identifier: MIT
"""What a user's kernel must be configured with."""

import argparse
import re
from pathlib import Path

from .layout import Layout

# Each may also be a module, where Kconfig allows it.
MACHINE = "X86_64 ACPI PCI PRINTK SERIAL_8250 SERIAL_8250_CONSOLE VIRTIO_PCI VIRTIO_CONSOLE"
PROGRAMS = (
    "MODULES BLK_DEV_INITRD BINFMT_ELF BINFMT_SCRIPT MULTIUSER FUTEX EPOLL EVENTFD SIGNALFD "
    "TIMERFD INOTIFY_USER FILE_LOCKING UNIX98_PTYS DEVTMPFS PROC_FS SYSFS TMPFS NET UNIX INET"
)
HOST_FILES = "NET_9P NET_9P_VIRTIO 9P_FS OVERLAY_FS TMPFS_XATTR"
# They would keep our modules, which are unsigned and built later, from loading.
REFUSED = "MODULE_SIG_FORCE TRIM_UNUSED_KSYMS"
# Options with no prompt, each with one that selects it.
SELECTED_BY = {
    "DRM_GEM_SHMEM_HELPER": "DRM_VGEM",
    "DRM_GPUVM": "DRM_XE",
    "DRM_SCHED": "DRM_XE",
    "WANT_DEV_COREDUMP": "DRM_XE",
}


def read(path: Path) -> dict[str, str]:
    """The options that are on, by their names without CONFIG_."""
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    settings = re.findall(r"^CONFIG_(\w+)=(.*\S)", text, re.MULTILINE)
    return {name: value for name, value in settings if value != "n"}


def _driver_needs(kconfig: Path) -> str:
    """What the driver's own entry, the file's first, depends on and selects."""
    entry = kconfig.read_text().split("\nconfig ")[1]
    lines = re.findall(r"^\t(?:depends on|select) ([\w &]+)$", entry, re.MULTILINE)
    return " ".join(["DRM", *lines]).replace("&&", "")


def problems(path: Path, options: argparse.Namespace, layout: Layout) -> str:
    """A line for each option that is to change, or nothing."""
    config = read(path)
    needs = [("the guest", f"{MACHINE} {PROGRAMS}")]
    if not options.standalone:
        needs.append(("the host's files", HOST_FILES))
    if layout.driver_is_ours:
        needs.append(("the driver", _driver_needs(layout.sources / "driver/Kconfig")))
    if options.iommu:
        needs.append(("--iommu", "INTEL_IOMMU"))
    if options.leak_check:
        needs.append(("--leak-check", "DEBUG_FS DEBUG_KMEMLEAK MODULE_UNLOAD"))
    if options.nodes:
        needs.append(("--nodes", "VIRTIO_NET"))
    if options.gdb:
        needs.append(("--gdb", "KALLSYMS"))

    changes: dict[str, str] = {}
    for user, names in needs:
        for name in names.split():
            if name not in config:
                hint = (
                    f"; it has no prompt, but CONFIG_{SELECTED_BY[name]} selects it"
                    if name in SELECTED_BY
                    else ""
                )
                changes.setdefault(f"CONFIG_{name}=y", f"for {user}{hint}")
    for name in REFUSED.split():
        if name in config:
            changes[f"CONFIG_{name}=n"] = "or the guest cannot load npu-vm's modules"
    if config.get("DRM_ACCEL_NPU") == "y" and not options.no_driver:
        changes["CONFIG_DRM_ACCEL_NPU=m"] = "or give --no-driver, to use the built-in one"
    return "\n".join(f"  {change:<32}{reason}" for change, reason in changes.items())
