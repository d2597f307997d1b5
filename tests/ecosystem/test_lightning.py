# SPDX-License-Identifier: MIT
"""Lightning's CUDA accelerator on two ranks, by `npu-run --cuda`."""

import pytest
import torch
from harness import PROGRAMS, Project


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    project = Project("lightning", tmp_path_factory.mktemp("lightning"))
    command = ["python", PROGRAMS / "lightning_fit.py"]
    run = project.on_npu(*command, "gpu", options=["--cuda", "--devices=2"])
    assert run.devices == {0, 1}
    return run.load("result.pt"), project.on_cpu(*command, "cpu").load("result.pt")


@pytest.mark.parametrize(
    ("name", "dtype", "tolerance"),
    [
        ("ddp", torch.float32, 1e-5),
        ("resumed", torch.float32, 1e-5),
        ("fsdp", torch.float32, 1e-5),
        ("bf16", torch.bfloat16, 1e-2),
        ("fp16", torch.float16, 2e-3),
    ],
)
def test_a_fit_takes_the_cuda_path_and_equals_the_cpus(results, name, dtype, tolerance):
    actual, expected = (each[name] for each in results)
    assert (actual["seen"], actual["backend"]) == ({("cuda", str(dtype))}, "nccl")
    for key in ("weights", "loss"):
        torch.testing.assert_close(actual[key], expected[key], atol=tolerance, rtol=tolerance)
