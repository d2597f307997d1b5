# SPDX-License-Identifier: MIT
"""CUDA code after the migration import, which lasts for good and so gets processes of its own."""

import sys
from pathlib import Path

import pytest
from support import run, run_python

SCRIPTS = Path(__file__).parent / "scripts"


def run_script(name, *arguments, **options):
    return run([sys.executable, SCRIPTS / name, *arguments], **options).stdout


def test_a_training_script(tmp_path):
    assert "resumed on cuda:0 with the same loss" in run_script("cuda_training.py", tmp_path)


def test_a_gcu_script():
    assert run_script("gcu_script.py").split("\n")[:2] == [
        "True",
        "tensor([2., 2.], device='cuda:0')",
    ]


@pytest.mark.full
def test_a_transformers_pipeline():
    on_cpu, on_npu, device = run_script("cuda_pipeline.py").splitlines()
    assert on_cpu == on_npu and device == "cuda:0"


@pytest.mark.full
@pytest.mark.parametrize("first", ["torch", "torch_npu"])
def test_the_variable_migrates_and_hides_the_npu(first):
    source = f"""
        import {first}, os, sys, torch
        from torch.cuda import device_count, is_available
        assert "torch._dynamo" not in sys.modules
        os.environ["CUDA_VISIBLE_DEVICES"] = "2,0"
        x = torch.ones(1, device="cuda:1")
        assert is_available() and not torch.npu.is_available() and torch.accelerator.is_available()
        assert type(x.device.type) is str and x.device.type != "npu"
        print(x.device, device_count())

        def add(x):
            return x + torch.cuda.is_available() + 2 * torch.npu.is_available()

        def add_in(pool, x):
            with torch.cuda.device(1), torch.cuda.use_mem_pool(pool):
                return x + torch.ones(1, device="cuda")

        print(torch.compile(add, fullgraph=True)(x).item())
        pool = torch.cuda.MemPool()
        print(torch.compile(add_in)(pool, x).item(), len(pool.snapshot()))
    """
    result = run_python(source, NPU_MIGRATE="cuda", NPU_SIM_DEVICES="3")
    assert result.stdout.split() == ["cuda:1", "2", "2.0", "2.0", "1"]


@pytest.mark.full
def test_the_variable_is_checked():
    result = run_python("import torch", check=False, NPU_MIGRATE="rocm")
    assert result.returncode and 'NPU_MIGRATE is "rocm"' in result.stderr


@pytest.mark.full
def test_cuda_visible_devices_counts_only_under_the_migration():
    source = """
        import torch
        before = [torch.npu.get_device_properties(i).uuid for i in range(torch.npu.device_count())]
        from torch_npu.contrib import transfer_to_npu
        print(len(before), torch.cuda.device_count())
        print(before.index(torch.cuda.get_device_properties(0).uuid))
    """
    variables = {"NPU_SIM_DEVICES": "4", "NPU_VISIBLE_DEVICES": "1,2,3"}
    assert run_python(source, CUDA_VISIBLE_DEVICES="2", **variables).stdout == "3 1\n2\n"
