# SPDX-License-Identifier: MIT
"""The wheel of `make wheel` needs nothing but PyTorch, be it PyPI's or conda-forge's."""

import email
import re
import sys
import time
import zipfile
from pathlib import Path

import pytest
from support import ROOT, run
from trial import PROGRAM, assert_ran_from

SCRIPTS = ROOT / "libnpu/bindings/torch/scripts"
SYSTEM = re.compile(r"ld-linux.*|lib(c|m|dl|pthread|rt|z|gcc_s|stdc\+\+|c10|torch_\w+)\.so.*")


def printed_path(*command):
    return Path(run(command).stdout.strip())


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    return printed_path(SCRIPTS / "make-wheel.sh", tmp_path_factory.mktemp("wheel"))


@pytest.fixture(scope="module")
def system():
    return printed_path(Path(__file__).with_name("fetch-bare-system.sh"), sys.executable)


@pytest.fixture(scope="module")
def conda_python(wheel, tmp_path_factory):
    """Has conda-forge's PyTorch and the wheel."""
    folder = tmp_path_factory.mktemp("conda")
    run([SCRIPTS / "make-env.sh", folder])
    run([folder / "bin/python", "-m", "pip", "install", "--no-index", wheel])
    return folder / "bin/python"


@pytest.fixture(scope="module")
def site(conda_python):
    (folder,) = conda_python.parents[1].glob("lib/python*/site-packages")
    return folder


@pytest.fixture(scope="module")
def bare(system, wheel, tmp_path_factory):
    """Runs a command in the bare system, with no network. PyTorch is in an environment at /srv."""
    folder = tmp_path_factory.mktemp("bare")

    def inside(*command, mounts=(), check=True):
        box = ["bwrap", "--unshare-all", "--die-with-parent", "--ro-bind", system / "root", "/"]
        box += ["--dev", "/dev", "--proc", "/proc", "--tmpfs", "/tmp", "--chdir", "/tmp"]
        box += ["--bind", folder, "/srv", "--bind", system / "packages", "/opt"]
        box += ["--ro-bind", wheel.parent, "/mnt", *mounts]
        box += ["--clearenv", "--setenv", "PATH", "/srv/bin:/usr/bin"]
        return run([*box, *command], check=check)

    inside("python3", "-m", "venv", "/srv")
    (site,) = folder.glob("lib/python*/site-packages")
    (site / "pytorch.pth").write_text("/opt\n")
    start = time.monotonic()
    inside("pip", "install", "--no-index", f"/mnt/{wheel.name}")
    inside.install_seconds = time.monotonic() - start
    return inside


def test_it_installs_in_seconds_where_there_is_no_compiler(bare):
    assert bare("sh", "-c", "command -v cc || command -v c++", check=False).returncode == 127
    print(f"pip took {bare.install_seconds:.1f} s")
    assert bare.install_seconds < 30


def test_it_works_with_pypis_pytorch(bare):
    output = bare("python", "-c", PROGRAM).stdout
    assert_ran_from("/srv", output)
    assert "/opt/torch/lib/libtorch_cpu.so" in output


def test_it_works_with_conda_forges_pytorch(conda_python, site):
    assert_ran_from(site, run([conda_python, "-c", PROGRAM], NPU_BACKEND="sim").stdout)


def test_it_works_with_the_oldest_libraries_that_its_tag_allows(conda_python, site, system):
    toolchain = printed_path(SCRIPTS / "fetch-toolchain.sh")
    glibc = toolchain / "env/x86_64-conda-linux-gnu/sysroot/lib64"
    loader = [glibc / "ld-linux-x86-64.so.2", "--library-path", f"{glibc}:{toolchain}/env/lib"]
    output = run(
        [*loader, conda_python.resolve(), "-S", "-c", PROGRAM],
        LD_PRELOAD=str(toolchain / "oldest/lib/libstdc++.so.6"),
        PYTHONPATH=f"{site}:{system}/packages",
        NPU_BACKEND="sim",
    ).stdout
    assert_ran_from(site, output)
    assert "/libc-2.28.so" in output
    assert set(re.findall(r"libstdc\+\+\S+", output)) == {"libstdc++.so.6.0.24"}


