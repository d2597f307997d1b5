# SPDX-License-Identifier: MIT
"""CUDA code after the migration import, which lasts for good and so gets processes of its own."""

import sys
from pathlib import Path

import pytest
from support import run

SCRIPTS = Path(__file__).parent / "scripts"


def run_script(name, *arguments, **options):
    return run([sys.executable, SCRIPTS / name, *arguments], **options).stdout


def test_a_training_script(tmp_path):
    assert "resumed on npu:0 with the same loss" in run_script("cuda_training.py", tmp_path)


def test_a_gcu_script():
    assert run_script("gcu_script.py").split("\n")[:2] == [
        "True",
        "tensor([2., 2.], device='npu:0')",
    ]


@pytest.mark.full
def test_a_transformers_pipeline():
    on_cpu, on_npu, device = run_script("cuda_pipeline.py").splitlines()
    assert on_cpu == on_npu and device == "npu:0"
