# SPDX-License-Identifier: MIT
"""Tensors and events that processes share."""

import gc

import pytest
import torch
import torch.multiprocessing as mp
from support import STALL_NS

import torch_npu


def serve(connection):
    """Applies each function that arrives to its arguments and to a list that outlives the call."""
    kept = []
    while True:
        function, arguments = connection.recv()
        connection.send(function(kept, *arguments))
        del arguments


class Peer:
    def __init__(self):
        self.connection, theirs = mp.Pipe()
        self.process = mp.get_context("spawn").Process(target=serve, args=(theirs,), daemon=True)
        self.process.start()
        theirs.close()

    def __call__(self, function, *arguments):
        self.connection.send((function, arguments))
        return self.connection.recv()

    def stop(self):
        self.process.kill()
        self.process.join()


@pytest.fixture(scope="module")
def peer():
    peer = Peer()
    yield peer
    peer.stop()


def double(kept, tensor):
    with torch.no_grad():
        tensor.mul_(2)
    torch.npu.synchronize(tensor.device)
    return type(tensor), tensor.device, tensor.requires_grad


def keep(kept, tensor):
    kept.append(tensor)


def total_of_kept(kept):
    return kept.pop().sum().item()


def create(kept):
    return torch.arange(3, device="npu")


def read_after(kept, event):
    event.wait()
    return total_of_kept(kept)


def test_writes_are_seen_by_the_sender(peer):
    x = torch.ones(2, 3, device="npu:1")
    assert peer(double, x[:, 1]) == (torch.Tensor, x.device, False)
    assert x.tolist() == [[1, 2, 1]] * 2

    parameter = torch.nn.Parameter(torch.ones(2, device="npu")).share_memory_()
    assert peer(double, parameter) == (torch.nn.Parameter, parameter.device, True)
    assert parameter.tolist() == [2, 2]
    assert peer(double, torch.empty(0, device="npu"))[1].type == "npu"
    assert peer(create).tolist() == [0, 1, 2]


def test_a_blocked_tensor_is_shared_in_its_format(peer):
    x = torch_npu.npu_format_cast(torch.ones(3, 3, device="npu"), 29)
    peer(double, x[1])
    assert x.sum(1).tolist() == [3, 6, 3]


def storage_size(kept, tensor):
    return tensor.untyped_storage().nbytes()


def test_a_fused_optimizer_keeps_parameters_shared_and_apart(peer):
    early, late, other = (torch.ones(size, device="npu", requires_grad=True) for size in (2, 3, 99))
    peer(keep, early)
    optimizer = torch_npu.optim.NpuFusedSGD([other, early, late], lr=0.25)
    (early.sum() + late.sum() + other.sum()).backward()
    optimizer.step()
    assert [peer(storage_size, tensor) for tensor in (late, late.grad)] == [12, 12]
    peer(keep, late)
    optimizer.step()
    torch.npu.synchronize()
    assert [peer(total_of_kept), peer(total_of_kept)] == [1.5, 1]


def test_an_event_orders_two_processes(peer):
    x = torch.zeros(4, device="npu")
    peer(keep, x)
    event = torch.npu.Event(interprocess=True)
    torch.npu._sleep(STALL_NS)
    x.fill_(2)
    event.record()
    assert peer(read_after, event) == 8


def record_far_ahead(kept):
    kept.append(torch.npu.Event(interprocess=True))
    torch.npu._sleep(100 * STALL_NS)
    kept[-1].record()
    return kept[-1].ipc_handle()


def drop_work(kept):
    torch.npu.reset_device()
    kept.pop()


def test_a_lost_record_is_raised_even_after_the_profiler_has_waited(peer):
    x = torch.ones(1, device="npu")
    event = torch.npu.Event.from_ipc_handle(x.device, peer(record_far_ahead))
    torch.profiler.profile().start()
    event.wait()
    torch.npu._sleep(STALL_NS)
    after = torch.npu.current_stream().record_event()
    peer(drop_work)
    torch.autograd._disable_profiler()  # stop() would synchronize first, and raise there
    torch.autograd.profiler._run_on_profiler_stop()
    with pytest.raises(RuntimeError, match="before the event that it recorded"):
        after.query()
    with pytest.raises(RuntimeError, match="before the event that it recorded"):
        x.item()
    assert x.item() == 1


def lend(peer):
    """Sends a tensor and drops it. Returns what is allocated without it."""
    gc.collect()
    peer(catch_up)
    torch.npu.ipc_collect()
    before = torch.npu.memory_allocated()
    peer(keep, torch.ones(1024, device="npu"))
    torch.npu.ipc_collect()
    assert torch.npu.memory_allocated() == before + 4096
    return before


def catch_up(kept):
    """A round trip, after which the peer has dropped the previous call's arguments."""


def test_memory_is_held_until_the_receiver_lets_go(peer):
    before = lend(peer)
    torch.zeros(1024, device="npu")
    torch.npu.synchronize()
    assert peer(total_of_kept) == 1024
    torch.npu.ipc_collect()
    assert torch.npu.memory_allocated() == before


def test_memory_comes_back_when_the_receiver_dies():
    doomed = Peer()
    before = lend(doomed)
    doomed.stop()
    torch.npu.ipc_collect()
    assert torch.npu.memory_allocated() == before
