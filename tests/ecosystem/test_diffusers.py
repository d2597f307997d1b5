# SPDX-License-Identifier: MIT
"""diffusers finds torch_npu, and its Ascend code gives what its usual code gives on the CPU."""

import pytest
from harness import PROGRAMS, Project

COMMAND = ("python", PROGRAMS / "diffusion.py")


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    project = Project("huggingface", tmp_path_factory.mktemp("diffusers"))
    return project.on_npu(*COMMAND), project.on_cpu(*COMMAND)


@pytest.mark.parametrize(
    ("name", "operators", "tolerance"),
    [
        # diffusers asks npu_geglu for the tanh approximation, and the CPU for the exact GELU.
        ("unet", ["npu::npu_geglu"], 1e-3),
        ("unet_half", ["npu::npu_geglu", "npu::npu_fusion_attention"], 1e-2),
        ("dit", ["npu::npu_rms_norm", "npu::npu_fusion_attention"], 1e-4),
    ],
)
def test_equals_the_cpu(runs, name, operators, tolerance):
    npu, cpu = (run.case(name) for run in runs)
    npu.assert_launched(*operators)
    for key, expected in cpu.result.items():
        assert (npu.result[key] - expected).norm() < tolerance * expected.norm(), key
