# SPDX-License-Identifier: MIT
"""The archive of `make dist` needs only Python and glibc, wherever it is put."""

import functools
import os
import platform
import re
import shutil
import unittest
from pathlib import Path

from support import ROOT, TestCase, run, temporary_folder
from test_conformance import EASY, results
from test_install import PROGRAM

HOME = "/opt/a folder, moved"
LIBRARIES = "usr/lib/x86_64-linux-gnu"
GLIBC = re.compile(r"(libc|libm|ld-linux-x86-64)\.so\.\d")
LONG = 3000
on_debian_12 = unittest.skipUnless(
    platform.freedesktop_os_release().get("VERSION_CODENAME") == "bookworm",
    "the archive is built on Debian 12",
)


@functools.cache
def unpacked():
    result = run("make", "-C", ROOT, "dist", timeout=LONG)
    assert result.returncode == 0, result.stdout + result.stderr
    (archive,) = ROOT.glob("build/dist/*.tar.gz")
    folder = temporary_folder(unittest.addModuleCleanup)
    assert run("tar", "-xf", archive, "-C", folder).returncode == 0
    (tree,) = folder.iterdir()
    return tree


@on_debian_12
class Contents(TestCase):
    @classmethod
    def setUpClass(cls):
        cls.tree = unpacked()
        cls.paths = list(cls.tree.rglob("*"))

    def dynamic_files(self):
        for path in self.paths:
            if path.is_file() and not path.is_symlink():
                with path.open("rb") as file:
                    if file.read(4) == b"\x7fELF" and "NEEDED" in run("readelf", "-d", path).stdout:
                        yield path

    def test_no_link_leads_outside_and_everyone_can_read_it(self):
        for path in self.paths:
            self.assertTrue(path.resolve(strict=True).is_relative_to(self.tree), path)
            self.assertEqual(path.stat().st_mode & 0o6026, 0o004, path)

    def test_it_takes_only_glibc_from_the_system(self):
        found = re.findall(r"\t(\S+) => (\S+)", self.succeeds(run("ldd", *self.dynamic_files())))
        outside = {name for name, path in found if not Path(path).is_relative_to(self.tree)}
        self.assertIn("libc.so.6", outside)
        self.assertEqual([name for name in outside if not GLIBC.fullmatch(name)], [])

    def test_all_that_it_carries_has_a_notice_and_a_source(self):
        doc, carried = self.tree / "share/doc/npu-stack", self.tree / "lib/npu-debian"
        listed = re.findall(r"^(\S+) +\S+=\S+ +https://", (doc / "SOURCES").read_text(), re.M)
        for package in listed:
            self.assertRegex(
                (doc / "licenses" / package / "copyright").read_text(), "(?i)copyright"
            )
        self.assertLess({"linux", "qemu", "check", "libc6-dev"}, set(listed))
        files = run("dpkg-query", "--listfiles", *set(listed) - {"linux", "qemu"}).stdout
        known = {Path(name).resolve() for name in files.splitlines()}
        for path in carried.rglob("*"):
            if path.is_file():
                self.assertIn(Path("/", path.relative_to(carried)).resolve(), known)
        self.assertIn("Version 2, June 1991", (doc / "licenses/common-licenses/GPL-2").read_text())

    def test_it_has_the_source_of_our_changes_to_gpl_programs(self):
        (source,) = self.tree.glob("src/*.tar.gz")
        listing = run("tar", "-tf", source).stdout.splitlines()
        names = {name.partition("/")[2].rstrip("/") for name in listing}
        ours = [*ROOT.glob("qemu-device/qemu/**/*.*"), *ROOT.glob("driver/*.c"), ROOT / "Makefile"]
        self.assertEqual({str(path.relative_to(ROOT)) for path in ours} - names, set())

    def test_a_program_builds_with_pkg_config(self):
        folder = self.folder()
        (folder / "program.c").write_text(PROGRAM)
        script = 'cc program.c $(pkg-config --cflags --libs libnpu) -Wl,-rpath,"$0/lib" && ./a.out'
        variables = {"PKG_CONFIG_PATH": f"{self.tree}/lib/pkgconfig"}
        result = run("sh", "-c", script, self.tree, cwd=folder, env=variables)
        self.assertEqual(self.succeeds(result), "round trip\n")

    def test_someone_elses_driver_is_built_and_judged(self):
        folder = self.folder() / "sloppy"
        shutil.copytree(ROOT / "tests/conformance/npu-conformance/sloppy", folder)
        (hardware,) = self.tree.glob("src/npu-*/hw")
        headers = self.tree / "lib/npu-vm/kernel/headers"
        self.succeeds(run("make", "-C", headers, f"M={folder}", f"NPU_HEADERS={hardware}"))
        self.assertNotIn("/.cache/", (folder / ".sloppy.o.cmd").read_text())
        guest = [self.tree / "bin/npu-vm", "--npus", "2", "--driver", "sloppy.ko"]
        result = run(*guest, "npu-conformance", EASY, "ioctl.query.bad_queries", cwd=folder)
        self.assertEqual(result.returncode, 1, result.stdout + result.stderr)
        self.assertEqual(results(result.stdout), {EASY: "ok", "ioctl.query.bad_queries": "not ok"})


