# SPDX-License-Identifier: MIT
"""Runs a test's body on each rank of a job. The ranks are forked, so PyTorch is imported once."""

import datetime
import multiprocessing
import multiprocessing.connection
import os
import signal
import tempfile
import traceback

import pytest
import torch
import torch._dynamo  # every optimizer imports it, and the ranks would each do so again
import torch.distributed as dist

TIME_LIMIT = 300


def _rank_main(body, rank, size, folder, errors, options):
    os.environ.update(LOCAL_WORLD_SIZE=str(size), NPU_SIM_DEVICES="4", **options.pop("env", {}))
    os.chdir(folder)
    torch.set_num_threads(1)
    try:
        torch.npu.set_device(rank % torch.npu.device_count())
        if options.pop("bind", False):
            options["device_id"] = torch.device("npu", torch.npu.current_device())
        options.setdefault("backend", "hccl")
        options.setdefault("timeout", datetime.timedelta(seconds=TIME_LIMIT))
        store = dist.FileStore("store", -1)
        dist.init_process_group(store=store, rank=rank, world_size=size, **options)
        # Gloo returns on one rank while another still connects, and that one fails if this ends.
        meet("joined")
        body(rank, size)
        if dist.is_initialized():
            dist.destroy_process_group()
    except BaseException:
        errors.put(f"rank {rank}: {traceback.format_exc()[-3000:]}")
        os._exit(1)


def run_ranks(body, size, killed=(), **options):
    """Options are for init_process_group(), but for `env`, and `bind`, which sets device_id."""
    context = multiprocessing.get_context("fork")
    errors = context.SimpleQueue()
    with tempfile.TemporaryDirectory() as folder:
        processes = [
            context.Process(target=_rank_main, args=(body, rank, size, folder, errors, options))
            for rank in range(size)
        ]
        for process in processes:
            process.start()
        running = {process.sentinel: rank for rank, process in enumerate(processes)}
        try:
            while running:
                ended = multiprocessing.connection.wait(list(running), TIME_LIMIT)
                assert ended, f"ranks {list(running.values())} hang"
                rank = running.pop(ended[0])
                processes[rank].join()
                if not errors.empty():
                    pytest.fail(errors.get(), pytrace=False)
                assert processes[rank].exitcode == (-signal.SIGKILL if rank in killed else 0)
        finally:
            for process in processes:
                process.kill()
                process.join()


def on_ranks(*sizes, **options):
    """Turns body(rank, size) into a test for each size."""

    def decorate(body):
        @pytest.mark.parametrize("size", sizes)
        def test(size):
            run_ranks(body, size, **options)

        return test

    return decorate


def meet(name):
    """A barrier that does not use the back end."""
    store = dist.FileStore("store", -1)
    store.set(f"{name}/{dist.get_rank()}", "")
    store.wait([f"{name}/{rank}" for rank in range(dist.get_world_size())])


def values(rank, *shape, dtype=torch.float32):
    """What a rank holds, on the CPU: whole numbers that depend on the position."""
    count = torch.Size(shape).numel()
    return ((torch.arange(count) * (rank + 2) + rank) % 7).reshape(shape).to(dtype)


def same(actual, expected):
    if isinstance(actual, list):
        for each, wanted in zip(actual, expected, strict=True):
            same(each, wanted)
    else:
        assert actual.device.type == "npu"
        torch.testing.assert_close(actual.cpu(), expected, rtol=0, atol=0)


def make_model():
    torch.manual_seed(0)
    layers = [torch.nn.Linear(16, 32), torch.nn.ReLU(), torch.nn.Linear(32, 16), torch.nn.Tanh()]
    layers += [torch.nn.Linear(16, 32), torch.nn.ReLU(), torch.nn.Linear(32, 16), torch.nn.Tanh()]
    return torch.nn.Sequential(*layers).npu()


def batch(step):
    generator = torch.Generator().manual_seed(step)
    return tuple(torch.randn(16, 16, generator=generator).npu() for _ in range(2))


def train(model, rank=0, size=1, steps=range(4), optimizer=None):
    """Trains on this rank's share of each batch, and returns the whole batches' losses."""
    optimizer = optimizer or torch.optim.SGD(model.parameters(), lr=0.5, momentum=0.9)
    losses = []
    for step in steps:
        inputs, targets = (each.chunk(size)[rank] for each in batch(step))
        optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(model(inputs), targets)
        loss.backward()
        optimizer.step()
        loss = loss.detach()
        if size > 1:
            dist.all_reduce(loss, dist.ReduceOp.AVG)
        losses.append(loss.item())
    return losses


def same_losses(actual, expected):
    assert actual == pytest.approx(expected, rel=2e-5)
