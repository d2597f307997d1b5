# SPDX-License-Identifier: MIT
"""Makes the kernel that the options choose ready to boot, with our modules built for it."""

import argparse
import contextlib
import fcntl
import hashlib
import os
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from . import VmError, kernel_config, say
from .layout import Layout

IMAGE = "arch/x86/boot/bzImage"
RELEASE = "include/config/kernel.release"
BUILT_FILES = [IMAGE, RELEASE, "include/config/auto.conf", "Module.symvers", "modules.order"]


def _run(command: list[str], failure: str, program: Path | None = None) -> None:
    # We may be part of a make, whose jobs and variables are not this one's.
    environment = {k: v for k, v in os.environ.items() if k not in ("MAKEFLAGS", "MAKELEVEL")}
    try:
        result = subprocess.run(
            command,
            executable=program,
            stdin=subprocess.DEVNULL,
            stdout=2,
            env=environment,
            check=False,
        )
    except FileNotFoundError as error:
        raise VmError(f"{failure}: {command[0]} is not installed") from error
    if result.returncode:
        raise VmError(failure)


@contextlib.contextmanager
def _building_in(folder: Path) -> Iterator[None]:
    """Makes other guests wait, since two makes would write the same files."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _prepare_named(layout: Layout, name: str) -> None:
    suffix = f"-{name}.ko"
    home = layout.home
    layout.use_kernel(home / f"{name}-kernel", home / f"npu{suffix}", home / f"coherent9p{suffix}")
    if layout.checkout:
        make = ["make", "--silent", "-C", str(layout.checkout), f"vm-{name}"]
        with _building_in(home):
            _run(make, f"cannot build the {name} kernel")
    elif not layout.kernel.exists():
        raise VmError(f"no {name} kernel is installed; run `make vm-{name} install`")


def _image_release(image: Path) -> str:
    """See kernel_version in Linux's Documentation/arch/x86/boot.rst."""
    with image.open("rb") as file:
        setup = file.read(0x10200)
    if setup[0x202:0x206] != b"HdrS":
        raise VmError(f"{image} is not a kernel image")
    start = 0x200 + int.from_bytes(setup[0x20E:0x210], "little")
    return setup[start:].partition(b" ")[0].decode(errors="replace")


def _check_tree(tree: Path, options: argparse.Namespace, layout: Layout) -> None:
    if not (tree / ".config").is_file():
        raise VmError(
            f"--kernel: there is no {tree / '.config'}. Give `latest`, or the folder in which a "
            "kernel was built: its source tree, or the one that O= named"
        )
    # First, since a configuration can be mended before the long build.
    if problems := kernel_config.problems(tree / ".config", options, layout):
        raise VmError(f"change these in {tree / '.config'}, and build the kernel:\n{problems}")
    advice = "run `make bzImage modules` there"
    for name in BUILT_FILES:
        if not (tree / name).is_file():
            raise VmError(f"{tree} has no {name}; {advice}")
    outdated = kernel_config.problems(tree / "include/config/auto.conf", options, layout)
    if outdated or _image_release(tree / IMAGE) != (tree / RELEASE).read_text().strip():
        raise VmError(f"the kernel in {tree} is older than its configuration; {advice}")


def _link(path: Path, target: Path) -> None:
    """Leaves a correct link alone, since another guest may be using it."""
    if not path.is_symlink() or path.readlink() != target:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        path.symlink_to(target)


