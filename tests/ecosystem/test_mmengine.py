# SPDX-License-Identifier: MIT
"""MMEngine picks the npu and trains on two ranks, against plain PyTorch on the CPU."""

import pytest
from harness import PROGRAMS, Project
from programs import regression


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    project = Project("mmengine", tmp_path_factory.mktemp("mmengine"))
    return project.on_npu("torchrun", "--nproc-per-node", 2, PROGRAMS / "runner.py")


@pytest.mark.parametrize("name", ["train", "mixed_precision"])
def test_runner(run, name):
    case = run.case(name)
    assert (case.result["device"], case.result["backend"]) == ("npu", "hccl")
    assert case.devices == {0, 1}
    regression.check(case.result, half=name == "mixed_precision")
