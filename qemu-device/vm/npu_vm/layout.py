# SPDX-License-Identifier: MIT
"""Where the parts are. build/ and an installation have the same layout."""

import lzma
import re
from pathlib import Path

from . import VmError


class Layout:
    def __init__(self, prefix: Path) -> None:
        self.bin = prefix / "bin"
        self.home = prefix / "lib/npu-vm"
        self.model = prefix / "lib/libnpu-model.so.1"
        self.firmware = prefix / "lib/firmware/npu/npu-fw.bin"
        self.qemu = self.home / "qemu/qemu-system-x86_64"
        self.init = self.home / "init"
        self.udev_rules = self.home / "rules.d"
        self.kernel = self.home / "kernel"
        self.driver = self.home / "npu.ko"
        self.driver_is_ours = True
        self.coherent9p = self.home / "coherent9p.ko"
        # Of both modules, to build them for the user's own kernel.
        self.sources = self.home / "src"
        # The root of the files that come from Debian's packages. The archive carries its own.
        carried = prefix / "lib/npu-debian"
        self.debian = carried if carried.exists() else Path("/")
        # Only build/ has this link to the source tree.
        checkout = self.home / "checkout"
        self.checkout = checkout.resolve() if checkout.exists() else None

    def use_kernel(self, folder: Path, driver: Path, coherent9p: Path) -> None:
        self.kernel, self.coherent9p = folder, coherent9p
        if self.driver_is_ours:
            self.driver = driver

    def replace_driver(self, module: Path) -> None:
        if not module.is_file():
            raise VmError(f"--driver: there is no file {module}")
        self.driver, self.driver_is_ours = module, False

    def require(self, *paths: Path) -> None:
        for path in paths:
            if not path.exists():
                advice = "; run `make`" if self.checkout else ""
                raise VmError(f"{path} is missing{advice}")

    def release(self) -> str:
        return (self.kernel / "release").read_text().strip()

    def driver_info(self, key: str) -> str:
        """A field of the driver's modinfo. Every module has name, depends and vermagic."""
        match = re.search(rb"\0%b=([^\0]*)" % key.encode(), read_module(self.driver))
        if not match:
            raise VmError(f"{self.driver} is not a kernel module")
        return match[1].decode(errors="replace")

    def driver_dependencies(self) -> list[str]:
        built_for = self.driver_info("vermagic").partition(" ")[0]
        if built_for != self.release():
            raise VmError(
                f"{self.driver} was built for the kernel {built_for}, but the guest runs "
                f"{self.release()}, whose headers are in {self.kernel / 'headers'}"
            )
        return [name for name in self.driver_info("depends").split(",") if name]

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
        try:
            data = lzma.decompress(data)
        except lzma.LZMAError as error:
            raise VmError(f"cannot unpack {path}: {error}") from error
    return data.removesuffix(b"~Module signature appended~\n")
