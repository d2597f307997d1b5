# SPDX-License-Identifier: MIT
"""--gdb and --gdb-firmware: their sockets, and the command lines that start gdb."""

import argparse
import os
import shutil
import tempfile
from pathlib import Path

from . import VmError, kallsyms
from .layout import Layout

SOCKET_PATH_MAX = 107


class Debugger:
    def __init__(self, options: argparse.Namespace, layout: Layout) -> None:
        self._options = options
        self._layout = layout
        vmlinux = layout.kernel / "headers/vmlinux"
        # Debian's kernels come without one. Their symbols are then read from the guest.
        self.vmlinux = vmlinux if vmlinux.exists() else None
        self._folder: Path | None = None
        if options.gdb or options.gdb_firmware:
            # Whoever reaches a socket controls the guest, and so our files. The folder is private.
            self._folder = Path(tempfile.mkdtemp(prefix="npu-vm-"))
            path = os.fsencode(self.firmware_socket(options.nodes or 0, 0))
            if len(path) > SOCKET_PATH_MAX or b":" in path:
                self.close()
                raise VmError("gdb's socket needs a $TMPDIR that is short, and has no colon")

    def close(self) -> None:
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)

    def require(self, option: str) -> None:
        if not getattr(self._options, option.replace("-", "_")):
            raise VmError(f"the guest was started without --{option}")

    def _path(self, node: int, name: str) -> Path:
        assert self._folder
        return self._folder / f"node{node}-{name}"

    def kernel_socket(self, node: int) -> Path:
        return self._path(node, "kernel.socket")

    def firmware_socket(self, node: int, slot: int) -> Path:
        return self._path(node, f"slot{slot}.socket")

    def sockets(self, node: int) -> list[Path]:
        paths = [self.kernel_socket(node)] if self._options.gdb else []
        if self._options.gdb_firmware:
            paths += [self.firmware_socket(node, slot) for slot in range(self._options.npus)]
        return paths

    def save_symbols(self, node: int, text: bytes | bytearray) -> None:
        """Takes the guest's /proc/kallsyms, which is empty if there is a vmlinux."""
        if text:
            self._path(node, "kernel.elf").write_bytes(kallsyms.to_elf(bytes(text)))

    def kernel_command(self, node: int, before_driver: bool) -> list[str]:
        symbols = self.vmlinux or self._path(node, "kernel.elf")
        paths = [str(path.absolute()) for path in (self.kernel_socket(node), symbols)]
        module = str(self._layout.driver.resolve())
        arguments = (*paths, module, before_driver and not self._options.no_driver)
        script = Path(__file__).with_name("gdb_script.py")
        return ["gdb", "-q", "-x", str(script), "-ex", f"python attach{arguments!a}"]

    def firmware_command(self, node: int, slot: int) -> list[str]:
        program = (self._options.firmware or self._layout.firmware).absolute().with_suffix(".elf")
        if not program.exists():
            raise VmError(f"{program} is missing; gdb needs it for the firmware's symbols")
        target = f"target remote {self.firmware_socket(node, slot)}"
        return ["gdb-multiarch", "-q", str(program), "-ex", target]
