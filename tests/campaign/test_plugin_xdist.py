# SPDX-License-Identifier: MIT
"""--npu-check under pytest-xdist, whose workers collect and run the tests."""

from campaigns import SAMPLE
from support import ROOT, TestCase, run

PYTEST = [ROOT / "build/ecosystem/xdist/npu/bin/python", "-m", "pytest", "-q", "--npu-check", "-n2"]
HEAD = """
import os, subprocess
def leak():
    subprocess.run([os.environ["SAMPLE"], "fill=1"], stderr=subprocess.DEVNULL)
"""
PASSES = "def test_it(): pass\n"
OUTSIDE = "findings outside any test"


class Workers(TestCase):
    def pytest(self, tests, conftest="", *, findings):
        folder = self.folder()
        (folder / "test_it.py").write_text(HEAD + tests)
        (folder / "conftest.py").write_text(HEAD + conftest)
        env = {"NPU_BACKEND": "sim", "NPU_THREADS": "1", "NPU_CHECK_JSON": "all.json"}
        result = run(*PYTEST, cwd=folder, env=env | {"SAMPLE": str(SAMPLE)})
        self.assertEqual(result.returncode, 1, result.stdout + result.stderr)
        self.assertEqual(len((folder / "all.json").read_text().splitlines()), findings)
        return result.stdout

    def test_a_finding_as_the_workers_collect_fails_the_session(self):
        output = self.pytest(f"leak()\n{PASSES}", findings=2)
        self.assertEqual(output.partition(OUTSIDE)[2].count("NPU checker: leak"), 2)

    def test_so_does_one_of_the_controller(self):
        conftest = 'if "PYTEST_XDIST_WORKER" not in os.environ: leak()\n'
        self.assertIn(OUTSIDE, self.pytest(PASSES, conftest, findings=1))

    def test_one_in_a_test_fails_that_test_alone(self):
        output = self.pytest(f"def test_leak(): leak()\n{PASSES}", findings=1)
        self.assertIn("1 failed, 1 passed", output)
        self.assertNotIn(OUTSIDE, output)
