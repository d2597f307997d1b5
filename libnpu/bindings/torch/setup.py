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


class BuildWithMake(build_ext):
    def run(self) -> None:
        # One folder for each PyTorch, so that a second wheel does not link the first one's objects.
        build = f"build/wheel/{sys.implementation.cache_tag}-torch-{metadata.version('torch')}"
        jobs = os.environ.get("MAX_JOBS") or len(os.sched_getaffinity(0))
        settings = [f"B={build}", f"TORCH_PYTHON={sys.executable}"]
        subprocess.run(["make", "-C", ROOT, f"-j{jobs}", *settings, "torch-package"], check=True)
        shutil.copytree(
            ROOT / build / "torch" / "site",
            self.build_lib,
            ignore=shutil.ignore_patterns("__pycache__"),
            dirs_exist_ok=True,
        )


setup(
    version=read_version(),
    packages=[],
    ext_modules=[Extension("torch_npu._C", sources=[])],
    cmdclass={"build_ext": BuildWithMake},
    options={"build": {"build_base": str(ROOT / "build" / "wheel" / "setuptools")}},
)
