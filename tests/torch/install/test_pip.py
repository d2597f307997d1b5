# SPDX-License-Identifier: MIT
"""pip gives a package that needs nothing from the checkout."""

import re
import shutil
import sys
import zipfile
from pathlib import Path

import pytest
import torch
from support import ROOT, run
from trial import PROGRAM, assert_ran_from

PROJECT = "libnpu/bindings/torch"
RELEASE = torch.__version__.split("+")[0]
TOOLCHAIN = re.compile(r"ld-linux.*|lib(c|m|dl|pthread|gcc_s|stdc\+\+|c10|torch\w*|npu)\.so.*")


def make_environment(folder):
    """A new one that sees this one's packages, but not the checkout's binding."""
    run([sys.executable, "-m", "venv", "--without-pip", folder])
    (site,) = folder.glob("lib/python*/site-packages")
    shared = [path for path in sys.path if Path(path).name in ("site-packages", "dist-packages")]
    (site / "shared.pth").write_text("".join(f"{path}\n" for path in shared))
    return folder / "bin/python"


def pip(python, *arguments, **options):
    return run([python, "-m", "pip", *arguments, "--no-build-isolation", "--no-deps"], **options)


def assert_works(python):
    folder = python.parents[1]
    assert_ran_from(folder, run([python, "-c", PROGRAM], cwd=folder).stdout)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    pip(make_environment(folder / "builder"), "wheel", "-w", folder, ROOT / PROJECT)
    (path,) = folder.glob("*.whl")
    return path


@pytest.fixture(scope="module")
def installed(wheel, tmp_path_factory):
    python = make_environment(tmp_path_factory.mktemp("installed"))
    pip(python, "install", "--ignore-installed", wheel)
    return python


def test_a_wheel_works(installed):
    assert_works(installed)


def test_a_wheel_holds_the_firmware_and_asks_for_its_pytorch(wheel):
    with zipfile.ZipFile(wheel) as archive:
        assert "torch_npu/lib/firmware/npu/npu-fw.bin" in archive.namelist()
        (name,) = (name for name in archive.namelist() if name.endswith("/METADATA"))
        assert f"Requires-Dist: torch=={RELEASE}\n" in archive.read(name).decode()


def test_a_git_url_works(tmp_path):
    if not (ROOT / ".git").exists():
        pytest.skip("not a git checkout")
    python = make_environment(tmp_path)
    pip(python, "install", "--ignore-installed", f"git+file://{ROOT}#subdirectory={PROJECT}")
    assert_works(python)


def test_every_system_library_is_checked_at_import(installed):
    (package,) = installed.parents[1].glob("lib/python*/site-packages/torch_npu")
    sections = run(["readelf", "-d", package / "_C.so", *package.glob("lib/*.so*")]).stdout
    needed = re.findall(r"Shared library: \[(.*)\]", sections)
    checked = run([installed, "-c", "import torch_npu; print(*torch_npu._version._LIBRARIES)"])
    assert {name for name in needed if not TOOLCHAIN.fullmatch(name)} == set(checked.stdout.split())


def test_a_library_that_does_not_load_is_named(installed, tmp_path):
    (tmp_path / "libjansson.so.4").touch()
    command = [installed, "-c", "import torch"]
    result = run(command, cwd=tmp_path, LD_LIBRARY_PATH=str(tmp_path))
    assert "libjansson.so.4" in result.stderr
    assert "apt-get install libjansson4" in result.stderr


def test_a_build_names_the_packages_that_it_lacks(tmp_path):
    python = make_environment(tmp_path)
    for program in ("gcc", "make"):
        (python.parent / program).symlink_to(Path(shutil.which(program, path="/usr/bin")))
    arguments = ("wheel", "-w", tmp_path, ROOT / PROJECT)
    result = pip(python, *arguments, check=False, PATH=str(python.parent), CC="gcc")
    assert "apt-get install g++ pkg-config gcc-riscv64-unknown-elf\n" in result.stderr
