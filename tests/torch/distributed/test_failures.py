# SPDX-License-Identifier: MIT
"""Each failure raises on every rank, with its cause, before a wrong value can be read."""

import datetime
import os
import signal
import time

import pytest
import torch
import torch.distributed as dist
from ranks import make_model, meet, on_ranks, run_ranks, same, train, values
from torch.distributed.distributed_c10d import _abort_process_group
from torch.nn.parallel import DistributedDataParallel


def reduce_and_read(count=4, dtype=torch.float32):
    tensor = torch.ones(count, dtype=dtype, device="npu")
    dist.all_reduce(tensor)
    return tensor[0].item()


def fails(text):
    return pytest.raises(dist.DistBackendError, match=text)


@on_ranks(3, killed=[1], bind=True)
def test_the_survivors_of_a_killed_rank_shrink(rank, size):
    assert reduce_and_read() == size
    meet("ready")
    if rank == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    with fails("rank 1 died"):
        reduce_and_read()
    with fails("rank 1 died"):
        dist.barrier()

    same(values(rank, 4).npu() * 2, values(rank, 4) * 2)
    dist.shrink_group(dist.group.WORLD._get_backend(torch.device("npu")).lost_ranks())
    assert (dist.get_rank(), dist.get_world_size(), reduce_and_read()) == (rank // 2, 2, 2)


@on_ranks(2, killed=[1])
def test_a_rank_that_dies_in_training(rank, size):
    model = DistributedDataParallel(make_model())
    train(model, rank, size)
    meet("trained")
    if rank == 1:
        model.module[0].weight.register_hook(lambda _: os.kill(os.getpid(), signal.SIGKILL))
    with pytest.raises(RuntimeError, match="rank 1 died"):
        train(model, rank, size)


@on_ranks(2, killed=[1])
def test_a_death_does_not_disturb_a_rank_that_has_its_results(rank, size):
    assert reduce_and_read() == size
    meet("done")
    if rank == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    while not dist.group.WORLD._get_backend(torch.device("npu")).lost_ranks():
        time.sleep(0.01)
    same(values(rank, 4).npu(), values(rank, 4))


@on_ranks(3, env={"NPU_INJECT": "memory-error,rank=2,collective=1"})
def test_a_device_fault(rank, size):
    assert reduce_and_read() == size
    meet("ready")
    with pytest.raises(RuntimeError, match="uncorrectable" if rank == 2 else "rank 2's device"):
        reduce_and_read()
    meet("raised")


@pytest.mark.guest
@on_ranks(2)
def test_mismatched_shapes(rank, size):
    with fails(r"count=4, f32.*count=5, f32|count=5, f32.*count=4, f32"):
        reduce_and_read(4 + rank)


@pytest.mark.parametrize("wait", ["device", "stream", "event", "copy"])
def test_every_wait_of_the_host_raises(wait):
    def body(rank, size):
        tensor = torch.ones(4, dtype=torch.int32 if rank else torch.float32, device="npu")
        with fails("i32"):
            dist.all_reduce(tensor)
            {
                "device": torch.npu.synchronize,
                "stream": torch.npu.current_stream().synchronize,
                "event": torch.npu.current_stream().record_event().synchronize,
                "copy": tensor.cpu,
            }[wait]()

    run_ranks(body, 2)


@on_ranks(3)
def test_a_time_out(rank, size):
    assert reduce_and_read() == size
    meet("ready")
    dist.set_timeout(datetime.timedelta(seconds=0.5))
    if rank == 1:
        meet("timed out")
    with fails("timed out: rank . waited 500 ms for rank 1"):
        reduce_and_read()
    meet("timed out")


@on_ranks(3, timeout=datetime.timedelta(seconds=2))
def test_a_rank_that_never_joins(rank, size):
    meet("ready")
    if rank != 1:
        with fails("rank 1 never joined"):
            reduce_and_read()


@on_ranks(2)
def test_abort(rank, size):
    assert reduce_and_read() == size
    meet("ready")
    if rank == 0:
        with fails("rank 1 aborted"):
            reduce_and_read()
    else:
        dist.irecv(torch.empty(4).npu(), 0).wait()
        _abort_process_group()
    same(values(rank, 4).npu(), values(rank, 4))
