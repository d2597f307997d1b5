# SPDX-License-Identifier: MIT
"""One project on the kernel driver. A guest imports slowly, and Accelerate imports the least."""

from harness import PROGRAMS, Project
from programs import regression


def test_accelerate_on_two_ranks(tmp_path):
    # `accelerate launch` is the same, but first imports what every other subcommand needs.
    launch = ("accelerate-launch", "--multi_gpu", "--num_processes", 2)
    project = Project("huggingface", tmp_path)
    case = project.on_npu(*launch, PROGRAMS / "accelerated.py", options=["--vm"]).case("train")
    assert (case.result["driver"], case.result["backend"]) == ("drm", "hccl")
    assert case.devices == {0, 1}
    regression.check(case.result)
