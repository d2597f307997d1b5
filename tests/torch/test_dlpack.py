# SPDX-License-Identifier: MIT
"""DLPack."""

import numpy as np
import pytest
import torch
from support import STALL_NS, assert_same
from torch.utils import dlpack

import torch_npu


@pytest.mark.parametrize("export", [lambda x: x, dlpack.to_dlpack, torch.Tensor.__dlpack__])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.int64, torch.bool])
def test_a_round_trip_shares_memory(export, dtype):
    x = torch.arange(12, device="npu:1").view(3, 4).to(dtype).t()[1:]
    expected, y = x.cpu(), torch.from_dlpack(export(x))
    assert (y.device, y.data_ptr(), y.stride()) == (x.device, x.data_ptr(), x.stride())
    del x
    torch.zeros(12, device="npu:1")
    assert_same(y * y, expected * expected)


def test_the_device():
    assert torch.ones(1, device="npu:1").__dlpack_device__() == (dlpack.DLDeviceType.kDLExtDev, 1)
    assert torch.ones(1).__dlpack_device__() == (dlpack.DLDeviceType.kDLCPU, 0)


def test_copies_and_other_devices():
    x = torch.arange(3.0, device="npu")
    assert torch.from_dlpack(x, copy=True).data_ptr() != x.data_ptr()
    assert np.from_dlpack(x, device="cpu").tolist() == [0, 1, 2]
    assert_same(torch.from_dlpack(np.arange(3), device="npu"), torch.arange(3))
    with pytest.raises((RuntimeError, BufferError), match="device"):
        np.from_dlpack(x)


@pytest.mark.parametrize("by_default", [False, True])
def test_the_consumers_stream_waits(by_default):
    x = torch.zeros(1, device="npu")
    consumer = torch.npu.default_stream() if by_default else torch.npu.Stream()
    torch.npu.synchronize()
    with torch.npu.Stream():
        torch.npu._sleep(STALL_NS // 8)
        capsule = x.add_(1).__dlpack__(stream=None if by_default else consumer.npu_stream)
    with consumer:
        assert torch.from_dlpack(capsule).item() == 1


def test_a_blocked_format_is_refused():
    x = torch_npu.npu_format_cast(torch.ones(20, 20, device="npu"), torch_npu.Format.FRACTAL_NZ)
    for export in torch.from_dlpack, torch.to_dlpack, dlpack.to_dlpack:
        with pytest.raises(BufferError, match="blocked format"):
            export(x)
