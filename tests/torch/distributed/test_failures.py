# SPDX-License-Identifier: MIT
"""Each failure raises on every rank, with its cause, before a wrong value can be read."""

import datetime
import os
import signal
import threading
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


@pytest.mark.parametrize("late", [False, True])
def test_the_survivors_of_two_deaths_shrink(late):
    def body(rank, size):
        backend = dist.group.WORLD._get_backend(torch.device("npu"))
        meet("ready")
        if rank == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        with fails("rank 1 died"):
            dist.barrier()
        if rank == 3:
            if late:
                dist.FileStore("store", -1).wait(["0", "2"])
            time.sleep(0.01)
            os.kill(os.getpid(), signal.SIGKILL)

        lost = backend.lost_ranks()
        if late:
            dist.FileStore("store", -1).set(str(rank), "")
            with fails("rank 3 is lost"):
                dist.shrink_group(lost)
            lost = backend.lost_ranks()
        assert lost == [1, 3]
        dist.shrink_group(lost)
        assert (dist.get_rank(), dist.get_world_size(), reduce_and_read()) == (rank // 2, 2, 2)

    run_ranks(body, 4, killed=[1, 3], bind=True)


@pytest.mark.guest
@on_ranks(2, killed=[1], bind=True)
def test_polling_raises(rank, size):
    tensor, stream = torch.ones(4, device="npu"), torch.npu.current_stream()
    before = stream.record_event()
    if rank == 1:
        meet("queued")
        os.kill(os.getpid(), signal.SIGKILL)
    work = dist.all_reduce(tensor, async_op=True)
    work.wait()
    after = stream.record_event()
    assert not work.is_completed()
    meet("queued")
    for poll in (after.query, work.is_completed, stream.query):
        with fails("rank 1 died"):
            while not poll():
                time.sleep(0.001)
    assert before.query()
    same(values(rank, 4).npu() * 2, values(rank, 4) * 2)


@on_ranks(2, killed=[1], bind=True)
def test_destroying_raises_what_nobody_has_seen(rank, size):
    if rank == 0:
        dist.all_reduce(torch.ones(4, device="npu"))
    meet("queued")
    if rank == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    with fails("rank 1 died"):
        dist.destroy_process_group()


@on_ranks(2)
def test_tags_out_of_order(rank, size):
    tensors = {tag: values(tag, 4).npu() for tag in (1, 2)}
    with fails("tag=1.*tag=2|tag=2.*tag=1"):
        if rank == 0:
            works = [dist.isend(tensors[tag], 1, tag=tag) for tag in (1, 2)]
        else:
            works = [dist.irecv(tensors[tag], 0, tag=tag) for tag in (2, 1)]
        for work in works:
            work.wait()
        torch.npu.synchronize()


@on_ranks(3, bind=True)
def test_ctrl_c_ends_every_wait(rank, size):
    tensor = values(rank, 4).npu()
    dist.group.WORLD.bound_device_id = None
    unconnected = [dist.new_group(), dist.new_group()]
    signal.signal(signal.SIGINT, signal.default_int_handler)
    minute = datetime.timedelta(minutes=1)
    waits = [
        lambda: dist.barrier(unconnected[0]),
        lambda: dist.all_reduce(tensor, group=unconnected[1]),
        lambda: dist.recv(tensor),
        dist.barrier,
        lambda: dist.all_reduce(tensor, async_op=True).wait(minute),
        dist.group.WORLD._wait_for_pending_works,
    ]
    for wait in waits if rank == 0 else []:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
            wait()
    meet("interrupted")
    if rank:
        dist.barrier()
        dist.all_reduce(tensor)
    torch.npu.synchronize()
    same(tensor, sum(values(each, 4) for each in range(size)))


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
