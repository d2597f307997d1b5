# SPDX-License-Identifier: MIT
"""What needs an interpreter of its own."""

import sys
from pathlib import Path

import pytest
from support import ROOT, run, run_python


def test_a_cuda_program_runs_unedited():
    script = Path(__file__).with_name("cuda_script.py")
    result = run([ROOT / "build/bin/npu-run", "--cuda", "--", sys.executable, script])
    assert result.stdout == "done on cuda:0\n"


@pytest.mark.parametrize("module", ["triton", "triton_npu.compiler"])
def test_importing_triton_finds_the_back_end_and_loads_no_pytorch(module):
    run_python(f"""
        import sys, {module}, triton
        assert "npu" in triton.backends.backends and "torch" not in sys.modules
    """)


@pytest.mark.full
def test_inductor_still_compiles_for_the_cpu(tmp_path):
    source = """
        import torch
        function = torch.compile(lambda x: x.sin() + 1)
        for x in (torch.ones(9, device="npu"), torch.ones(9)):
            torch.testing.assert_close(function(x), x.sin() + 1)
        assert torch.utils._triton.has_triton() and torch.npu.compile_counts()["graphs"] == 1
    """
    run_python(source, TORCHINDUCTOR_CACHE_DIR=str(tmp_path))
