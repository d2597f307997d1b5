# SPDX-License-Identifier: MIT
"""The pytest plugin, as pytest finds it by its entry point."""

import json
from xml.etree import ElementTree

from campaigns import SAMPLE
from support import ROOT, TestCase, run

PYTEST = [ROOT / "build/python/bin/python", "-m", "pytest", "-q", "--tb=short"]
ENDINGS = {"passes": [], "fails": ["failure"], "errs": ["error"]}


class Plugin(TestCase):
    def pytest(self, source, *options, **env):
        self.cwd = self.folder()
        (self.cwd / "test_it.py").write_text(source)
        env |= {"NPU_BACKEND": "sim", "NPU_THREADS": "1", "SAMPLE": str(SAMPLE)}
        return run(*PYTEST, *options, cwd=self.cwd, env=env)

    def test_it_is_loaded_and_does_nothing_unless_asked(self):
        source = """
import os, sys
def test_it():
    assert [name for name in sys.modules if "npu" in name or name == "torch"] == ["pytest_npu"]
    assert "NPU_CHECK" not in os.environ
"""
        self.succeeds(self.pytest(source))

    def test_a_finding_outside_any_test_fails_the_session(self):
        source = """
import os, subprocess, sys
subprocess.run([os.environ["SAMPLE"], "fill=1"])
def test_it():
    assert "torch" not in sys.modules
"""
        result = self.pytest(source, "--npu-check")
        self.assertEqual(result.returncode, 1, result.stdout)
        self.assertRegex(result.stdout, r"outside any test =+\nNPU checker: leak: (?s:.*)1 passed")

    def test_no_way_of_leaving_a_test_hides_its_finding(self):
        source = """
import os, pytest, subprocess, unittest
def skip():
    raise unittest.SkipTest
@pytest.mark.parametrize("leave", [pytest.skip, pytest.xfail, skip])
def test_it(leave):
    subprocess.run([os.environ["SAMPLE"], "fill=1"])
    leave()
"""
        self.assertIn("3 failed", self.pytest(source, "--npu-check").stdout)

    def test_each_finding_fails_its_own_test_and_the_fixtures_work(self):
        source = (ROOT / "tests/campaign/plugin_sample.py").read_text()
        result = self.pytest(source, "--npu-check", "--junitxml=j.xml", NPU_CHECK_JSON="all.json")
        self.assertEqual(result.returncode, 1, result.stdout + result.stderr)
        cases = ElementTree.parse(self.cwd / "j.xml").findall(".//testcase")
        self.assertEqual(len(cases), 11)
        for case in cases:
            name = case.get("name")
            self.assertEqual(
                [each.tag for each in case], ENDINGS[name.split("_")[1]], result.stdout
            )
            for ending in case:
                wanted = r"leak: (?s:.*)fill" if "leak" in name else r"race: (?s:.*)test_it.py:\d+"
                self.assertRegex(ending.text, f"NPU checker: {wanted}")
                self.assertNotIn("/_pytest/", ending.text)
        self.assertIn("findings outside any test", result.stdout)
        lines = (self.cwd / "all.json").read_text().splitlines()
        self.assertEqual([json.loads(line)["kind"] for line in lines].count("race"), 7)
