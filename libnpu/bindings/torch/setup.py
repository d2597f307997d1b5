# SPDX-License-Identifier: MIT
"""Builds the package with the repository's Makefile, for the PyTorch that is installed.

libnpu, the device model and the firmware travel inside it. Use `pip --no-build-isolation`.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from importlib import metadata
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).resolve().parents[3]

# What the build needs, and the Debian package of each.
PROGRAMS = {
    "make": "make",
    os.environ.get("CC", "gcc"): "gcc",
    os.environ.get("CXX", "g++"): "g++",
    "pkg-config": "pkg-config",
    os.environ.get("RISCV", "riscv64-unknown-elf-") + "gcc": "gcc-riscv64-unknown-elf",
}
HEADERS = {
    str(Path(sysconfig.get_path("include"), "Python.h")): "python3-dev",
    "jansson.h": "libjansson-dev",
    "libdrm/drm.h": "libdrm-dev",
    "libudev.h": "libudev-dev",
    "rdma/fabric.h": "libfabric-dev",
    "sleef.h": "libsleef-dev",
    "sodium.h": "libsodium-dev",
    "zlib.h": "zlib1g-dev",
}


def read_version() -> str:
    makefile = ROOT / "Makefile"
    found = makefile.is_file() and re.search(r"^VERSION := (\S+)", makefile.read_text(), re.M)
    if not found:
        sys.exit("libnpu-torch builds only inside a checkout of the whole repository")
    return found[1]


def read_torch_version() -> str:
    try:
        return metadata.version("torch")
    except metadata.PackageNotFoundError:
        sys.exit("libnpu-torch is built for the PyTorch that is installed: install one first")


def has_header(name: str) -> bool:
    compiler = shlex.split(f"{os.environ.get('CC', 'gcc')} {os.environ.get('CPPFLAGS', '')}")
    probe = f'#if !__has_include("{name}")\n#error\n#endif\n'.encode()
    command = [*compiler, "-E", "-"]
    return subprocess.run(command, input=probe, capture_output=True, check=False).returncode == 0


def check_system() -> None:
    missing = {
        name: package for name, package in PROGRAMS.items() if not shutil.which(name.split()[0])
    }
    if "gcc" not in missing.values():
        missing |= {name: package for name, package in HEADERS.items() if not has_header(name)}
    if missing:
        sys.exit(
            f"libnpu-torch cannot be built without {', '.join(missing)}. "
            f"On Debian: apt-get install {' '.join(missing.values())}"
        )


def make_tree() -> Path:
    """The sources again, as links, with a build folder for this PyTorch and compiler alone.

    Every relative path is as in the checkout, so ccache finds the objects of its builds.
    """
    compiler = Path(os.environ.get("CXX", "g++").split()[-1]).name
    name = f"{sys.implementation.cache_tag}-torch-{read_torch_version()}-{compiler}"
    tree = ROOT / "build" / "wheel" / name
    tree.mkdir(parents=True, exist_ok=True)
    for entry in ROOT.iterdir():
        link = tree / entry.name
        if entry.name not in ("build", ".git") and not link.is_symlink():
            link.symlink_to(Path("../../..", entry.name))
    # The same version may come from another environment.
    (tree / "build" / "torch" / "configured").unlink(missing_ok=True)
    return tree


class BuildWithMake(build_ext):
    def run(self) -> None:
        check_system()
        jobs = os.environ.get("MAX_JOBS") or len(os.sched_getaffinity(0))
        # A make that started pip must not pass its own settings on.
        environment = os.environ | {"MAKEFLAGS": f"-j{jobs}"}
        # A newer compiler's warnings must not stop an installation.
        environment.setdefault("WERROR", "")
        command = ["make", "-C", str(tree), f"TORCH_PYTHON={sys.executable}", "wheel-contents"]
        subprocess.run(command, env=environment, check=True)
        shutil.rmtree(self.build_lib, ignore_errors=True)
        shutil.copytree(
            tree / "build" / "torch" / "site",
            self.build_lib,
            ignore=shutil.ignore_patterns("__pycache__"),
        )


version, release = read_version(), read_torch_version().split("+")[0]
tree = make_tree()
setup(
    version=f"{version}+torch{release}",
    install_requires=[f"torch=={release}", "numpy"],
    packages=[],
    scripts=["scripts/npu-smi"],
    ext_modules=[Extension("torch_npu._C", sources=[])],
    cmdclass={"build_ext": BuildWithMake},
    options={"build": {"build_base": str(tree / "build" / "setuptools")}},
)
