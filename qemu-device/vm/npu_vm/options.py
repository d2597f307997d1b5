# SPDX-License-Identifier: MIT
"""The command line."""

import argparse
import math
import os
import re
from collections.abc import Callable
from pathlib import Path

MAX_NPUS = 8
MAX_NODES = 16
MIB = 1 << 20
GIB = 1 << 30
# The guest needs its own of these. Folders inside them can be shared.
GUEST_FOLDERS = {Path(name) for name in ("/", "/dev", "/proc", "/run", "/sys")}


def _count(text: str, low: int, high: int) -> int:
    if not re.fullmatch("[0-9]{1,9}", text) or not low <= int(text) <= high:
        raise argparse.ArgumentTypeError(f"'{text}' is not a number from {low} to {high}")
    return int(text)


def _size(text: str, low: int, high: int) -> int:
    match = re.fullmatch(r"([0-9]{1,9})\s*([MG])(?:i?B)?", text, re.IGNORECASE)
    if not match:
        raise argparse.ArgumentTypeError(f"'{text}' is not a size such as 512M or 4G")
    size = int(match[1]) * (GIB if match[2] in "Gg" else MIB)
    if not low <= size <= high or size % (2 * MIB):
        raise argparse.ArgumentTypeError(
            f"'{text}' is not a multiple of 2M from {low // MIB}M to {high // GIB}G"
        )
    return size


