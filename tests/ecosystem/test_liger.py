# SPDX-License-Identifier: MIT
"""Liger-Kernel's generic Triton kernels, which it picks under `npu-run --cuda`."""

import pytest
import torch
from harness import PROGRAMS, Project

# Each case, and a part of its kernels' names.
KERNELS = {
    "add_rms_norm": "add_rms_norm",
    "cross_entropy": "liger_cross_entropy",
    "dyt": "dyt",
    "geglu": "geglu",
    "group_norm": "group_norm",
    "jsd": "jsd",
    "kl_div": "kldiv",
    "layer_norm": "layer_norm",
    "linear_cross_entropy": "liger_cross_entropy",
    "relu_squared": "relu_squared",
    "rms_norm": "rms_norm",
    "rope": "triton_rope",
    "softmax": "softmax",
    "sparsemax": "sparsemax",
    "swiglu": "swiglu",
    "tvd": "tv_distance",
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    project = Project("liger", tmp_path_factory.mktemp("liger"))
    return project.on_npu("python", PROGRAMS / "liger.py", options=["--cuda"])


def assert_ran(case, *parts):
    kernels = [name for name in case.launches if "kernel" in name or "triton" in name]
    assert all(any(part in name for name in kernels) for part in parts), kernels


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-5), (torch.bfloat16, 3e-2)])
@pytest.mark.parametrize("name", KERNELS)
def test_a_kernel_and_its_gradients_equal_plain_pytorch(run, name, dtype, tolerance):
    case = run.case(name)
    assert_ran(case, KERNELS[name])
    for actual, expected in zip(*case.result[str(dtype)], strict=True):
        torch.testing.assert_close(actual, expected, atol=tolerance * expected.abs().max(), rtol=0)


def test_a_patched_llama_follows_the_plain_loss_curve(run):
    case = run.case("llama")
    assert_ran(case, "rms_norm", "triton_rope", "swiglu", "liger_cross_entropy")
    actual, expected = case.result
    assert expected[-1] < 0.6 * expected[0]
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)
