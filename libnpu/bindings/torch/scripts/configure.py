# SPDX-License-Identifier: MIT
"""Describes this interpreter's PyTorch to the build.

Usage: configure.py FOLDER

Writes the compiler's and the linker's arguments, and the module that records what they were for.
Also writes the metadata by which libraries find a distribution named torch_npu.
A file is rewritten only when its text changes, so that nothing is rebuilt without cause.
"""

import importlib.util
import runpy
import shlex
import sys
import sysconfig
from pathlib import Path

OLDEST_PYTORCH = (2, 14)


def write_if_changed(path: Path, text: str) -> None:
    if not path.exists() or path.read_text() != text:
        path.write_text(text)


def main() -> None:
    # PyTorch is not imported: `make wheel` installs it without the CUDA libraries that it loads.
    spec = importlib.util.find_spec("torch")
    if not spec or not spec.origin:
        sys.exit(f"{sys.executable} has no PyTorch")
    package = Path(spec.origin).parent
    release = runpy.run_path(str(package / "version.py"))["__version__"].split("+")[0]
    if tuple(map(int, release.split(".")[:2])) < OLDEST_PYTORCH:
        oldest = ".".join(map(str, OLDEST_PYTORCH))
        sys.exit(f"libnpu-torch needs PyTorch {oldest} or later; this is {release}")

    # conda keeps the headers with the libraries, outside the package.
    libraries = (package / "lib" / "libc10.so").resolve().parent
    headers = libraries.parent / "include"
    includes = [headers, headers / "torch/csrc/api/include", package / "include"]
    includes.append(Path(sysconfig.get_path("include")))

    cxxflags = [f"-isystem{path}" for path in dict.fromkeys(includes)]
    cxxflags.append(f'-DTORCH_NPU_BUILT_FOR="{release}"')

    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    write_if_changed(folder / "cxxflags", shlex.join(cxxflags) + "\n")
    write_if_changed(folder / "ldflags", shlex.quote(f"-L{libraries}") + "\n")
    write_if_changed(
        folder / "_built_for.py",
        f'TORCH = "{release}"\nPYTHON = "{sysconfig.get_python_version()}"\n',
    )
    # A wheel may hold only one .dist-info folder, but importlib.metadata reads this kind too.
    info = folder / "torch_npu.egg-info"
    info.mkdir(exist_ok=True)
    write_if_changed(
        info / "PKG-INFO",
        f"Metadata-Version: 2.1\nName: torch_npu\nVersion: {release}\n"
        "Summary: A part of libnpu-torch, not Huawei's package\n",
    )


if __name__ == "__main__":
    main()
