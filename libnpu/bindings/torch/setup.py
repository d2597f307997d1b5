# SPDX-License-Identifier: MIT
"""Builds the package with the repository's Makefile, for the PyTorch that is installed.

libnpu, the device model and the firmware travel inside it. Use `pip --no-build-isolation`.
"""

import os
import re
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).resolve().parents[3]


def read_version() -> str:
    makefile = ROOT / "Makefile"
    found = makefile.is_file() and re.search(r"^VERSION := (\S+)", makefile.read_text(), re.M)
    if not found:
        sys.exit("libnpu-torch builds only inside a checkout of the whole repository")
    return found[1]


def make_tree() -> Path:
    """The sources again, as links, with a build folder that only this PyTorch uses.

    Every relative path is as in the checkout, so ccache finds the objects of its builds.
    """
    name = f"{sys.implementation.cache_tag}-torch-{metadata.version('torch')}"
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
        tree = make_tree()
        jobs = os.environ.get("MAX_JOBS") or len(os.sched_getaffinity(0))
        # A make that started pip must not pass its own settings on.
        environment = os.environ | {"MAKEFLAGS": f"-j{jobs}"}
        # A newer compiler's warnings must not stop an installation.
        environment["CPPFLAGS"] = f"{environment.get('CPPFLAGS', '')} -Wno-error"
        command = ["make", "-C", str(tree), f"TORCH_PYTHON={sys.executable}", "torch-package"]
        subprocess.run(command, env=environment, check=True)
        shutil.rmtree(self.build_lib, ignore_errors=True)
        shutil.copytree(
            tree / "build" / "torch" / "site",
            self.build_lib,
            ignore=shutil.ignore_patterns("__pycache__"),
        )


setup(
    version=read_version(),
    packages=[],
    ext_modules=[Extension("torch_npu._C", sources=[])],
    cmdclass={"build_ext": BuildWithMake},
    options={"build": {"build_base": str(ROOT / "build" / "wheel" / "setuptools")}},
)
