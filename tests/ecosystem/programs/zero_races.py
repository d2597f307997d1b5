# SPDX-License-Identifier: MIT
"""ZeRO on two ranks, in the ways that have met DeepSpeed's published races.

Each case gives the findings of both. The ranks are forked, since DeepSpeed's
launcher would import it twice more.
"""

import contextlib
import functools
import multiprocessing
import os
import sys
from unittest import mock

import deepspeed
import torch
import torch.distributed as dist
from cases import run_cases
from deepspeed.runtime.comm.coalesced_collectives import reduce_scatter_coalesced

import torch_npu

WIDTH = 32


class Network(torch.nn.Module):
    """Its skip connection may run on another stream, and then autograd runs its backward there."""

    def __init__(self, stream):
        super().__init__()
        *layers, skip = (torch.nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(7))
        self.layers, self.skip, self.stream = torch.nn.Sequential(*layers), skip, stream

    def forward(self, x):
        y, main = self.layers(x), torch.npu.current_stream()
        side = self.stream or main
        side.wait_stream(main)
        with torch.npu.stream(side):
            skipped = self.skip(x)
        main.wait_stream(side)
        skipped.record_stream(main)
        return y + skipped


def forget_the_reverse_wait(optimizer):
    """Undoes PR 5606, whose release cannot be imported with today's PyTorch."""
    wait = torch.npu.Stream.wait_stream

    def wait_unless_for_reduction(stream, other):
        if other != optimizer.reduction_stream:
            wait(stream, other)

    return mock.patch.object(torch.npu.Stream, "wait_stream", wait_unless_for_reduction)


def forget_the_producers(optimizer):
    """Undoes PR 8080."""
    average = optimizer.average_tensor

    def average_after_one_stream(tensor, dtype):
        optimizer.ipg_buckets[dtype].copy_streams.clear()
        average(tensor, dtype)

    return mock.patch.object(optimizer, "average_tensor", average_after_one_stream)


def train(stage, *, skip_aside=False, all_aside=False, undo=contextlib.nullcontext, **options):
    model = Network(torch.npu.Stream() if skip_aside else None)
    zero = {"stage": stage, "overlap_comm": True, "reduce_bucket_size": 2500} | options
    engine = deepspeed.initialize(
        model=model,
        optimizer=torch.optim.AdamW(model.parameters()),
        config={"train_batch_size": 8, "zero_optimization": zero},
    )[0]
    inputs = torch.randn(4, WIDTH, device=engine.device)
    with torch.npu.stream(torch.npu.Stream() if all_aside else None), undo(engine.optimizer):
        for _ in range(2):
            torch.npu.synchronize()
            engine.backward(engine(inputs).square().mean())
            torch.npu.synchronize()
            engine.step()
    torch.npu.synchronize()
    findings = [None, None]
    dist.all_gather_object(findings, [one.details for one in torch_npu.checker.findings()])
    torch_npu.checker.clear()
    return findings[0] + findings[1]


def reduce_with_padding():
    """Gives all that ZeRO-3's reduction leaves in its buffer for 3 numbers on 2 ranks."""
    (mine,) = reduce_scatter_coalesced([torch.ones(3, device="npu")])
    buffers = [None, None]
    dist.all_gather_object(buffers, mine._base.tolist())
    torch_npu.checker.clear()
    return buffers[1]


def rank(number):
    os.environ.update(RANK=str(number), LOCAL_RANK=str(number), WORLD_SIZE="2")
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="29500")
    torch.npu.set_device(number)
    deepspeed.init_distributed()
    run_cases(
        buckets=functools.partial(train, 2),
        oversized=functools.partial(train, 2, reduce_bucket_size=500),
        two_producers=functools.partial(train, 2, skip_aside=True),
        buckets_undone=functools.partial(train, 2, undo=forget_the_reverse_wait),
        two_producers_undone=functools.partial(
            train, 2, skip_aside=True, undo=forget_the_producers
        ),
        side_stream=functools.partial(train, 3, all_aside=True),
        padding=reduce_with_padding,
    )
    dist.destroy_process_group()


ranks = [multiprocessing.get_context("fork").Process(target=rank, args=(n,)) for n in range(2)]
for process in ranks:
    process.start()
for process in ranks:
    process.join()
sys.exit(any(process.exitcode for process in ranks))
