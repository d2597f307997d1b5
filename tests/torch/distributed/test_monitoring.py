# SPDX-License-Identifier: MIT
"""Monitored barriers, the timing of calls, completion hooks, and Ascend's names for a group."""

import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from ranks import meet, on_ranks
from torch._C._distributed_c10d import OpType

from torch_npu._C._distributed_c10d import ProcessGroupHCCL


def backend(group):
    return group._get_backend(torch.device("npu"))


def configured_group(**config):
    options = ProcessGroupHCCL.Options()
    options.hccl_config = config
    return dist.new_group(pg_options=options)


@on_ranks(3)
def test_a_monitored_barrier_names_the_missing_ranks(rank, size):
    dist.monitored_barrier()
    if rank == 0:
        with pytest.raises(dist.DistBackendError, match="rank 1, rank 2 never joined"):
            dist.monitored_barrier(timeout=timedelta(milliseconds=50), wait_all_ranks=True)
    meet("late")
    if rank != 0:
        with pytest.raises(dist.DistBackendError, match="timed out"):
            dist.monitored_barrier(timeout=0.05)
    dist.monitored_barrier(dist.group.WORLD)


@on_ranks(2)
def test_durations_and_completion_hooks(rank, size):
    group, x, reports = dist.group.WORLD, torch.ones(4, device="npu"), []
    with pytest.raises(RuntimeError, match="was not timed"):
        dist.all_reduce(x, async_op=True)._get_duration()
    group._enable_collectives_timing()
    group._register_on_completion_hook(reports.append)
    with pytest.raises(ValueError, match="already has"):
        group._register_on_completion_hook(print)
    torch.npu.synchronize()

    if rank == 0:
        work = dist.all_reduce(x, async_op=True)
        with pytest.raises(RuntimeError, match="until it has ended"):
            work._get_duration()
        time.sleep(0.2)
        assert not reports
    meet("queued")
    if rank == 1:
        work = dist.all_reduce(x, async_op=True)
    dist.broadcast(x, 0)
    group._wait_for_pending_works()

    reports.sort(key=lambda report: report.seq)
    assert [(each.op_type, each.seq) for each in reports] == [
        (OpType.ALLREDUCE, 2),
        (OpType.BROADCAST, 3),
    ]
    assert work._get_duration() > (100 if rank == 0 else 0)
    milliseconds = reports[0].active_duration.total_seconds() * 1000
    assert milliseconds == pytest.approx(work._get_duration(), abs=0.01)

    dist.all_reduce(x)
    dist.destroy_process_group()
    assert len(reports) == 3


@on_ranks(2)
def test_names_and_config(rank, size):
    world = backend(dist.group.WORLD)
    assert isinstance(world, ProcessGroupHCCL)
    assert world.get_hccl_comm_name(rank, init_comm=False) == ""
    names = [
        backend(group).get_hccl_comm_name(rank) for group in (dist.group.WORLD, dist.new_group())
    ]
    everyones = [None] * size
    dist.all_gather_object(everyones, names)
    assert everyones == [names] * size and len({"", *names}) == 3

    options = ProcessGroupHCCL.Options()
    options.hccl_config["group_name"] = "experts"
    assert dict(options.hccl_config) == {"group_name": "experts"}
    assert backend(dist.new_group(pg_options=options)).get_hccl_comm_name(rank) == "experts"

    with pytest.warns(UserWarning, match="hccl_buffer_size.*no effect"):
        configured_group(hccl_buffer_size=200)
    with pytest.raises(ValueError, match="no key 'buffer'"):
        configured_group(buffer=1)
    with pytest.raises(TypeError, match="must be an integer"):
        configured_group(hccl_exec_timeout="1")

    hasty, x = configured_group(hccl_exec_timeout=1), torch.ones(1, device="npu")
    backend(hasty).get_hccl_comm_name(rank)
    if rank == 0:
        with pytest.raises(dist.DistBackendError, match="timed out"):
            dist.all_reduce(x, group=hasty)
            x.item()
    meet("timed out")
    backend(hasty).abort()
