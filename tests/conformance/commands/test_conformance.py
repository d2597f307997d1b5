# SPDX-License-Identifier: MIT
"""npu-conformance passes our driver, fails one that misbehaves, and prints TAP that prove takes."""

import re
import shlex
import subprocess

from support import BIN, NPU_VM, ROOT, Shell, TestCase, run

CONFORMANCE = BIN / "npu-conformance"
OURS = ROOT / "build/driver/npu.ko"
SLOPPY = ROOT / "build/tests/sloppy/sloppy.ko"
PARAMETERS = "/sys/module/sloppy/parameters"
# It needs no ioctl of the driver's own.
EASY = "ioctl.query.libdrm_knows_the_driver"


def results(tap):
    found = re.findall(r"^(ok|not ok) \d+ - (\S+)(.*)", tap, re.MULTILINE)
    return {name: verdict + rest for verdict, name, rest in found}


class Judged(TestCase):
    def proves(self, tap, verdict):
        path = self.folder() / "results.tap"
        path.write_text(tap + "\n")
        result = run("prove", "--exec", "cat", path)
        self.assertIn(verdict, result.stdout + result.stderr)
        self.assertEqual(result.returncode == 0, verdict == "Result: PASS")
        if "Bail out!" not in tap:
            self.assertNotIn("Parse errors", result.stdout)

    def bails_out(self, status, tap, reason):
        self.assertEqual(status, 3, tap)
        self.assertRegex(tap.splitlines()[-1], f"^Bail out! .*{reason}")
        self.proves(tap, "Further testing stopped")


class OnTheHost(Judged):
    def names(self, *arguments):
        return self.succeeds(run(CONFORMANCE, "--list", *arguments)).split()

    def test_it_says_that_there_is_no_device(self):
        result = run(CONFORMANCE)
        self.bails_out(result.returncode, result.stdout, "has none: run npu-vm --npus 2")

    def test_private_tests_are_added_only_on_request(self):
        usual, private = self.names(), self.names("--private", "private.*")
        self.assertEqual(self.names("--private"), usual + private)
        self.assertEqual(
            {name.split(".")[0] for name in usual},
            {"ioctl", "direct", "fenced", "root", "root-direct", "root-fenced"},
        )
        faults = run(ROOT / "build/tests/faults", "--list").stdout.split()[::2]
        shared_out = [name.split(".", 1)[1] for name in self.names("root.*") + private]
        self.assertCountEqual(shared_out, faults)

    def test_patterns_choose_and_leave_out(self):
        names = self.names()
        self.assertEqual(self.names(EASY), [EASY])
        self.assertEqual(self.names(f"-{EASY}"), [name for name in names if name != EASY])
        self.assertEqual(self.names("root*"), [name for name in names if name.startswith("root")])
        self.assertEqual(self.names("*.bo.*"), [name for name in names if ".bo." in name])

    def test_bad_arguments_are_named(self):
        for *arguments, message in [
            ("--frobnicate", "'--frobnicate'"),
            (EASY, "ioctl.nothing", "no test matches 'ioctl.nothing'"),
            ("-nothing", "no test matches '-nothing'"),
            ("private.*", "--private"),
            ("-*", "leave out every test"),
        ]:
            with self.subTest(arguments):
                self.fails(run(CONFORMANCE, *arguments), 2, message)

    def test_npu_vm_names_what_is_wrong_with_a_module(self):
        folder = self.folder()
        (folder / "old.ko").write_bytes(SLOPPY.read_bytes().replace(b"vermagic=6", b"vermagic=2"))
        (folder / "cut.ko.xz").write_bytes(b"\xfd7zXZ")
        for module, message in [
            (folder / "absent.ko", "there is no file"),
            (ROOT / "README.md", "not a kernel module"),
            (folder / "cut.ko.xz", "cannot unpack"),
            (folder / "old.ko", "was built for the kernel 2."),
        ]:
            with self.subTest(module):
                self.fails(run(NPU_VM, "--driver", module, "true"), 125, message)


class InAGuest(Judged):
    """One guest, which starts with the sloppy driver. The numbers give the order."""

    @classmethod
    def setUpClass(cls):
        cls.sh = Shell("--npus", "2", "--root", "--driver", SLOPPY, stderr=subprocess.DEVNULL)
        cls.addClassCleanup(cls.sh.close)

    def judge(self, *patterns, prefix=""):
        return self.sh.run(f"{prefix} npu-conformance {shlex.join(patterns)}")

    def test_1_a_driver_fails_what_it_does_not_implement(self):
        status, tap = self.judge(EASY, "ioctl.bo.info_matches_creation")
        self.assertEqual(status, 1, tap)
        self.assertEqual(results(tap), {"ioctl.bo.info_matches_creation": "not ok", EASY: "ok"})
        self.assertIn("driver sloppy", tap)
        self.assertRegex(tap, r"(?m)^# tests/conformance/ioctl/\w+\.c:\d+:")
        self.proves(tap, "Failed 1/2 subtests")

    def test_2_a_kernel_warning_fails_its_test(self):
        self.sh(f"echo 1 >{PARAMETERS}/warn")
        status, tap = self.judge(EASY)
        self.sh(f"echo 0 >{PARAMETERS}/warn")
        self.assertEqual((status, results(tap)), (1, {EASY: "not ok"}))
        self.assertIn("the kernel reported: WARNING:", tap)

    def test_3_a_test_that_is_stuck_in_the_kernel_ends_the_run(self):
        self.sh(f"echo 1 >{PARAMETERS}/stuck")
        status, tap = self.judge(EASY, prefix="CK_TIMEOUT_MULTIPLIER=0.05")
        self.sh(f"echo 0 >{PARAMETERS}/stuck")
        self.assertEqual(results(tap), {EASY: "not ok"})
        self.bails_out(status, tap, "is stuck in the kernel")

    def test_4_it_says_that_there_is_no_driver(self):
        self.sh.wait_for("rmmod sloppy")
        self.bails_out(*self.judge(EASY), "the NPU at 0000:01:00.0 has no driver")

    def test_5_our_driver_passes_in_each_group_whatever_the_settings(self):
        self.sh(f"modprobe -a $(modinfo -F depends {OURS} | tr , ' ') && insmod {OURS}")
        self.sh("udevadm settle")
        tests = [EASY, "root.foreign.*", "private.observe.sysfs_*", "*.inject.lost_interrupts_*"]
        status, tap = self.judge("--private", *tests, prefix="NPU_BACKEND=sim CK_RUN_CASE=none")
        self.assertEqual((status, list(results(tap).values())), (0, ["ok"] * 7), tap)
        self.proves(tap, "Result: PASS")

    def test_6_an_ordinary_user_skips_what_needs_root(self):
        user = f"setpriv --reuid $(stat -c %u {CONFORMANCE}) --regid render --clear-groups"
        status, tap = self.judge(EASY, "root.foreign.*", prefix=user)
        self.assertEqual((status, [*results(tap).values()]), (0, ["ok", "ok # SKIP needs root"]))
        self.proves(tap, "Result: PASS")
        self.bails_out(*self.judge("root.foreign.*", prefix=user), "nothing was judged")

    def test_7_a_device_that_misbehaves_fails(self):
        self.sh("npu-smi inject memory-error")
        status, tap = self.judge("ioctl.queue.work_runs_in_order_*")
        self.assertEqual((status, [*results(tap).values()]), (1, ["not ok"]), tap)

    def test_8_one_device_is_too_few(self):
        self.sh("echo 1 >/sys/bus/pci/devices/0000:02:00.0/remove")
        self.bails_out(*self.judge(EASY), "need 2 NPUs, and this machine has one")