def test_its_commands_work(bare):
    program = """
import importlib.metadata, torch
print(torch.npu.device_count(), torch.ones(3, device="cuda").sum().item())
assert importlib.metadata.version("torch_npu") == torch.__version__.split("+")[0]
"""
    result = bare("npu-run", "--cuda", "--devices", "3", "--", "python", "-c", program)
    assert result.stdout == "3 3.0\n"
    assert "in-process" in bare("npu-smi").stdout


def test_pytest_would_find_its_plugin(bare):
    program = """
import importlib.metadata, importlib.util
(plugin,) = importlib.metadata.entry_points(group="pytest11", name="pytest_npu")
print(importlib.util.find_spec(plugin.module).origin)
"""
    assert bare("python", "-c", program).stdout.endswith("/pytest_npu/__init__.py\n")


def test_libudev_is_needed_only_where_the_driver_is_loaded(bare, system):
    root = (system / "root").resolve()
    library = (root / "usr/lib/x86_64-linux-gnu/libudev.so.1").resolve()
    no_udev = ["--ro-bind", "/dev/null", Path("/", library.relative_to(root))]
    assert "in-process" in bare("npu-smi", mounts=no_udev).stdout
    driver = ["--tmpfs", "/sys", "--dir", "/sys/bus/pci/drivers/npu"]
    result = bare("npu-smi", mounts=no_udev + driver, check=False)
    assert result.returncode != 0 and "on Debian, libudev1" in result.stderr


def test_its_libnpu_works_on_the_driver(site):
    package = site / "torch_npu"
    script = 'export LD_LIBRARY_PATH=$1/lib && "$1/bin/npu-smi" && ldd "$2" && "$2"'
    example = ROOT / "build/examples/custom_kernel"
    command = [ROOT / "build/bin/npu-vm", "--", "sh", "-c", script, "sh", package, example]
    output = run(command, NPU_BACKEND="drm").stdout
    assert "0000:" in output and f"{package}/lib/libnpu.so.0" in output


def test_it_looks_only_inside_itself_and_at_what_every_system_has(wheel, site):
    assert wheel.name.endswith("-manylinux_2_28_x86_64.whl")
    files = [*site.glob("**/*.so*"), site / "torch_npu/bin/npu-smi"]
    sections = run(["readelf", "-d", *files]).stdout
    needed = set(re.findall(r"Shared library: \[(.*)\]", sections))
    assert {name for name in needed if not SYSTEM.fullmatch(name)} <= {file.name for file in files}
    paths = ":".join(re.findall(r"Library r(?:un)?path: \[(.*)\]", sections)).split(":")
    assert all(path.startswith("$ORIGIN") for path in paths)


def test_it_has_no_second_copy_of_libstdcxxs_state(site):
    symbols = run(["nm", "-C", "--defined-only", *site.glob("torch_npu/**/*.so")]).stdout
    assert "torch_npu::" in symbols
    state = r" (std::(?:locale|ios_base::Init|string::_Rep)::_S_\w+|std::cout|__cxa_get_globals)$"
    assert not re.findall(state, symbols, re.M)


def test_each_library_that_it_carries_has_its_notice(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
        (path,) = (name for name in names if name.endswith(".dist-info/METADATA"))
        notices = email.message_from_bytes(archive.read(path)).get_all("License-File")
        assert all(archive.read(path.replace("METADATA", f"licenses/{name}")) for name in notices)
    carried = set(re.findall(r"\.libs/lib(\w+)", " ".join(names)))
    assert carried == {"drm", "jansson", "sleef", "sodium"}
    assert carried < {name.split("/")[0].removeprefix("lib") for name in notices}
    assert "LICENSE" in notices


def test_uninstalling_leaves_nothing(wheel, tmp_path):
    run([sys.executable, "-m", "venv", "--without-pip", tmp_path])
    before = set(tmp_path.rglob("*"))
    pip = [sys.executable, "-m", "pip", "--python", tmp_path / "bin/python"]
    run([*pip, "install", "--no-deps", "--no-compile", wheel])
    run([*pip, "uninstall", "-y", "libnpu-torch"])
    assert set(tmp_path.rglob("*")) == before
