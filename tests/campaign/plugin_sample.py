# SPDX-License-Identifier: MIT
"""A user's tests, for test_plugin.py. Each name says how it must end under --npu-check."""

import os
import subprocess
import time

import pytest
import torch
import torch.distributed as dist

import torch_npu


def race():
    x = torch.empty(8, device="npu")
    x.fill_(1)
    with torch.npu.stream(torch.npu.Stream()):
        x.zero_()
    torch.npu.synchronize()


if "RANK" not in os.environ:
    race()


@pytest.fixture
def racy():
    race()


@pytest.mark.parametrize("again", [0, 1])
def test_fails_for_its_race(again):
    race()


def test_passes_after_a_race(npu_device):
    assert torch.ones(4, device=npu_device).sum().item() == 4


def test_errs_for_its_fixture(racy):
    pass


def test_fails_though_it_skips():
    race()
    pytest.skip()


def test_passes_with_a_finding_that_it_expects():
    race()
    assert [finding.kind for finding in torch_npu.checker.findings()] == ["race"]
    torch_npu.checker.clear()


def test_fails_for_a_leak_in_a_c_program():
    subprocess.run([os.environ["SAMPLE"], "fill=1"], check=False)


def test_passes_and_leaves_faults_behind(npu_devices, npu_fault):
    assert npu_devices == [torch.device("npu", 0), torch.device("npu", 1)]
    npu_fault("out-of-memory")
    with pytest.raises(torch.OutOfMemoryError, match="injected"):
        torch.empty(1, device="npu")

    x = torch.ones(4, 6, device="npu")
    out = torch.zeros(6, 4, device="npu").t()
    npu_fault("bit-flip", argument=32 * 8)
    assert (torch.mul(x, 3, out=out).cpu() == -3).sum() == 1
    assert out.cpu().abs().eq(3).all()

    npu_fault("memory-error")
    with pytest.raises(torch.AcceleratorError):
        (x + 1).cpu()
    npu_fault("out-of-memory", 1)
    torch.npu.set_device(1)


def test_passes_on_clean_devices(npu_devices):
    assert torch.npu.current_device() == 0
    assert [torch.ones(2, device=each).sum().item() for each in npu_devices] == [2, 2]


def add_up(rank, size, scale=1):
    x = torch.full((2,), scale * (rank + 1), device="npu")
    dist.all_reduce(x)
    return x.cpu()


def survive(rank, size):
    with pytest.raises(dist.DistBackendError):
        add_up(rank, size)
    return "survived"


def racing_rank(rank, size):
    if rank:
        race()


def misbehave(rank, size):
    if rank:
        raise KeyError("of rank one")
    time.sleep(999)


def test_passes_with_ranks(npu_ranks):
    assert [x.tolist() for x in npu_ranks(add_up, 3, args=[10])] == [[60, 60]] * 3
    assert npu_ranks(survive, inject="kill,rank=1") == ["survived", None]
    with pytest.raises(TypeError, match="top of a module"):
        npu_ranks(lambda rank, size: 0)
    with pytest.raises(pytest.fail.Exception, match=r"(?s)rank 1: .*of rank one"):
        npu_ranks(misbehave)
    with pytest.raises(pytest.fail.Exception, match="did not end within"):
        npu_ranks(misbehave, 1, timeout=0.1)
    with pytest.raises(pytest.fail.Exception, match=r"had struck; these did: \[\]"):
        npu_ranks(add_up, 1, inject="kill,after=9;memory-error,after=9999")


def test_fails_for_a_race_in_a_rank(npu_ranks):
    npu_ranks(racing_rank)