def _index_modules(tree: Path, folder: Path, layout: Layout) -> None:
    """Does what `make modules_install` would, with links in place of copies."""
    release = (tree / RELEASE).read_text().strip()
    modules = [
        Path(name).with_suffix(".ko") for name in (tree / "modules.order").read_text().split()
    ]
    for module in modules:
        if not (tree / module).exists():
            raise VmError(f"{tree} has no {module}; run `make modules` there")
    stamp = folder / "root/indexed"
    files = [tree / IMAGE, *(tree / module for module in modules)]
    state = str([(file, file.stat().st_mtime_ns) for file in files])
    if stamp.exists() and stamp.read_text() == state:
        return

    shutil.rmtree(folder / "root", ignore_errors=True)
    installed = folder / "root/lib/modules" / release
    for module in modules:
        _link(installed / "kernel" / module, tree / module)
    for name in "modules.order", "modules.builtin", "modules.builtin.modinfo":
        _link(installed / name, tree / name)
    depmod = ["depmod", "--basedir", str(folder / "root"), release]
    _run(depmod, f"cannot index the modules of {tree}", layout.debian / "usr/bin/kmod")
    _link(folder / "modules", installed)
    stamp.write_text(state)


def _toolchain(tree: Path) -> list[str]:
    """Kbuild does not remember the compiler, but the configuration names it."""
    config = kernel_config.read(tree / ".config")
    if "CC_IS_CLANG" in config:
        return ["LLVM=1" if "LD_IS_LLD" in config else "CC=clang"]
    compiler = config.get("CC_VERSION_TEXT", "").strip('"').partition(" ")[0]
    return [f"CC={compiler}"] if shutil.which(compiler) else []


def _build_modules(tree: Path, folder: Path, layout: Layout) -> None:
    """Kbuild writes beside the sources, so it gets a folder of links to them."""
    names = ["coherent9p", "driver"] if layout.driver_is_ours else ["coherent9p"]
    for name in names:
        for old in (folder / name).glob("*"):
            if not old.exists():
                old.unlink()
        for source in (layout.sources / name).iterdir():
            _link(folder / name / source.name, source)
    _link(folder / "firmware", layout.sources / "firmware")
    (folder / "Kbuild").write_text("".join(f"obj-m += {name}/\n" for name in names))

    if not all(any((folder / name).glob("*.ko")) for name in names):
        say(f"building the modules for {tree}")
    make = ["make", "--silent", f"-j{len(os.sched_getaffinity(0))}", "-C", str(tree)]
    # Without MO=, Linux 6.13 and later would build inside a tree that is a copy of another.
    make += [f"M={folder}", f"MO={folder}"]
    # gdb wants the debugging information. BTF would need pahole, and nothing here reads it.
    make += [*_toolchain(tree), "KCFLAGS=-g", "CONFIG_DEBUG_INFO_BTF_MODULES=", "modules"]
    _run(make, f"cannot build the modules for {tree}; Linux 6.12 to 7.3 are known to work")


def _prepare_tree(tree: Path, options: argparse.Namespace, layout: Layout) -> None:
    """Lays a folder of the cache out as fetch-kernel.sh's. The user's tree is only read."""
    _check_tree(tree, options, layout)
    key = hashlib.sha256(os.fsencode(f"{tree}\0{layout.home}")).hexdigest()[:12]
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute()
    folder = cache / f"npu-stack/own-kernel-{key}"
    folder.mkdir(parents=True, exist_ok=True)
    with _building_in(folder):
        for name, target in ("headers", "."), ("vmlinuz", IMAGE), ("release", RELEASE):
            _link(folder / name, tree / target)
        _index_modules(tree, folder, layout)
        _build_modules(tree, folder / "build", layout)
    built = folder / "build"
    layout.use_kernel(folder, built / "driver/npu.ko", built / "coherent9p/coherent9p.ko")


def prepare(options: argparse.Namespace, layout: Layout) -> None:
    """Points `layout` at the chosen kernel. Blocks while it is built, or raises VmError."""
    if options.debug_kernel:
        _prepare_named(layout, "debug")
    elif options.kernel == "latest":
        if options.leak_check:
            raise VmError("--leak-check needs CONFIG_DEBUG_KMEMLEAK, which Debian's kernels lack")
        _prepare_named(layout, "latest")
    elif options.kernel:
        _prepare_tree(Path(options.kernel).resolve(), options, layout)
