# SPDX-License-Identifier: MIT
"""`swift sft` with its NPU kernels gives what it gives on the CPU without them."""

import json

import pytest
from harness import PROGRAMS, Project
from safetensors.torch import load_file
from torch.testing import assert_close

SETTINGS = {
    "template": "qwen3",
    "torch_dtype": "float32",
    "bf16": "false",
    "fp16": "false",
    "max_steps": 3,
    "per_device_train_batch_size": 4,
    "gradient_accumulation_steps": 1,
    "learning_rate": 0.01,
    "adam_epsilon": 1e-4,
    "logging_steps": 1,
    "dataloader_num_workers": 0,
    "output_dir": "output",
    "add_version": "false",
    "check_model": "false",
    "report_to": "none",
}
DENSE = ["npu::npu_rms_norm", "npu::npu_rotary_mul", "npu::npu_swiglu"]
EXPERTS = ["npu::npu_moe_token_permute", "npu::npu_grouped_matmul", "npu::npu_moe_token_unpermute"]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return Project("swift", tmp_path_factory.mktemp("swift"))


@pytest.fixture(scope="module")
def inputs(project):
    return project.on_cpu("python", PROGRAMS / "qwen.py").folder


def outcome(run):
    checkpoint = run.folder / "output/checkpoint-3"
    logs = json.loads((checkpoint / "trainer_state.json").read_text())["log_history"]
    (weights,) = checkpoint.glob("*.safetensors")
    return [(entry["loss"], entry["grad_norm"]) for entry in logs], load_file(weights)


@pytest.mark.parametrize(
    ("model", "tuning", "operators"),
    [
        ("qwen3", {"tuner_type": "lora", "lora_dropout": 0}, DENSE),
        ("qwen3_moe", {"tuner_type": "full"}, DENSE + EXPERTS),
    ],
    ids=["qwen3", "qwen3_moe"],
)
def test_fine_tune(project, inputs, model, tuning, operators):
    given = {"model": inputs / model, "model_type": model, "dataset": inputs / "sums.jsonl"}
    command = ["swift", "sft"]
    for name, value in (SETTINGS | tuning | given).items():
        command += [f"--{name}", value]
    npu = project.on_npu(*command, ASCEND_RT_VISIBLE_DEVICES="0")
    npu.assert_launched(*operators)
    assert_close(outcome(npu), outcome(project.on_cpu(*command)), rtol=1e-3, atol=1e-4)
