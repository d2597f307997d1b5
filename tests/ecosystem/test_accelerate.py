# SPDX-License-Identifier: MIT
"""Accelerate's commands, its own test scripts, and launches against plain PyTorch on the CPU."""

import pytest
import torch
from harness import PROGRAMS, Project
from programs import regression

LAUNCH = ("accelerate", "launch")
TWO_RANKS = ("--multi_gpu", "--num_processes", 2)
FSDP2 = ("--use_fsdp", "--fsdp_version", 2, "--num_processes", 2)
FSDP2_OPTIONS = (
    "--fsdp_state_dict_type",
    "FULL_STATE_DICT",
    "--fsdp_reshard_after_forward",
    "true",
)


@pytest.fixture
def project(tmp_path):
    return Project("huggingface", tmp_path)


@pytest.fixture
def scripts(project):
    return project.packages / "accelerate/test_utils/scripts"


def test_env(project):
    output = project.on_npu("accelerate", "env").output
    assert "PyTorch accelerator: NPU" in output
    assert "CANN version: " in output


def test_test(project):
    """This runs test_script.py, on every device that it finds."""
    run = project.on_npu("accelerate", "test")
    assert "MULTI_NPU" in run.output
    assert "Test is a success!" in run.output
    assert run.devices == {0, 1}


@pytest.mark.parametrize(
    ("options", "wrapper"),
    [(TWO_RANKS, "DistributedDataParallel"), (FSDP2 + FSDP2_OPTIONS, "FSDPSequential")],
    ids=["ddp", "fsdp2"],
)
def test_launch(project, options, wrapper):
    case = project.on_npu(*LAUNCH, *options, PROGRAMS / "accelerated.py").case("train")
    assert (case.result["wrapper"], case.result["backend"]) == (wrapper, "hccl")
    assert case.devices == {0, 1}
    regression.check(case.result)


def test_gpu_ids_picks_the_device(project):
    run = project.on_npu(*LAUNCH, "--num_processes", 1, "--gpu_ids", 1, PROGRAMS / "accelerated.py")
    assert run.case("train").result["device"] == str(torch.npu.get_device_properties(1).uuid)
    regression.check(run.case("train").result)


@pytest.mark.parametrize(
    "name", ["ops", "sync", "distributed_data_loop", "merge_weights", "ddp_comm_hook"]
)
def test_own_script(project, scripts, name):
    assert project.on_npu(*LAUNCH, *TWO_RANKS, scripts / f"test_{name}.py").devices == {0, 1}


def test_own_cli_script(project, scripts):
    assert (
        "Successfully ran on 2 NPU(s)" in project.on_npu("python", scripts / "test_cli.py").output
    )


def test_own_notebook_script(project, scripts):
    run = project.on_npu("python", scripts / "test_notebook.py", ACCELERATE_NUM_PROCESSES="2")
    assert "MULTI_NPU" in run.output
