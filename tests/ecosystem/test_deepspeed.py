# SPDX-License-Identifier: MIT
"""DeepSpeed's launcher and ZeRO on two ranks, against plain PyTorch on the CPU."""

import pytest
from harness import PROGRAMS, Project
from programs import regression


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    project = Project("deepspeed", tmp_path_factory.mktemp("deepspeed"))
    return project.on_npu("deepspeed", "--num_gpus", 2, PROGRAMS / "zero.py")


@pytest.mark.parametrize("name", ["stage_1", "stage_2", "stage_3", "bfloat16"])
def test_zero(run, name):
    case = run.case(name)
    assert case.result["backend"] == "hccl"
    assert case.result["kernel"] == "NPUFusedAdam.multi_tensor_adam"
    assert case.devices == {0, 1}
    case.assert_launched("adam")
    regression.check(case.result, half=name == "bfloat16")