def _seconds(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds < 1e9:
        raise argparse.ArgumentTypeError(f"'{text}' is not a positive number of seconds")
    return seconds


def _folder(text: str) -> Path:
    path = Path(text).resolve()
    if not path.is_dir():
        raise argparse.ArgumentTypeError(f"'{text}' is not a folder")
    if path in GUEST_FOLDERS:
        raise argparse.ArgumentTypeError(f"'{path}' cannot be shared, only a folder inside it")
    return path


def _name(text: str) -> str:
    if not re.fullmatch(r"[\w.-]{1,64}", text, re.ASCII):
        raise argparse.ArgumentTypeError("a name has up to 64 letters, digits, '.', '-' and '_'")
    return text


def _add_command(parser: argparse.ArgumentParser) -> Callable[..., object]:
    """Adds what npu-vm and npu-vm-ctl's exec share. Returns a way to add to its group."""
    parser.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    add = parser.add_argument_group("the command").add_argument
    add("--root", action="store_true", help="run as root, not as an ordinary user")
    add("--env", action="append", default=[], metavar="NAME[=VALUE]", help="set or pass a variable")
    return add


def _parse(parser: argparse.ArgumentParser, arguments: list[str]) -> argparse.Namespace:
    options = parser.parse_args(arguments)
    if options.command[:1] == ["--"]:
        del options.command[0]
    return options


def parse_exec(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="npu-vm-ctl exec",
        usage="npu-vm-ctl [--vm NAME] [--node K|all] exec [OPTION...] [-- COMMAND...]",
        description="Runs COMMAND, or a shell, in a running guest.",
        epilog="The exit status is COMMAND's, or 125 if the guest failed or its kernel reported "
        "a bug.",
        allow_abbrev=False,
    )
    _add_command(parser)
    return _parse(parser, arguments)


def parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="npu-vm",
        usage="%(prog)s [OPTION...] [-- COMMAND...]",
        description="Runs COMMAND, or a shell, in a guest that has NPUs and this machine's files. "
        "Writes to the working directory, your home and /tmp reach the host. $TMPDIR, /run and "
        "/dev/shm are the guest's own, and the rest is read-only.",
        epilog="The exit status is COMMAND's, or 124 after a time-out, or 125 if the guest failed "
        "or its kernel reported a bug. npu-vm-ctl runs more commands in the guest, attaches gdb, "
        "unplugs devices and cuts links.",
        allow_abbrev=False,
    )

    add: Callable[..., object] = parser.add_argument_group("the machine").add_argument
    add(
        "--nodes",
        type=lambda text: _count(text, 1, MAX_NODES),
        metavar="N",
        help=f"run COMMAND in each of N such guests, up to {MAX_NODES}, on a private network",
    )
    add(
        "--npus",
        type=lambda text: _count(text, 0, MAX_NPUS),
        default=1,
        metavar="N",
        help=f"devices, up to {MAX_NPUS} (default 1)",
    )
    add(
        "--npu-memory",
        type=lambda text: _size(text, 16 * MIB, 64 * GIB),
        default=4 * GIB,
        metavar="SIZE",
        help="each device's memory (default 4G)",
    )
    add(
        "--memory",
        type=lambda text: _size(text, 256 * MIB, 256 * GIB),
        default=4 * GIB,
        metavar="SIZE",
        help="the guest's memory (default 4G)",
    )
    add(
        "--cpus",
        type=lambda text: _count(text, 2, 64),
        default=max(2, min(4, len(os.sched_getaffinity(0)))),
        metavar="N",
        help="the guest's CPUs, at least 2 (default: the host's, up to 4)",
    )
    add("--iommu", action="store_true", help="put the devices behind an Intel IOMMU")
    add("--accel", choices=["kvm", "tcg"], help="default: KVM if it works, or else TCG")
    add("--qemu-arg", action="append", default=[], metavar="ARG", help="pass ARG to QEMU")

    add = parser.add_argument_group("the kernel").add_argument
    add("--debug-kernel", action="store_true", help="boot the kernel with KASAN and lockdep")
    add(
        "--kernel",
        metavar="latest|PATH",
        help="boot Debian's newest kernel, or the one that you built in the folder PATH",
    )
    add("--leak-check", action="store_true", help="end with a scan by the kernel's kmemleak")
    add("--append", action="append", default=[], metavar="ARG", help="a kernel parameter")
    add("--param", action="append", default=[], metavar="NAME=VALUE", help="a driver parameter")
    add("--driver", type=Path, metavar="FILE", help="load this module in place of our driver")
    add("--no-driver", action="store_true", help="do not load the driver")
    add("--firmware", type=Path, metavar="FILE", help="use this firmware image")
    add("--verbose", action="store_true", help="show the kernel's log on standard error")
    add("--gdb", action="store_true", help="wait for `npu-vm-ctl gdb` before loading the driver")
    add(
        "--gdb-firmware",
        action="store_true",
        help="the first device's firmware waits for `npu-vm-ctl gdb-firmware`",
    )

    add = _add_command(parser)
    add(
        "--share",
        type=_folder,
        action="append",
        default=[],
        metavar="DIR",
        help="make another folder writable",
    )
    add(
        "--ephemeral",
        action="store_true",
        help="change nothing on the host: all writes go to RAM, and end with the guest",
    )
    add("--coherent", action="store_true", help="see the host's changes to files (always on)")
    add(
        "--standalone",
        action="store_true",
        help="for system suspend: run as root from RAM, with only COMMAND, its libraries, busybox "
        "and the files named by --copy",
    )
    add("--copy", action="append", default=[], metavar="FILE", help="see --standalone")
    add("--no-wake", action="store_true", help="leave a suspended guest asleep")
    add("--timeout", type=_seconds, metavar="SECONDS", help="give up after this long")
    add("--name", type=_name, help="the guest's name for npu-vm-ctl (default: the process id)")
    add(
        "--keep",
        action="store_true",
        help="leave the guest running, for `npu-vm-ctl exec`; without COMMAND, print its name",
    )

    options = _parse(parser, arguments)
    if options.gdb_firmware and not options.npus:
        parser.error("--gdb-firmware needs a device")
    if options.kernel == "":
        parser.error("--kernel needs `latest` or a folder")
    if options.kernel and options.debug_kernel:
        parser.error("--kernel and --debug-kernel each choose a kernel")
    if options.leak_check and not (options.debug_kernel or options.kernel):
        parser.error("--leak-check needs --debug-kernel or --kernel PATH")
    if options.standalone and options.share:
        parser.error("--standalone has no shared folders; use --copy")
    if options.ephemeral and options.share:
        parser.error("--ephemeral changes nothing on the host, so it cannot --share a folder")
    if options.copy and not options.standalone:
        parser.error("--copy needs --standalone")
    try:
        options.threads = _count(os.environ.get("NPU_THREADS") or "0", 0, 1024)
    except argparse.ArgumentTypeError as error:
        parser.error(f"NPU_THREADS: {error}")
    return options
