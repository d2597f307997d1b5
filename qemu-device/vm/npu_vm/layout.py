# SPDX-License-Identifier: MIT
"""Where the parts are. build/ and an installation have the same layout."""

import lzma
import re
import subprocess
from pathlib import Path

from . import VmError


class Layout:
    def __init__(self, prefix: Path, debug_kernel: bool) -> None:
        self.bin = prefix / "bin"
        self.home = prefix / "lib/npu-vm"
        self.model = prefix / "lib/libnpu-model.so.1"
        self.firmware = prefix / "lib/firmware/npu/npu-fw.bin"
        self.qemu = self.home / "qemu/qemu-system-x86_64"
        self.init = self.home / "init"
        self.udev_rules = self.home / "rules.d"
        self.kernel = self.home / ("debug-kernel" if debug_kernel else "kernel")
        suffix = "-debug.ko" if debug_kernel else ".ko"
        self.driver = self.home / f"npu{suffix}"
        self.coherent9p = self.home / f"coherent9p{suffix}"
        # Only build/ has this link to the source tree.
        self._checkout = self.home / "checkout"

    def build_debug_kernel(self) -> None:
        if not self._checkout.exists():
            if not self.kernel.exists():
                raise VmError("no debug kernel is installed; run `make vm-debug install`")
            return
        make = ["make", "--silent", "-C", str(self._checkout.resolve()), "vm-debug"]
        if subprocess.run(make, stdin=subprocess.DEVNULL, stdout=2, check=False).returncode:
            raise VmError("cannot build the debug kernel")

    def require(self, *paths: Path) -> None:
        for path in paths:
            if not path.exists():
                advice = "; run `make`" if self._checkout.exists() else ""
                raise VmError(f"{path} is missing{advice}")

    def release(self) -> str:
        return (self.kernel / "release").read_text().strip()

    def driver_dependencies(self) -> list[str]:
        match = re.search(rb"\0depends=([^\0]*)", self.driver.read_bytes())
        return [name for name in match[1].decode().split(",") if name] if match else []

    def modules(self, names: list[str]) -> list[Path]:
        """The files for these modules in the order to load them. Built-in ones have none."""
        folder = self.kernel / "modules"
        if not folder.exists():
            return []
        wanted = {name.replace("-", "_") for name in names}
        files: dict[Path, None] = {}
        for line in (folder / "modules.dep").read_text().splitlines():
            module, _, needs = line.partition(":")
            if module.rpartition("/")[2].partition(".")[0].replace("-", "_") in wanted:
                files |= {folder / path: None for path in [*reversed(needs.split()), module]}
        return list(files)


def read_module(path: Path) -> bytes:
    """Unpacks a module and drops its signature: an emulated CPU is slow at both."""
    data = path.read_bytes()
    if path.suffix == ".xz":
        data = lzma.decompress(data)
    return data.removesuffix(b"~Module signature appended~\n")
