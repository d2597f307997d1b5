# SPDX-License-Identifier: MIT
"""What --kernel PATH says of a tree that it cannot boot. No guest starts here."""

import codecs
import random
import re
import shutil

from support import NPU_VM, ROOT, TestCase, run

DEBIAN = ROOT / "build/vm/kernel"
CONFIG = (DEBIAN / "headers/.config").read_text()
NEEDED = [
    *("MODULES", "BLK_DEV_INITRD", "DEVTMPFS", "VIRTIO_PCI", "VIRTIO_CONSOLE", "INET"),
    *("9P_FS", "NET_9P_VIRTIO", "OVERLAY_FS", "DRM_ACCEL", "DRM_SCHED", "PCI_MSI", "FW_LOADER"),
]


def without(*names):
    return re.sub(rf"(?m)^(CONFIG_(?:{'|'.join(names)}))=.*", r"# \1 is not set", CONFIG)


class Tree(TestCase):
    def setUp(self):
        self.tree = self.folder()

    def boot_tree(self, *options):
        cache = {"XDG_CACHE_HOME": str(self.folder())}
        return run(NPU_VM, "--kernel", self.tree, *options, "true", env=cache)

    def changes(self, config, *options):
        (self.tree / ".config").write_bytes(config.encode())
        result = self.boot_tree(*options)
        self.fails(result, 125, str(self.tree))
        return sorted(re.findall(r"(?m)^  CONFIG_(\S+) ", result.stderr))

    def test_exactly_the_missing_options_are_named(self):
        generator = random.Random(1)
        for count in 1, 4, len(NEEDED):
            names = generator.sample(NEEDED, count)
            self.assertEqual(self.changes(without(*names)), sorted(f"{name}=y" for name in names))

    def test_an_option_with_no_prompt_comes_with_one_that_selects_it(self):
        self.changes(without("DRM_GPUVM"))
        self.assertRegex(self.boot_tree().stderr, "CONFIG_DRM_GPUVM=y .*CONFIG_DRM_XE selects")

    def test_the_needs_follow_the_options(self):
        config = without("INTEL_IOMMU", "9P_FS")
        self.assertEqual(self.changes(config, "--standalone"), [])
        self.assertEqual(
            self.changes(config, "--iommu", "--leak-check"),
            ["9P_FS=y", "DEBUG_KMEMLEAK=y", "INTEL_IOMMU=y"],
        )

    def test_options_that_are_in_the_way(self):
        config = f"{CONFIG}CONFIG_MODULE_SIG_FORCE=y\nCONFIG_DRM_ACCEL_NPU=y\n"
        self.assertEqual(self.changes(config), ["DRM_ACCEL_NPU=m", "MODULE_SIG_FORCE=n"])

    def test_a_configuration_as_an_editor_saves_it(self):
        config = "CONFIG_9P_FS=m\n" + without("9P_FS", "INET") + "CONFIG_INET=n\n"
        saved = codecs.BOM_UTF8.decode() + config.replace("\n", "\r\n")
        self.assertEqual(self.changes(saved), ["INET=y"])

    def test_a_tree_that_is_not_ready(self):
        self.fails(self.boot_tree(), 125, "the one that O= named")
        (self.tree / ".config").write_text(CONFIG)
        self.fails(self.boot_tree(), 125, "has no arch/x86/boot/bzImage")

        files = {
            "arch/x86/boot/bzImage": "text",
            "include/config/kernel.release": "6.12.0-other\n",
            "include/config/auto.conf": CONFIG,
            "Module.symvers": "",
            "modules.order": "fs/9p/9p.o\n",
        }
        for name, text in files.items():
            (self.tree / name).parent.mkdir(parents=True, exist_ok=True)
            (self.tree / name).write_text(text)
        self.fails(self.boot_tree(), 125, "is not a kernel image")
        shutil.copy(DEBIAN / "vmlinuz", self.tree / "arch/x86/boot/bzImage")
        self.fails(self.boot_tree(), 125, "older than its configuration")
        shutil.copy(DEBIAN / "release", self.tree / "include/config/kernel.release")
        self.fails(self.boot_tree(), 125, "has no fs/9p/9p.ko")
        (self.tree / "include/config/auto.conf").write_text(without("9P_FS"))
        self.fails(self.boot_tree(), 125, "older than its configuration")


class Latest(TestCase):
    def test_a_leak_check_is_refused(self):
        result = run(NPU_VM, "--kernel", "latest", "--leak-check", "true")
        self.fails(result, 125, "CONFIG_DEBUG_KMEMLEAK")
