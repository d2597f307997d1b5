# SPDX-License-Identifier: MIT
"""--npu-check: gives each of the checker's findings to the test during which it came."""

import contextlib
import json
import os
import re
import sys
import tempfile
import unittest
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

NAME = "npu-check"
FRAMES_SHOWN = 8
# In a report, pytest's innermost frame and all that follow it in that stack.
PYTEST_FRAMES = re.compile(r"^ +#\d+ .*/_pytest/.*\n(?: {4}.*\n)*", re.MULTILINE)


def _describe(finding: dict[str, Any]) -> str:
    """For another process's finding. That process has printed the whole report."""
    lines = [f"NPU checker: {finding['kind']}: {finding['summary']} (pid {finding['pid']})"]
    for part in finding["parts"]:
        lines.append(
            f"  {part['role']}" + (f" by {part['operator']}:" if part["operator"] else ":")
        )
        lines += [
            f"    {frame.get('function')} {frame.get('file')}:{frame.get('line')}"
            for frame in part.get("stack", [])[:FRAMES_SHOWN]
        ]
    return "\n".join([*lines, f"  {finding['mend']}", ""])


def _binding() -> Any:
    """None until the tests themselves have imported it: they may only start programs."""
    return sys.modules.get("torch_npu.checker")


class Checking:
    def __init__(self, config: pytest.Config) -> None:
        cleanup = contextlib.ExitStack()
        config.add_cleanup(cleanup.close)
        self.users_file = os.environ.get("NPU_CHECK_JSON")
        self.users_file = self.users_file and os.path.abspath(self.users_file)
        folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="npu-check-"))
        self.file = cleanup.enter_context(Path(folder, "findings").absolute().open("w+b"))
        self.strays: list[str] = []
        environment = cleanup.enter_context(pytest.MonkeyPatch.context())
        environment.setenv("NPU_CHECK", "1")
        environment.setenv("NPU_CHECK_JSON", self.file.name)

    def _read_new(self) -> list[dict[str, Any]]:
        data = self.file.read()
        whole = data[: data.rfind(b"\n") + 1]
        self.file.seek(len(whole) - len(data), os.SEEK_CUR)
        if whole and self.users_file:
            with open(self.users_file, "ab") as file:
                file.write(whole)
        return [json.loads(line) for line in whole.splitlines()]

    def _take(self) -> list[str]:
        """A test that expects a finding in this process clears it, and then it is not here."""
        checker = _binding()
        reports = [
            _describe(finding)
            for finding in self._read_new()
            if not checker or finding["pid"] != os.getpid()
        ]
        if checker:
            reports += [PYTEST_FRAMES.sub("", finding.text) for finding in checker.findings()]
            checker.clear()
        return reports

    def _judge(self, item: pytest.Item, phase: str) -> Generator[None, object, object]:
        try:
            result = yield
        except (pytest.skip.Exception, pytest.xfail.Exception, unittest.SkipTest):
            self._fail_for_findings()
            raise
        except BaseException:
            item.add_report_section(phase, "NPU checker", "".join(self._take()))
            raise
        if phase == "teardown":
            self._finish_work()
        self._fail_for_findings()
        return result

    def _finish_work(self) -> None:
        """A race within a kernel is found only when it runs, which must not be in the next test."""
        if _binding():
            from pytest_npu._devices import open_devices
            from torch_npu.npu import synchronize

            for index in open_devices():
                with contextlib.suppress(RuntimeError):
                    synchronize(index)

    def _fail_for_findings(self) -> None:
        if reports := self._take():
            pytest.fail("".join(reports).lstrip("=\n"), pytrace=False)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, object, object]:
        self.strays += self._take()
        return (yield from self._judge(item, "setup"))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, object, object]:
        return (yield from self._judge(item, "call"))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Generator[None, object, object]:
        return (yield from self._judge(item, "teardown"))

    def pytest_collection_finish(self) -> None:
        if _binding() and not _binding().is_on():
            raise pytest.UsageError(
                "--npu-check came too late, since a device was already open: set NPU_CHECK=1 too"
            )

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        """A worker of pytest-xdist judges its own findings, so it must not add them to our file."""
        node.workerinput[NAME] = self.users_file

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self.users_file = getattr(session.config, "workerinput", {}).get(NAME, self.users_file)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        """pytest-xdist ignores a worker's exit status. One that has crashed has no output."""
        self.strays += getattr(node, "workeroutput", {}).pop(NAME, [])

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self.strays += self._take()
        if hasattr(session.config, "workeroutput"):
            session.config.workeroutput[NAME] = self.strays
        if self.strays and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self.strays:
            terminalreporter.section("NPU checker: findings outside any test", red=True)
            terminalreporter.write("".join(self.strays))


def start(config: pytest.Config) -> None:
    if not config.pluginmanager.has_plugin(NAME):
        config.pluginmanager.register(Checking(config), NAME)
