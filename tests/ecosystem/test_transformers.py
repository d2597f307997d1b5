# SPDX-License-Identifier: MIT
"""transformers, peft and trl: programs/language_models.py gives the same on the npu and the CPU."""

import pytest
from harness import PROGRAMS, Project
from torch.testing import assert_close

COMMAND = ("python", PROGRAMS / "language_models.py")
# Training moves each weight by about 0.02.
CLOSE = {"rtol": 1e-4, "atol": 2e-5, "check_stride": False}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return Project("huggingface", tmp_path_factory.mktemp("transformers"))


@pytest.fixture(scope="module")
def npu(project):
    return project.on_npu(*COMMAND)


@pytest.fixture(scope="module")
def cpu(project):
    return project.on_cpu(*COMMAND)


@pytest.mark.parametrize(
    ("name", "path", "operator"),
    [
        ("lora", "NpuFusedAdamW", "adam"),
        ("resume", "AdamW", "adam"),
        ("dpo", "AdamW", "log_sigmoid_backward"),
        ("experts", "AdamW", "npu_topk"),
        ("flash_attention", "flash_attention_2", "npu::npu_fusion_attention"),
        ("flex_attention", "flex_attention", "logsumexp"),
    ],
)
def test_equals_the_cpu(npu, cpu, name, path, operator):
    case, expected = npu.case(name), cpu.case(name).result
    case.assert_launched(operator)
    assert case.result.pop("path") == path
    del expected["path"]
    assert_close(case.result, expected, **CLOSE)


@pytest.mark.parametrize(("name", "tolerance"), [("bf16", 2e-2), ("fp16", 3e-3)])
def test_mixed_precision_is_near_the_cpus_float32(npu, cpu, name, tolerance):
    result, expected = npu.case(name).result, cpu.case(name).result
    assert result["losses"] != npu.case("resume").result["losses"]
    for key in ("losses", "norms"):
        assert_close(result[key], expected[key], rtol=tolerance, atol=0)


def test_activations_are_offloaded(npu):
    """The other case trains for longer, but keeps them on the device."""
    copies = {name: npu.case(name).launches["npu_copy_async"] for name in ("lora", "resume")}
    assert copies["lora"] > copies["resume"]


def test_generation(npu, cpu):
    npu.case("generation").assert_launched("npu_attention", "npu_topk")
    assert npu.case("generation").result == cpu.case("generation").result


def test_resuming_restores_the_generator(npu):
    result = npu.case("resume_with_dropout").result
    assert result["losses"] != npu.case("resume").result["losses"]
    for key, expected in result["without_a_break"].items():
        assert_close(result[key], expected, rtol=0, atol=0)
