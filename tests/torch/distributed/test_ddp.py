# SPDX-License-Identifier: MIT
"""Data parallelism gives the losses of one device."""

import pytest
import torch
from ranks import make_model, on_ranks, run_ranks, same_losses, train
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.nn.parallel import DistributedDataParallel


def check_ddp(rank, size):
    expected = train(make_model())
    model = make_model()
    # Wrapping must replace these with rank 0's.
    with torch.no_grad():
        model[0].weight += rank
    wrapped = DistributedDataParallel(model, [torch.npu.current_device()], bucket_cap_mb=0.002)
    same_losses(train(wrapped, rank, size), expected)


@pytest.mark.parametrize("size", [pytest.param(2, marks=pytest.mark.guest), 4])
def test_ddp(size):
    run_ranks(check_ddp, size)


@on_ranks(2)
def test_ddp_with_unused_parameters_and_a_hook(rank, size):
    expected = train(make_model())
    model = make_model()
    model.spare = torch.nn.Parameter(torch.ones(3).npu())
    wrapped = DistributedDataParallel(
        model, find_unused_parameters=True, gradient_as_bucket_view=True
    )
    wrapped.register_comm_hook(None, default_hooks.allreduce_hook)
    same_losses(train(wrapped, rank, size), expected)
    assert model.spare.grad is None


@on_ranks(2, 4)
def test_sync_batch_norm(rank, size):
    def normalised():
        return make_model().insert(1, torch.nn.BatchNorm1d(32).npu())

    single = normalised()
    expected = train(single)
    model = torch.nn.SyncBatchNorm.convert_sync_batchnorm(normalised())
    same_losses(train(DistributedDataParallel(model), rank, size), expected)
    torch.testing.assert_close(model[1].running_var.cpu(), single[1].running_var.cpu())