@on_debian_12
class Bare:
    """An ordinary user with no network, on a read-only system. The archive has been moved."""

    @classmethod
    def setUpClass(cls):
        result = run(ROOT / "tests/fetch-bare-system.sh", cls.suite, timeout=LONG)
        assert result.returncode == 0, result.stderr
        cls.root = Path(result.stdout.strip())
        cls.tree = unpacked()

    def hidden(self, name):
        path = (self.root / name).resolve(strict=True).relative_to(self.root)
        return ["--ro-bind", os.devnull, "/" / path]

    def inside(self, *command, extra=(), **options):
        box = ["bwrap", "--unshare-all", "--die-with-parent", "--uid", "1234", "--gid", "1234"]
        box += ["--ro-bind", self.root, "/", "--dev", "/dev", "--proc", "/proc"]
        box += ["--tmpfs", "/tmp", "--tmpfs", "/opt", "--ro-bind", self.tree, HOME]
        box += ["--ro-bind", "/usr/share/datasets/fashion-mnist", "/mnt", "--chdir", HOME]
        # Even a minimal Debian has these, but other systems need not.
        box += self.hidden("usr/bin/setpriv") + self.hidden(f"{LIBRARIES}/libudev.so.1")
        box += ["--clearenv", "--setenv", "PATH", f"{HOME}/bin:/usr/bin", *extra]
        return run(*box, *command, **options)

    def test_the_system_is_bare(self):
        script = "for name in cc make udevadm kmod busybox; do ! command -v $name || exit; done"
        self.succeeds(
            self.inside("sh", "-c", f'{script}; ! touch "$PWD/file" && test $(id -u) != 0')
        )

    def test_the_tools_run_in_process(self):
        output = self.succeeds(self.inside("npu-run", "--devices", "3", "--", "npu-smi"))
        self.assertEqual(output.count("in-process"), 3)

    def test_libfabric_loads(self):
        program = "import ctypes, sys; print(ctypes.CDLL(sys.argv[1]).fi_version() >> 16)"
        library = f"{HOME}/lib/npu-debian/{LIBRARIES}/libfabric.so.1"
        self.assertEqual(self.succeeds(self.inside("python3", "-c", program, library)), "1\n")

    def test_python_may_be_elsewhere_and_its_absence_is_named(self):
        python = (self.root / "usr/bin/python3").resolve()
        hidden = self.hidden("usr/bin/python3")
        self.fails(self.inside("npu-vm", "--help", extra=hidden), 125, "needs Python 3.11")
        elsewhere = ["--ro-bind", python, "/opt/python3", "--setenv", "PATH", "/opt"]
        result = self.inside("bin/npu-vm", "--help", extra=hidden + elsewhere)
        self.assertIn("usage: npu-vm", self.succeeds(result))

    def test_the_examples_run_in_a_guest(self):
        script = "examples/custom_kernel && examples/fashion_mnist --epochs 1 --data /mnt"
        output = self.succeeds(self.inside("npu-vm", "--", "sh", "-c", script))
        self.assertIn("drm back end", output)
        self.assertGreater(float(re.search(r"test accuracy: ([\d.]+)", output)[1]), 75)

    def test_a_standalone_guest_suspends(self):
        script = "echo mem >/sys/power/state && npu-smi"
        guest = ["npu-vm", "--standalone", "--copy", "bin/npu-smi", "--", "sh", "-c", script]
        self.assertIn("0000:01:00.0", self.succeeds(self.inside(*guest)))

    def test_kept_nodes_have_a_network_and_run_commands(self):
        script = (
            "npu-vm --keep --nodes 2 --npus 0 --no-driver >/dev/null && "
            "npu-vm-ctl --node 1 exec -- ls /sys/class/net && npu-vm-ctl stop"
        )
        self.assertEqual(self.succeeds(self.inside("sh", "-c", script)).split(), ["eth0", "lo"])

    def test_the_driver_conforms(self):
        command = ["npu-conformance", "--private", *self.patterns]
        names = self.succeeds(self.inside(*command, "--list")).split()
        result = self.inside("npu-vm", "--npus", "2", "--root", "--", *command, timeout=LONG)
        self.assertEqual(list(results(self.succeeds(result))), names)
        tap = self.folder() / "results.tap"
        tap.write_text(result.stdout)
        self.succeeds(run("prove", "--exec", "cat", tap))


class Debian12(Bare, TestCase):
    suite = "bookworm"
    patterns = ("ioctl.query.*", "direct.copy.*", "private.removal.the_module_unloads_*")


class Debian13(Bare, TestCase):
    suite = "trixie"
    patterns = ()
