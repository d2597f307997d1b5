# SPDX-License-Identifier: MIT
"""Sharded, tensor and pipeline parallelism give the losses of one device."""

import functools

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as checkpoint
from ranks import batch, make_model, on_ranks, same_losses, train
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
from torch.distributed.tensor import Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module


def sharded(model, mesh):
    for layer in model[::2]:
        fully_shard(layer, mesh=mesh)
    return fully_shard(model, mesh=mesh)


def tensor_parallel(model, mesh):
    plan = {str(i): RowwiseParallel() if i % 4 else ColwiseParallel() for i in (0, 2, 4, 6)}
    return parallelize_module(model, mesh, plan)


def sgd(model):
    return torch.optim.SGD(model.parameters(), lr=0.5, momentum=0.9)


@on_ranks(2, 4)
def test_fsdp2(rank, size):
    model = sharded(make_model(), init_device_mesh("npu", (size,)))
    assert model[0].weight.to_local().shape == (32 // size, 16)
    same_losses(train(model, rank, size), train(make_model()))


@on_ranks(2, 4)
def test_tensor_parallelism(rank, size):
    model = tensor_parallel(make_model(), init_device_mesh("npu", (size,)))
    assert model[2].weight.to_local().shape == (16, 32 // size)
    same_losses(train(model), train(make_model()))


@on_ranks(4)
def test_fsdp2_over_tensor_parallelism(rank, size):
    mesh = init_device_mesh("npu", (2, 2), mesh_dim_names=("data", "tensor"))
    model = sharded(tensor_parallel(make_model(), mesh["tensor"]), mesh["data"])
    same_losses(train(model, mesh["data"].get_local_rank(), 2), train(make_model()))


@on_ranks(2, 4)
def test_pipeline(rank, size):
    layers = 8 // size
    part = make_model()[rank * layers : (rank + 1) * layers]
    stage = PipelineStage(part, rank, size, torch.device("npu", torch.npu.current_device()))
    schedule = Schedule1F1B(stage, 4, loss_fn=torch.nn.functional.mse_loss)
    optimizer, losses = sgd(part), []
    for step in range(4):
        inputs, targets = batch(step)
        optimizer.zero_grad()
        if rank == size - 1:
            schedule.step(target=targets, losses=(pieces := []))
            losses.append(torch.stack(pieces).mean().item())
        else:
            schedule.step(*([inputs] if rank == 0 else []))
        optimizer.step()
    if rank == size - 1:
        same_losses(losses, train(make_model()))


@on_ranks(2, 4)
def test_a_checkpoint_resumes_under_another_sharding(rank, size):
    expected = train(make_model())
    mesh = init_device_mesh("npu", (size,))
    model = sharded(make_model(), mesh)
    optimizer = sgd(model)
    train(model, rank, size, range(2), optimizer)
    checkpoint.save(dict(enumerate(get_state_dict(model, optimizer))), checkpoint_id="saved")
    dist.barrier()

    model = tensor_parallel(make_model(), mesh)
    optimizer = sgd(model)
    state = dict(enumerate(get_state_dict(model, optimizer)))
    checkpoint.load(state, checkpoint_id="saved")
    set_state_dict(model, optimizer, model_state_dict=state[0], optim_state_dict=state[1])
    same_losses(train(model, steps=range(2, 4), optimizer=optimizer), expected[2:])


@on_ranks(2)
def test_attention_over_dtensors(rank, size):
    mesh = init_device_mesh("npu", (size,))
    attend = functools.partial(torch.nn.functional.scaled_dot_product_attention, enable_gqa=True)
    torch.manual_seed(0)
    for dim, heads, groups, bias in (
        (0, 2, 2, []),
        (1, 4, 2, [(2, 1, 3, 3)]),
        (1, 6, 3, [(6, 3, 3)]),
    ):
        shapes = [(2, heads, 3, 4), (2, groups, 3, 4), (2, groups, 3, 4), *bias]
        whole = [torch.randn(shape, requires_grad=True) for shape in shapes]
        split = [
            distribute_tensor(each.detach().npu(), mesh, [Shard(dim) if i < 3 else Replicate()])
            for i, each in enumerate(whole)
        ]
        out = attend(*(each.requires_grad_() for each in split))
        assert groups == 3 or out.placements == (Shard(dim),)
        actual = [out, *torch.autograd.grad(out, split, out)]
        expected = [attend(*whole), *torch.autograd.grad(attend(*whole), whole, attend(*whole))]
        torch.testing.assert_close([each.full_tensor().cpu() for each in actual], expected)
