# SPDX-License-Identifier: MIT
"""What every test of the binding starts from, and the closing line that the suite runner reads."""

import os

import pytest
import torch

os.environ.setdefault("NPU_FALLBACK", "error")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture
def allow_fallback(monkeypatch):
    monkeypatch.setenv("NPU_FALLBACK", "warn")
    torch.npu.reset_fallback_counts()


@pytest.hookimpl(trylast=True)
def pytest_unconfigure(config):
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    if reporter is None or hasattr(config, "workerinput"):
        return

    def count(*outcomes):
        return sum(len(reporter.stats.get(outcome, ())) for outcome in outcomes)

    passed, failed = count("passed", "xpassed"), count("failed", "error")
    print(f"{passed} passed, {failed} failed, {count('skipped', 'xfailed')} skipped")
