# SPDX-License-Identifier: MIT
"""--kernel boots the latest kernel, and a user's build tree."""

import lzma
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support import NPU_VM, ROOT, TestCase, run

LATEST = ROOT / "build/vm/latest-kernel"
LATEST_DRIVER = ROOT / "build/driver-latest/npu.ko"
DEBUG = ROOT / "build/vm/debug-kernel"
REPORT = ["sh", "-c", "uname -r; ls /dev/accel"]


def report_of(kernel):
    return (kernel / "release").read_text() + "accel0\n"


def times(tree):
    return {path: path.lstat().st_mtime_ns for path in tree.rglob("*")}


class Latest(TestCase):
    @classmethod
    def setUpClass(cls):
        cls.boot("--kernel", "latest", "--root", "--iommu")

    def test_it_is_new_and_has_the_device(self):
        major, minor = self.sh("uname -r").split(".")[:2]
        self.assertGreaterEqual((int(major), int(minor)), (7, 3))
        self.sh("ls /dev/accel/accel0 /dev/udmabuf /dev/dma_heap/system /sys/class/iommu/dmar0")

    def test_modules_load_by_name(self):
        self.sh("rmmod npu && modprobe npu && modprobe vgem && test -d /sys/module/vgem")


class Standalone(TestCase):
    def test_the_latest_kernel_runs_from_ram(self):
        result = run(NPU_VM, "--kernel", "latest", "--standalone", *REPORT)
        self.assertEqual(self.succeeds(result), report_of(LATEST))


class FirstUse(TestCase):
    def test_guests_that_start_together_build_in_turn(self):
        folder = self.folder()
        (folder / "make").write_text("#!/bin/sh\necho in >>log; sleep 1; echo out >>log; exit 1\n")
        (folder / "make").chmod(0o755)
        path = {"PATH": f"{folder}:{os.environ['PATH']}"}
        options = ["--kernel=latest", "--kernel=latest", "--debug-kernel"]
        with ThreadPoolExecutor(len(options)) as pool:
            results = pool.map(
                lambda each: run(NPU_VM, each, "true", env=path, cwd=folder), options
            )
        for result in results:
            self.assertIn("cannot build the", result.stderr)
        self.assertEqual((folder / "log").read_text().split(), ["in", "out"] * len(options))


class OwnTree(TestCase):
    def test_the_driver_is_built_once_and_the_tree_is_only_read(self):
        tree = DEBUG / "headers"
        before = times(tree)
        result = run(NPU_VM, "--kernel", "headers", *REPORT, cwd=DEBUG)
        self.assertEqual(self.succeeds(result), report_of(DEBUG))

        # This one is the tree's only module.
        result = run(NPU_VM, "--kernel", tree, "modinfo", "-F", "filename", "kmemleak-test")
        self.assertIn("samples/kmemleak/kmemleak-test.ko", self.succeeds(result))
        self.assertNotIn("building", result.stderr)
        self.assertEqual(times(tree), before)

    def test_a_kernel_whose_parts_are_modules(self):
        """Debian's latest, with the modules that the guest needs laid out as in a build tree."""
        tree = self.folder()
        for name in "Makefile", ".config", "Module.symvers":
            shutil.copy(LATEST / "headers" / name, tree)
        (tree / "include/config").mkdir(parents=True)
        for name in "auto.conf", "kernel.release":
            shutil.copy(LATEST / "headers/include/config" / name, tree / "include/config")
        (tree / "arch/x86/boot").mkdir(parents=True)
        (tree / "arch/x86/boot/bzImage").symlink_to(LATEST / "vmlinuz")
        for name in "modules.builtin", "modules.builtin.modinfo":
            (tree / name).symlink_to(LATEST / "modules" / name)

        needs = self.succeeds(run("/sbin/modinfo", "--field", "depends", LATEST_DRIVER))
        wanted = ["9p", "9pnet_virtio", "overlay", *needs.strip().split(",")]
        modules = set()
        for line in (LATEST / "modules/modules.dep").read_text().splitlines():
            files = line.replace(":", "").split()
            if Path(files[0]).name.removesuffix(".ko.xz") in wanted:
                modules.update(files)
        order = []
        for module in sorted(modules):
            name = module.removeprefix("kernel/").removesuffix(".ko.xz")
            (tree / name).parent.mkdir(parents=True, exist_ok=True)
            data = lzma.decompress((LATEST / "modules" / module).read_bytes())
            (tree / f"{name}.ko").write_bytes(data)
            order.append(f"{name}.o\n")
        (tree / "modules.order").write_text("".join(order))

        before = times(tree)
        cache = {"XDG_CACHE_HOME": str(self.folder())}
        result = run(NPU_VM, "--kernel", tree, "--driver", LATEST_DRIVER, *REPORT, env=cache)
        self.assertEqual(self.succeeds(result), report_of(LATEST))
        self.assertEqual(times(tree), before)
