# SPDX-License-Identifier: MIT
"""torch.npu.comm."""

import pytest
import torch
from support import assert_same
from torch.npu import comm


def indices(tensors):
    return [tensor.device.index for tensor in tensors]


def test_broadcast():
    x = torch.randn(3, 2)
    copies = comm.broadcast(x.npu(), [1, 0])
    filled = comm.broadcast(x, out=[torch.empty(3, 2, device=index) for index in (0, 1)])
    assert indices(copies + filled) == [1, 0, 0, 1]
    for each in copies + filled:
        assert_same(each, x)
    with pytest.raises(RuntimeError, match="Exactly one"):
        comm.broadcast(x)
    with pytest.raises(RuntimeError, match="has shape"):
        comm.broadcast(x, out=[torch.empty(2, 3, 2, device="npu")])


def test_coalesced_calls_keep_order_and_types():
    values = [torch.randn(300), torch.arange(5), torch.randn(2, 2), torch.randn(300)]
    first, second = comm.broadcast_coalesced([v.npu() for v in values], [0, 1], buffer_size=1300)
    sums = comm.reduce_add_coalesced([first, second], 1, buffer_size=1300)
    assert indices(second) == indices(sums) == [1] * 4
    for value, copy, total in zip(values, second, sums, strict=True):
        assert_same(copy, value)
        assert_same(total, value * 2)


def test_reduce_add_leaves_its_inputs():
    inputs = [torch.full((2,), 1.0, device=0), torch.full((2,), 2.0, device=1)]
    assert comm.reduce_add(inputs).tolist() == [3, 3] and inputs[0].tolist() == [1, 1]
    with pytest.raises(ValueError, match="invalid size"):
        comm.reduce_add([inputs[0], inputs[1][:1]])


@pytest.mark.guest
def test_scatter_and_gather():
    x = torch.randn(4, 5)
    parts = comm.scatter(x.npu(), [0, 1], chunk_sizes=[1, 4], dim=1)
    assert indices(parts) == [0, 1] and [part.size(1) for part in parts] == [1, 4]
    assert_same(comm.gather(parts, 1, destination=1), x)
    assert torch.equal(comm.gather(parts, 1, "cpu"), x)
    comm.scatter(-x, dim=1, out=parts)
    assert torch.equal(comm.gather(parts, 1, out=torch.empty(4, 5)), -x)

    streams = [torch.npu.Stream(index) for index in (0, 1)]
    halves = comm.scatter(x, [0, 1], streams=streams)
    streams[1].synchronize()
    assert_same(halves[1], x[2:])
