# SPDX-License-Identifier: MIT
"""`make install` gives a copy that needs neither the checkout nor the cache."""

import json
import os
from pathlib import Path

from support import ROOT, TestCase, run, temporary_folder

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "npu-stack"
PROGRAM = """
#include <npu/npu.h>
#include <stdio.h>
int main(void)
{
    void *memory;
    char text[] = "round trip", back[sizeof(text)] = "";

    if (npu_memory_alloc(0, sizeof(text), &memory) || npu_copy(memory, text, sizeof(text)) ||
        npu_copy(back, memory, sizeof(text)))
        return puts(npu_last_error()), 1;
    return puts(back) < 0;
}
"""


class Installed(TestCase):
    @classmethod
    def setUpClass(cls):
        cls.base = temporary_folder(cls.addClassCleanup)
        cls.prefix = cls.base / "prefix"
        stage = cls.base / "a stage"
        result = run("make", "-C", ROOT, "install", f"PREFIX={cls.prefix}", f"DESTDIR={stage}")
        assert result.returncode == 0, result.stderr
        assert not cls.prefix.exists(), "DESTDIR was ignored"
        Path(f"{stage}{cls.prefix}").rename(cls.prefix)

    def test_no_link_leads_outside(self):
        for path in self.prefix.rglob("*"):
            self.assertTrue(path.resolve(strict=True).is_relative_to(self.prefix), path)

    def test_everyone_can_read_it(self):
        self.assertEqual([p for p in self.prefix.rglob("*") if not p.stat().st_mode & 0o004], [])

    def test_a_program_builds_with_pkg_config(self):
        (self.base / "program.c").write_text(PROGRAM)
        variables = {
            "PKG_CONFIG_PATH": f"{self.prefix}/lib/pkgconfig",
            "LD_LIBRARY_PATH": f"{self.prefix}/lib",
            "NPU_BACKEND": "sim",
        }
        script = "cc program.c $(pkg-config --cflags --libs libnpu) && ./a.out"
        result = run("sh", "-c", script, cwd=self.base, env=variables)
        self.assertEqual(self.succeeds(result), "round trip\n")

    def test_a_program_builds_with_the_toolkit(self):
        program = "#include <acl/acl.h>\nint main(void) { return aclrtSetDevice(1); }"
        script = (
            'cc -xc - -I"$ASCEND_TOOLKIT_HOME/include" -L"$ASCEND_TOOLKIT_HOME/lib64" -lascendcl '
            "-lnnopbase -lopapi -lacl_op_compiler -lhccl && ./a.out && ldd a.out"
        )
        command = (self.prefix / "bin/npu-run", "--devices=2", "sh", "-c", script)
        libraries = self.succeeds(run(*command, input=program, cwd=self.base))
        self.assertIn(f"libnpu.so.0 => {self.prefix}/", libraries)

    def test_npu_run_finds_its_parts(self):
        script = 'ls "$ASCEND_HOME_PATH" >/dev/null && echo "$ASCEND_HOME_PATH" && which npu-smi'
        result = run(self.prefix / "bin/npu-run", "sh", "-c", script, env={"PATH": os.defpath})
        self.assertEqual(
            self.succeeds(result).split(), [f"{self.prefix}/ascend", f"{self.prefix}/bin/npu-smi"]
        )

    def test_tools_run_on_both_back_ends_with_the_checkout_hidden(self):
        script = (
            'for folder; do mount -t tmpfs none "$folder"; done; '
            "npu-smi --json && NPU_BACKEND=sim npu-smi --json && npu-bench --json launch_sync"
        )
        vm = self.prefix / "bin/npu-vm"
        result = run(vm, "--root", "sh", "-c", script, "sh", ROOT, CACHE, cwd=self.base)
        guest, sim, bench = map(json.loads, self.succeeds(result).splitlines())
        self.assertEqual([out["devices"][0]["backend"] for out in (guest, sim)], ["drm", "sim"])
        self.assertGreater(bench[0]["value"], 0)

    def test_an_ordinary_user_can_run_a_guest(self):
        uid = os.geteuid() or 65534
        work = self.base / "work"
        work.mkdir()
        self.base.chmod(0o755)
        user = {}
        if os.geteuid() == 0:
            os.chown(work, uid, uid)
            user = {"user": uid, "group": uid, "extra_groups": []}
        script = "id -u >made && npu-smi"
        output = self.succeeds(
            run(self.prefix / "bin/npu-vm", "sh", "-c", script, cwd=work, **user)
        )
        self.assertIn("0000:01:00.0", output)
        made = work / "made"
        self.assertEqual((int(made.read_text()), made.stat().st_uid), (uid, uid))

    def test_the_host_side_maps_nothing_from_the_checkout(self):
        script = (
            '"$0" -- sh -c "touch up; while [ ! -e done ]; do sleep 0.1; done" & '
            "while [ ! -e up ] && kill -0 $!; do sleep 0.1; done; "
            "cat /proc/$(tr -d ' ' </proc/$!/task/$!/children)/maps; touch done; wait $!"
        )
        maps = self.succeeds(run("sh", "-c", script, self.prefix / "bin/npu-vm", cwd=self.base))
        self.assertIn(f"{self.prefix}/lib/libnpu-model.so", maps)
        self.assertNotIn(f"{ROOT}/", maps)
        self.assertNotIn(f"{CACHE}/", maps)
