# SPDX-License-Identifier: MIT
"""torch.compile in a CUDA script."""

import importlib

import pytest
import torch
from compiling import assert_counts, check, fresh_compiler  # noqa: F401


@pytest.fixture(scope="module", autouse=True)
def _migrate():
    importlib.import_module("torch_npu.contrib.transfer_to_npu")


def test_cuda_names_cause_no_graph_break():
    device, weight = torch.device("cuda"), torch.randn(4, 4, device="cuda", requires_grad=True)

    def function(x, weight):
        y = x.to(device).cuda() + torch.ones(4, device="cuda") + x.new_zeros(4).to(x.device)
        y = y + torch.arange(4, device=torch.device("cuda", torch.cuda.current_device()))
        with torch.autocast("cuda", torch.bfloat16):
            y = y @ weight + torch.is_autocast_enabled()
        return y + x.is_cuda + torch.cuda.is_available()

    compiled = torch.compile(function, fullgraph=True, mode="reduce-overhead")
    check(function, torch.randn(3, 4, device="cuda"), weight, compiled=compiled)
    assert_counts(graphs=2)


def test_triton_is_not_offered_the_device():
    from torch._dynamo.device_interface import CudaInterface

    assert not CudaInterface.is_available()
